"""What both back ends know about a rank's log."""

import re

CHUNK_BYTES = 2**20
TAIL_BYTES = 16 * 1024
_TAIL_LINES = 30
# What gloo, NCCL and torch's store say on a healthy rank when another rank dies.
_LOST_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|DistNetworkError"
)


def log_name(rank: int, *, distributed: bool) -> str:
    return f"user_logs/std_log_process_{rank}.txt" if distributed else "user_logs/std_log.txt"


def tail_of(data: bytes) -> str:
    return "\n".join(data.decode(errors="replace").splitlines()[-_TAIL_LINES:])


def lost_a_peer(tail: str) -> bool:
    return bool(_LOST_A_PEER.search(tail))
