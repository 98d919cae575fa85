"""What `inspect` returns: where a job's ranks are, and what its nodes use."""

import time
from datetime import datetime

from pydantic import BaseModel, computed_field

from amlstack_runtime._monitor.stacks import describe_stacks
from jobs._monitoring.models import Model, Stall, State, Trainer, as_datetime
from jobs._monitoring.results import is_stale, stall_of
from jobs._monitoring.usage import NodeUsage, usage_by_node
from jobs.backend import Run, Status
from jobs.plan._files.tree import name_some


class Inspection(BaseModel):
    """What a job's monitors last saw. `model_dump(mode="json")` is what `--json` prints."""

    model_config = Model.model_config

    name: str
    status: Status
    reported: datetime | None = None  # None if there is no report
    age_seconds: float | None = None  # of the report, when it was read
    stall: Stall | None = None  # None unless the job is stuck, or ended so
    ranks: list[Trainer] = []  # each process that trains, also where a launcher starts several
    nodes: list[NodeUsage] = []
    notes: list[str] = []  # why there is nothing, or what is missing
    children: dict[str, "Inspection"] = {}  # the steps or trials that are worth a look

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stacks(self) -> str:
        """The ranks' stacks as text, with equal ones grouped and the user's line first."""
        return describe_stacks(trainer.as_reported() for trainer in self.ranks)

    @property
    def is_stuck(self) -> bool:
        """Whether the job, or any of its steps or trials, is stuck or ended so."""
        return bool(self.stall) or any(child.is_stuck for child in self.children.values())


def inspection_of(run: Run, state: State) -> Inspection:
    """Return what a job's reports show, with a note on what they leave out."""
    nodes, age, notes = usage_by_node(state), max(0, time.time() - state.at), []
    silent = sorted(set(range(run.nodes)) - {node.node for node in nodes})
    if silent:
        notes.append(
            f"There is no report from node {name_some([str(node) for node in silent])}. It may not "
            "have started, or its monitor may not reach the first node's."
        )
    if run.status is Status.RUNNING and is_stale(state):
        notes.append("The monitor has stopped reporting, so the job may have moved on since.")
    return Inspection(
        name=run.name,
        status=run.status,
        reported=as_datetime(state.at),
        age_seconds=round(age, 1),
        stall=stall_of(run, state),
        ranks=state.trainers,
        nodes=nodes,
        notes=notes,
    )
