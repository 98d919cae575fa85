"""Find a job's mpirun, and give it the arguments and variables of Open MPI or of MPICH."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from jobs.findings import refusal
from jobs.local._nodes.machine import LOOPBACK, LOOPBACK_INTERFACE
from jobs.spec.job import BaseJob

_REMEDY = (
    "Install Open MPI or MPICH (on Debian, openmpi-bin), or list one in the job's conda_file and "
    "pass --env conda."
)
# These match the variables of a job that mpirun itself reads.
_SETTING = re.compile(r"((OMPI|PMIX|PRTE)_MCA|HYDRA|MPIEXEC)_.*")


class Mpirun(BaseModel):
    """An mpirun on this machine, and the MPI implementation that it belongs to."""

    program: str
    family: Literal["openmpi", "mpich"]

    @classmethod
    def find(cls, conda_prefix: Path | None) -> Self:
        """Return the job's mpirun, from its environment or else from the PATH.

        The environment's own comes first, as a program aborts under another MPI's launcher.
        """
        own = conda_prefix / "bin" if conda_prefix else Path(sys.executable).parent
        found = (
            shutil.which(name, path=path) for path in (own, None) for name in ("mpirun", "mpiexec")
        )
        program = next(filter(None, found), None)
        if not program:
            raise refusal("distribution.type", f"There is no mpirun on the PATH. {_REMEDY}")
        program = str(Path(program).absolute())
        try:
            answer = subprocess.run([program, "--version"], capture_output=True, timeout=60).stdout
        except (OSError, subprocess.TimeoutExpired):
            answer = b""
        if re.search(rb"Open ?(MPI|RTE)", answer):
            return cls(program=program, family="openmpi")
        if b"HYDRA" in answer:
            # It looks for its proxy beside the path that it was started by, even a link's.
            return cls(program=str(Path(program).resolve()), family="mpich")
        raise refusal(program, f"Its --version names neither Open MPI nor MPICH. {_REMEDY}")

    def arguments(self, ranks: int) -> list[str]:
        """Return the command that starts this many ranks, up to the program that they run.

        It binds nothing to cores, since each rank confines itself to its node's cores.
        """
        if self.family == "mpich":
            options = ["-launcher", "fork", "-hosts", LOOPBACK, "-localhost", LOOPBACK]
        else:
            options = ["--allow-run-as-root", "--oversubscribe", "--host", f"localhost:{ranks}"]
        return [self.program, *options, "--bind-to", "none", "-n", str(ranks)]

    def settings(self, job: BaseJob, scratch: Path) -> dict[str, str]:
        """Return mpirun's own variables, which the job's may override.

        They keep its traffic on this machine, and its files in `scratch`, which is removed even if
        mpirun is killed.
        """
        if self.family == "mpich":
            ours = {
                # These show the nodes to MPI_Comm_split_type, which gives Horovod its local rank.
                "MPIR_CVAR_NUM_CLIQUES": str(job.nodes),
                "MPIR_CVAR_CLIQUES_BY_BLOCK": "1",
                "UCX_TLS": "self,sm",
                "FI_PROVIDER": "tcp",
                "FI_TCP_IFACE": LOOPBACK_INTERFACE,
            }
        else:
            ours = {
                "OMPI_MCA_pml": "ob1",
                "OMPI_MCA_btl": "self,vader",
                "OMPI_MCA_btl_vader_backing_directory": str(scratch),
                "OMPI_MCA_oob_tcp_if_include": LOOPBACK_INTERFACE,
                "OMPI_MCA_orte_tmpdir_base": str(scratch),
                "PRTE_MCA_prte_tmpdir_base": str(scratch),  # its name from Open MPI 5 on
            }
        return ours | {k: v for k, v in job.environment_variables.items() if _SETTING.fullmatch(k)}

    def local_rank_variables(self, local_rank: int, local_size: int) -> dict[str, str]:
        """Return the variables that give a rank its place on its node.

        They replace mpirun's own values, since it sees one machine with all ranks on it.
        """
        rank, size = str(local_rank), str(local_size)
        if self.family == "mpich":
            return {"MPI_LOCALRANKID": rank, "MPI_LOCALNRANKS": size}
        return {
            "OMPI_COMM_WORLD_LOCAL_RANK": rank,
            "OMPI_COMM_WORLD_NODE_RANK": rank,  # the rank within the node, not the node's
            "OMPI_COMM_WORLD_LOCAL_SIZE": size,
        }
