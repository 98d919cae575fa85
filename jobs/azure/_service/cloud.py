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
    vault_endpoint: Url | None = None  # with {vault} in it; only jobs with secrets need it

    @property
    def scope(self) -> str:
        """The scope of a token for Resource Manager."""
        return f"{self.resource_manager}.default"

    def vault_url(self, name: str) -> str:
        """Return the address of a key vault, with no slash at its end."""
        return self._vaults().replace("{vault}", name)

    @property
    def vault_audience(self) -> str:
        """The resource for which a token opens key vaults, which is what their addresses share."""
        return self._vaults().replace("{vault}.", "").replace("/{vault}", "")

    def _vaults(self) -> str:
        if not self.vault_endpoint:
            raise refusal(
                "AMLSTACK_CLOUD",
                "Secrets need this cloud's key vaults. Add vault_endpoint to the file: an https "
                "URL with {vault} in place of a vault's name.",
            )
        return self.vault_endpoint.rstrip("/")


def _cloud(
    manager: str, login: str, domain: str, discovery: str, storage: str, vault: str
) -> Cloud:
    return Cloud(
        resource_manager=f"https://management.{manager}",
        active_directory=f"https://login.{login}",
        azure_portal=f"https://portal.azure.{domain}",
        aml_resource_id=f"https://ml.azure.{domain}",
        registry_discovery_endpoint=f"https://{discovery}",
        blob_endpoint=f"https://{{account}}.blob.core.{storage}",
        vault_endpoint=f"https://{{vault}}.vault.{vault}",
    )


_CHINA, _US = "chinacloudapi.cn", "usgovcloudapi.net"
CLOUDS = {
    "AzureCloud": _cloud(
        "azure.com",
        "microsoftonline.com",
        "com",
        "eastus.api.azureml.ms",
        "windows.net",
        "azure.net",
    ),
    "AzureChinaCloud": _cloud(
        _CHINA, _CHINA, "cn", "chinaeast2.api.ml.azure.cn", _CHINA, "azure.cn"
    ),
    "AzureUSGovernment": _cloud(
        _US, "microsoftonline.us", "us", "usgovarizona.api.ml.azure.us", _US, _US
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
        required = (key for key, field in Cloud.model_fields.items() if field.is_required())
        raise refusal(
            "AMLSTACK_CLOUD",
            f"Give one of {', '.join(CLOUDS)}, or a JSON file with an https URL for each of "
            f"{', '.join(required)}.",
        ) from None
