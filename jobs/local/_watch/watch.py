"""The supervisor's side of watching: start each attempt's watchers, and judge what they saw."""

import contextlib
import itertools
import json
import os
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jobs.backend import Failure
from jobs.local._isolation.cluster import root_of
from jobs.local._nodes.folders import Nodes
from jobs.local._nodes.site._amlstack_watcher import events
from jobs.local._nodes.site._amlstack_watcher.events import Event, Kind, Settings
from jobs.local._ranks.group import Ranks
from jobs.local._watch import environment
from jobs.local._watch.causes import cause_of
from jobs.local._watch.data import Inputs, concerns_about_outputs
from jobs.local._watch.evidence import Concern, Evidence
from jobs.local._watch.files import concerns_about_files, files_left_on
from jobs.local._watch.lost_results import ResultsOnNodes
from jobs.local._watch.memory import SHARED_MEMORY, SharedMemory
from jobs.local._watch.peers import concerns_about_peers
from jobs.local._watch.python_path import variables_that_restore_python_path
from jobs.local._watch.shell import ShellCode
from jobs.local.store import Record

_MOST_EVENT_BYTES, _MOST_FILES_LEFT = 64 * 2**20, 10_000


class Watch:
    """Watches all attempts at one job. An error in the watching never changes how the job ends."""

    def __init__(self, nodes: Nodes, record: Record, tracking_uri: str) -> None:
        self._nodes, self._record, self._tracking_uri = nodes, record, tracking_uri
        self._folder = nodes.links / "watch"
        self._inputs = Inputs(nodes)
        self._results = ResultsOnNodes(nodes)
        self._memory = SharedMemory(nodes.job)
        self._concerns: dict[str, Concern] = {}
        self._started: tuple[Settings, ShellCode] | None = None
        self._left: list[Event] = []
        self._evidence: Evidence | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        """One warning for each cause that the ended attempts have shown."""
        return tuple(map(str, self._concerns.values()))

    @property
    def has_taken_input_files(self) -> bool:
        """Whether files are gone from an input, which the job may have moved to its own folder."""
        return self._inputs.have_lost_files

    def start_attempt(self) -> dict[str, str]:
        """Prepare for the watchers of new ranks, and return the variables that start them."""
        self._started, variables = None, {}
        with self._reporting_errors():
            self._folder.mkdir(exist_ok=True)
            log = self._folder / events.EVENTS_FILE
            log.write_bytes(b"")
            # A file's time is compared with another's, as the kernel's clock for files lags a bit.
            settings = self._new_settings(started=log.stat().st_ctime)
            (self._folder / events.SETTINGS_FILE).write_text(json.dumps(settings._asdict()))
            shell_code = ShellCode(self._nodes, settings)
            if shell_code.replaces("PYTHONPATH") and not self._record.container:
                variables = variables_that_restore_python_path(
                    self._folder / "bin", self._record.conda
                )
            self._started = settings, shell_code
            variables[events.FOLDER_VARIABLE] = str(self._folder)
        return variables

    def look(self, ranks: Ranks) -> None:
        """Measure what can be seen only while the ranks run."""
        parents: dict[int, list[int]] = {}
        for rank in ranks.all:
            if rank.parent and not rank.exit:
                parents.setdefault(rank.task.node, []).append(rank.parent)
        with contextlib.suppress(OSError):
            self._memory.look(parents)

    def look_at_isolated_nodes(self) -> None:
        """Note the files that each isolated node has of its own, before they are removed."""
        if self._started and self._record.isolation:
            zones = Evidence(self._nodes.job, self._record, self._started[0], ()).zones
            nodes = range(self._nodes.job.nodes)
            with self._reporting_errors():
                left = (files_left_on(root_of(self._nodes, node), node, zones) for node in nodes)
                self._left = [e for each in left for e in itertools.islice(each, _MOST_FILES_LEFT)]

    def end_attempt(self, *, has_completed: bool) -> None:
        """Judge the attempt, whose ranks have ended and whose nodes' folders are still there."""
        if not self._started:
            return
        settings, shell_code = self._started
        seen = shell_code.added_to([*self._recorded_events(), *self._left])
        evidence = self._evidence = Evidence(self._nodes.job, self._record, settings, seen)
        judges: list[Callable[[], Iterable[Concern]]] = [
            lambda: concerns_about_files(evidence, self._inputs.has_linked),
            lambda: environment.concerns_about_variables(evidence),
            lambda: environment.concerns_about_packages(evidence),
            lambda: self._inputs.concerns(evidence),
            lambda: concerns_about_outputs(self._nodes) if has_completed else (),
            lambda: self._results.concerns() if has_completed else (),
            lambda: concerns_about_peers(evidence),
            lambda: self._memory.concerns(evidence),
            lambda: environment.concerns_about_metrics(evidence, self._tracking_uri),
        ]
        for judge in judges:
            with self._reporting_errors():
                for concern in judge():
                    self._concerns.setdefault(concern.cause, concern)

    def note_results(self) -> None:
        """Note the results on an evicted attempt's nodes, before their folders are removed."""
        with self._reporting_errors():
            self._results.note()

    def cause_of(self, failure: Failure) -> str | None:
        """Return the cause of the last attempt's failure, if watching has shown it."""
        with contextlib.suppress(OSError):
            return cause_of(self._evidence, failure) if self._evidence else None
        return None

    def _new_settings(self, started: float) -> Settings:
        nodes, origin = self._nodes, self._record.origin
        inputs = nodes.local_inputs
        temporary = ("/tmp", "/var/tmp", SHARED_MEMORY, tempfile.gettempdir())
        return Settings(
            started=started,
            job=os.path.realpath(nodes.folder.path),
            links=str(nodes.links),
            inputs=[os.path.normpath(nodes.input_text(key)) for key in inputs],
            sources=list(map(str, inputs.values())),
            project=os.path.realpath(origin) if origin and origin.is_dir() else None,
            home=os.path.realpath(Path.home()),
            temporary=list(dict.fromkeys(map(os.path.realpath, temporary))),
            variables=environment.variables_of_the_shell(nodes.job, os.environ),
        )

    def _recorded_events(self) -> Iterator[Event]:
        """Yield the watchers' events. A process that was killed may have left half a line."""
        file = self._folder / events.EVENTS_FILE
        with contextlib.suppress(OSError), file.open("rb") as lines:
            for line in lines.readlines(_MOST_EVENT_BYTES):
                with contextlib.suppress(ValueError, TypeError):
                    kind, *rest = json.loads(line)
                    yield Event(Kind(kind), *rest)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Turn an error into a warning, so that a silent rehearsal always means a watched one."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(OSError):
                traceback.print_exc()
            message = (
                f"The job wasn't fully watched ({type(error).__name__}), so a mistake may have "
                f"gone unnoticed. See {self._nodes.folder.supervisor_log}."
            )
            self._concerns.setdefault("error", Concern("error", "", message))
