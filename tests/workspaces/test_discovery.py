"""The description of a team's own workspace, and the preflight that rests on it."""

import inspect
import json
import math
import re
from pathlib import Path

import pytest
from azure.ai.ml._restclient.arm_ml_service import models as sdk

from infra.outputs import StackOutputs
from jobs.azure._service import discovery, discovery_replies
from jobs.azure._service.replies import parse
from tests.recordings import read_recordings


def described(team):
    team.connect()
    return StackOutputs.read(json.loads(Path(".amlworkspaces/team.json").read_text()))


def planned(team, *args, status=0):
    return team.cli("submit", *args, "--dry-run", status=status)


def test_sizes_that_the_catalogue_lacks_have_only_what_azure_says(team):
    team.service.subscription.scope = "subscription"
    team.service.fleet.add_cluster("fast", "Standard_F8s_v2", spot=True)
    team.service.subscription.sizes.insert(0, {"name": "Standard_Odd"})
    outputs = described(team)
    assert outputs.clusters["h200"].size.model_dump(exclude_defaults=True) == {
        "name": "Standard_ND96isr_H200_v5",
        "gpus": 8,
        "vcpus": 96,
        "memory_gib": 1850,
        "infiniband": True,
        "quota_family": "standardNDISRH200V5Family",
    }
    fast, known = outputs.clusters["fast"], outputs.clusters["gpu-cluster"]
    assert (fast.priority, fast.size.usd_per_hour, fast.size.infiniband) == ("spot", 0.35, False)
    assert (known.size.name, known.size.compute_capability) == ("Standard_NC64as_T4_v3", "7.5")
    assert (known.has_identity, outputs.clusters["h200"].has_identity) == (True, False)
    assert list(outputs.other_computes) == ["annas-notebook", "k8s"]
    assert (outputs.location, outputs.made_by_pulumi) == ("eastus", False)
    assert len(team.requests("/vmSizes$")) == 1

    on_h200 = ["train.py", "--compute", "h200", "--set"]
    said = planned(team, *on_h200, "distribution.process_count_per_instance=9", status=2).stderr
    assert "Standard_ND96isr_H200_v5 has 8 GPU(s)" in said
    assert "whose price isn't known" in said


@pytest.mark.parametrize("scope", ["workspace", "subscription"])
def test_the_registry_and_the_default_datastore_are_found(team, scope):
    assert described(team).registry_login_server is None
    team.provision_existing(registry_login_server="images-a1.example", default_datastore="ours")
    team.service.subscription.scope = scope
    outputs = described(team)
    assert outputs.default_datastore == "ours"
    # A cloud that is given as a file has no domain to which the name could be added.
    assert outputs.registry_login_server == ("images-a1.example" if scope != "workspace" else None)


def test_a_registry_that_may_not_be_read_is_known_by_its_name(team, monkeypatch):
    team.provision_existing(registry_login_server="images.example")
    monkeypatch.setitem(discovery._REGISTRY_DOMAINS, f"{team.server.url}/", "example")
    assert described(team).registry_login_server == "images.example"


def test_the_whole_preflight_applies_to_a_cluster(team):
    team.service.subscription.scope = "subscription"
    team.project.job("command: python train.py --bf16\ncode: .\ndistribution: {type: pytorch}")
    said = planned(team, "job.yml", "--compute", "GPU-Cluster", "--nodes", 3, status=2).stderr
    assert "gpu-cluster has at most 2. Use fewer, or raise the cluster's maximum in the" in said
    assert "asks for bf16" in said
    team.service.subscription.quota["standardDSv2Family"] = 0
    said = team.cli("submit", "job.yml", "--compute", "cpu-cluster", status=2).stderr
    assert "the quota of standardDSv2Family in eastus is 0" in said


def test_a_cluster_in_another_region_is_not_held_to_this_one_s_quota(team):
    team.service.subscription.scope = "subscription"
    team.service.subscription.quota["standardDSv2Family"] = 0
    team.service.fleet.add_cluster("far", "Standard_DS3_v2", location="westus2")
    team.submit("--compute", "far", "--strict")
    assert team.requests("/westus2/usages$")


@pytest.mark.parametrize("compute", ["cpu-cluster", "h200", "annas-notebook", "k8s", "odd"])
def test_a_data_scientist_submits_to_any_compute_with_no_warning(team, compute):
    team.service.fleet.add("odd", "AmlCompute", {"vmSize": "STANDARD_DS3_V2"})
    sent = team.submit("--compute", compute, "--strict")["properties"]
    assert sent["computeId"] == f"{team.service.id}/computes/{compute}"


def test_a_cluster_of_unknown_hardware_gets_the_checks_that_need_none(team):
    team.service.fleet.add_cluster("h200", "Standard_ND96isr_H200_v5", max_nodes=2, spot=True)
    said = planned(team, "train.py", "--compute", "h200", "--nodes", 3, status=2).stderr
    assert "h200 has at most 2" in said
    assert "h200 has spot nodes" in said
    assert "whose hardware isn't known" in said
    assert "process_count_per_instance=N" in said


def test_a_job_that_names_no_compute_is_serverless_unless_there_is_a_default(team):
    team.connect()
    assert "so it is serverless" in planned(team, "job.yml").stderr
    assert "computeId" not in team.submit("--strict")["properties"]
    team.project.write("steps.yml", "jobs: {a: {command: ls, environment: {image: python}}}")
    assert "compute: azureml:serverless" in planned(team, "steps.yml").stdout
    team.connect("team", "--compute", "annas-notebook")
    for job in ("job.yml", "steps.yml"):
        assert "compute: azureml:annas-notebook" in planned(team, job).stdout
    sized = planned(team, "job.yml", "--set", "resources.instance_type=Standard_E4ds_v4")
    assert "compute:" not in sized.stdout


def test_a_compute_is_also_known_by_its_id_and_a_wrong_name_is_refused(team):
    by_id = planned(team, "job.yml", "--compute", f"{team.service.id}/computes/cpu-cluster")
    assert "compute: azureml:cpu-cluster" in by_id.stdout
    said = planned(team, "job.yml", "--compute", "cpu-clustr", status=2).stderr
    assert "The workspace has no compute 'cpu-clustr'. Did you mean 'cpu-cluster'?" in said


def test_a_rerun_is_refused_once_its_cluster_is_gone(team):
    team.connect()
    name = team.submit("--compute", "cpu-cluster")["name"]
    team.cli("rerun", name, "--detach")
    team.service.fleet.remove("cpu-cluster")
    said = team.cli("rerun", name, "--detach", status=2).stderr
    assert "The workspace has no compute 'cpu-cluster'" in said
    assert "ulumi" not in said


def test_computes_that_cannot_be_listed_are_not_saved_as_none(team):
    team.fail("/computes$", 403, times=math.inf, code="AuthorizationFailed")
    assert "refused to list the computes" in team.cli("connect", "team", status=2).stderr
    assert not Path(".amlworkspaces").exists()


def test_the_recorded_workspace_and_datastore_are_read(conformance_dir):
    workspace, datastore = read_recordings(conformance_dir)["workspace-datastore"]
    assert parse(discovery_replies.Workspace, workspace.reply, "").location == "eastus"
    assert parse(discovery_replies.Datastore, datastore.reply, "").properties.is_default


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (discovery_replies.Identity, sdk.ManagedServiceIdentity),
        (discovery_replies.WorkspaceProperties, sdk.WorkspaceProperties),
        (discovery_replies.ScaleSettings, sdk.ScaleSettings),
        (discovery_replies.ClusterProperties, sdk.AmlComputeProperties),
        (discovery_replies.ClusterSettings, sdk.AmlCompute),
        (discovery_replies.Compute, sdk.ComputeResource),
        (discovery_replies.ComputeProperties, sdk.Compute),
        (discovery_replies.Price, sdk.EstimatedVMPrice),
        (discovery_replies.Prices, sdk.EstimatedVMPrices),
        (discovery_replies.VmSize, sdk.VirtualMachineSize),
    ],
)
def test_each_field_that_no_recording_has_is_spelt_as_in_the_sdk(ours, theirs):
    module = Path(inspect.getfile(theirs)).read_text()  # inspect would parse it for each class
    names = "|".join(each.__name__ for each in theirs.__mro__)
    source = "".join(re.findall(rf"(?ms)^class (?:{names})\(.*?(?=^class |\Z)", module))
    for field in ours.model_fields.values():
        assert f'name="{field.alias}"' in source or f"\n    {field.alias}: " in source
