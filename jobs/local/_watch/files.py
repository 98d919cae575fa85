"""Warn of the files of this machine that a job has used, and of results that it left here."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jobs.local import _trees
from jobs.local._nodes.site._amlstack_watcher.commands import MKDIR
from jobs.local._nodes.site._amlstack_watcher.events import Event, Kind
from jobs.local._nodes.site._amlstack_watcher.zones import Zone, Zones, is_within
from jobs.local._watch.evidence import Concern, Evidence
from jobs.spec.script import launches_a_script

_MOST_GROUPS = 20
_ON_ANY_MACHINE = ("/home", "/media", "/mnt", "/opt", "/run", "/srv", "/var", "/var/log")


@dataclass
class Group:
    """Paths that are one cause, such as the files of a data set."""

    folder: str  # the path that they are all at or below
    place: str
    paths: dict[str, None] = field(default_factory=dict)

    def __str__(self) -> str:
        first, *others = self.paths
        if not others or first == self.folder:
            return first
        return f"{first} and more in {self.folder}"


def grouped(evidence: Evidence, events: Iterable[Event]) -> list[Group]:
    """Return the events' paths in groups: a folder with what is in it, or what one line touches."""
    groups: list[Group] = []
    for event in events:
        for group in groups:
            common = os.path.commonpath([group.folder, event.subject])
            is_related = group.place == event.place or common in (group.folder, event.subject)
            is_narrow = common.count("/") > 1 or common in (group.folder, event.subject)
            if common == group.folder == event.subject or (
                is_related and is_narrow and not evidence.zones.is_wide(common)
            ):
                group.folder, group.paths[event.subject] = common, None
                break
        else:
            if len(groups) < _MOST_GROUPS:
                groups.append(Group(event.subject, event.place, {event.subject: None}))
    return groups


def concerns_about_files(
    evidence: Evidence, is_input_file: Callable[[str], bool]
) -> Iterator[Concern]:
    """Yield a warning for each file or module of this machine that the job has depended on."""
    if evidence.record.container:  # What a container sees, a node has too.
        return
    imported = _imported_from_here(evidence)
    for event in imported.values():
        yield _about_import(evidence, event)
    yield from _about_git(evidence)

    results = grouped(evidence, _results(evidence))
    written = {path for group in results for path in (group.folder, *group.paths)}
    explained = _warned_of_before_the_start(evidence)
    modules = [f"{event.detail}/{event.subject}" for event in imported.values()]
    explained += [*modules, *(f"{module}.py" for module in modules)]
    said = written | {event.detail for event in imported.values()}
    harmless = _folders_that_a_node_has(evidence)
    reads = (
        event
        for event in _reads(evidence)
        if event.subject not in said
        and event.subject not in harmless
        and not any(is_within(event.subject, each) for each in explained)
        and not is_input_file(event.subject)
    )
    for group in grouped(evidence, reads):
        yield Concern(group.folder, group.place, _about_read(evidence, group))
    for group in results:
        output = "an --output" if launches_a_script(evidence.job) else "a named output"
        yield Concern(
            group.folder,
            group.place,
            f"The job writes {group}, which on Azure is lost with the node. Write results to "
            f"outputs/, checkpoints to {output}, and scratch files to a temporary folder.",
        )


def without_fetched(evidence: Evidence, events: Iterable[Event]) -> Iterator[Event]:
    """Yield the events that aren't about data which the same node downloads if it is missing."""
    fetched = {(event.node, event.subject) for event in evidence.of(Kind.FETCH)}
    for event in events:
        if not any(node == event.node and is_within(event.subject, at) for node, at in fetched):
            yield event


def _folders_that_a_node_has(evidence: Evidence) -> set[str]:
    """Return the folders of any machine, and the temporary ones that the job makes if need be."""
    settings = evidence.settings
    made = (os.path.realpath(e.subject) for e in evidence.of(Kind.PASS) if e.detail == MKDIR)
    scratch = [folder for folder in made if evidence.zone_of(folder) is Zone.SCRATCH]
    folders = [settings.home, *settings.temporary, *_ON_ANY_MACHINE, *scratch]
    return {str(each) for folder in map(Path, folders) for each in (folder, *folder.parents)}


def _reads(evidence: Evidence) -> Iterator[Event]:
    """Yield each use of something that was on this machine before the job."""
    downloaded = [event.subject for event in evidence.of(Kind.FETCH)]
    for event in without_fetched(evidence, evidence.of(Kind.READ)):
        if evidence.zone_of(event.subject) is not Zone.INPUT_SOURCE or _is_hard_coded(
            evidence, event.subject
        ):
            yield event
    for event in _passed(evidence):
        is_there = evidence.is_older_than_the_job(event.subject) or (
            evidence.zones.is_wide(event.subject) and Path(event.subject).is_dir()
        )
        if is_there and not any(is_within(each, event.subject) for each in downloaded):
            yield event


def _passed(evidence: Evidence) -> Iterator[Event]:
    """Yield each path of the user's that another program was given, with its links resolved."""
    settings = evidence.settings
    for event in evidence.of(Kind.PASS):
        if "\0" in event.subject or event.detail == MKDIR:
            continue
        zone, real = evidence.zones.of(event.subject)
        is_users = zone in (Zone.MACHINE, Zone.SCRATCH) or (
            zone is Zone.TOOLS and is_within(real, settings.home)
        )
        is_given = is_within(event.subject, settings.links) or is_within(real, settings.job)
        if zone is Zone.INPUT_SOURCE and not is_given:
            is_users = _is_hard_coded(evidence, real)
        if is_users and not is_given:
            yield event._replace(subject=real)


def _is_hard_coded(evidence: Evidence, path: str) -> bool:
    """Return whether the job spells out an input's real path, rather than resolving a link."""
    source = next(each for each in evidence.settings.sources if is_within(path, each))
    home = evidence.settings.home
    from_home = [f"~{source.removeprefix(home)}"] if is_within(source, home) else []
    return any(map(evidence.is_spelt_out, [source, *from_home]))


def _results(evidence: Evidence) -> Iterator[Event]:
    """Yield each write of a file that is still there, where Azure keeps nothing."""
    read_by = {(event.subject, event.node) for event in evidence.of(Kind.READ_NEW)}
    writes = evidence.of(Kind.WRITE)
    if evidence.record.isolation:
        left = {event.subject: event for event in evidence.of(Kind.LEAVE)}
        # What is hidden in a home is a tool's own, unless the user's code was seen to write it.
        unseen = (each for path, each in left.items() if evidence.zone_of(path) is Zone.MACHINE)
        writes = [*(event for event in writes if event.subject in left), *unseen]
    else:
        existing = (e for e in (*writes, *_passed(evidence)) if os.path.lexists(e.subject))
        writes = [each for each in existing if not evidence.is_older_than_the_job(each.subject)]
    for event in without_fetched(evidence, writes):
        path = event.subject
        others = (node for node in range(evidence.job.nodes) if node != event.node)
        is_a_message = any((path, node) in read_by for node in others)  # `peers` warns of that.
        is_outside = evidence.zone_of(path) in (Zone.MACHINE, Zone.TOOLS)
        if is_outside and not is_a_message and not evidence.zones.is_wide(path):
            yield event


def files_left_on(root: Path, node: int, zones: Zones) -> Iterator[Event]:
    """Yield an event for each file that an isolated node has outside its temporary folders.

    `root` is that node's `/`. The places where something is mounted are empty there.
    """
    for top, folders, names in os.walk(root):
        place = Path("/", os.path.relpath(top, root))
        is_scratch = zones.of(str(place))[0] in (Zone.NODE, Zone.SCRATCH)
        if is_scratch and not zones.is_wide(str(place)):
            folders.clear()
        for file in [] if is_scratch else (Path(top, name) for name in names):
            if _trees.is_file(file) and file.stat().st_size:
                yield Event(Kind.LEAVE, str(place / file.name), node=node)


def _warned_of_before_the_start(evidence: Evidence) -> list[str]:
    """Return the paths among a script's arguments, of which planning has warned."""
    if not launches_a_script(evidence.job):
        return []
    values = (value for value in evidence.job.inputs.values() if isinstance(value, str))
    paths = (os.path.expanduser(value) for value in values if "\0" not in value)  # noqa: PTH111
    return [os.path.realpath(path) for path in paths if path.startswith("/") and path != "/"]


def _about_read(evidence: Evidence, group: Group) -> str:
    path = group.folder
    key, name = evidence.input_holding(path), _name_in_project(evidence, path)
    if key:
        remedy = f"Use the path that the job is given for its input '{key}'."
    elif name and evidence.in_snapshot(name):
        remedy = f"The job's code has it as {name}, so use that relative path."
    elif path.endswith(("/bin/activate", "/profile.d/conda.sh")):
        remedy = "Leave that line out, as the job starts in its own environment."
    elif Path(path).parent.name == "bin" and os.access(path, os.X_OK):
        remedy = "Install that program in the job's environment, and run it by its name."
    elif _holds_settings(path, evidence.settings.home):
        remedy = (
            "Give the job these settings in its code or with --var, and any secret with --secret."
        )
    elif launches_a_script(evidence.job):
        remedy = "Pass it with --data NAME=PATH, or put it in the project."
    else:
        remedy = "Make it an input of the job, or put it in the code."
    return f"The job uses {group}, which a node won't have. {remedy}"


def _holds_settings(path: str, home: str) -> bool:
    """Return whether a path is a .env file, or lies among the hidden files of the home folder."""
    return path.startswith(f"{home}/.") or Path(path).name.startswith(".env")


def _name_in_project(evidence: Evidence, path: str) -> str | None:
    project = evidence.settings.project
    return os.path.relpath(path, project) if project and is_within(path, project) else None


def _imported_from_here(evidence: Evidence) -> dict[str, Event]:
    """Return each module that came from a folder of the user's, rather than from a package."""
    found: dict[str, Event] = {}
    for event in evidence.of(Kind.IMPORT, Kind.LOAD):
        zone, folder = evidence.zones.of(event.detail)
        # Libraries generate modules in temporary folders, and start their own scripts.
        is_chosen = event.kind is Kind.IMPORT and zone in (Zone.SCRATCH, Zone.TOOLS)
        if (zone is Zone.MACHINE or is_chosen) and not evidence.is_from_the_job(event):
            found.setdefault(event.subject, event._replace(detail=folder))
    return found


def _about_import(evidence: Evidence, event: Event) -> Concern:
    module, folder = event.subject, event.detail
    name = _name_in_project(evidence, folder)
    if name and any(evidence.in_snapshot(f"{name}/{module}{end}") for end in ("", ".py")):
        remedy = (
            f"The job's code has its own copy. Put {name} on the job's PYTHONPATH, as in "
            f"`PYTHONPATH={name} python train.py`."
        )
    else:
        remedy = "Put it in the job's code, or add its package to the job's requirements."
    return Concern(
        f"module {module}",
        event.place,
        f"The job imports {module} from {folder}, which a node won't have. {remedy}",
    )


def _about_git(evidence: Evidence) -> Iterator[Concern]:
    """Yield a warning if git found the project's repository, above the job's folder."""
    job_folder = evidence.settings.job
    for event in evidence.of(Kind.GIT):
        start = Path(event.subject).resolve()
        top = next((each for each in (start, *start.parents) if (each / ".git").exists()), None)
        is_projects = (
            start.is_dir()
            and top
            and any(
                is_within(each, str(top)) for each in (job_folder, evidence.settings.project or "")
            )
        )
        if is_projects:
            yield Concern(
                "git",
                event.place,
                f"The job asks git about the repository {top}, and a node gets the code without "
                "its repository. Remove the call, since the job's tag git.commit records the "
                "commit. If your code needs the commit, pass it with --var.",
            )
            return
