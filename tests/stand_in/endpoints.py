"""Start the stand-in's servers."""

import contextlib
import json
import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import trustme

from tests.stand_in.server import Server
from tests.stand_in.storage import Storage


@contextlib.contextmanager
def running(folder):
    """Run the server and Azurite, and yield them with the variables that lead amlstack to them."""
    authority, certificate = folder / "ca.pem", folder / "server.pem"
    issuer = trustme.CA()
    issuer.cert_pem.write_to_path(authority)
    issuer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    storage, server = Storage(folder, certificate, authority), Server(certificate, authority)
    server.storage_port = storage.port

    names = ("resource_manager", "active_directory", "azure_portal", "registry_discovery_endpoint")
    cloud = dict.fromkeys(names, server.url) | {
        "aml_resource_id": f"{server.url}/studio",
        "blob_endpoint": f"{server.url}/{{account}}",
        "vault_endpoint": f"{server.url}/vaults/{{vault}}",
    }
    (folder / "cloud.json").write_text(json.dumps(cloud))
    az = folder / "bin" / "az"
    az.parent.mkdir()
    command = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("az.py"))])
    az.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    az.chmod(0o755)
    variables = {
        "PATH": f"{az.parent}{os.pathsep}{os.environ['PATH']}",
        "AMLSTACK_CLOUD": str(folder / "cloud.json"),
        "REQUESTS_CA_BUNDLE": str(authority),
    }
    try:
        yield SimpleNamespace(
            folder=folder, storage=storage, server=server, authority=authority, variables=variables
        )
    finally:
        server.shutdown()
        storage.stop()
