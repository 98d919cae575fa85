"""The links from a job to the later jobs that resumed or replaced it.

A new job's record names the jobs that it replaces. The link in the other direction is stored apart
from the ended job's record, as Azure may not allow a change to that, and a local record has a
single writer.
"""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

from pydantic import BaseModel

from jobs.backend import OnSubmitting, Run
from jobs.plan.plan import AnyPlan


class Link(BaseModel):
    """A later job. It is noted just before it is sent, so it may never have come to exist."""

    name: str
    replaces: bool  # as a retry or a move does, unlike `rerun --resume`
    shares_outputs: bool  # whether it was given the same folders, rather than a copy or new ones


class Links(BaseModel):
    """The jobs that went on from one job."""

    later: list[Link] = []
    why_canceled: str | None = None  # if amlstack itself canceled it

    @classmethod
    def parse(cls, content: bytes | None) -> Self:
        """Return stored links, or none if there is no file or it is damaged."""
        try:
            return cls.model_validate_json(content or b"{}")
        except ValueError:
            return cls()


class LinkStore(Protocol):
    """Where a back end keeps each job's links."""

    resumes_in_place: bool  # whether a job writes to the folders of the one that it resumes

    def read(self, name: str) -> Links:
        """Return a job's links, which are empty for most jobs."""

    def write(self, name: str, links: Links) -> None:
        """Replace a job's links."""


@runtime_checkable
class KeepsLinks(Protocol):
    """A back end that remembers which job took the place of which."""

    def links(self) -> LinkStore:
        """Return the store of the links from each job to later ones."""

    def submit(
        self,
        plan: AnyPlan,
        *,
        detach: bool,
        resume: str | None = None,
        on_submitting: OnSubmitting | None = None,
        earlier_jobs: Sequence[str] = (),
    ) -> Run:
        """Start the plan as any back end does, and record the jobs that it replaces."""
