"""The keys for a landing zone: ids as people copy them, names, and what doesn't go together."""

import pytest

from infra._endpoints import needed_zones
from infra._resource_ids import GROUP, SUBNET
from infra.config import ConfigError, parse_config
from tests.infra import company
from tests.infra.mocked import stack_file

MANAGED = {"isolation": "AllowInternetOutbound"}
CORP = {key: value for key, value in stack_file("corp").items() if ":" not in key}
PRIVATE, LAKE = CORP["private_access"], CORP["datastores"]["lake"]
POLICY_DNS = {"subnet": company.ENDPOINT_SUBNET, "dns": "policy"}


def corp(**changes):
    return parse_config(CORP | {"name": "corp"} | changes)


def problems(**changes):
    with pytest.raises(ConfigError) as raised:
        corp(**changes)
    return dict(problem.split(": ", 1) for problem in raised.value.problems)


@pytest.mark.parametrize(
    "copied",
    [
        company.NODE_SUBNET,
        f" {company.NODE_SUBNET}/\r\n",
        company.NODE_SUBNET[1:],
        company.NODE_SUBNET.lower(),
        f"C:/Program Files/Git{company.NODE_SUBNET}",
        f"https://portal.azure.com/#@corp.example/resource{company.NODE_SUBNET}/overview",
        "https://portal.azure.com/#view/id/" + company.NODE_SUBNET.replace("/", "%2F"),
    ],
)
def test_an_id_reads_the_same_however_it_was_copied(copied):
    assert SUBNET.parse(copied) == company.NODE_SUBNET


@pytest.mark.parametrize(
    "text",
    [
        "rg-vision-prod",
        company.NETWORK,
        f"{company.GROUP}/overview",
        company.GROUP[:30],
        "/" * 10**6,
    ],
)
def test_what_is_not_the_id_of_that_kind_is_refused_with_its_form(text):
    with pytest.raises(ValueError, match=r"/subscriptions/ID/resourceGroups/NAME\. `az group show"):
        GROUP.parse(text)


@pytest.mark.parametrize(
    ("changes", "key", "words"),
    [
        ({"network": MANAGED}, "cluster_network", "has a managed network"),
        ({"private_access": {}, "datastores": {}}, "cluster_network", "Add `private_access`"),
        ({"cluster_network": {}}, "private_access", "can't reach private storage"),
        (
            {"cluster_network": {}, "network": MANAGED | {"submitter_ips": ["203.0.113.7"]}},
            "network.submitter_ips",
            "admits no public address",
        ),
        (
            {"private_access": POLICY_DNS | {"dns": "existing"}},
            "private_access.dns",
            "privatelink.api.azureml.ms, privatelink.notebooks.azure.net",
        ),
        (
            {"private_access": PRIVATE | {"dns": "create"}},
            "private_access.dns_resource_group",
            "only with `dns: existing`",
        ),
        (
            {"private_access": PRIVATE | {"linked_networks": [company.NETWORK]}},
            "private_access.linked_networks",
            "only with `dns: create`",
        ),
        (
            {"existing": {}, "private_access": PRIVATE | {"registry_endpoint": True}},
            "private_access.registry_endpoint",
            "always gets a private endpoint",
        ),
        (
            {
                "private_access": POLICY_DNS | {"dns": "create"},
                "tags": dict.fromkeys("abcdefghijklmn", 1),
            },
            "tags",
            "there are 16",
        ),
        (
            {
                "private_access": PRIVATE
                | {"dns_zones": [f"{company.ZONES}/privatelink.azurecr.com"]}
            },
            "private_access.dns_zones[0]",
            "Did you mean 'privatelink.azurecr.io'?",
        ),
        ({"names": {"registry": "crvision"}}, "names.registry", "has a name already"),
        (
            {"datastores": {"lake": LAKE, "scratch": LAKE | {"writable": True}}},
            "datastores.scratch.container",
            "datastores.lake has this container too",
        ),
        (
            {"private_access": {}, "cluster_network": {}},
            "datastores.results.private_endpoint",
            "There is no subnet for the endpoint",
        ),
        ({"datastores": {"datasets": LAKE}}, "datastores.datasets", "already"),
        ({"datastores": {"my-lake": LAKE}}, "datastores.my-lake", "lower-case letters"),
        (
            {"datastores": {"lake": LAKE | {"container": "curated/images"}}},
            "datastores.lake.container",
            "name alone",
        ),
        ({"names": {"storage": "stvisionprodeastus{suffix}"}}, "names.storage", "counts as 8"),
        ({"names": {"vault": "{suffix}-kv"}}, "names.vault", "a letter first"),
        ({"names": {"vault": {"suffix": None}}}, "names.vault", "Quote the name"),
        ({"names": {"workspace": "mlw-{stack}"}}, "names.workspace", "Only {suffix}"),
        ({"names": {"private_endpoint": "pep"}}, "names.private_endpoint", "put {name} in it"),
        (
            {"names": {"vault": "kv-vision", "secrets_vault": "KV-vision"}},
            "names.secrets_vault",
            "names.vault is the same",
        ),
    ],
)
def test_each_mistake_is_refused_under_its_own_key(changes, key, words):
    found = problems(**changes)
    assert list(found) == [key]
    assert words in found[key]


def test_a_listed_zone_comes_before_the_group_of_zones():
    elsewhere = (
        f"{company.GROUP}/providers/Microsoft.Network/privateDnsZones/privatelink.azurecr.io"
    )
    private = corp(private_access=PRIVATE | {"dns_zones": [elsewhere]}).private_access
    assert private.existing_zone("privatelink.azurecr.io") == elsewhere
    assert private.existing_zone("privatelink.x") == f"{company.ZONES}/privatelink.x"
    twice = [elsewhere, f"{company.ZONES}/privatelink.azurecr.io"]
    assert "Two zones" in str(problems(private_access=PRIVATE | {"dns_zones": twice}))


@pytest.mark.parametrize(
    ("location", "zone"),
    [
        ("eastus", "privatelink.api.azureml.ms"),
        ("usgovarizona", "privatelink.api.ml.azure.us"),
        ("chinanorth3", "privatelink.api.ml.azure.cn"),
    ],
)
def test_the_zones_are_those_of_the_regions_cloud(location, zone):
    assert needed_zones(corp(location=location))[0] == zone


@pytest.mark.parametrize(
    ("datastore", "is_warned"), [("lake", False), ("lakes", True), ("made_by_hand", False)]
)
def test_a_source_in_a_misspelt_datastore_is_warned_of(datastore, is_warned):
    version = {"version": "1", "source": f"azureml://datastores/{datastore}/paths/x/"}
    warnings = list(corp(data_assets={"x": {"versions": [version]}}).warnings())
    assert [each.endswith("Did you mean 'lake'?") for each in warnings] == [True] * is_warned
