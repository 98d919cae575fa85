"""What a script would stumble over on a node."""

import os
import re
from pathlib import Path

from jobs.findings import Findings
from jobs.plan.counts import world_size
from jobs.plan.tree import Tree
from jobs.spec.job import Job
from jobs.spec.load import Request
from jobs.spec.script import script_file

_KNOWS_OF_RANKS = re.compile(
    rb"init_(process_group|device_mesh|distributed)|\b(WORLD_SIZE|RANK|Topology)\b"
    rb"|\b(import|from) +(accelerate|composer|deepspeed|ignite|(pytorch_)?lightning|mmengine"
    rb"|pytorch_accelerated|transformers|trl)\b"
)
_ON_EVERY_NODE = (".", "logs", "outputs")


def check_script(request: Request, job: Job, code: Tree, findings: Findings) -> None:
    if script_file(request) not in code.values():
        findings.refuse(
            request.job,
            "The script is ignored, or lies in the data. Name it after a ! in .amlignore, or "
            "move it.",
        )
        return
    for key, value in job.inputs.items():
        if isinstance(value, str) and _is_only_here(value, code):
            findings.warn(
                request.job,
                f"{value} is on this machine but not in the snapshot, so a node in Azure won't "
                f"have it. Pass it with --data {key}=PATH, or for writing with --output {key}.",
            )
    own = (file for name, file in code.items() if not name.startswith("amlstack_runtime/"))
    sources = (file.read_bytes() for file in own if file.suffix == ".py")
    if world_size(job) > 1 and not any(map(_KNOWS_OF_RANKS.search, sources)):
        findings.warn(
            request.job,
            f"Nothing in the code seems to join a process group, so it would run as "
            f"{world_size(job)} independent copies. Use DDP, Lightning or accelerate.",
        )


def _is_only_here(text: str, code: Tree) -> bool:
    # os.path's, because Path's raises on a text that is too long for a name.
    if text.isdecimal() or not os.path.exists(text):  # noqa: PTH110
        return False
    name = Path(text).as_posix()
    is_sent = any(each == name or each.startswith(f"{name}/") for each in code)
    return not is_sent and name.partition("/")[0] not in _ON_EVERY_NODE
