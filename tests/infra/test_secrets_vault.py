"""The vault for jobs' secrets, seen under Pulumi's mocks."""

import pytest

from infra.names import Names
from infra.roles import Role
from tests.infra.mocked import deploy, stack_file

WORKSPACE = "machinelearningservices:Workspace"


def test_the_outputs_name_a_vault_that_is_not_the_workspaces(dev):
    assert dev.outputs["secrets_vault"] == dev.one("Vault", "secrets").get("vaultName")
    assert dev.one(WORKSPACE).get("keyVault") == dev.one("Vault", "amlstack").id


def test_only_clusters_and_submitters_get_at_secrets_and_only_at_the_jobs():
    submitters = [{"id": "aaaaaaaa-0000-0000-0000-000000000000", "type": "ServicePrincipal"}]
    made = deploy(stack_file("prod") | {"submitters": submitters}, "prod")
    on_vaults = {
        (each.name, each.get("roleDefinitionId")[-36:], each.get("scope"))
        for each in made.all("RoleAssignment")
        if "/vaults/" in each.get("scope") or "secrets" in each.name
    }
    vault = made.one("Vault", "secrets")
    assert on_vaults == {
        ("amlstack-clusters-secrets-user", Role.SECRETS_USER, vault.id),
        (f"amlstack-{submitters[0]['id']}-secrets-officer", Role.SECRETS_OFFICER, vault.id),
    }
    assert made.one("RoleAssignment", "secrets-user") in made.one("Compute", "t4").after
    assert vault.request.protect
    # The workspace approves the vault's private endpoint by this role.
    assert vault.id.startswith(made.one("RoleAssignment", "network-approver").get("scope") + "/")


def test_submitters_reach_it_from_outside_a_network_and_only_from_their_addresses(prod):
    assert prod.one("Vault", "secrets").get("properties.networkAcls.defaultAction") == "Allow"
    config = stack_file("prod")
    config["network"]["submitter_ips"] = ["203.0.113.0/24", "198.51.100.7"]
    closed = deploy(config, "prod")
    assert closed.one("Vault", "secrets").get("properties.publicNetworkAccess") == "Enabled"
    assert closed.one("Vault", "secrets").get("properties.networkAcls") == {
        "bypass": "AzureServices",
        "defaultAction": "Deny",
        "ipRules": [{"value": "203.0.113.0/24"}, {"value": "198.51.100.7/32"}],
    }
    assert closed.one("Vault", "amlstack").props == prod.one("Vault", "amlstack").props


@pytest.mark.parametrize(
    ("stack", "name"),
    [
        ("dev", "secrets-dev-4f1c2a9b"),
        ("_", "secrets-4f1c2a9b"),
        ("vision-research", "secrets-vision-4f1c2a9b"),
        ("x" * 100, "secrets-xxxxxxx-4f1c2a9b"),
    ],
)
def test_its_name_fits_whatever_the_stack_is_called(stack, name):
    assert Names.of(stack, "group-4f1c2a9b", "subscription").secrets_vault() == name
