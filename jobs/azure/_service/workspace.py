"""The workspace's REST routes, at the API versions that azure-ai-ml 1.35 uses.

The SDK has no public way to register code, can't pin a registry's label without a second client,
and takes seconds to import. So everything goes through here, except creating jobs and environments.
"""

import functools
import uuid
from collections.abc import Callable, Iterator
from http import HTTPStatus
from urllib.parse import quote

from infra.outputs import StackOutputs
from jobs.azure._service import job_replies, replies
from jobs.azure._service.blobs import BlobFolder
from jobs.azure._service.our_files import SYSTEM_DATASTORE, OurFiles, our_folder_in
from jobs.azure._service.runs import Runs
from jobs.azure._service.session import Session, status_behind
from jobs.azure._service.signing import KeyedContainer
from jobs.azure._service.storage_paths import DatastorePath, in_configured_datastore, parse_path
from jobs.backend import unless_refused
from jobs.findings import Findings, RefusedError, refusal
from jobs.plan.references import Reference
from jobs.stacks._address import PROVIDER, Address

# These two released names hold only for a stack that Pulumi made. Use `Workspace.our_files`.
DEFAULT_DATASTORE = SYSTEM_DATASTORE
OUR_FILES = our_folder_in(DEFAULT_DATASTORE)
ASSETS_API = {"api-version": "2023-04-01-preview"}
CODES_API = {"api-version": "2023-04-01"}
JOBS_API = {"api-version": "2024-01-01-preview"}
WORKSPACES_API = {"api-version": "2024-10-01-preview"}
_REGISTRIES_API = {"api-version": "2021-10-01-dataplanepreview"}
_NEWEST = {"$orderBy": "createdtime desc", "$top": 1}


class Workspace:
    """An Azure ML workspace. A `find_` method returns None for what isn't there.

    It remembers what it finds out about assets and datastores, so that they can be prefetched and
    all steps of a pipeline get the same answer. An instance therefore serves only one operation.
    """

    def __init__(self, session: Session, outputs: StackOutputs) -> None:
        self.session, self.outputs = session, outputs
        self.id = Address.of(outputs).resource_id
        self._folders: dict[str, BlobFolder] = {}
        self.read = functools.cache(self._read)
        self.find_version = functools.cache(self._find_version)
        self.find_environment = functools.cache(self._find_environment)
        self.find_datastore = functools.cache(self._find_datastore)
        self.list_datastores = functools.cache(self._list_datastores)
        self.look_for_files = functools.cache(self._look_for_files)
        self.has_component = functools.cache(self._has_component)
        self.has_code = functools.cache(self._has_code)
        self.runs = Runs(session, self.id, self.read)
        self.files = OurFiles(outputs.default_datastore, self.find_datastore, self.folder)

    @property
    def our_files(self) -> str:
        """The URI of the folder in which we keep plans, build contexts and uploaded inputs."""
        return our_folder_in(self.files.datastores[0])

    def _read(self) -> replies.WorkspaceResource:
        """Return the workspace's own resource, and refuse if it doesn't exist."""
        found = self.session.get(
            replies.WorkspaceResource, "read the workspace", self.id, WORKSPACES_API
        )
        if found is None:
            outputs = self.outputs
            remedy = "Run `pulumi up`, and save the outputs again if you use --stack-outputs."
            if not outputs.made_by_pulumi:
                remedy = (
                    f"Check its name, its resource group ({outputs.resource_group}) and its "
                    f"subscription ({outputs.subscription_id})."
                )
            raise refusal(outputs.workspace, f"Azure has no such workspace. {remedy}")
        return found

    # Assets

    def _find_version(self, kind: str, reference: Reference) -> str | None:
        """Return the version that a reference means. `kind` is as in the URL, such as "data"."""
        doing = f"look up {reference}"
        parent, api = f"{self.id}/{kind}", ASSETS_API
        if reference.registry:
            parent, api = f"{self._registry_url(reference.registry)}/{kind}", _REGISTRIES_API
        versions = f"{parent}/{quote(reference.name)}/versions"
        if reference.version:
            url = f"{versions}/{quote(reference.version)}"
            found = self.session.get(replies.Resource, doing, url, api)
        else:
            found = next(self.session.items(replies.Resource, doing, versions, api | _NEWEST), None)
        return found.name if found else None

    def _registry_url(self, name: str) -> str:
        route = f"registrymanagement/v1.0/registries/{quote(name)}/discovery"
        url = self.session.cloud.registry_discovery_endpoint + route
        found = self.session.get(replies.RegistryDiscovery, f"find the registry {name}", url)
        if not found:
            raise refusal(name, "Azure ML has no such registry. Check its name.")
        return (
            f"{found.primary_region_resource_provider_uri}mferp/managementfrontend"
            f"/subscriptions/{found.subscription_id}/resourceGroups/{found.resource_group}"
            f"/{PROVIDER}/registries/{quote(name)}"
        )

    def _find_environment(self, reference: Reference) -> replies.EnvironmentProperties | None:
        url = f"{self.id}/environments/{reference.name}/versions/{reference.version}"
        doing = f"look up {reference}"
        found = self.session.get_own(replies.EnvironmentVersion, doing, url, ASSETS_API)
        return found.properties if found else None

    def _has_component(self, reference: Reference) -> bool:
        """Return whether a version of a component that we register is there already."""
        url = f"{self.id}/components/{reference.name}/versions/{reference.version}"
        return bool(self.session.get_own(replies.Resource, f"look up {reference}", url, ASSETS_API))

    def _code_url(self, version: str) -> str:
        # Like the SDK, we make code an anonymous asset that is named by a GUID and has version 1.
        name = uuid.uuid5(uuid.NAMESPACE_URL, f"amlstack:code:{version}")
        return f"{self.id}/codes/{name}/versions/1"

    def _find_code(self, version: str) -> replies.CodeVersion | None:
        url = self._code_url(version)
        return self.session.get_own(replies.CodeVersion, "look up the code", url, CODES_API)

    def _has_code(self, version: str) -> bool:
        return self._find_code(version) is not None

    def code_folder(self, version: str) -> BlobFolder | None:
        """Return the folder that holds a version of the code, if that version is registered."""
        found = self._find_code(version)
        if not found:
            return None
        container, _, path = found.properties.code_uri.rstrip("/").rpartition("/")
        return BlobFolder.at(self.session, container).below(path)

    def register_code(self, version: str, upload: Callable[[BlobFolder], None]) -> str:
        """Register a version of the code, and return the id by which a job names it.

        `upload` is called only if the version is new, and must finish before it is registered.
        """
        url, doing = self._code_url(version), "register the code"
        if not self.has_code(version):
            request = {"pendingUploadType": "TemporaryBlobReference"}
            pending = self.session.post(
                replies.PendingUpload, doing, f"{url}/startPendingUpload", request, CODES_API
            )
            target = pending.blob_reference_for_consumption
            folder = BlobFolder.signed(self.session, target.credential.sas_uri).below("code")
            upload(folder)
            code_uri = f"{target.blob_uri.rstrip('/')}/{folder.path}"
            body = {"properties": {"codeUri": code_uri, "isAnonymous": True}}
            self.session.request(doing, "PUT", url, body, **CODES_API)
        return f"azureml:{url}"  # The SDK would take a shorter name for that of a local folder.

    # Datastores

    def _find_datastore(self, name: str) -> replies.DatastoreProperties | None:
        url = f"{self.id}/datastores/{quote(name)}"
        doing = f"read the datastore {name}"
        found = self.session.get(replies.Datastore, doing, url, WORKSPACES_API)
        return found.properties if found else None

    def _list_datastores(self) -> dict[str, replies.DatastoreProperties]:
        url, doing = f"{self.id}/datastores", "list the datastores"
        listed = self.session.items(replies.ListedDatastore, doing, url, WORKSPACES_API)
        return {each.name: each.properties for each in listed}

    def locate(self, uri: str) -> DatastorePath:
        """Return the datastore that a URI is in and the path there, or refuse if it is in none.

        A storage account's own URI, such as abfss://..., is in the datastore of its container.
        """
        found = in_configured_datastore(uri, self.outputs) or parse_path(uri)
        if isinstance(found, DatastorePath):
            return found
        if found:
            for name, store in (unless_refused(self.list_datastores) or {}).items():
                if found.is_at(store.account_name, store.container_name or store.filesystem):
                    return DatastorePath(name, found.path)
        raise refusal(
            uri.partition("?")[0],
            "This path is in no datastore of the workspace. Fetch it with `azcopy`.",
        )

    def datastore_of(self, uri: str) -> replies.DatastoreProperties:
        """Return the datastore that a URI is in, and refuse if the workspace has none such."""
        name = self.locate(uri).datastore
        store = self.find_datastore(name)
        if not store:
            raise refusal(uri, f"The workspace has no datastore '{name}'. Add it, or fix the name.")
        return store

    def folder(self, uri: str) -> BlobFolder:
        """Return the folder at a URI, such as azureml://datastores/NAME/paths/PATH.

        The address comes from the cloud's blob endpoint, and never from the datastore's `endpoint`.
        """
        name, path, _ = self.locate(uri)
        if name not in self._folders:
            store, doing = self.datastore_of(uri), f"read the datastore {name}"
            if not store.has_blobs:
                message = f"'{name}' is of the type {store.datastore_type}, which has no blobs."
                raise refusal(uri, f"{message} Use `azcopy`.")
            account = replies.require(store.account_name, "properties.accountName", doing)
            if store.datastore_type == "AzureBlob":
                container = replies.require(store.container_name, "properties.containerName", doing)
            else:
                container = replies.require(store.filesystem, "properties.filesystem", doing)
            if store.has_secrets:
                list_secrets = functools.partial(self._list_secrets, name)
                keyed = KeyedContainer(name, account, container, store.has_key, list_secrets)
                folder = BlobFolder.keyed(self.session, keyed)
            else:
                folder = BlobFolder.of(self.session, account, container)
            self._folders.setdefault(name, folder)  # Threads share one, and so its signature.
        return self._folders[name].below(path)

    def _look_for_files(self, uri: str) -> bool | None:
        """Return whether a path has any file, or None if we can't see.

        A job reads its data through Azure, which may reach storage that the submitter can't.
        """
        if not self.datastore_of(uri).has_blobs:
            return None
        try:
            return bool(self.folder(uri).list(most=1))
        except RefusedError as refused:
            return False if status_behind(refused) == HTTPStatus.NOT_FOUND else None

    def _list_secrets(self, name: str) -> replies.DatastoreSecrets:
        """Ask for what opens a datastore for an hour, as the SDK does."""
        url = f"{self.id}/datastores/{quote(name)}/listSecrets"
        body = {"expirableSecret": True, "expireAfterHours": 1}
        doing = f"open the datastore {name}"
        return self.session.post(replies.DatastoreSecrets, doing, url, body, WORKSPACES_API)

    # Jobs and clusters

    def job_url(self, name: str) -> str:
        return f"{self.id}/jobs/{quote(name, safe='')}"

    def studio_url(self, name: str) -> str:
        """Return the address of a job's page in Azure ML studio."""
        studio = self.session.cloud.aml_resource_id
        return f"{studio}runs/{name}?wsid={self.id}&tid={self.outputs.tenant_id}"

    def find_job(self, name: str) -> job_replies.Job | job_replies.ChildJob | None:
        doing = f"read the job {name}"
        data = self.session.request(doing, "GET", self.job_url(name), **JOBS_API)
        return None if data is None else job_replies.parse_job(data, doing)

    def list_jobs(self, findings: Findings, *, archived: bool = False) -> Iterator[job_replies.Job]:
        """Yield the jobs, newest first. One that can't be read is left out, with a warning.

        Archived jobs are among them only with `archived`.
        """
        query = JOBS_API | {"listViewType": "All" if archived else "ActiveOnly"}
        for data in self.session.pages("list the jobs", f"{self.id}/jobs", **query):
            name = ""
            try:
                name = replies.parse(replies.Resource, data, "list a job").name
                job = job_replies.parse_job(data, "list this job")
            except replies.UnreadableReplyError as error:
                findings.warn(name, error.findings[0].message)
                continue
            if isinstance(job, job_replies.Job):
                yield job

    def cancel(self, name: str) -> None:
        """Ask Azure to stop a job, without waiting for it."""
        self.session.request(f"cancel {name}", "POST", f"{self.job_url(name)}/cancel", **JOBS_API)

    def mark_archived(self, name: str) -> None:
        """Send a job back as Azure has it, with `isArchived` set. Try `Runs.hide` first."""
        doing, url = f"archive {name}", self.job_url(name)
        data = self.session.request(doing, "GET", url, **JOBS_API)
        replies.parse(job_replies.Job, data, doing)
        sent = {key: value for key, value in data["properties"].items() if key != "status"}
        body = {"properties": sent | {"isArchived": True}}
        self.session.request(doing, "PUT", url, body, **JOBS_API)

    def find_cluster_state(self, name: str) -> replies.ClusterState | None:
        url = f"{self.id}/computes/{quote(name)}"
        found = self.session.get(replies.Compute, f"read the cluster {name}", url, WORKSPACES_API)
        return found.properties.properties if found else None
