"""Draw a sweep's trials with Optuna, from Azure's distributions."""

import warnings
from decimal import Decimal
from statistics import NormalDist

import optuna
from optuna import samplers
from optuna.trial import TrialState

from jobs.spec.sweep import Expression, SweepJob

_TAIL = 1e-9  # of a normal distribution, which is drawn through its inverse

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Sampler:
    def __init__(self, sweep: SweepJob) -> None:
        self._sweep = sweep
        self._study = optuna.create_study(direction=sweep.objective.goal, sampler=_sampler(sweep))

    def draw(self) -> tuple[int, dict[str, str]]:
        """The trial's number, and its parameters as they are pasted into the command."""
        trial, base = self._study.ask(), self._sweep.sampling_algorithm.base
        space = self._sweep.search_space
        return trial.number, {name: _draw(trial, name, space[name], base) for name in space}

    def tell(self, number: int, value: float | None) -> None:
        if self._sweep.sampling_algorithm.type == "bayesian":  # the others learn nothing
            self._study.tell(
                number, value, TrialState.FAIL if value is None else TrialState.COMPLETE
            )
        elif self._sweep.sampling_algorithm.rule == "sobol":  # it takes its space from an ended one
            self._study.tell(number, 0)


def _sampler(sweep: SweepJob) -> samplers.BaseSampler:
    sampling = sweep.sampling_algorithm
    if sampling.type == "grid":
        grid = {name: range(len(each.values)) for name, each in sweep.search_space.items()}
        return samplers.GridSampler(grid, seed=0)
    if sampling.type == "bayesian":
        # The lie keeps trials that run at once from drawing the same point.
        return samplers.TPESampler(
            constant_liar=True, n_startup_trials=min(10, max(2, sweep.trials // 3))
        )
    if sampling.rule == "sobol":
        first = samplers.RandomSampler(sampling.seed)
        return samplers.QMCSampler(scramble=True, seed=sampling.seed, independent_sampler=first)
    return samplers.RandomSampler(sampling.seed)


def _draw(trial: optuna.Trial, name: str, expression: Expression, base: float) -> str:
    kind = expression.type
    if kind == "choice":  # by position, as a value may be listed twice
        return str(
            expression.values[trial.suggest_categorical(name, range(len(expression.values)))]
        )
    if kind == "randint":
        return str(trial.suggest_int(name, 0, expression.upper - 1))
    if kind.endswith("uniform"):
        value = trial.suggest_float(name, expression.min_value, expression.max_value)
    else:
        share = trial.suggest_float(name, _TAIL, 1 - _TAIL)
        value = NormalDist(expression.mu, expression.sigma).inv_cdf(share)
    if "log" in kind:
        value = base**value
    if not kind.startswith("q"):
        return repr(value)
    # In decimals, so that three steps of 0.1 are 0.3, and two of 16 are 32.
    return f"{(round(value / expression.q) * Decimal(repr(expression.q))).normalize():f}"
