import hashlib
import io
import random
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from jobs.data.download import download
from jobs.data.packing import unpack
from jobs.findings import RefusedError
from jobs.progress import Progress
from tests.downloads import serving, tgz_of
from tests.images import write_images
from tests.project import read
from training.data import archives

DATA = random.Random(0).randbytes(500_000)
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("jobs.data.download._FIRST_PAUSE_SECONDS", 0)
    with serving({"data": DATA}) as server:
        yield server


def test_a_cut_download_goes_on_from_where_it_stopped(web, tmp_path):
    web.cuts = [200_000]
    download(f"{web.url}/data", tmp_path / "data", SHA256, Progress())
    assert (tmp_path / "data").read_bytes() == DATA
    assert 100_000 < web.starts[1] <= 200_000


def test_parts_of_two_files_are_never_joined(web, tmp_path):
    web.cuts = [100_000] * 4
    with pytest.raises(RefusedError, match="The download failed"):
        download(f"{web.url}/data", tmp_path / "data", None, Progress())
    assert not (tmp_path / "data").exists()
    web.files["data"] = DATA[::-1]
    download(f"{web.url}/data", tmp_path / "data", None, Progress())
    assert (tmp_path / "data").read_bytes() == DATA[::-1]


@pytest.mark.parametrize(
    ("name", "message"), [("data", f"SHA-256 is {SHA256}"), ("gone", "HTTP 404")]
)
def test_a_wrong_download_is_refused(web, tmp_path, name, message):
    with pytest.raises(RefusedError, match=message):
        download(f"{web.url}/{name}", tmp_path / "data", "0" * 64, Progress())
    assert not (tmp_path / "data").exists()


def tar_with(name, kind=tarfile.REGTYPE, size=0):
    member, archive = tarfile.TarInfo(name), io.BytesIO()
    member.type, member.size, member.linkname = kind, size, ".."
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(
            member, io.BytesIO(random.Random(0).randbytes(size) if size < 10**6 else bytes(size))
        )
    return archive.getvalue()


def zip_with(name):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr(name, "x")
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tar_with("../escaped"), "leads outside"),
        (tar_with("/escaped"), "leads outside"),
        (zip_with("a\\..\\..\\escaped"), "leads outside"),
        (zip_with("C:/escaped"), "leads outside"),
        (tar_with("link", tarfile.SYMTYPE), "leads outside"),
        (tar_with("link", tarfile.LNKTYPE), "leads outside"),
        (tar_with("bomb", size=10**7), "unpacks to over"),
        (tar_with("cut", size=500_000)[:300_000], "isn't a complete tar or zip"),
        (b"<html>Sign in</html>", "isn't a complete tar or zip"),
    ],
    ids=range(9),
)
def test_an_unsafe_or_broken_archive_is_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 10**6)
    (tmp_path / "archive").write_bytes(content)
    with pytest.raises(RefusedError, match=message):
        unpack(tmp_path / "archive", tmp_path / "out", "archive")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["archive", "out"]


@pytest.mark.slow
def test_a_folder_and_its_archives_pack_to_the_same_bytes(project):
    write_images(project.folder / "my photos", 12)
    project.write("photos.tgz", tgz_of(project.folder / "my photos"))
    shutil.make_archive("photos", "zip", root_dir="my photos")
    packed = []
    for number, source in enumerate(["my photos", "photos.tgz", "photos.zip"]):
        assert project.json("data", "pack", source, f"out/{number}")["images"] == 12
        packed.append({f.name: f.read_bytes() for f in project.folder.glob(f"out/{number}/*")})
    assert packed[0] == packed[1] == packed[2]
    assert sorted(packed[0]) == ["shards.json", "train-00000.arrow"]
    assert "Name a new folder" in project.cli("data", "pack", "my photos", "out/0", status=2).stderr
    assert "no class folders" in project.cli("data", "pack", "my photos/red", "x", status=2).stderr


@pytest.mark.slow
def test_the_local_stack_fetches_the_dev_stacks_assets_once(local, web):
    write_images(local.folder / "set", 9)
    web.files["set.tgz"] = tgz_of(local.folder / "set")
    local.write(
        "Pulumi.dev.yaml",
        f"""
        config:
          amlstack:data_assets:
            photos:
              format: images
              versions: [{{version: 1, source: gone}}, {{version: 2, source: "{web.url}/set.tgz"}}]
            raw: {{versions: [{{version: 1, source: "{web.url}/set.tgz"}}]}}
            blob: {{format: file, versions: [{{version: 1, source: "{web.url}/data"}}]}}
        """,
    )
    local.job("""
        command: ls ${{inputs.photos}}; ls ${{inputs.raw}}/set; wc -c < ${{inputs.blob}}
        inputs:
          photos: {path: azureml:photos@latest}
          raw: {path: azureml:raw:1}
          blob: {type: uri_file, path: azureml:blob@latest}
    """)
    assert local.submit("--dry-run")["versions"]["data"]["photos"] == "azureml:photos:2"
    assert web.starts == []
    run = local.submit()
    assert read(run, "user_logs/std_log.txt").split() == [
        *("shards.json", "train-00000.arrow", "blue", "green", "red", "500000")
    ]
    assert (
        local.submit()["versions"]
        == local.json("rerun", run["name"])["versions"]
        == run["versions"]
    )
    assert web.starts == [0, 0, 0]


def test_training_is_not_loaded_until_data_is_packed():
    code = "import sys, jobs.data.cache; print('training' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
