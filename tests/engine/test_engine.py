"""The real engine, language host and policy pack, against the stand-in provider."""

import json

import pytest

from tests.engine.stack import POLICY_PACK

WORKSPACE = "machinelearningservices:Workspace"


@pytest.mark.slow
def test_the_life_of_a_stack(new_stack):
    stack = new_stack("dev")

    def t4():
        return stack.in_azure("Compute")[stack.outputs().clusters["t4"].name]["properties"][
            "properties"
        ]

    assert stack.up()["create", "Compute"] == 3
    first = stack.outputs()
    assert list(stack.in_azure(WORKSPACE)) == [first.workspace]
    assert first.workspace == f"amlstack-dev-{first.resource_group[-8:]}"
    assert first.clusters["nv24"].size.name == "Standard_NC64as_T4_v3"
    assert first.data_assets["imagenette"].versions[0].version == "1"

    assert stack.up() == {}
    assert stack.outputs() == first

    stack.set("clusters.t4.max_nodes", 6)
    assert stack.up() == {("update", "Compute"): 1}
    assert stack.outputs().clusters["t4"].name == first.clusters["t4"].name
    assert t4()["scaleSettings"]["maxNodeCount"] == 6

    stack.set("clusters.t4.size", "standard_nc8as_t4_v3")
    assert {key for key in stack.up() if "-" not in key[0]} == {("replace", "Compute")}
    assert first.clusters["t4"].name not in stack.in_azure("Compute")
    assert t4()["vmSize"] == "Standard_NC8as_T4_v3"

    stack.set("data_assets.imagenette.versions[1].version", 2)
    assert stack.up() == {("create", "DataVersion"): 1}
    newest = stack.outputs().data_assets["imagenette"].versions[-1]
    assert newest.path == stack.in_azure("DataVersion")["2"]["properties"]["dataUri"]

    stack.pulumi("destroy", "--yes", "--skip-preview")
    assert stack.in_azure() == {}
    stack.up()
    assert stack.outputs().workspace != first.workspace
    assert stack.outputs().secrets_vault in stack.in_azure("Vault").keys() - {first.secrets_vault}


@pytest.mark.slow
def test_the_policy_pack_passes_dev_and_stops_a_violation(new_stack):
    stack = new_stack("dev")
    preview = stack.pulumi("preview", "--policy-pack", POLICY_PACK)
    assert "The fallback Standard_NC64as_T4_v3 is provisioned instead" in preview
    assert "[advisory]" not in preview

    limits = stack.folder / "limits.json"
    limits.write_text(json.dumps({"max-hourly-cost": {"usd": 5}, "max-nodes": {"limit": 100}}))
    configured = ("--policy-pack", POLICY_PACK, "--policy-pack-config", limits)
    assert "$11.71 an hour, over $5.00" in stack.pulumi("preview", *configured, succeeds=False)

    stack.set("clusters.t4.min_nodes", 1)
    stopped = stack.pulumi("up", "--yes", "--policy-pack", POLICY_PACK, succeeds=False)
    assert "scale-to-zero" in stopped
    assert "Set min_nodes to 0" in stopped
    assert stack.in_azure() == {}


@pytest.mark.slow
def test_prod_passes_the_policies_takes_a_tag_in_place_and_cannot_be_destroyed(new_stack):
    stack = new_stack("prod")
    stack.pulumi("preview", "--policy-pack", POLICY_PACK)
    made = stack.up("--policy-pack", POLICY_PACK)
    assert (made["create", "Budget"], made["create", "Compute"]) == (1, 3)

    # The provider's preview of an update forgets each identity's principal, which roles depend on.
    stack.set("tags.team", "vision")
    previewed = stack.preview("--policy-pack", POLICY_PACK)
    assert {operation for operation, _ in previewed} == {"update"}
    assert stack.up() == previewed

    before = stack.in_azure()
    assert "protect" in stack.pulumi("destroy", "--yes", succeeds=False)
    assert stack.in_azure() == before


@pytest.mark.slow
def test_config_errors_come_at_once_with_no_traceback(new_stack):
    stack = new_stack("dev")
    stack.set("clusters.t4.size", "Standard_NC4as_T4_v4")
    stack.set("protekt", "true")
    stack.pulumi("config", "set", "--path", "--secret", "tags.key", "hunter2")
    output = stack.pulumi("up", "--yes", "--skip-preview", succeeds=False)
    assert "clusters.t4.size: The catalogue has no size" in output
    assert "protekt: Unknown key. Did you mean 'protect'?" in output
    assert "tags: This can't be a secret" in output
    assert "Traceback" not in output
    assert "hunter2" not in output
    assert stack.in_azure() == {}
