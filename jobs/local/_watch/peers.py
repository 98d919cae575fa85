"""Warn of nodes that cooperate only because they share this machine, or that never cooperate."""

import socket
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from jobs.local._nodes.machine import LOOPBACK
from jobs.local._nodes.site._amlstack_watcher.events import Event, Kind
from jobs.local._nodes.site._amlstack_watcher.zones import Zone
from jobs.local._watch.evidence import Concern, Evidence
from jobs.local._watch.files import grouped, without_fetched
from jobs.local.store import NAMED_OUTPUTS
from jobs.plan._command.scripts import seems_to_join_a_group
from jobs.plan._files.tree import all_files
from jobs.spec.script import launches_a_script

_ALWAYS_THIS_MACHINE = ("localhost", "0.0.0.0", "::1", "[::1]")
_WITH_THEIR_OWN_GROUPS = {"horovod", "mpi4py", "ray"}
_LIGHTNING = ("lightning", "lightning_fabric", "pytorch_lightning")


def concerns_about_peers(evidence: Evidence) -> Iterator[Concern]:
    """Yield a warning for each way in which the job's processes wouldn't meet on a cluster."""
    yield from _about_training_alone(evidence)
    if evidence.job.nodes > 1:
        yield from _about_meeting(evidence)
        yield from _about_files_between_nodes(evidence)
        yield from _about_shared_outputs(evidence)


def writers_by_path(evidence: Evidence) -> dict[str, dict[int, Event]]:
    """Return each path that was written, with each node's first write to it."""
    writers: dict[str, dict[int, Event]] = defaultdict(dict)
    for event in evidence.of(Kind.WRITE):
        writers[event.subject].setdefault(event.node, event)
    return writers


def remedy_for_unshared_file(evidence: Evidence) -> str:
    """Return the remedy for a file that one node has written, and that another needs."""
    output = "an --output" if launches_a_script(evidence.job) else "a mounted output"
    return (
        "Write the file on every node, from the process whose LOCAL_RANK is 0, or write it to "
        f"{output}."
    )


def _about_files_between_nodes(evidence: Evidence) -> Iterator[Concern]:
    writers = writers_by_path(evidence)
    not_fully_known = {event.node for event in evidence.of(Kind.OVERFLOW)}

    def writers_of(path: str) -> dict[int, Event]:
        """Return who wrote a file, or else who renamed a folder above it into its place."""
        paths = map(str, (path, *Path(path).parents))
        return next((writers[each] for each in paths if each in writers), {})

    reads = [
        event
        for event in without_fetched(evidence, evidence.of(Kind.READ_NEW))
        if writers_of(event.subject)
        and event.node not in {*writers_of(event.subject), *not_fully_known}
        and evidence.zone_of(event.subject) is not Zone.INPUT_SOURCE
    ]
    for group in grouped(evidence, reads):
        read = next(event for event in reads if event.subject in group.paths)
        write = next(iter(writers_of(read.subject).values()))
        at = f" at {write.place}" if ":" in write.place else ""
        yield Concern(
            group.folder,
            group.place,
            f"Node {read.node} reads {group}, which node {write.node} wrote{at}. On Azure each "
            f"node has its own disk. {remedy_for_unshared_file(evidence)}",
        )


def _about_shared_outputs(evidence: Evidence) -> Iterator[Concern]:
    clashes = [
        next(iter(by_node.values()))
        for path, by_node in writers_by_path(evidence).items()
        if len(by_node) > 1 and evidence.zone_of(path) is Zone.SHARED and not path.endswith(".lock")
    ]
    top = f"{evidence.settings.job}/{NAMED_OUTPUTS}/"
    for group in grouped(evidence, clashes):
        output, _, name = next(iter(group.paths)).removeprefix(top).partition("/")
        more = f" and {len(group.paths) - 1} more" if len(group.paths) > 1 else ""
        yield Concern(
            group.folder,
            group.place,
            f"Several nodes write {name}{more} in the output '{output}', which they share. On "
            "Azure their writes replace each other. Write only from the process whose RANK is 0, "
            "or put the rank in the file's name.",
        )


def _about_meeting(evidence: Evidence) -> Iterator[Concern]:
    # A node that has a rank 0 has formed a group of its own, for which its own address is right.
    on_their_own = {0, *(event.node for event in evidence.of(Kind.JOIN) if event.subject == "0")}
    for event in evidence.of(Kind.MEET):
        if event.node in on_their_own:
            continue
        scheme, _, path = event.subject.partition("://")
        if scheme == "file" and evidence.zone_of(path) is not Zone.SHARED:
            yield Concern(
                "meeting",
                event.place,
                f"The nodes meet through the file {path}, and on Azure each has its own disk. "
                "Call init_process_group without init_method or store, so that it uses "
                "MASTER_ADDR.",
            )
        elif scheme == "tcp" and _is_hard_coded(evidence, event, _host_in(event.subject)):
            yield _meeting_at(_host_in(event.subject), event.place)
        elif scheme == "env":
            settings = [each for each in evidence.of(Kind.SET_MASTER) if each.node == event.node]
            if settings and _is_hard_coded(evidence, event, settings[-1].subject):
                yield _meeting_at(settings[-1].subject, settings[-1].place)
    listeners = defaultdict(set)
    for event in evidence.of(Kind.LISTEN):
        listeners[event.subject].add(event.node)
    for event in evidence.of(Kind.CONNECT):
        is_anothers = listeners[event.subject] and event.node not in listeners[event.subject]
        if is_anothers and _is_hard_coded(evidence, event, event.detail):
            yield _meeting_at(event.detail, event.place)


def _host_in(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


def _is_hard_coded(evidence: Evidence, event: Event, host: str) -> bool:
    """Return whether a host means "this machine", and isn't the address that the node was told."""
    if host in _ALWAYS_THIS_MACHINE:
        return True
    was_told = any(each.node == event.node for each in evidence.of(Kind.ASK_FOR_MASTER))
    is_sent_by_mpi = evidence.job.layout.distribution == "mpi"
    return host in (LOOPBACK, socket.gethostname()) and not was_told and not is_sent_by_mpi


def _meeting_at(host: str, place: str) -> Concern:
    name = "localhost" if host == "localhost" else f"{host} (localhost)"
    return Concern(
        "meeting",
        place,
        f"The nodes meet at {name}, which on Azure leads each node only to itself. Use the "
        "MASTER_ADDR and MASTER_PORT that the job is given.",
    )


def _about_training_alone(evidence: Evidence) -> Iterator[Concern]:
    """Yield a warning if several ranks train, and some process's group doesn't have them all."""
    training = evidence.of(Kind.TRAIN)
    ranks = {event.rank for event in training}
    loaded = {event.subject for event in evidence.of(Kind.IMPORT, Kind.LOAD)}
    if len(ranks) < 2 or loaded & _WITH_THEIR_OWN_GROUPS or _was_warned_before(evidence):
        return
    # One that has tried to meet the others and failed has a warning or an error of its own.
    sizes = {event.rank: len(ranks) for event in evidence.of(Kind.MEET)}
    joins = sorted(evidence.of(Kind.JOIN), key=lambda event: int(event.detail))
    sizes |= {event.rank: int(event.detail) for event in joins}
    per_rank = max(len({e.process for e in joins if e.rank == rank}) for rank in ranks)
    expected = max(len(ranks), evidence.job.nodes * per_rank if per_rank > 1 else 0)
    alone = [event for event in training if sizes.get(event.rank, 1) < expected]
    if not alone:
        return
    size = sizes.get(alone[0].rank, 1)
    how = "each train alone" if size == 1 else f"train in separate groups of {size}"
    if loaded.intersection(_LIGHTNING):
        remedy = (
            "Leave num_nodes and devices out of Lightning's Trainer, or set them to the job's "
            "numbers of nodes and of processes on each."
        )
    else:
        remedy = (
            "Call init_process_group() with no rank or world_size, and wrap the model in "
            "DistributedDataParallel."
        )
    yield Concern(
        "alone",
        alone[0].place,
        f"The job's processes {how}, so adding processes only repeats the same work. {remedy}",
    )


def _was_warned_before(evidence: Evidence) -> bool:
    """Return whether planning has said already that the script would run as independent copies."""
    job = evidence.job
    if not job.code or not launches_a_script(job):
        return False
    return not seems_to_join_a_group(all_files(Path(job.code)))
