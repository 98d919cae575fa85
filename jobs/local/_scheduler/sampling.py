"""Draw a sweep's trials with Optuna, from Azure's distributions."""

import warnings
from decimal import Decimal
from statistics import NormalDist

import optuna
from optuna import samplers
from optuna.trial import TrialState

from jobs.spec.sweep import Expression, SweepJob

_TAIL = 1e-9  # A normal distribution is drawn through its inverse, leaving out this much each side.

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Sampler:
    """Draws the parameters of a sweep's trials, by its sampling algorithm."""

    def __init__(self, sweep: SweepJob) -> None:
        self._sweep = sweep
        self._study = optuna.create_study(direction=sweep.objective.goal, sampler=_sampler(sweep))

    def draw(self) -> tuple[int, dict[str, str]]:
        """Return the next trial's number, and its parameters as the text for its command."""
        trial, base = self._study.ask(), self._sweep.sampling_algorithm.base
        space = self._sweep.search_space
        return trial.number, {name: _draw(trial, name, space[name], base) for name in space}

    def tell(self, number: int, value: float | None) -> None:
        """Give the sampler an ended trial's result, which is None if it has none."""
        if self._sweep.sampling_algorithm.type == "bayesian":  # The other samplers learn nothing.
            self._study.tell(
                number, value, TrialState.FAIL if value is None else TrialState.COMPLETE
            )
        elif self._sweep.sampling_algorithm.rule == "sobol":
            # This sampler takes its search space from a trial that has ended.
            self._study.tell(number, 0)


def _sampler(sweep: SweepJob) -> samplers.BaseSampler:
    sampling = sweep.sampling_algorithm
    if sampling.type == "grid":
        grid = {name: range(len(each.values)) for name, each in sweep.search_space.items()}
        return samplers.GridSampler(grid, seed=0)
    if sampling.type == "bayesian":
        # `constant_liar` keeps trials that run at once from drawing the same point.
        return samplers.TPESampler(
            constant_liar=True, n_startup_trials=min(10, max(2, sweep.trials // 3))
        )
    if sampling.rule == "sobol":
        first = samplers.RandomSampler(sampling.seed)
        return samplers.QMCSampler(scramble=True, seed=sampling.seed, independent_sampler=first)
    return samplers.RandomSampler(sampling.seed)


def _draw(trial: optuna.Trial, name: str, expression: Expression, base: float) -> str:
    """Draw one parameter, and return it as text."""
    kind = expression.type
    if kind == "choice":  # It is drawn by position, as a value may be listed twice.
        return str(
            expression.values[trial.suggest_categorical(name, range(len(expression.values)))]
        )
    if kind == "randint":
        return str(trial.suggest_int(name, 0, expression.upper - 1))
    if kind.endswith("uniform"):
        value = trial.suggest_float(name, expression.min_value, expression.max_value)
    else:
        quantile = trial.suggest_float(name, _TAIL, 1 - _TAIL)
        value = NormalDist(expression.mu, expression.sigma).inv_cdf(quantile)
    if "log" in kind:
        value = base**value
    if not kind.startswith("q"):
        return repr(value)
    # Decimal arithmetic is used, so that three steps of 0.1 are 0.3, and two of 16 are 32.
    return f"{(round(value / expression.q) * Decimal(repr(expression.q))).normalize():f}"
