"""The experiments, each of which runs a job or two and judges the assumptions that those show.

What a check returns, and the first argument of what it raises, go into the report. So those are our
own words and numbers, and never a name or a text from Azure.
"""

from collections.abc import Callable
from dataclasses import dataclass

from amlstack._verify import assumptions
from amlstack._verify.assumptions import Assumption
from amlstack._verify.experiments import children, nodes, secrets, starting, stopping
from amlstack._verify.outcomes import Judge
from amlstack._verify.runner import Runner
from jobs.azure._preflight.clusters import Target


@dataclass(frozen=True)
class Experiment:
    """A function, and the assumptions that it judges.

    If Azure refuses a request, the first assumption that has no verdict yet counts as broken.
    """

    run: Callable[[Runner, Judge, Target], None]
    judges: tuple[Assumption, ...]
    jobs: int = 1  # counting each step and trial
    on_gpu: bool = False


START = Experiment(starting.start, (assumptions.SUBMIT, assumptions.IMAGE, assumptions.NODES))
EXPERIMENTS = (
    Experiment(starting.read_quota, (assumptions.QUOTA,), jobs=0),
    START,
    Experiment(
        nodes.describe,
        (
            assumptions.MOUNTS,
            assumptions.VARIABLES,
            assumptions.LOGS,
            assumptions.METRICS,
            assumptions.OUTPUTS,
            assumptions.CODE,
        ),
    ),
    Experiment(nodes.all_reduce, (assumptions.ALL_REDUCE, assumptions.MONITORS)),
    Experiment(stopping.fail, (assumptions.FAILURE,)),
    Experiment(
        stopping.cancel_and_resume,
        (assumptions.LIVE_LOGS, assumptions.LIVE_REPORTS, assumptions.CANCEL, assumptions.RESUME),
        jobs=2,
    ),
    Experiment(
        children.pipeline,
        (assumptions.STEPS, assumptions.STEP_OUTPUTS, assumptions.MODEL, assumptions.REUSE),
        jobs=3,
    ),
    Experiment(children.sweep, (assumptions.SWEEP,), jobs=2),
    Experiment(secrets.fetch, (assumptions.SECRET,)),
    Experiment(starting.use_gpus, (assumptions.GPU_NODES, assumptions.DRIVER), on_gpu=True),
    Experiment(nodes.all_reduce_on_gpus, (assumptions.GPU_ALL_REDUCE,), on_gpu=True),
)
