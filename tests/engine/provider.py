"""A stand-in for the azure-native plugin, and for the Azure behind it, kept in one JSON file.

Like the provider, it replaces a resource only when its path changes, and deletes first unless it
chose the name. Like Azure, it refuses bad bodies, names that are taken or held, and the deletion
of data versions, and it accepts a new VM size without applying it.
"""

import contextlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime import rpc
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from infra.roles import Role
from tests.infra import azure_native

HELD_AFTER_DELETION = ("machinelearningservices:Workspace", "keyvault:Vault")


class AzureError(Exception):
    pass


def _data(struct):
    return json_format.MessageToDict(struct)


def _struct(data):
    return json_format.ParseDict(data, struct_pb2.Struct())


def _kind(urn):
    return urn.split("::")[2].rpartition("$")[2].removeprefix("azure-native:")


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, state_file, conformance_dir):
        self._file, self._conformance_dir = state_file, conformance_dir
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _azure(self, context):
        with self._lock:
            empty = {"resources": {}, "held": []}
            state = json.loads(self._file.read_text()) if self._file.exists() else empty
            try:
                yield state
            except AzureError as error:
                context.abort(grpc.StatusCode.UNKNOWN, str(error))
            self._file.write_text(json.dumps(state))

    def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version="3.29.0")

    def Configure(self, request, context):
        return provider_pb2.ConfigureResponse(supportsPreview=True)

    def Cancel(self, request, context):
        return empty_pb2.Empty()

    def Invoke(self, request, context):
        assert request.tok == "azure-native:authorization:getClientConfig"
        return provider_pb2.InvokeResponse(**{"return": _struct(azure_native.LOGIN)})

    def Check(self, request, context):
        name = request.urn.rpartition("::")[2]
        inputs = azure_native.auto_named(
            _kind(request.urn), name, _data(request.news), _data(request.olds)
        )
        return provider_pb2.CheckResponse(inputs=_struct(inputs))

    def Diff(self, request, context):
        kind, old, new = _kind(request.urn), _data(request.old_inputs), _data(request.news)
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        return provider_pb2.DiffResponse(
            changes="DIFF_SOME" if changed else "DIFF_NONE",
            diffs=changed,
            replaces=[key for key in changed if key in (*azure_native.path_keys(kind), "location")],
            deleteBeforeReplace=kind != "resources:ResourceGroup",
        )

    def Create(self, request, context):
        kind, inputs = _kind(request.urn), _data(request.properties)
        if request.preview:
            # The real one knows only the outputs whose types match their inputs'.
            unknown = dict.fromkeys([*inputs, "name"], rpc.UNKNOWN)
            return provider_pb2.CreateResponse(properties=_struct(unknown))
        path = azure_native.resource_id(kind, inputs)
        with self._azure(context) as azure:
            if path in azure["resources"]:
                raise AzureError(f"cannot create already existing resource {path}")
            if kind in HELD_AFTER_DELETION and path.rpartition("/")[2] in azure["held"]:
                raise AzureError(f"the name of {path} is held by a soft-deleted resource")
            self._put(azure["resources"], kind, path, inputs)
        return provider_pb2.CreateResponse(
            id=path, properties=_struct(azure_native.outputs(kind, inputs))
        )

    def Update(self, request, context):
        kind, inputs = _kind(request.urn), _data(request.news)
        if request.preview:
            return provider_pb2.UpdateResponse(properties=request.olds)
        with self._azure(context) as azure:
            if kind.endswith("DataVersion"):
                raise AzureError("a data version can't be changed")
            if kind.endswith("Compute"):
                before = azure["resources"][request.id]["inputs"]["properties"]["properties"]
                inputs["properties"]["properties"] |= {
                    k: before[k] for k in ("vmSize", "vmPriority")
                }
            self._put(azure["resources"], kind, request.id, inputs)
        return provider_pb2.UpdateResponse(properties=_struct(azure_native.outputs(kind, inputs)))

    def Delete(self, request, context):
        kind = _kind(request.urn)
        with self._azure(context) as azure:
            if kind.endswith(("DataVersion", "DataContainer")):
                raise AzureError("data can be archived, but not deleted")
            if kind in HELD_AFTER_DELETION:
                azure["held"].append(request.id.rpartition("/")[2])
            for path in [p for p in azure["resources"] if f"{p}/".startswith(f"{request.id}/")]:
                del azure["resources"][path]
        return empty_pb2.Empty()

    def _put(self, resources, kind, path, inputs):
        if problems := azure_native.problems(self._conformance_dir, kind, inputs):
            raise AzureError(f"invalid request for {path}: {problems}")
        if kind.endswith("Compute"):
            (identity,) = inputs["identity"]["userAssignedIdentities"]
            principal = azure_native.outputs(**resources[identity])["principalId"]
            if not any(
                each["inputs"].get("principalId") == principal
                and each["inputs"]["roleDefinitionId"].endswith((Role.ACR_PULL, Role.ACR_PUSH))
                for each in resources.values()
            ):
                raise AzureError(f"{path} can't pull from the registry yet")
        resources[path] = {"kind": kind, "inputs": inputs}


if __name__ == "__main__":
    provider = Provider(Path(os.environ["STAND_IN_STATE"]), os.environ["AMLSTACK_CONFORMANCE_DIR"])
    server = grpc.server(ThreadPoolExecutor(8))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()
