"""The image of a plan, on this machine."""

from jobs.findings import refusal
from jobs.image.engine import Engine
from jobs.plan.plan import Plan
from jobs.progress import Progress
from jobs.spec.job import BaseJob, Build, Environment, is_remote


def build_context(job: BaseJob) -> Build | None:
    build = job.environment.build if isinstance(job.environment, Environment) else None
    return build if build and not is_remote(build.path) else None


def plain_image(job: BaseJob) -> str | None:
    environment = job.environment
    if isinstance(environment, Environment) and not environment.conda_file:
        return environment.image
    return None


def local_tag(plan: Plan) -> str:
    return f"localhost/amlstack:{plan.versions.environment}"


def build_once(plan: Plan, engine: Engine, progress: Progress) -> str:
    """The tag of the plan's build context, which is built unless that version already is."""
    if not (build := build_context(plan.job)):
        raise refusal(
            "environment", "The job has no local build context. Give it `build: {path: DIR}`."
        )
    tag = local_tag(plan)
    if not engine.has(tag):
        progress.say(f"Building {tag} with {engine.program}")
        engine.build(build, tag, progress)
    return tag
