"""Submit a job file with Microsoft's SDK alone, and put requests in a form that can be compared."""

import json
import re
from typing import NamedTuple

from azure.ai.ml import MLClient, load_job
from azure.ai.ml._restclient.arm_ml_service.models import DatastoreType
from azure.ai.ml.constants._common import STORAGE_ACCOUNT_URLS

from jobs.azure._service.cloud import current_cloud
from jobs.azure._service.login import Login

_ASSET_ID = re.compile(
    r"(azureml:)?/subscriptions/.*/(codes|components|environments)/[^/]+/versions/[^/]+"
)
_UPLOAD = re.compile(r"https://127\.0\.0\.1:.*|azureml://.*/paths/(LocalUpload|amlstack)/.*")


def sdk_client(azure, monkeypatch):
    """Return the SDK's client for the stand-in.

    Without all six endpoints, it would ask the public cloud for them. It builds a storage account's
    address from a pattern, which is replaced here.
    """
    cloud, outputs, url = current_cloud(), azure.outputs, azure.server.url
    ours = {"blob_endpoint", "vault_endpoint"}
    metadata = cloud.model_dump(exclude=ours) | {"storage_endpoint": "invalid"}
    assert len(metadata) == 6
    monkeypatch.setenv("ARM_CLOUD_METADATA_URL", f"{url}/cloud-metadata")
    monkeypatch.setenv("AZUREML_CURRENT_CLOUD", "")  # so that what the client sets is undone
    monkeypatch.setitem(STORAGE_ACCOUNT_URLS, DatastoreType.AZURE_BLOB, f"{url}/{{}}/")
    return MLClient(
        Login(cloud, None),
        outputs["subscription_id"],
        outputs["resource_group"],
        outputs["workspace"],
        cloud=f"stand-in-{azure.server.server_port}",
        cloud_metadata=metadata,
        enable_telemetry=False,
        retry_total=0,
    )


def sent_by_sdk(azure, client, file):
    client.jobs.create_or_update(load_job(file))
    return last_job(azure)


def sent_by_us(azure, file):
    azure.submit(job=file)
    return last_job(azure)


def last_job(azure):
    """Return the last job as it was sent, with each asset and upload in place of its name."""
    request = azure.requests("^PUT .*/jobs/")[-1]
    sent = {"api-version": request.query["api-version"], **json.loads(request.body)["properties"]}
    return _expanded(azure, sent)


def _expanded(azure, value):
    if isinstance(value, dict):
        return {key: _expanded(azure, item) for key, item in value.items() if item is not None}
    if isinstance(value, str) and _ASSET_ID.fullmatch(value):
        return _expanded(azure, azure.service.asset(value)) or value
    if isinstance(value, str) and _UPLOAD.fullmatch(value):
        # A folder's name comes from its content, and the two tools hash that differently.
        files = azure.storage.files(value)
        name = value.rpartition("/")[2] if "" in files else None
        return {"root": "/".join(value.split("/")[:3]), "file": name, "content": files}
    return value


class Difference(NamedTuple):
    """A place where two jobs differ. A value that isn't sent is None."""

    path: str
    ours: object
    theirs: object
    their_job: dict


def differences(our_job, their_job):
    """Return each place where two jobs differ."""

    def walk(ours, theirs, path):
        if isinstance(ours, dict) and isinstance(theirs, dict):
            for key in ours | theirs:
                yield from walk(ours.get(key), theirs.get(key), [*path, key])
        elif ours != theirs:
            yield Difference("/".join(path), ours, theirs, their_job)

    return list(walk(our_job, their_job, []))
