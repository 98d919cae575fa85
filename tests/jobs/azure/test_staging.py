import hashlib
import json
import shutil

import pytest

from tests.downloads import serving, tgz_of
from tests.images import write_images

PATH = "azureml://datastores/datasets/paths/things/1/"
UPLOADS = "^PUT /standin/datasets/"


def declare(azure, source, kind="folder", path=PATH, **more):
    version = {"version": "1", "path": path, "source": source, **more}
    azure.provision(
        azure.outputs | {"data_assets": {"things": {"format": kind, "versions": [version]}}}
    )


@pytest.fixture
def folder(azure):
    for name in ("a.csv", "b.csv", "sub/c é.csv"):
        azure.project.write(f"data/{name}", name)
    declare(azure, "data")
    return {name: name.encode() for name in ("a.csv", "b.csv", "sub/c é.csv")}


def test_submit_downloads_packs_and_stages_images_once(azure, tmp_path):
    write_images(tmp_path / "set/train", 30)
    write_images(tmp_path / "set/val", 9)
    archive = tgz_of(tmp_path / "set")
    azure.project.job("command: ls\ninputs: {d: {path: azureml:things@latest}}")
    with serving({"set.tgz": archive}) as web:
        declare(azure, f"{web.url}/set.tgz", "images", sha256=hashlib.sha256(archive).hexdigest())
        assert azure.submit()["properties"]["inputs"]["d"]["uri"].endswith(
            "/data/things/versions/1"
        )
        assert sorted(azure.storage.files(PATH)) == [
            "shards.json",
            "train-00000.arrow",
            "val-00000.arrow",
        ]
        assert azure.requests(UPLOADS)[-1].path.endswith(".manifests/things/1.json")

        shutil.rmtree(".amlstack")  # as on a teammate's machine
        azure.server.requests.clear()
        azure.submit()
        assert (web.starts, azure.requests(UPLOADS)) == ([0], [])


def test_an_interrupted_push_has_no_manifest_and_goes_on_where_it_stopped(azure, folder):
    # A large file goes after the small ones. Among them, its failure could cancel another.
    folder["sub/c é.csv"] = b"c" * 2**21
    azure.project.write("data/sub/c é.csv", folder["sub/c é.csv"])
    azure.fail(f"{UPLOADS}.*c é.csv", 400)
    azure.cli("data", "push", status=2)
    assert not azure.requests(f"{UPLOADS}.manifests")
    azure.server.requests.clear()
    assert azure.cli("data", "push", "things:1").stdout == "things:1: uploaded\n"
    assert [r.path.rpartition("/")[2] for r in azure.requests(UPLOADS)] == ["c é.csv", "1.json"]
    assert azure.storage.files(PATH) == folder
    assert azure.cli("data", "push").stdout == "things:1: already there\n"
    azure.storage.client.get_blob_client("datasets", "things/1/a.csv").delete_blob()
    azure.cli("data", "push")
    assert azure.storage.files(PATH) == folder


@pytest.mark.parametrize("change", ["a.csv", "new.csv"])
def test_other_bytes_under_a_version_are_refused(azure, folder, change):
    azure.cli("data", "push")
    azure.project.write(f"data/{change}", "other")
    azure.project.job("command: ls\ninputs: {d: {path: azureml:things:1}}")
    for command in (["data", "push"], ["submit", "job.yml"]):
        assert "a version never changes" in azure.cli(*command, status=2).stderr
    assert azure.storage.files(PATH) == folder
    shutil.rmtree("data")  # whoever lacks the source uses what is staged
    azure.submit()


def test_bytes_that_someone_else_put_there_are_not_overwritten(azure, folder):
    azure.storage.put(f"{PATH}a.csv", b"theirs")
    assert "already holds other data (a.csv)" in azure.cli("data", "push", status=2).stderr
    assert azure.storage.files(PATH) == {"a.csv": b"theirs"}


def test_a_manifest_of_format_1_is_read_and_a_later_one_is_refused(azure, folder):
    manifest = "azureml://datastores/datasets/paths/.manifests/things/1.json"
    azure.storage.put(
        manifest, json.dumps({"format_version": 1, "files": {"x": "0"}, "sources": []})
    )
    assert "was staged from other data" in azure.cli("data", "push", status=2).stderr
    azure.storage.put(manifest, '{"format_version": 2}')
    assert "Upgrade amlstack" in azure.cli("data", "push", status=2).stderr


def test_a_large_file_goes_up_in_blocks(azure):
    data = bytes(range(256)) * 40_000
    azure.project.write("big table.bin", data)
    declare(azure, "big table.bin", "file", f"{PATH}big_table.bin")
    azure.cli("data", "push")
    assert azure.storage.files(PATH) == {"big_table.bin": data}
    assert len(azure.requests(f"{UPLOADS}things")) == 3


def test_data_with_no_source_must_be_there(azure):
    declare(azure, None)
    assert "is empty. Copy the data there" in azure.cli("data", "push", status=2).stderr
    azure.storage.put(f"{PATH}a.csv", b"1")
    azure.cli("data", "push")
    assert "Did you mean 'things'?" in azure.cli("data", "push", "thing", status=2).stderr
