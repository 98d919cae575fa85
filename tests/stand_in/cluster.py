"""Run a submitted job from the bytes in storage, sharing only the local back end's ports."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from jobs.local._nodes.machine import reserved_port
from tests.project import eventually
from tests.stand_in.gpus import Gpus
from tests.stand_in.history import default_output, output_path
from tests.stand_in.orchestrator import Orchestrator

_POLL_SECONDS = 0.3
# As users have reported it, though they don't show where its line breaks.
PREEMPTION_ERROR = (
    "AzureMLCompute job failed.\nPreemptionError: Nodes of this job got pre-empted. Check if the "
    "run has failed or restarted. Reason: Received pre-emption warning signal"
)


class Eviction(NamedTuple):
    """An eviction that is still to come. `Cluster.evict` describes it."""

    pattern: str
    restarts: bool
    error: str


class _EvictedError(Exception):
    """Ends one attempt of a job."""


class Cluster:
    """Once made, it runs each job that the service is given, with a process for each rank."""

    log_name = "std_log_process_{rank}.txt"  # below user_logs/, for a job with a distribution
    single_log_name = "std_log.txt"  # for any other job

    def __init__(self, service, folder, python_folder=None, database=None):
        self._service, self._folder = service, folder
        self._path = os.pathsep.join(
            filter(None, [python_folder and str(python_folder), os.defpath])
        )
        self._database, self._database_lock = database, threading.Lock()
        self._threads, self._evictions, self._starved = {}, [], set()
        self.gpus = Gpus(service)
        self.orchestrator = Orchestrator(service, self._run_command)
        self._runners = {"Command": self._run_command, **self.orchestrator.runners}
        service.on_job = self._start

    def stop(self):
        """Cancel the jobs that haven't ended, and wait until their processes are gone."""
        for name, thread in list(self._threads.items()):
            self._service.history.cancel(name)
            thread.join()

    def join(self):
        """Wait until every job has ended."""
        for thread in list(self._threads.values()):
            thread.join()

    def evict(self, pattern, *, restarts=False, error=PREEMPTION_ERROR):
        """Evict the next job that writes a new file which matches OUTPUT/PATTERN, once.

        Sources disagree on what follows, so the job either fails with `error`, or is queued again
        and `restarts` under its name. Only its mounted outputs and its logs are kept.
        """
        self._evictions.append(Eviction(pattern, restarts, error))

    def starve(self, compute):
        """Keep the command jobs of a compute, by its name in Azure, queued until `feed`."""
        self._starved.add(compute)

    def feed(self, compute):
        self._starved.discard(compute)

    def _start(self, job):
        name, properties, history = job["name"], job["properties"], self._service.history
        history.executing.add(name)
        runner = self._runners[properties["jobType"]]
        self._threads[name] = threading.Thread(
            target=history.run_to_end, args=(name, lambda: runner(name, properties)), daemon=True
        )
        self._threads[name].start()

    def _fetch(self, uri, target):
        """Copy the blobs below a URI into a folder, and return their names."""
        files = self._service.storage.files(uri)
        for name, data in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(data)
        return set(files)

    def _send(self, folder, uri):
        for file in filter(Path.is_file, folder.rglob("*")):
            self._service.storage.put(
                f"{uri.rstrip('/')}/{file.relative_to(folder)}", file.read_bytes()
            )

    def _run_command(self, name, properties):
        """Run a command job with its inputs and outputs, and return whether it succeeded."""
        history = self._service.history
        while self._await_nodes(name, properties):
            try:
                return self._run_attempt(name, properties)
            except _EvictedError as evicted:
                [eviction] = evicted.args
            if not eviction.restarts:
                history.errors[name] = eviction.error
                return False
            history.attempts[name] = history.attempts.get(name, 1) + 1
            history.set_status(name, "Queued")
            # The monitors outlive their ranks for a moment, and write a last report.
            eventually(lambda: not _is_in_use(self._folder / name))
            shutil.rmtree(self._folder / name)
        return False

    def _await_nodes(self, name, properties):
        """Keep a job queued while its compute is starved. Return False if it is canceled there."""
        history, compute = self._service.history, properties.get("computeId") or ""
        while compute.rpartition("/")[2] in self._starved:
            if history.is_canceled(name):
                return False
            history.set_status(name, "Queued")
            time.sleep(_POLL_SECONDS / 10)
        return True

    def _run_attempt(self, name, properties):
        root = self._folder / name
        with (
            self._values(name, properties, root) as values,
            self._tracking(name) as tracking,
            reserved_port() as port,
        ):
            command = re.sub(
                r"\$\{\{(.+?)\}\}", lambda match: str(values[match[1]]), properties["command"]
            )
            return self._execute(name, properties, command, tracking, port)

    @contextlib.contextmanager
    def _values(self, name, properties, root):
        """Yield the value of each `${{...}}`, and afterwards store the outputs.

        A mounted output starts with what storage has, and what the job deletes is deleted there.
        """
        values, outputs = {}, []
        for key, given in properties.get("inputs", {}).items():
            uri = given.get("uri")
            if uri and self._service.id in uri:
                uri = self._service.models.files_of_input(given, uri)
            values[f"inputs.{key}"] = root / "inputs" / key if uri else given["value"]
            if uri:
                self._fetch(uri, values[f"inputs.{key}"])
        for key in properties["outputs"].keys() - {"default"}:
            given, folder = properties["outputs"][key], root / "named" / key
            path = output_path(key, given, self._service.library.default_datastore)
            uri = path.replace("${{name}}", name).rstrip("/") + "/"
            folder.mkdir(parents=True)
            is_mounted = given.get("mode", "ReadWriteMount").lower().endswith("mount")
            outputs.append((folder, uri, self._fetch(uri, folder) if is_mounted else None))
            values[f"outputs.{key}"] = folder
        try:
            yield values
        except _EvictedError:
            self._store(properties, [each for each in outputs if each[2] is not None])
            raise
        self._store(properties, outputs)

    def _store(self, properties, outputs):
        """Upload outputs, each a folder, its URI, and if it is mounted the names it began with."""
        storage = self._service.storage
        for folder, uri, found in outputs:
            given = storage.company_container(storage.locate(uri)[0])
            if given:
                given.check_write_by(properties)
            self._send(folder, uri)
            for gone in (each for each in found or () if not (folder / each).exists()):
                storage.client.get_blob_client(*storage.locate(uri + gone)).delete_blob()

    def _execute(self, name, properties, command, tracking, port):
        """Run the command on each node, upload its logs, and return whether all succeeded."""
        history, root, default = self._service.history, self._folder / name, default_output(name)
        retries, old_files = history.attempts.get(name, 1) - 1, set(root.glob("named/**/*"))
        logs = root / "user_logs" / (f"retry_{retries:03}" if retries else "")
        logs.mkdir(parents=True)
        processes, eviction = [], None
        ranks = self.gpus.on_nodes(name, self.prepare_processes(properties, root, tracking, port))
        try:
            for cwd, env, log_name in ranks:
                (logs / log_name).parent.mkdir(parents=True, exist_ok=True)
                with (logs / log_name).open("w") as log:
                    options = {"stdout": log, "stderr": log, "start_new_session": True}
                    processes.append(
                        subprocess.Popen(["bash", "-c", command], cwd=cwd, env=env, **options)
                    )
            history.set_status(name, "Running")
            while not _is_over(processes) and not history.is_canceled(name):
                self._send_logs(root, default)
                eviction = self._due_eviction(root, old_files)
                if eviction:
                    break
                _wait_briefly(processes)
            else:
                history.set_status(name, "Finalizing")
        finally:
            for process in processes:
                _kill(process)
        self._send_logs(root, default)
        if eviction:
            raise _EvictedError(eviction)
        self._send(root / "0" / "outputs", f"{default}/outputs")
        return not any(process.returncode for process in processes)

    def _due_eviction(self, root, old_files):
        """Return the next eviction and use it up, if the job has written the file for it."""
        if self._evictions and set(root.glob(f"named/{self._evictions[0].pattern}")) - old_files:
            return self._evictions.pop(0)
        return None

    def _send_logs(self, root, default):
        """Upload the ranks' logs, and ./logs of the first node, as no source speaks of others."""
        self._send(root / "user_logs", f"{default}/user_logs")
        self._send(root / "0" / "logs", f"{default}/logs")

    def prepare_processes(self, properties, root, tracking, port):
        """Fetch the code for each node. Return each process's folder, variables and log's name."""
        count = properties.get("resources", {}).get("instanceCount", 1)
        env = {
            "PATH": self._path,
            "PYTHONPATH": os.environ["PYTHONPATH"],  # the socket guard
            "PYTEST_LONG_TEST": os.environ.get("PYTEST_LONG_TEST", ""),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            **self._service.vaults.node_variables(),
            **tracking,
            **properties.get("environmentVariables", {}),
        }
        for node in range(count):
            (root / str(node) / "outputs").mkdir(parents=True)
            if "codeId" in properties:
                self._fetch(self._service.asset(properties["codeId"])["codeUri"], root / str(node))
        distribution = properties.get("distribution")
        if not distribution:
            return [(root / str(node), env, self.single_log_name) for node in range(count)]
        keys = ("processCountPerInstance", "process_count_per_instance")  # a job's, and a step's
        per_node = next((distribution[key] for key in keys if key in distribution), 1)
        processes = []
        for rank in range(count * per_node):
            node, local_rank = divmod(rank, per_node)
            own = {"RANK": rank, "NODE_RANK": node, "LOCAL_RANK": local_rank}
            own |= {"WORLD_SIZE": count * per_node, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            variables = env | {key: str(value) for key, value in own.items()}
            processes.append((root / str(node), variables, self.log_name.format(rank=rank)))
        return processes

    @contextlib.contextmanager
    def _tracking(self, name):
        """Yield the variables that name a new MLflow run, and afterwards report its metrics.

        The run is kept in SQLite, since an azureml:// URI would look for a real login.
        """
        if not self._database:
            yield {}
            return
        uri, history = f"sqlite:///{self._database}", self._service.history
        with self._database_lock:  # Neither MLflow's import nor its first use is safe in threads.
            from mlflow import MlflowClient

            client = MlflowClient(uri)
            run_id = client.create_run("0").info.run_id
        yield {"MLFLOW_TRACKING_URI": uri, "MLFLOW_RUN_ID": run_id}
        metrics = client.get_run(run_id).data.metrics
        for key in metrics:
            points = client.get_metric_history(run_id, key)
            history.histories[name, key] = {point.step: point.value for point in points}
        history.metrics[name] = metrics


def _is_over(processes):
    """Return whether all the processes have ended, or one of them has failed."""
    codes = [process.poll() for process in processes]
    return None not in codes or any(codes)


def _is_in_use(folder):
    """Return whether any process works in a folder or below it."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if Path(process.cwd()).is_relative_to(folder):
                return True
    return False


def _wait_briefly(processes):
    running = [process for process in processes if process.returncode is None]
    with contextlib.suppress(subprocess.TimeoutExpired):
        running[0].wait(_POLL_SECONDS)


def _kill(process):
    """Kill a node's process and all that it started, as a launcher's have groups of their own."""
    started = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for each in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
