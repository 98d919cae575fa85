"""The stand-in's computes, and a workspace that a team made without Pulumi."""

import re

from tests.stand_in.answers import found, page
from tests.stand_in.server import TENANT

# A team's workspace, in the form of a stack's outputs. Its computes are added by `add_teams`.
EXISTING = {
    "schema_version": 1,
    "subscription_id": "00000000-0000-0000-0000-000000000000",
    "tenant_id": TENANT,
    "resource_group": "ml-group",
    "location": "eastus",
    "workspace": "ml-workspace",
    "registry_login_server": None,
    "made_by_pulumi": False,
    "clusters": {},
    "data_assets": {},
}


class Computes:
    """What each compute of a service is. What it is doing is in the service's `computes`."""

    def __init__(self, service, outputs):
        self._service, self._location = service, outputs["location"]
        self.resources = {}
        for each in outputs["clusters"].values():
            self.add_cluster(
                each["name"],
                each["size"]["name"],
                max_nodes=each["max_nodes"],
                spot=each["priority"] == "spot",
                identity=each.get("has_identity", True),
            )

    def routes(self):
        workspace = re.escape(self._service.id)
        return {
            f"GET {workspace}/computes": self._list,
            f"GET {workspace}/computes/([^/]+)": self._compute,
        }

    def add(self, name, kind, properties=None, *, identity=False, location=None):
        """Add a compute of any type, or replace the one with this name."""
        self._service.computes.setdefault(name, {})
        self.resources[name] = {
            "location": self._location,
            **({"identity": {"type": "SystemAssigned", "tenantId": TENANT}} if identity else {}),
            "properties": {
                "computeType": kind,
                "computeLocation": location or self._location,
                "properties": properties or {},
            },
        }

    def add_cluster(self, name, size, *, max_nodes=4, spot=False, identity=True, location=None):
        """Add a cluster. Azure reports its size in upper case."""
        properties = {
            "vmSize": size.upper(),
            "vmPriority": "LowPriority" if spot else "Dedicated",
            "scaleSettings": {"maxNodeCount": max_nodes, "minNodeCount": 0},
        }
        self.add(name, "AmlCompute", properties, identity=identity, location=location)

    def add_teams(self):
        """Add what a team gathers over the years. Our catalogue lacks the size of `h200`."""
        self.add_cluster("cpu-cluster", "Standard_DS3_v2")
        self.add_cluster("gpu-cluster", "Standard_NC64as_T4_v3", max_nodes=2)
        self.add_cluster("h200", "Standard_ND96isr_H200_v5", max_nodes=2, identity=False)
        self.add("annas-notebook", "ComputeInstance", {"vmSize": "STANDARD_DS3_V2"})
        self.add("k8s", "Kubernetes", {"namespace": "default"})

    def remove(self, name):
        del self.resources[name], self._service.computes[name]

    def _list(self, request):
        return page(request, [self._compute(request, name) for name in self._service.computes])

    def _compute(self, request, name):
        state = found(self._service.computes, name)
        resource = self.resources.get(name, {"properties": {"computeType": "AmlCompute"}})
        settings = resource["properties"].get("properties", {})
        return resource | {
            "id": f"{self._service.id}/computes/{name}",
            "name": name,
            "properties": resource["properties"] | {"properties": settings | state},
        }
