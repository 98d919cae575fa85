"""Make a job's nodes a standalone Spark cluster for as long as one script runs.

    python cluster.py SCRIPT [ARGUMENT ...]

Every node runs a worker. The first also runs the master, and the script as the driver.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyspark

from amlstack_runtime import Topology
from amlstack_runtime.hardware import usable_cores

SPARK_HOME = Path(pyspark.__file__).parent
STARTUP_SECONDS = 600


def own_address(master: tuple[str, int]) -> str:
    """That of the interface which leads to the master."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(master)  # this sends nothing
        return probe.getsockname()[0]


@contextlib.contextmanager
def daemon(name: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """PySpark's package has no start scripts, so this starts the class that they would."""
    main_class = f"org.apache.spark.deploy.{name.lower()}.{name}"
    command = [SPARK_HOME / "bin/spark-class", main_class, "--webui-port", "0", *arguments]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def connect(master: tuple[str, int]) -> socket.socket:
    deadline = time.monotonic() + STARTUP_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return socket.create_connection(master)
        time.sleep(0.5)
    sys.exit("Spark's master didn't start. See the log of rank 0.")


def drive(url: str, cores: int, script: list[str]) -> int:
    settings = {
        # Otherwise a short job is over before the other nodes have joined.
        "spark.cores.max": cores,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{STARTUP_SECONDS}s",
        "spark.driver.host": os.environ["SPARK_LOCAL_IP"],
        "spark.ui.enabled": "false",
    }
    options = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    return subprocess.call([SPARK_HOME / "bin/spark-submit", "--master", url, *options, *script])


def main() -> int:
    topology, cores = Topology.from_env(), len(usable_cores())
    host, port = master = socket.gethostbyname(topology.master_addr), topology.master_port
    url = f"spark://{host}:{port}"
    os.environ.update(
        SPARK_HOME=str(SPARK_HOME),
        SPARK_LOCAL_IP=own_address(master),
        SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false",
        PYSPARK_PYTHON=sys.executable,
    )
    with contextlib.ExitStack() as running:
        if topology.is_main:
            running.enter_context(daemon("Master", "--host", host, "--port", str(port)))
        line = running.enter_context(connect(master))
        scratch = running.enter_context(tempfile.TemporaryDirectory(dir="."))
        worker = running.enter_context(
            daemon("Worker", "--cores", str(cores), "--work-dir", str(Path(scratch).resolve()), url)
        )
        if topology.is_main:
            return drive(url, cores * topology.world_size, sys.argv[1:])
        # The master sends nothing on this line, so it becomes readable only when the master ends.
        while worker.poll() is None and not select.select([line], [], [], 1)[0]:
            pass
        return worker.poll() or 0


if __name__ == "__main__":
    sys.exit(main())
