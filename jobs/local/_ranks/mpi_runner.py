"""What mpirun starts for each rank: `python -m jobs.local._ranks.mpi_runner SOCKET`.

It tells the supervisor its rank and is given that rank's order, which it runs with mpirun's
variables. Ending it all is left to the warden above mpirun.
"""

import json
import os
import socket
import sys

from jobs.local._ranks import runner as warden


def main() -> int:
    number = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.connect(sys.argv[1])
        supervisor.sendall(json.dumps([number, os.getpid()]).encode() + b"\n")
        order: warden.RankCommand = json.loads(supervisor.makefile("rb").readline())
        order["env"] = dict(os.environ) | order["env"]
        to_mpich = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
        rank = warden.start(order, descriptors=to_mpich)
        warden.report_exit(rank, supervisor.fileno())
        if rank.returncode:
            # mpirun would kill the others at once, and one of them may be the real cause.
            supervisor.recv(1)
            return 1
        warden.end_descendants()
        return 0


if __name__ == "__main__":
    sys.exit(main())
