"""Give this rank its role in MXNet's parameter server, and then run a script in that role.

Rank 0 schedules, rank 1 serves the parameters, and the others are workers. MXNet reads its role
when it is imported. In the first two roles the import serves until the workers end, and then exits.
"""

import os
import runpy
import socket
import sys

from amlstack_runtime import Topology

SERVICES = ("scheduler", "server")


def own_address(topology: Topology) -> str:
    """That of the interface which leads to the head. MXNet would take the first that it finds."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((topology.master_addr, topology.master_port))  # this sends nothing
        return probe.getsockname()[0]


def main() -> None:
    topology = Topology.from_env()
    workers = topology.world_size - len(SERVICES)
    if workers < 1:
        sys.exit("A scheduler, a server and a worker need 3 processes. Use --nodes 3 or more.")
    os.environ.update(
        DMLC_ROLE=SERVICES[topology.rank] if topology.rank < len(SERVICES) else "worker",
        DMLC_NODE_HOST=own_address(topology),
        DMLC_PS_ROOT_URI=socket.gethostbyname(topology.master_addr),
        DMLC_PS_ROOT_PORT=str(topology.master_port),
        DMLC_NUM_SERVER="1",
        DMLC_NUM_WORKER=str(workers),
    )
    print(f"rank {topology.rank} is a {os.environ['DMLC_ROLE']}", flush=True)
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
