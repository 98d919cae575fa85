"""On a stack, a node fetches a secret with its identity, and the client knows only its name."""

import json
import math
import os
import re
import shlex
from pathlib import Path

import pytest

from amlstack_runtime import _secrets
from tests.project import PYTORCH, REPOSITORY
from tests.secrets.leaks import SCRIPT, files_below, leaks, new_secret
from tests.stand_in.cluster import Cluster

VAULT = "kv-jobs"
SECRET = ("--secret", "HF_TOKEN")
REFERENCE = "@Microsoft.KeyVault(SecretName=HF-TOKEN)"


@pytest.fixture
def vault(azure, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    azure.provision(azure.outputs | {"secrets_vault": VAULT})
    azure.project.write("src/train.py", SCRIPT)
    azure.project.job("command: python3 train.py\ncode: src\ncompute: cpu")
    return azure.service.vaults[VAULT]


@pytest.fixture
def cluster(azure, vault, python_310, tmp_path):
    cluster = Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    yield cluster
    cluster.stop()


def test_nodes_read_a_secret_that_is_found_nowhere_afterwards(
    azure, cluster, monkeypatch, tmp_path
):
    value, digest = new_secret()
    monkeypatch.setenv("HF_TOKEN", value)
    azure.project.job("command: python3 train.py ${{inputs.how}}\ncode: src\ncompute: cpu", PYTORCH)
    submit = ["submit", "job.yml", *SECRET, "--set", "inputs.how=it's fine"]
    printed = [azure.cli("secret", "set", "HF_TOKEN", "--from-env"), azure.cli("secret", "list")]

    printed += [azure.cli(*submit, "--dry-run"), azure.cli(*submit, "--nodes", 2, "--json")]
    first = json.loads(printed[-1].stdout)["name"]
    printed += [azure.cli("rerun", first, "--json")]
    second = json.loads(printed[-1].stdout)["name"]
    printed += [azure.cli("compare", first, second), azure.cli("download", first)]
    printed += [azure.cli("show", first), azure.cli("logs", second, "--rank", 1)]

    assert {digest, "slowly ***", "in arguments: False"} < set(printed[-1].stdout.splitlines())
    assert azure.service.jobs[first]["properties"]["environmentVariables"]["HF_TOKEN"] == REFERENCE
    assert len(azure.requests(f"GET /vaults/{VAULT}/secrets/.")) == 4  # once for each node
    sent = {
        f"{each.method} {each.path} {number}": f"{each.query}{each.headers}".encode() + each.body
        for number, each in enumerate(azure.server.requests)
    }
    assert [name.rpartition(" ")[0] for name in leaks(value, sent)] == [
        f"PUT /vaults/{VAULT}/secrets/HF-TOKEN"
    ]
    kept = files_below(tmp_path) | {
        "blobs": azure.storage.every_byte(),
        "jobs": str(azure.service.jobs),
    }
    kept |= {str(number): each.stdout + each.stderr for number, each in enumerate(printed)}
    assert leaks(value, kept) == []


@pytest.mark.slow
def test_the_manual_s_recipe(azure, local, cluster, monkeypatch):
    value, digest = new_secret()
    monkeypatch.setenv("HF_TOKEN", value)
    local.write("train.py", SCRIPT)
    recipe = re.search(r"(?ms)^```bash\n(.*?)^```", (REPOSITORY / "docs/secrets.md").read_text())[1]

    lines = recipe.replace("--stack dev", "--stack-outputs dev.json").splitlines()
    here, _, there = (local.cli(*shlex.split(line, comments=True)[1:]).stderr for line in lines)

    for log in (here, there):
        assert digest in log
        assert "'HF_TOKEN': '***'" in log
        assert "'LOG_LEVEL': 'debug'" in log
    assert leaks(value, files_below(local.folder) | {"here": here, "there": there}) == []


KINDS = {
    "pipeline": "jobs: {only: {JOB, compute: cpu}}",
    "sweep": """
        type: sweep
        compute: cpu
        trial: {JOB}
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [1]}}
        objective: {goal: minimize, primary_metric: loss}
        limits: {max_total_trials: 1}
        """,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_and_a_trial_with_no_code_get_it(azure, vault, cluster, tmp_path, kind):
    vault.put("HF-TOKEN", "hunter2")
    job = "command: 'echo ${#HF_TOKEN} $HF_TOKEN', environment: {image: python}"
    azure.project.write("job.yml", KINDS[kind].replace("JOB", job))

    azure.submit(*SECRET)
    cluster.join()

    (log,) = (tmp_path / "nodes").glob("*/user_logs/*.txt")
    assert log.read_text() == "7 ***\n"


def test_a_printed_job_fetches_its_secrets_and_can_be_submitted_again(azure, vault):
    printed = azure.cli("submit", "job.yml", *SECRET, "--dry-run").stdout
    azure.project.write("again.yml", printed.encode())

    again = azure.cli("submit", "again.yml", "--dry-run").stdout
    locally = azure.json("submit", "again.yml", "--dry-run", stack=())["job"]

    assert f"--vault {vault.url} " in printed
    assert again == printed
    assert locally["command"] == "python3 train.py"
    assert Path(locally["code"], "amlstack_runtime/_secrets.py").is_file()
    assert azure.server.requests == []


def test_the_preflight_finds_a_missing_or_disabled_secret_by_listing(azure, vault):
    vault.put("HF-TOKENS", "a")
    vault.put("off", "b", enabled=False)
    vault.put("OLD", "c", expires=86400)
    more = ("--secret", "OFF", "--secret", "OLD")

    refused = azure.cli("submit", "job.yml", *SECRET, *more, status=2).stderr

    assert "has no secret HF-TOKEN. Did you mean HF_TOKENS?" in refused
    assert "`amlstack secret set HF_TOKEN --stack-outputs dev.json`" in refused
    assert "error: The secret off is disabled" in refused
    assert "warning: The secret OLD expired on 1970-01-02." in refused
    assert azure.requests("/secrets/.") == azure.requests("PUT") == []


def test_doctor_tries_the_vault(azure, vault):
    assert f"you may list the secrets in {VAULT}" in azure.json("doctor")["passed"]
    vault.rights["user"] = set()

    assert "secrets: warning: Azure refused to list" in azure.cli("doctor").stderr


def test_a_rerun_is_checked_again(azure, vault):
    vault.put("HF-TOKEN", "a")
    name = azure.submit(*SECRET)["name"]
    vault.secrets.clear()

    assert "has no secret HF-TOKEN" in azure.cli("rerun", name, status=2).stderr


def test_who_may_not_list_is_warned_and_the_node_says_what_it_lacks(azure, vault, cluster):
    vault.rights = {"user": set(), "node": set()}

    said = azure.cli("submit", "job.yml", *SECRET, status=1).stderr

    assert said.count("warning: amlstack can't check that the job's secrets exist.") == 1
    assert "The job's command wasn't started. Can't read HF-TOKEN from" in said
    assert "Give the cluster's identity the role Key Vault Secrets User" in said
    assert "digest" not in said


def test_what_can_never_work_is_refused_in_a_dry_run(azure, vault, monkeypatch, tmp_path):
    def refusal():
        return azure.cli("submit", "job.yml", *SECRET, "--dry-run", status=2).stderr

    monkeypatch.setenv("HF_TOKEN", value := new_secret()[0])
    azure.project.write("src/config.yaml", f"token: {value}")
    assert refusal().count("config.yaml: error: This file has the value of the secret") == 1
    assert not azure.project.home.exists()

    azure.outputs["clusters"]["cpu"]["has_identity"] = False
    azure.provision(azure.outputs)
    assert "compute has no managed identity" in refusal()

    cloud = json.loads(Path(os.environ["AMLSTACK_CLOUD"]).read_text())
    del cloud["vault_endpoint"]
    monkeypatch.setenv("AMLSTACK_CLOUD", str(azure.project.write("c.json", json.dumps(cloud))))
    assert "Add vault_endpoint to the file" in refusal()

    azure.provision(azure.outputs | {"secrets_vault": None})
    assert "has no vault for secrets" in refusal()


@pytest.fixture
def fetch(azure, vault, monkeypatch):
    """Fetch HF-TOKEN in this process, as a node does."""
    for name, value in azure.service.vaults.node_variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(_secrets, "_PAUSES", (0, 0, 0))
    return lambda: _secrets.fetch_secrets(vault.url, f"{azure.server.url}/vaults", ["HF-TOKEN"])


def test_a_node_waits_out_throttling_and_lost_replies(azure, vault, fetch):
    vault.put("HF-TOKEN", "hunter2")
    azure.fail("/identity/", 503)
    for effect in (429, "drop", "cut"):
        azure.fail("/secrets/", effect)

    assert fetch() == {"HF-TOKEN": "hunter2"}


def test_a_node_says_why_it_has_no_secret(azure, fetch, monkeypatch):
    with pytest.raises(_secrets.FetchError, match=r"404: .*Store it with `amlstack secret set`"):
        fetch()
    azure.service.vaults.nodes_have_identity = False
    with pytest.raises(_secrets.FetchError, match=r"no token \(400: Identity not .* managed iden"):
        fetch()
    azure.fail("/identity/token", 503, times=math.inf)
    with pytest.raises(_secrets.FetchError, match=r"no token \(503: .* Submit the job again"):
        fetch()

    azure.server.requests.clear()
    monkeypatch.delenv("MSI_ENDPOINT")
    with pytest.raises(_secrets.FetchError, match="this node has no MSI_ENDPOINT"):
        fetch()
    assert azure.server.requests == []
