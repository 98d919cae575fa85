"""Record which jobs resumed or replaced an ended job, and let later commands act on that."""

import contextlib
from collections.abc import Callable, Sequence

from jobs._links import KeepsLinks, Link, Links
from jobs.backend import Backend, Run, Status, UnreachableError, unless_refused
from jobs.findings import Findings, RefusedError
from jobs.progress import Progress

_STOPPED = (Status.FAILED, Status.CANCELED)  # No job goes on from any other.
_FATE_UNKNOWN = "Azure isn't answering, so it is unknown whether another job took its place."


def note_new_job(
    backend: Backend, name: str, resume: str | None, replaced: Sequence[str], progress: Progress
) -> None:
    """Link the job that a new one resumes, and those that it replaces, to the new one."""
    if not isinstance(backend, KeepsLinks):
        return
    writers: list[str] = []  # the earlier jobs that had the folders which the new one gets
    if resume and backend.links().resumes_in_place:
        writers = [resume]
        with contextlib.suppress(RefusedError):
            writers += [each.name for each in sharers_of(backend, backend.get(resume))]
    for earlier in dict.fromkeys([*reversed(replaced), *writers, *filter(None, [resume])]):
        link = Link(name=name, replaces=earlier in replaced, shares_outputs=earlier in writers)
        _add(backend, earlier, Links(later=[link]), progress)


def note_cancel(backend: Backend, name: str, reason: str, progress: Progress) -> None:
    """Keep the reason why we canceled a job, for which Azure's request has no place."""
    if isinstance(backend, KeepsLinks):
        _add(backend, name, Links(why_canceled=reason), progress)


def _add(backend: KeepsLinks, name: str, news: Links, progress: Progress) -> None:
    """Add to a job's links. A failure is only reported, as the next job matters more."""
    store = backend.links()
    try:
        old = unless_refused(lambda: store.read(name)) or Links()
        reason = news.why_canceled or old.why_canceled
        store.write(name, Links(later=[*old.later, *news.later], why_canceled=reason))
    except RefusedError as refused:
        cause = " ".join(each.message for each in refused.findings[:1])
        progress.say(f"Later commands won't know what became of {name}. {cause}")


def later_jobs_of(
    backend: Backend, run: Run, follows: Callable[[Link], bool] = lambda link: True
) -> list[Run]:
    """Return the jobs that went on from this one, also by way of others, the newest last."""
    found: dict[str, Run] = {}
    unread = [run]
    while unread:
        earlier = unread.pop()
        for link in filter(follows, _links_of(backend, earlier.name).later):
            later = None if link.name in found else _find(backend, link.name)
            # An older one followed another job of this name, which has been deleted since.
            if later and later.created >= earlier.created:
                found[link.name] = later
                unread.append(later)
    return sorted(found.values(), key=lambda each: each.created)


def replacements_of(backend: Backend, run: Run) -> list[Run]:
    """Return the jobs that retries and moves have put in a job's place, the newest last."""
    if run.status not in _STOPPED or run.parent:
        return []
    return later_jobs_of(backend, run, lambda link: link.replaces)


def sharers_of(backend: Backend, run: Run) -> list[Run]:
    """Return the later jobs that were given the folders of a job's mounted outputs."""
    jobs = [run, *_pipeline_around(backend, run)]
    found = [later_jobs_of(backend, job, lambda link: link.shares_outputs) for job in jobs]
    return sorted((each for runs in found for each in runs), key=lambda each: each.created)


def with_later_jobs(backend: Backend, run: Run) -> Run:
    """Return a job with the names of those that replaced it, and with why we canceled it."""
    if run.status not in _STOPPED or run.parent:
        return run
    try:
        links = _links_of(backend, run.name)
        later = replacements_of(backend, run) if links.later else []
    except UnreachableError:
        return run.replace(warnings=[*run.warnings, _FATE_UNKNOWN])
    reason = links.why_canceled if run.status is Status.CANCELED else None
    return run.replace(later_jobs=[each.name for each in later], reason=reason or run.reason)


def newest_in_place_of(backend: Backend, run: Run, progress: Progress) -> Run:
    """Return the job that a cancel of this one is meant for, and say so if it is another."""
    if run.status not in _STOPPED:
        return run
    try:
        newest = [run, *replacements_of(backend, run)][-1]
        alive = [each for each in later_jobs_of(backend, run) if not each.status.is_final]
    except UnreachableError:
        progress.say(_FATE_UNKNOWN)
        return run
    if newest.name != run.name:
        fate = "" if newest.status.is_final else " Canceling that."
        progress.say(f"{newest.name} has taken the place of {run.name}.{fate}")
    for other in alive:
        if other.name != newest.name:  # Someone started that one by hand.
            progress.say(f"{other.name}, which resumed it, is {other.status}, and isn't canceled.")
    return newest


def check_not_continued(backend: Backend, run: Run, findings: Findings) -> None:
    """Refuse to resume a job that was replaced, and warn if another job has had its folders."""
    whole = [run, *_pipeline_around(backend, run)][-1]
    replacements, sharers = replacements_of(backend, whole), sharers_of(backend, run)
    if not replacements and not sharers:
        return
    newest = max([*later_jobs_of(backend, whole), *sharers], key=lambda each: each.created)
    if newest.status in _STOPPED:
        remedy = f"Resume {newest.name} instead, which is the newest."
    elif newest.status.is_final:
        remedy = f"{newest.name} has completed. To run it all again, leave out --resume."
    else:
        remedy = f"{newest.name} is {newest.status}. Follow that job, or cancel it and resume it."
    harm = " A new job would write over the same output folders." if sharers else ""
    if replacements:
        whose = "its pipeline's" if run.parent else "its"
        message = f"{replacements[-1].name} has taken {whose} place.{harm} {remedy}"
        findings.refuse_unless_forced(run.name, message)
    else:
        findings.warn(run.name, f"{sharers[-1].name} has resumed it already.{harm} {remedy}")


def warn_of_later_writers(backend: Backend, run: Run, findings: Findings) -> None:
    """Warn if a job's named outputs may no longer be as it left them."""
    if not isinstance(backend, KeepsLinks) or not backend.links().resumes_in_place:
        return
    names = [each.name for each in sharers_of(backend, run) if each.attempts]
    if names:
        findings.warn(
            run.name,
            f"The folders of its mounted outputs have since been given to {', '.join(names)}, "
            "so their files may not be the ones that this job left.",
        )


def _pipeline_around(backend: Backend, run: Run) -> list[Run]:
    """Return the parent of an unfinished step, as a job that resumes that also resumes the step."""
    parent = _find(backend, run.parent) if run.parent and run.status in _STOPPED else None
    return [parent] if parent else []


def _links_of(backend: Backend, name: str) -> Links:
    """Return a job's links. A user to whom a team's storage is closed sees none."""
    if not isinstance(backend, KeepsLinks):
        return Links()
    store = backend.links()
    return unless_refused(lambda: store.read(name)) or Links()


def _find(backend: Backend, name: str) -> Run | None:
    return unless_refused(lambda: backend.get(name))
