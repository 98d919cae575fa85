"""Jobs on the datastores of a stack's config, which are in a company's own storage accounts."""

import math
from datetime import UTC, datetime
from pathlib import Path

import pytest
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import BlobServiceClient

import amlstack
from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.login import Login
from jobs.azure._service.storage_paths import ContainerPath, DatastorePath, parse_path
from tests.stand_in.cluster import Cluster

DATASTORES = {
    "lake": {"type": "adls_gen2", "account": "stlake", "container": "curated", "writable": False},
    "photos": {"type": "blob", "account": "stphotos", "container": "photos", "writable": False},
    "gold": {"type": "adls_gen2", "account": "stlake", "container": "gold", "writable": True},
    "results": {"type": "blob", "account": "stresults", "container": "models", "writable": True},
}
PRODUCTS = "azureml://datastores/lake/paths/products/"
ASSETS = {"products": {"format": "images", "versions": [{"version": "1", "path": PRODUCTS}]}}
COMPANY = "/st(lake|photos|results)/"
STEP = "command: ls, environment: {image: python}, compute: cpu"
SWEEP = """
    type: sweep
    trial: {command: "ls ${{search_space.x}}", environment: {image: python}}
    compute: cpu
    sampling_algorithm: grid
    search_space: {x: {type: choice, values: [1, 2]}}
    objective: {goal: minimize, primary_metric: loss}
    limits: {max_total_trials: 2}
    """
# It fails the first time, after it has left a checkpoint.
TRAIN = """
    command: >-
      cd ${{outputs.model}}; mkdir -p a/b;
      cat ${{inputs.asset}}/cat/1.jpg ${{inputs.photos}}/2.jpg >> a/b/weights;
      test -e checkpoint || { echo 1 > checkpoint; false; }
    environment: {image: python}
    compute: cpu
    inputs:
      asset: {path: azureml:products@latest}
      photos: {path: azureml://datastores/photos/paths/2026/}
    outputs:
      model: {path: "azureml://datastores/STORE/paths/runs/${{name}}/"}
    """


def at(datastore, path="out/"):
    return f"azureml://datastores/{datastore}/paths/{path}"


@pytest.fixture
def azure(azure):
    azure.provision(azure.outputs | {"datastores": DATASTORES, "data_assets": ASSETS})
    azure.storage.put(f"{PRODUCTS}cat/1.jpg", b"1")
    azure.storage.put(at("photos", "2026/2.jpg"), b"2")
    azure.project.write("job.yml", f"{{{STEP}}}")
    return azure


@pytest.fixture
def cluster(azure, tmp_path):
    cluster = Cluster(azure.service, tmp_path / "nodes")
    yield cluster
    cluster.stop()


def as_a_teams_own(azure):
    """Serve the same datastores in a team's keyed workspace, whose outputs don't name them."""
    azure.provision_existing()
    for name, given in DATASTORES.items():
        azure.service.library.add_company_datastore(name, **given)
    azure.service.library.use_keys()


def submit(azure, *pairs, status=0, text=None):
    """Return what `submit` says of a job. One that it refuses must have uploaded nothing."""
    if text:
        azure.project.write("job.yml", text)
    before, flags = len(azure.requests("^PUT")), ["--set", *pairs] if pairs else []
    said = azure.cli("submit", "job.yml", "--detach", *flags, status=status).stderr
    assert not status or len(azure.requests("^PUT")) == before
    return said


def finished(azure, path):
    """Return the name of a completed job, whose output `model` is at this path."""
    job = azure.submit("--set", f"outputs.model.path={path}", "compute=serverless")
    job["properties"]["status"] = "Completed"
    azure.storage.put(
        f"azureml://datastores/workspaceartifactstore/ExperimentRun/dcid.{job['name']}/a", b""
    )
    return job["name"]


def downloaded(folder="out"):
    root = Path(folder, "named-outputs/model")
    files = filter(Path.is_file, root.rglob("*"))
    return {str(file.relative_to(root)): file.read_text() for file in files}


@pytest.mark.slow
@pytest.mark.parametrize("store", ["gold", "results"])
def test_a_job_is_resumed_downloaded_registered_and_read_by_the_next(azure, cluster, store):
    azure.project.write("job.yml", TRAIN.replace("STORE", store))
    first = azure.json("submit", "job.yml", status=1)["name"]
    second = azure.json("rerun", first, "--resume")["name"]
    assert azure.json("show", second)["warnings"] == []
    azure.cli("download", second, "-p", "out")
    assert downloaded() == {"a/b/weights": "1212", "checkpoint": "1\n"}

    azure.cli("register", second, "--as", "net")
    written = at(store, f"runs/{first}/")
    azure.project.job(
        "command: cat ${{inputs.a}}/a/b/weights ${{inputs.b}}/checkpoint\ncompute: cpu\n"
        f"inputs: {{a: {{path: 'azureml:net@latest'}}, b: {{path: '{written}'}}}}"
    )
    assert "12121" in azure.cli("submit", "job.yml").stderr
    requests = azure.requests(COMPANY)
    assert {request.method for request in requests} == {"GET"}
    assert all("sig" not in request.query for request in requests)
    assert azure.requests("listSecrets") == []


@pytest.mark.slow
def test_a_teams_keyed_workspace_uses_its_keyless_lake_with_the_users_role(azure, tmp_path):
    as_a_teams_own(azure)
    cluster = Cluster(azure.service, tmp_path / "nodes")
    azure.project.job(
        "command: cp ${{inputs.d}}/cat/1.jpg ${{outputs.model}}\n"
        f"inputs: {{d: {{path: '{PRODUCTS}'}}}}\noutputs: {{model: {{path: '{at('gold')}'}}}}"
    )
    name = azure.json("submit", "job.yml")["name"]
    cluster.join()
    azure.cli("download", name, "-p", "out")
    assert downloaded() == {"1.jpg": "1"}
    azure.cli("register", name, "--as", "net")
    assert azure.requests("/(gold|lake)/listSecrets") == []
    azure.storage.company["gold"].user_role = None
    said = azure.cli("download", name, "-p", "again").stderr
    assert "'model' is left out" in said
    assert "Storage Blob Data Reader on its container gold." in said


def test_a_pipeline_passes_data_between_its_steps_in_its_default_datastore(azure, cluster):
    azure.project.write(
        "job.yml",
        """
        settings: {default_datastore: azureml:gold, default_compute: cpu}
        outputs: {model: }
        jobs:
          a:
            command: cp -r ${{inputs.d}}/cat ${{outputs.o}}
            environment: {image: python}
            inputs: {d: {path: azureml:products:1}}
            outputs: {o: }
          b:
            command: cp -r ${{inputs.d}}/cat ${{outputs.o}}
            environment: {image: python}
            inputs: {d: "${{parent.jobs.a.outputs.o}}"}
            outputs: {o: "${{parent.outputs.model}}"}
        """,
    )
    azure.cli("download", azure.json("submit", "job.yml")["name"], "-p", "out")
    assert downloaded() == {"cat/1.jpg": "1"}
    assert len(azure.storage.files(at("gold", "azureml/"))) == 2


@pytest.mark.parametrize("is_teams", [False, True])
def test_an_output_at_storages_own_uri_is_downloaded_through_its_datastore(azure, is_teams):
    if is_teams:
        as_a_teams_own(azure)
    azure.storage.put(at("gold", "out/a/weights"), b"1")
    name = finished(azure, "abfss://gold@stlake.dfs.storage.invalid/out/")
    azure.cli("download", name, "-p", "out")
    assert downloaded() == {"a/weights": "1"}
    assert azure.requests("/gold/listSecrets") == []


def test_folders_are_not_downloaded_as_files_however_a_tool_marks_them(azure):
    container = azure.storage.client.get_container_client("models")
    container.upload_blob("out/empty_folder", b"", metadata={"Hdi_isfolder": "True"})
    container.upload_blob("out/empty_file", b"", metadata={"hdi_isfolder": "false"})
    for name, data in {"out": b"", "out/a": b"", "out/a/weights": b"1"}.items():
        container.upload_blob(name, data)
    azure.cli("download", finished(azure, at("results")), "-p", "out")
    assert downloaded() == {"a/weights": "1", "empty_file": ""}


def test_a_closed_datastore_has_the_remedy_for_its_own_account(azure):
    by_hand = DATASTORES["results"] | {"container": "other", "user_role": None}
    azure.service.library.add_company_datastore("by_hand", **by_hand)
    said = azure.cli("download", finished(azure, at("by_hand")), status=2).stderr
    assert "stresults for Storage Blob Data Reader on its container other." in said

    name = finished(azure, at("results"))
    azure.storage.company["results"].user_role = None
    said = azure.cli("download", name, status=2).stderr
    assert "Add yourself to the stack's submitters" in said
    azure.fail(COMPANY, 403, math.inf, "AuthorizationFailure")
    said = azure.cli("download", name, status=2).stderr
    assert "outside the network of the storage account stresults" in said
    assert "submitter_ips" not in said


READ_ONLY = {
    "command": f"{{{STEP}, outputs: {{o: {{path: '{at('lake')}', mode: upload}}}}}}",
    "sweep": f"{SWEEP}outputs: {{o: {{path: '{at('lake')}'}}}}",
    "step": f"jobs: {{a: {{{STEP}, outputs: {{o: {{path: '{at('lake')}'}}}}}}}}",
    "bound": (
        f"outputs: {{all: {{path: '{at('lake')}'}}}}\n"
        f"jobs: {{a: {{{STEP}, outputs: {{o: '${{{{parent.outputs.all}}}}'}}}}}}"
    ),
    "default": f"settings: {{default_datastore: azureml:lake}}\njobs: {{a: {{{STEP}}}}}",
    "abfss": f"{{{STEP}, outputs: {{o: {{path: 'abfss://curated@stlake.dfs.storage.invalid/a'}}}}}}",
}


@pytest.mark.parametrize("kind", READ_ONLY)
def test_writing_to_a_read_only_datastore_is_refused_before_any_request(azure, kind):
    azure.project.write("job.yml", READ_ONLY[kind])
    said = azure.cli("submit", "job.yml", status=2).stderr
    assert "Write to gold or results or workspaceblobstore" in said
    assert "set datastores.lake.writable to true" in said
    assert azure.server.requests == []


def test_the_long_form_is_refused_only_where_it_names_this_workspace(azure):
    keys = ("subscription_id", "resource_group", "workspace")
    scope = "subscriptions/{}/resourcegroups/{}/workspaces/{}".format(*map(azure.outputs.get, keys))
    pair = f"outputs.o.path=azureml://{scope}/datastores/photos/paths/a"
    assert "datastores.photos.writable" in submit(azure, pair, status=2)
    assert "photos" not in submit(azure, pair.replace("/datastores", "-other/datastores"))


def test_an_input_can_never_be_mounted_for_writing(azure):
    said = submit(azure, f"inputs.d.path={PRODUCTS}", "inputs.d.mode=rw_mount", status=2)
    assert "can't be 'rw_mount'" in said


def test_a_forced_write_fails_on_the_node_and_its_rerun_is_refused(azure, cluster):
    pairs = (f"outputs.o.path={at('lake')}", "command=touch ${{outputs.o}}/a")
    run = azure.json("submit", "job.yml", "--force", "--set", *pairs, status=1)
    assert "AuthorizationPermissionMismatch" in run["reason"]
    assert azure.storage.files(at("lake")) == {}
    assert "datastores.lake.writable" in azure.cli("rerun", run["name"], status=2).stderr


@pytest.mark.parametrize("pair", ["identity.type=user_identity", "compute=serverless"])
@pytest.mark.parametrize(("store", "level"), [("lake", "warning"), ("results", "note")])
def test_a_job_that_writes_as_another_identity_is_told_what_it_needs(azure, pair, store, level):
    said = submit(azure, pair, f"outputs.o.path={at(store)}")
    assert f"{level}: The output 'o' is in {store}" in said
    assert "needs write access of its own" in said


def test_a_missing_datastore_is_refused_with_a_suggestion(azure):
    said = submit(
        azure, f"inputs.d.path={at('lakes')}", f"outputs.o.path={at('re-sults')}", status=2
    )
    assert "Azure has no datastore lakes. Did you mean 'lake'?" in said
    assert "Azure has no datastore re-sults. Did you mean 'results'?" in said
    said = submit(azure, text=READ_ONLY["default"].replace("lake", "goldd"), status=2)
    assert "Did you mean 'gold'?" in said
    del azure.service.library.datastores["gold"]
    assert "The stack declares it" in submit(
        azure, "settings.default_datastore=azureml:gold", status=2
    )


def test_a_datastore_that_the_config_lacks_is_not_taken_for_read_only(azure):
    azure.service.library.add_datastore("by_hand")
    assert "by_hand" not in submit(azure, f"outputs.o.path={at('by_hand')}")
    as_a_teams_own(azure)
    assert "lake" not in submit(azure, f"outputs.o.path={at('lake')}", "compute=serverless")
    said = submit(azure, f"outputs.o.path={at('zzz')}", "compute=serverless", status=2)
    assert "It has: datasets, gold, lake" in said
    assert "config" not in said


def test_an_empty_path_is_reported_unless_it_may_be_filled_or_cant_be_seen(azure):
    empty = at("gold", "daily/2026/")
    azure.storage.add_directories("gold", "daily/2026/12/a.csv")
    assert f"warning: The input 'd' has no files at {empty}" in submit(
        azure, f"inputs.d.path={empty}"
    )
    assert "no files" not in submit(azure, f"inputs.d.path={empty}*.csv")
    writer = f"{STEP}, outputs: {{o: {{path: '{at('gold', 'daily/${{name}}')}'}}}}"
    pipeline = f"jobs: {{a: {{{writer}}}, b: {{{STEP}, inputs: {{d: {{path: '{empty}'}}}}}}}}"
    assert "no files" not in submit(azure, text=pipeline)
    azure.storage.company["gold"].user_role = None
    assert "no files" not in submit(azure, f"inputs.d.path={empty}", text=f"{{{STEP}}}")


def test_an_asset_in_the_lake_is_only_listed_and_an_empty_one_is_refused(azure):
    assert azure.cli("data", "push").stdout == "products:1: already there\n"
    azure.storage.client.get_blob_client("curated", "products/cat/1.jpg").delete_blob()
    said = submit(azure, "inputs.d.path=azureml:products:1", status=2)
    assert f"products:1: Its path {PRODUCTS} is empty." in said
    assert {request.query["comp"] for request in azure.requests(COMPANY)} == {"list"}


def test_a_rehearsal_asks_for_a_local_copy_and_reaches_no_datastore(azure):
    azure.project.write("Pulumi.yaml", "name: amlstack\nruntime: python")
    example = Path(__file__).parents[3] / "examples/landing-zone/Pulumi.corp.yaml"
    azure.project.write("Pulumi.dev.yaml", example.read_text())
    azure.project.write("job.yml", TRAIN.replace("STORE", "results"))
    with pytest.raises(amlstack.RefusedError) as refused:
        amlstack.Client().submit("job.yml")
    said = str(refused.value)
    assert f"--set inputs.asset.path=FOLDER. products:1 is at {PRODUCTS}2026-12/" in said
    assert "--set inputs.photos.path=FOLDER." in said
    assert "register" not in said
    assert azure.server.requests == []


def test_the_stand_in_admits_a_user_only_to_read_a_container(azure):
    cloud = current_cloud()
    url = cloud.blob_endpoint.replace("{account}", "stlake")
    account = BlobServiceClient(url, Login(cloud, None))
    assert (
        account.get_blob_client("curated", "products/cat/1.jpg").download_blob().readall() == b"1"
    )
    for call in (
        lambda: account.get_blob_client("gold", "a").upload_blob(b"1"),
        lambda: account.get_blob_client("curated", "products/cat/1.jpg").delete_blob(),
        lambda: list(account.get_container_client("models").list_blobs()),
        lambda: list(account.list_containers()),
        lambda: account.get_user_delegation_key(datetime.now(UTC), datetime.now(UTC)),
    ):
        with pytest.raises(HttpResponseError, match="AuthorizationPermissionMismatch"):
            call()


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        (at("a", "workspaces/w/datastores/c/d"), DatastorePath("a", "workspaces/w/datastores/c/d")),
        ("azureml://datastores/a/ExperimentRun/b", DatastorePath("a", "ExperimentRun/b")),
        ("wasbs://box@Acct.blob.storage.invalid/a b/", ContainerPath("acct", "box", "a b/")),
        ("https://acct.dfs.storage.invalid/box/a%20b", ContainerPath("acct", "box", "a b")),
        ("https://acct.blob.storage.invalid/box/a?sig=1", None),
        ("https://www.example.invalid/box/a", None),
        ("azureml:datastores:1", None),
    ],
)
def test_a_uri_is_read_as_its_path_in_storage(uri, expected):
    assert parse_path(uri) == expected
