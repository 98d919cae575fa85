"""Runs a submitted job from the bytes in storage, sharing no code with the local back end."""

import os
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

from tests.stand_in.orchestrator import Orchestrator


class Cluster:
    def __init__(self, service, folder, python_folder=None, database=None):
        self._service, self._folder = service, folder
        self._path = os.pathsep.join(
            filter(None, [python_folder and str(python_folder), os.defpath])
        )
        self._database = database
        runners = {"Command": self.run, **Orchestrator(service, self.run).runners}
        service.on_job = lambda job: threading.Thread(
            target=runners[job["properties"]["jobType"]], args=(job,), daemon=True
        ).start()

    def _fetch(self, uri, target):
        for name, data in self._service.storage.files(uri).items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(data)
        return target

    def _send(self, folder, uri):
        for file in filter(Path.is_file, folder.rglob("*")):
            self._service.storage.put(
                f"{uri.rstrip('/')}/{file.relative_to(folder)}", file.read_bytes()
            )

    def run(self, job):
        properties = job["properties"]
        try:
            codes = self._execute(job["name"], properties, self._folder / job["name"])
        except Exception as error:
            self._service.errors[job["name"]] = repr(error)
            codes = [1]
        properties["status"] = "Failed" if any(codes) else "Completed"

    def _values(self, properties, root):
        values = {}
        for key, given in properties.get("inputs", {}).items():
            if uri := given.get("uri"):
                uri = self._service.asset(uri)["dataUri"] if self._service.id in uri else uri
            values[f"inputs.{key}"] = (
                self._fetch(uri, root / "inputs" / key) if uri else given["value"]
            )
        for key in properties["outputs"]:
            values[f"outputs.{key}"] = root / "named" / key
            values[f"outputs.{key}"].mkdir(parents=True)
        return values

    def _execute(self, name, properties, root):
        values = self._values(properties, root)
        command = re.sub(
            r"\$\{\{(.+?)\}\}", lambda match: str(values[match[1]]), properties["command"]
        )
        nodes = properties.get("resources", {}).get("instanceCount", 1)
        (logs := root / "user_logs").mkdir()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        env = {
            "PATH": self._path,
            "PYTHONPATH": os.environ["PYTHONPATH"],  # the socket guard
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            **self._start_tracking(),
            **properties.get("environmentVariables", {}),
        }
        processes = []
        for node in range(nodes):
            (cwd := root / str(node) / "outputs").mkdir(parents=True)
            if "codeId" in properties:
                self._fetch(self._service.asset(properties["codeId"])["codeUri"], cwd.parent)
            ranks = {"RANK": node, "NODE_RANK": node, "LOCAL_RANK": 0, "WORLD_SIZE": nodes}
            ranks |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            distributed = "distribution" in properties
            own = {key: str(value) for key, value in ranks.items() if distributed}
            with (logs / (f"std_log_process_{node}.txt" if distributed else "std_log.txt")).open(
                "w"
            ) as log:
                processes.append(
                    subprocess.Popen(
                        ["bash", "-c", command],
                        cwd=cwd.parent,
                        env=env | own,
                        stdout=log,
                        stderr=log,
                    )
                )
        properties["status"] = "Running"
        default = properties["outputs"]["default"]["uri"]
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            self._send(logs, f"{default}/user_logs")
            time.sleep(0.3)
        for process in processes:
            process.kill()
        self._send(logs, f"{default}/user_logs")
        self._send(root / "0" / "outputs", f"{default}/outputs")
        for key in properties["outputs"]:
            self._send(
                root / "named" / key,
                f"azureml://datastores/workspaceblobstore/paths/azureml/{name}/{key}",
            )
        if self._database:
            self._service.metrics[name] = self._mlflow.get_run(env["MLFLOW_RUN_ID"]).data.metrics
        return codes

    def _start_tracking(self):
        """On SQLite, since an azureml:// URI would reach for a real login."""
        if not self._database:
            return {}
        from mlflow import MlflowClient

        self._mlflow = MlflowClient(uri := f"sqlite:///{self._database}")
        return {
            "MLFLOW_TRACKING_URI": uri,
            "MLFLOW_RUN_ID": self._mlflow.create_run("0").info.run_id,
        }
