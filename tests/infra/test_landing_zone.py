"""What the program declares in a company's landing zone. tests/engine runs the example whole."""

import pulumi
import pytest

from infra.outputs import StackOutputs
from infra.roles import Role
from tests.infra import azure_native, company
from tests.infra.corp import CORP, MANAGED, corp_with
from tests.infra.mocked import deploy, stack_file

WORKSPACE = "machinelearningservices:Workspace"
OWN_ZONES = {"subnet": company.ENDPOINT_SUBNET, "dns": "create"}


@pytest.fixture(scope="module")
def managed():
    """The other choices: a managed network, and a group, a registry and zones of its own."""
    names = {"resource_group": "rg-ml", "dns_link": "link-{name}"}
    return corp_with(**MANAGED, existing={}, names=names, private_access=OWN_ZONES)


def roles_on(deployment, scope):
    """Return the principal and the role of each assignment on a scope."""
    return {
        (each.get("principalId"), Role(each.get("roleDefinitionId")[-36:]))
        for each in deployment.all("RoleAssignment")
        if each.get("scope") == scope
    }


def endpoints(deployment):
    """Return the name of each endpoint's target, with its group."""
    links = [each.get("privateLinkServiceConnections")[0] for each in deployment.all("Endpoint")]
    return {(each["privateLinkServiceId"].rpartition("/")[2], *each["groupIds"]) for each in links}


def test_every_body_passes_microsofts_schema(corp, managed, conformance_dir):
    for each in [*corp.all(), *managed.all()]:
        assert azure_native.problems(conformance_dir, each.kind, each.props) == []


def test_all_that_is_made_outside_the_group_is_a_role_on_a_named_resource(corp):
    outside = [each for each in corp.all() if not each.id.startswith(f"{company.GROUP}/")]
    assert {each.kind for each in outside} == {"authorization:RoleAssignment"}
    assert {each.get("scope") for each in outside} == {
        *(company.REGISTRY, company.CURATED, company.MODELS)
    }
    for each in outside:
        assert each.get("roleDefinitionId").split("/")[2] == each.get("scope").split("/")[2]
    assert corp.all("Registry") == corp.all("operationalinsights:Workspace") == []


def test_the_clusters_get_the_least_role_on_each_container(corp):
    clusters = corp.outputs["cluster_identity"]["principal_id"]
    team = CORP["submitters"][0]["id"]
    assert roles_on(corp, company.CURATED) == {
        (clusters, Role.BLOB_READER),
        (team, Role.BLOB_READER),
    }
    assert roles_on(corp, company.MODELS) == {
        *((clusters, Role.BLOB_CONTRIBUTOR), (team, Role.BLOB_READER))
    }
    assert {role for who, role in roles_on(corp, company.REGISTRY) if who == clusters} == {
        *(Role.ACR_PULL, Role.REPOSITORY_READER)
    }


def test_the_workspace_may_read_its_storages_endpoints_and_use_the_companys_registry(corp):
    workspace = azure_native.outputs(WORKSPACE, corp.one(WORKSPACE).props)["identity"]
    own = workspace["principalId"]
    for group in ("blob", "file"):
        assert roles_on(corp, corp.one("Endpoint", f"storage-{group}").id) == {(own, Role.READER)}
    on_registry = {role for who, role in roles_on(corp, company.REGISTRY) if who == own}
    assert on_registry == {Role.READER, Role.REPOSITORY_WRITER}


@pytest.mark.slow
def test_a_submitters_role_on_a_container_is_given_by_one_stack_or_by_none(corp):
    def readers(deployment):
        found = roles_on(deployment, company.CURATED) | roles_on(deployment, company.MODELS)
        return [who for who, _ in found if who == CORP["submitters"][0]["id"]]

    azure = company.in_azure() | corp.in_azure()
    assert readers(deploy(CORP, "corp", state=corp.state(), in_azure=azure))
    assert not readers(deploy(CORP, "second", in_azure=azure))
    off = {name: each | {"submitters_can_read": False} for name, each in CORP["datastores"].items()}
    assert not readers(corp_with(datastores=off))


def test_a_renamed_datastore_keeps_its_role_assignments(corp):
    renamed = {"gold": CORP["datastores"]["lake"], "results": CORP["datastores"]["results"]}
    after = corp_with(corp.state(), datastores=renamed, data_assets={})
    assert {each.path for each in after.all("RoleAssignment")} == {
        each.path for each in corp.all("RoleAssignment")
    }


def test_nothing_has_public_access_and_each_service_has_an_endpoint(managed):
    for each in [*managed.all("StorageAccount"), *managed.all("Registry"), *managed.all(WORKSPACE)]:
        assert each.get("publicNetworkAccess") == "Disabled"
    vaults = managed.all("Vault")
    assert [each.get("properties.publicNetworkAccess") for each in vaults] == ["Disabled"] * 2
    storage = managed.one("StorageAccount").get("accountName")
    assert endpoints(managed) == {
        (managed.outputs["workspace"], "amlworkspace"),
        (managed.one("Registry").get("registryName"), "registry"),
        *((storage, group) for group in ("blob", "file", "queue", "table")),
        *((each.get("vaultName"), "vault") for each in vaults),
        ("stvisionresults", "blob"),
    }


def test_an_existing_resource_gets_an_endpoint_only_on_request(corp):
    assert not {"crcorpshared", "stcorplake"} & {name for name, _ in endpoints(corp)}
    asked = corp_with(
        corp.state(),
        private_access=CORP["private_access"] | {"registry_endpoint": True},
        datastores=CORP["datastores"]
        | {"lake": CORP["datastores"]["lake"] | {"private_endpoint": True}},
    )
    assert endpoints(asked) - endpoints(corp) == {
        *(("crcorpshared", "registry"), ("stcorplake", "blob"), ("stcorplake", "dfs"))
    }


def test_records_go_to_the_companys_zones_or_to_ours_or_are_left_to_its_policy(corp, managed):
    def zones(deployment, endpoint):
        group = deployment.one("PrivateDnsZoneGroup", endpoint)
        return [each["privateDnsZoneId"] for each in group.get("privateDnsZoneConfigs")]

    assert zones(corp, "workspace") == [
        f"{company.ZONES}/privatelink.{each}" for each in ("api.azureml.ms", "notebooks.azure.net")
    ]
    assert corp.all("PrivateZone") == []
    assert zones(managed, "secrets") == [managed.one("PrivateZone", "vaultcore.azure.net").id]
    links = managed.all("VirtualNetworkLink")
    assert len(links) == len(managed.all("PrivateZone")) == 8
    assert {each.get("virtualNetwork.id") for each in links} == {company.NETWORK}
    left = corp_with(corp.state(), private_access=OWN_ZONES | {"dns": "policy"})
    assert (endpoints(left), left.all("ZoneGroup"), left.all("Zone")) == (endpoints(corp), [], [])


def test_nodes_are_in_the_subnet_with_no_public_address_and_one_cluster_builds(corp):
    computes, builder = corp.all("Compute"), corp.one("Compute", "builder")
    assert len(computes) == 3
    for each in computes:
        assert each.get("properties.properties.subnet.id") == company.NODE_SUBNET
        assert each.get("properties.properties.enableNodePublicIp") is False
        assert each is builder or builder in each.after
    assert {*corp.all("Endpoint"), *corp.all("ZoneGroup")} <= {*builder.after}
    assert corp.one(WORKSPACE).get("imageBuildCompute") == builder.get("computeName")
    assert corp.one(WORKSPACE).get("managedNetwork") is None


def test_another_subnet_gives_each_cluster_another_name(corp):
    moved = corp_with(corp.state(), cluster_network={"subnet": company.ENDPOINT_SUBNET})
    assert not {each.id for each in moved.all("Compute")} & {
        each.id for each in corp.all("Compute")
    }
    assert moved.outputs["workspace"] == corp.outputs["workspace"]


def test_a_managed_network_reaches_the_accounts_and_repeats_no_rule_of_azures(managed):
    rules = managed.one(WORKSPACE).get("managedNetwork.outboundRules").values()
    reached = {
        (each["destination"]["serviceResourceId"], each["destination"]["subresourceTarget"])
        for each in rules
    }
    storage = managed.one("StorageAccount").id
    assert reached == {
        *((company.LAKE, "blob"), (company.LAKE, "dfs"), (company.RESULTS, "blob")),
        *((storage, "queue"), (storage, "table"), (managed.one("Vault", "secrets").id, "vault")),
    }
    approved = {
        each.get("scope")
        for each in managed.one("Compute", "builder").after
        if str(each.get("roleDefinitionId")).endswith(Role.NETWORK_APPROVER)
    }
    assert approved == {managed.one("ResourceGroup").id, company.LAKE, company.RESULTS}


def test_diagnostics_go_to_the_companys_logs_or_else_to_the_stacks(corp, managed, dev):
    settings = corp.all("DiagnosticSetting")
    assert {each.get("workspaceId") for each in settings} == {company.LOGS}
    assert {each.get("resourceUri") for each in settings} == {
        each.id for each in [corp.one(WORKSPACE), *corp.all("Vault")]
    }
    own = managed.one("operationalinsights:Workspace").id
    assert {each.get("workspaceId") for each in managed.all("DiagnosticSetting")} == {own}
    assert dev.all("DiagnosticSetting") == []


def test_the_outputs_name_the_identity_and_the_registrys_real_server(corp):
    outputs = StackOutputs.read(corp.outputs)
    assert outputs.cluster_identity.id == corp.one("UserAssignedIdentity", "clusters").id
    assert outputs.registry_login_server == "crcorpshared-e7gg.azurecr.io"
    assert (outputs.resource_group, outputs.private) == ("rg-vision-prod", True)
    assert outputs.clusters["t4"].name.startswith("mlc-t4-")
    assert not outputs.datastores["lake"].writable


def test_cost_tags_carry_the_pulumi_projects_name():
    made = deploy(stack_file("dev"), project="vision")
    assert made.one(WORKSPACE).get("tags") == {"project": "vision", "stack": "dev"}


def test_another_subscription_is_read_with_the_stacks_own_login():
    login = {"azure-native:useOidc": "true", "azure-native:clientSecret": "hunter2"}
    made = deploy(
        CORP | login, "corp", in_azure=company.in_azure(), secrets=["azure-native:clientSecret"]
    )
    assert [each["subscriptionId"][0] for each in made.providers] == ["1", "2"]
    for settings in made.providers:
        assert settings["useOidc"] == "true"
        assert pulumi.runtime.rpc.is_rpc_secret(settings["clientSecret"])
