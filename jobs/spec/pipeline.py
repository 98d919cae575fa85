"""A pipeline's own keys, and the bindings between its steps."""

import re
from typing import NamedTuple, Self

from jobs.spec._fields import Key, Model
from jobs.spec.job import BaseJob, Labelled

NESTING = "__"  # a nested pipeline's steps become OUTER__INNER
_UPSTREAM = re.compile(r"\$\{\{parent\.jobs\.(\w+)\.outputs\.(\w+)\}\}")


class Source(NamedTuple):
    """An output of a step."""

    step: str
    output: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the output that `${{parent.jobs.STEP.outputs.NAME}}` names, or else None."""
        match = _UPSTREAM.fullmatch(text)
        return cls(*match.groups()) if match else None

    def __str__(self) -> str:
        return f"${{{{parent.jobs.{self.step}.outputs.{self.output}}}}}"


class Settings(Model):
    """A pipeline's `settings`."""

    PATH = ("settings",)

    continue_on_step_failure: bool = True
    force_rerun: bool = False


class Step(Model):
    """What a pipeline knows about one of its steps, apart from the step's job."""

    is_deterministic: bool = True
    bound: dict[str, str] = {}  # the pipeline input that each of its inputs is bound to, if any


class Pipeline(Labelled):
    """A pipeline, with any nested ones flattened and each step after those that it needs."""

    settings: Settings = Settings()
    inputs: dict[Key, str] = {}  # only literals, since data is copied to the steps that read it
    outputs: dict[Key, Source] = {}
    steps: dict[str, Step] = {}

    @property
    def kind(self) -> str:
        """The job's `type` in a job file."""
        return "pipeline"

    @property
    def has_children(self) -> bool:
        return True


def sources_of(job: BaseJob) -> dict[str, Source]:
    """Return, for each of a step's inputs that another step writes, the output that it reads."""
    parsed = {key: Source.parse(data.path) for key, data in job.data_inputs.items()}
    return {key: source for key, source in parsed.items() if source}
