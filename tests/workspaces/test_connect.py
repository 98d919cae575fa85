"""`connect`, the file that it saves, and what happens once that is out of date."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

import amlstack
from jobs.cli import completers
from tests.project import REPOSITORY
from tests.stand_in.cluster import Cluster

FILE = Path(".amlworkspaces/team.json")
SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"
CONFIG = {
    "subscription_id": SUBSCRIPTION,
    "resource_group": "ml-group",
    "workspace_name": "ml-workspace",
}
SCOPE = (
    f"/subscriptions/{SUBSCRIPTION}/resourceGroups/ml-group"
    "/providers/Microsoft.MachineLearningServices/workspaces/ml-workspace"
)


def reconnect(team, *flags, status=0):
    return team.cli("connect", "team", *flags, stack=(), status=status)


def saved():
    return json.loads(FILE.read_text())


def test_a_saved_name_works_from_a_subfolder_with_neither_azure_nor_a_tool(team, monkeypatch):
    team.project.write("pyproject.toml")
    monkeypatch.chdir(team.project.write("src/deep/job.yml", Path("job.yml").read_text()).parent)
    team.connect("team", "--compute", "gpu-cluster")
    assert (team.project.folder / FILE).is_file()
    assert completers.stack_names() == ["local", "team"]
    team.server.requests.clear()
    monkeypatch.setenv("PATH", os.devnull)
    planned = team.json("submit", "job.yml", "--dry-run")
    assert (planned["stack"], planned["job"]["compute"]) == ("team", "azureml:gpu-cluster")
    assert team.server.requests == []
    said = team.cli("doctor", stack=("--stack", "tean"), status=2).stderr
    assert "no workspace of this name. Did you mean 'team'?" in said


def test_the_search_stops_at_a_repository_and_before_the_home_folder(team, monkeypatch):
    team.connect()
    monkeypatch.chdir(team.project.write("inner/file").parent)
    assert completers.workspace_names() == ["team"]
    Path(".git").mkdir()
    assert completers.workspace_names() == []
    Path(".git").rmdir()
    monkeypatch.setenv("HOME", str(team.project.folder))
    assert completers.workspace_names() == []


def test_what_a_stranger_left_above_is_neither_used_nor_written_to(team, monkeypatch):
    team.project.write("pyproject.toml")
    team.connect()
    monkeypatch.chdir(team.project.write("inner/file").parent)
    is_ours = lambda path: path != team.project.folder / FILE.parent  # noqa: E731
    monkeypatch.setattr("jobs._saved_workspaces._is_trusted", is_ours)
    assert completers.workspace_names() == []
    team.connect()
    assert FILE.is_file()


def test_connecting_leaves_the_version_of_the_code_as_it_was(team):
    before = team.project.plan(job="train.py").versions.code
    team.connect()
    assert team.project.plan(job="train.py").versions.code == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", json.dumps(CONFIG).encode("utf-8-sig")),
        (".azureml/config.json", json.dumps(CONFIG, indent=4).encode("utf-16")),
        (".azureml/config.json", json.dumps({"Id": None, "Scope": SCOPE}).encode()),
    ],
    ids=["with a mark", "from PowerShell", "from the SDK"],
)
def test_the_nearest_config_is_found_past_a_model_s(team, monkeypatch, name, content):
    team.project.write(name, content)
    monkeypatch.chdir(team.project.write("model/config.json", '{"hidden_size": 768}').parent)
    assert "ml-workspace is taken from this file" in reconnect(team).stderr
    assert saved()["workspace"] == "ml-workspace"


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        (None, ["--config", "config.json"], "Can't read this file"),
        ("[]", ["--config", "config.json"], "It has no subscription_id, resource_group, work"),
        (json.dumps(CONFIG)[:-1], [], "config.json: error: This isn't JSON"),
        (json.dumps(CONFIG | {"workspace_name": ""}), [], "It has no workspace_name"),
        (json.dumps(CONFIG | {"workspace_name": "<NAME>"}), [], "name no workspace"),
        (json.dumps(CONFIG), ["--config", "config.json", "-w", "a"], "doesn't go with -g and -w"),
        (json.dumps(CONFIG), ["-w", "other"], "with -g GROUP"),
        (json.dumps(CONFIG), ["--compute", "gpu-clustr"], "Did you mean 'gpu-cluster'?"),
    ],
)
def test_a_mistake_saves_nothing(team, content, flags, said):
    if content:
        team.project.write("config.json", content)
    assert said in reconnect(team, *flags, status=2).stderr
    assert not FILE.parent.exists()


@pytest.mark.parametrize("name", ["local", "LOCAL", "", "../team", "a b", ".a", "config.json"])
def test_a_name_that_would_not_be_found_again_is_refused(team, name):
    team.cli("connect", name, status=2)
    assert team.server.requests == []


def test_a_name_never_means_both_a_workspace_and_a_pulumi_stack(team):
    team.connect()
    team.project.write("Pulumi.yaml", "name: ours")
    team.project.write("Pulumi.team.yaml")
    assert "Rename or delete one of them" in team.cli("list", status=2).stderr
    assert "Pulumi.team.yaml has this name" in reconnect(team, status=2).stderr


def test_connecting_again_keeps_the_choices_and_the_hardware_that_a_colleague_saw(team):
    team.service.subscription.scope = "subscription"
    team.connect("team", "--compute", "h200", "--vault", "https://team-kv.vault.azure.net/")
    first = FILE.read_bytes()
    assert (saved()["default_cluster"], saved()["secrets_vault"]) == ("h200", "team-kv")
    team.service.subscription.scope = "workspace"
    assert "note" not in reconnect(team).stderr
    team.connect()
    assert FILE.read_bytes() == first

    team.service.fleet.remove("h200")
    assert "warning: The default compute h200 is gone" in reconnect(team, "--vault", "").stderr
    assert not saved().keys() & {"default_cluster", "secrets_vault"}


def test_another_workspace_inherits_nothing(team):
    team.connect("team", "--compute", "cpu-cluster", "--vault", "team-kv")
    team.provision_existing(workspace="other")
    assert "This name meant ml-workspace in ml-group" in team.connect().stderr
    assert not saved().keys() & {"default_cluster", "secrets_vault"}


def test_a_damaged_file_can_be_written_anew_and_a_later_one_is_kept(team):
    team.connect()
    later = json.dumps(saved() | {"schema_version": 2})
    FILE.write_text(f"<<<<<<< HEAD\n{FILE.read_text()}")
    assert "amlstack connect team -g GROUP -w WORKSPACE" in team.cli("list", status=2).stderr
    team.connect()
    team.cli("list")
    FILE.write_text(later)
    assert "Upgrade amlstack" in team.cli("list", status=2).stderr
    reconnect(team, "-g", "ml-group", "-w", "ml-workspace", status=2)
    assert FILE.read_text() == later


def test_a_job_goes_by_the_workspace_as_it_is_now(team):
    team.connect()
    before = FILE.read_bytes()
    team.service.fleet.add("bobs-notebook", "ComputeInstance")
    assert "its saved description is up to date" in team.cli("doctor").stdout
    team.service.fleet.add_cluster("new", "Standard_NC48ads_A100_v4")
    team.service.fleet.add_cluster("gpu-cluster", "Standard_NC64as_T4_v3", max_nodes=8)
    team.service.fleet.remove("cpu-cluster")
    changes = "out of date: cpu-cluster is gone, gpu-cluster now has up to 8 node(s), new is new."

    dry_run = team.cli("submit", "job.yml", "--compute", "new", "--dry-run").stderr
    assert "warning: The workspace had no compute 'new' when it was saved" in dry_run
    said = team.cli("submit", "train.py", "--compute", "new", "--nodes", 2, "--detach", "--strict")
    assert f"note: This is {changes}" in said.stderr
    sent = team.service.jobs[said.stdout.strip()]["properties"]
    assert sent["distribution"]["processCountPerInstance"] == 2
    team.submit("--compute", "gpu-cluster", "--nodes", 8, "--set", "distribution.type=mpi")
    assert f"warning: This is {changes}" in team.cli("doctor").stderr
    assert FILE.read_bytes() == before

    assert "new is new" in reconnect(team).stderr
    assert "out of date" not in team.cli("doctor").stderr


def test_a_job_is_not_made_serverless_because_the_default_is_gone(team):
    team.connect("team", "--compute", "cpu-cluster")
    team.service.fleet.remove("cpu-cluster")
    assert "no compute 'cpu-cluster'" in team.cli("submit", "job.yml", status=2).stderr
    assert "The default compute is gone" in team.cli("doctor").stderr


def test_a_client_goes_by_what_it_has_just_saved(team):
    team.connect()
    client = amlstack.Client("team")
    assert "compute" not in client.plan("job.yml").job
    connection = client.connect("team", compute="k8s")
    assert (connection.file, connection.default_compute) == (FILE.resolve(), "k8s")
    assert client.plan("job.yml").job["compute"] == "azureml:k8s"
    assert json.loads(reconnect(team, "--json").stdout)["computes"] == connection.computes


@pytest.mark.slow
def test_the_manual_s_recipe(team, python_310, tmp_path):
    cluster = Cluster(team.service, tmp_path / "nodes", python_310.parent)
    script = "import os\nos.makedirs('outputs', exist_ok=True)\nopen('outputs/model', 'w')\n"
    team.project.write("train.py", f"{script}print('trained')\n")
    page, said = (REPOSITORY / "docs/workspaces.md").read_text(), ""
    try:
        for line in "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page)).splitlines():
            words = shlex.split(line.replace("NAME", next(iter(team.service.jobs), "")))
            result = team.cli(*words[1:], stack=())
            said += result.stdout + result.stderr
    finally:
        cluster.stop()
    (name,) = team.service.jobs
    assert "trained" in result.stdout
    assert Path(name, "outputs/model").is_file()
    assert "ulumi" not in said
    notebook = {}
    exec(re.search(r"(?ms)^```python\n(.*?)^```", page)[1], notebook)
    assert [run.name for run in notebook["jobs"]] == [name]
