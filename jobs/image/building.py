"""Build a plan's image on this machine."""

from jobs.findings import refusal
from jobs.image.engine import Engine
from jobs.plan.plan import Plan
from jobs.progress import Progress
from jobs.spec.job import BaseJob, Build, Environment, is_remote


def build_context(job: BaseJob) -> Build | None:
    """Return a job's build context, if it has one on this machine."""
    build = job.environment.build if isinstance(job.environment, Environment) else None
    return build if build and not is_remote(build.path) else None


def plain_image(job: BaseJob) -> str | None:
    """Return the name of a job's image, if the job uses it as it is."""
    environment = job.environment
    if isinstance(environment, Environment) and not environment.conda_file:
        return environment.image
    return None


def local_tag(plan: Plan) -> str:
    """Return the tag of a plan's image on this machine, which ends in the environment's version."""
    return f"localhost/amlstack:{plan.versions.environment}"


def build_once(plan: Plan, engine: Engine, progress: Progress) -> str:
    """Build a plan's image unless that version is built already, and return its tag."""
    build = build_context(plan.job)
    if not build:
        raise refusal(
            "environment", "The job has no local build context. Give it `build: {path: DIR}`."
        )
    tag = local_tag(plan)
    if not engine.has(tag):
        progress.say(f"Building {tag} with {engine.program}")
        engine.build(build, tag, progress)
    return tag
