"""The MPI rank runner, which mpirun starts for each rank.

It is started as `python -m jobs.local._ranks.mpi_runner SOCKET`. It tells the supervisor its rank,
gets that rank's `RankCommand` back, and runs it with mpirun's variables added. Stopping the job is
left to the rank runner above mpirun.
"""

import json
import os
import socket
import sys

from jobs.local._ranks import runner


def main() -> int:
    """Run this rank's command, report its exit, and return the exit code for mpirun."""
    number = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.connect(sys.argv[1])
        supervisor.sendall(json.dumps([number, os.getpid()]).encode() + b"\n")
        command: runner.RankCommand = json.loads(supervisor.makefile("rb").readline())
        command["env"] = dict(os.environ) | command["env"]
        mpich_socket = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
        rank = runner.start_command(command, descriptors=mpich_socket)
        runner.report_exit(rank, supervisor.fileno())
        if rank.returncode:
            # mpirun would kill the others at once, and one of them may be the real cause.
            supervisor.recv(1)
            return 1
        runner.end_descendants()
        return 0


if __name__ == "__main__":
    sys.exit(main())
