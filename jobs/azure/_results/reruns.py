"""Make the plan that runs an earlier job, step or trial again, or resumes it."""

from jobs._outlasting import OutputsNotFoundError
from jobs.azure._results.history import RunHistory
from jobs.azure._results.job import SubmittedJob
from jobs.azure._submit.creation import PLAN_PROPERTY
from jobs.azure._submit.plans import StoredPlan
from jobs.backend import Status
from jobs.findings import Finding, Level, refusal
from jobs.plan.plan import AnyPlan, Plan
from jobs.progress import Progress
from jobs.spec._containers import StepName
from jobs.spec.pipeline import sources_of


def stored_plan_of(history: RunHistory, name: str) -> StoredPlan:
    """Return a job's stored plan. For a step or a trial, return a plan that runs it alone."""
    job = history.job(name)
    root, step, plan = job, None, job.description.plan
    while root.description.plan and root.description.parent:
        step, root = root.description.step, history.job(root.description.parent, fresh=False)
    stored = history.stored(root)
    if not stored:
        cause = "another tool, such as `az ml`, submitted it"
        if PLAN_PROPERTY in root.description.recorded:
            cause = "its plan isn't in the workspace's storage"
        raise refusal(name, f"amlstack can't rerun this job, as {cause}. Submit its job file.")
    if not plan:
        return stored
    if plan.kind not in ("command", "sweep"):
        raise refusal(name, f"A {plan.kind} step can't be rerun alone. Rerun {root.name}.")
    swept, drawn = stored.plan.all_jobs[step].job.swept_inputs, job.description.parameters
    if plan.kind == "command" and not all(key in drawn for key in swept):
        raise refusal(
            name, "Azure doesn't say which values this trial drew. Submit it as a job of its own."
        )
    plan = _with_upstream_paths(history, root, plan)
    plan = plan.with_job(name=None, experiment_name=stored.plan.job.experiment_name)
    cluster = stored.logical_clusters.get(step)
    return StoredPlan(plan, {None: cluster} if cluster else {})


def _with_upstream_paths(history: RunHistory, pipeline: SubmittedJob, plan: Plan) -> Plan:
    """Return a step's plan with the path of each input that another step wrote."""
    sources, inputs = sources_of(plan.job), dict(plan.job.inputs)
    steps = history.steps_of(pipeline) if sources else {}
    for key, source in sources.items():
        place = None
        if source.step in steps:
            writer, output = history.writer_of(steps[source.step], source.output)
            place = writer.outputs.place(output)
            if place.is_guess and not writer.outputs.has_files(place):
                place = None
        if not place:
            raise refusal(
                pipeline.name,
                f"Azure doesn't say where the step {source.step} wrote '{source.output}'. Rerun "
                "the whole pipeline.",
            )
        inputs[key] = plan.job.data_inputs[key].replace(path=place.uri)
    return plan.with_job(inputs=inputs)


def resuming(history: RunHistory, name: str, plan: AnyPlan, progress: Progress) -> AnyPlan:
    """Return the plan with its mounted outputs pointing at an earlier job's folders."""
    job = history.job(name)
    earlier_runs: dict[StepName, SubmittedJob] = {None: job}
    if plan.steps:
        earlier_runs = dict(history.steps_of(job).items())

    def resumed(step: StepName, each: Plan) -> Plan:
        mounted = {key: output for key, output in each.job.outputs.items() if output.is_mounted}
        # The earlier job may itself have resumed, with paths from a job before it. A step that it
        # never started keeps those paths. So does a completed step, or Azure wouldn't reuse it.
        paths = dict(job.description.step_outputs.get(step or "", {}))
        earlier = earlier_runs.get(step)
        is_unfinished = earlier and earlier.status is not Status.COMPLETED
        if earlier and is_unfinished and earlier.description.runs_a_command and mounted:
            who = f"the step {step}" if step else "this job"
            paths |= _paths_to_resume_from(earlier, list(mounted), who, progress)
        moved = {key: mounted[key].replace(path=paths[key]) for key in mounted.keys() & paths}
        return each.with_job(outputs=each.job.outputs | moved)

    return plan.map_jobs(resumed)


def _paths_to_resume_from(
    earlier: SubmittedJob, keys: list[str], who: str, progress: Progress
) -> dict[str, str]:
    """Return the paths of a run's outputs. Refuse if it may have left files that we can't find."""
    places = {key: earlier.outputs.place(key) for key in keys}
    has_files = {key: earlier.outputs.has_files(place) for key, place in places.items()}
    guessed = [key for key in keys if places[key].is_guess]
    # If one guessed path has files, the other guesses are trusted. A run with no log wrote nothing.
    if guessed and not any(has_files[key] for key in guessed) and earlier.list_logs():
        message = (
            f"Azure doesn't say where {who} wrote '{guessed[0]}', and nothing is at "
            f"{places[guessed[0]].uri}. Leave out --resume to start anew, or find the folder in "
            "the studio and submit the job with that as the output's path."
        )
        raise OutputsNotFoundError([Finding(Level.ERROR, earlier.name, message)])
    if all(found is False for found in has_files.values()):
        progress.say(f"{earlier.name} left nothing in its mounted outputs, so {who} starts anew.")
    return {key: place.uri for key, place in places.items()}
