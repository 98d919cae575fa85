"""Choose the cloud to talk to. AMLSTACK_CLOUD gives its name, or a JSON file of its endpoints."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from jobs.findings import refusal
from jobs.spec.text import decode

Url = Annotated[str, Field(pattern="^https://."), AfterValidator(lambda url: url.rstrip("/") + "/")]


class Cloud(BaseModel):
    """The endpoints of one Azure cloud, under the names that azure-ai-ml gives them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resource_manager: Url
    active_directory: Url
    azure_portal: Url
    aml_resource_id: Url  # also the studio
    registry_discovery_endpoint: Url
    blob_endpoint: Url  # with {account} in it

    @property
    def scope(self) -> str:
        """The scope of a token for Resource Manager."""
        return f"{self.resource_manager}.default"


def _cloud(manager: str, login: str, domain: str, discovery: str, storage: str) -> Cloud:
    return Cloud(
        resource_manager=f"https://management.{manager}",
        active_directory=f"https://login.{login}",
        azure_portal=f"https://portal.azure.{domain}",
        aml_resource_id=f"https://ml.azure.{domain}",
        registry_discovery_endpoint=f"https://{discovery}",
        blob_endpoint=f"https://{{account}}.blob.core.{storage}",
    )


_CHINA, _US = "chinacloudapi.cn", "usgovcloudapi.net"
CLOUDS = {
    "AzureCloud": _cloud(
        "azure.com", "microsoftonline.com", "com", "eastus.api.azureml.ms", "windows.net"
    ),
    "AzureChinaCloud": _cloud(_CHINA, _CHINA, "cn", "chinaeast2.api.ml.azure.cn", _CHINA),
    "AzureUSGovernment": _cloud(
        _US, "microsoftonline.us", "us", "usgovarizona.api.ml.azure.us", _US
    ),
}


def current_cloud() -> Cloud:
    """Return the cloud that AMLSTACK_CLOUD names, which is Azure's public cloud by default."""
    setting = os.environ.get("AMLSTACK_CLOUD") or "AzureCloud"
    for name, cloud in CLOUDS.items():
        if name.lower() == setting.lower():
            return cloud
    try:
        return Cloud.model_validate_json(decode(Path(setting).read_bytes()))
    except (OSError, UnicodeError, ValidationError):
        raise refusal(
            "AMLSTACK_CLOUD",
            f"Give one of {', '.join(CLOUDS)}, or a JSON file with an https URL for each of "
            f"{', '.join(Cloud.model_fields)}.",
        ) from None
