"""A sweep: a command job that runs once for each draw from a search space."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from jobs.spec import expressions
from jobs.spec._fields import AnyCase, Count, Key, Limits, Model
from jobs.spec.document import Unquoted
from jobs.spec.job import COMPONENT_KEYS, CommandJob, Data, as_job_file, take
from jobs.spec.known_keys import as_typed

MAX_TRIALS = 1000
SWEEP_FLAG = "--sweep"
SWEEP_KEYS = ("sampling_algorithm", "search_space", "objective", "early_termination", "limits")
TRIAL_KEYS = (*COMPONENT_KEYS, "environment_variables", "resources", "distribution")
UNSAMPLED = "0"  # the value of a swept input until a trial is drawn
# The keys of each distribution, in the order in which `--sweep` takes their values.
EXPRESSION_KEYS: dict[str, tuple[str, ...]] = {
    "choice": ("values",),
    "randint": ("upper",),
    **dict.fromkeys(["uniform", "loguniform"], ("min_value", "max_value")),
    **dict.fromkeys(["quniform", "qloguniform"], ("min_value", "max_value", "q")),
    **dict.fromkeys(["normal", "lognormal"], ("mu", "sigma")),
    **dict.fromkeys(["qnormal", "qlognormal"], ("mu", "sigma", "q")),
}
_POLICY_KEYS = {
    "bandit": [{"slack_factor"}, {"slack_amount"}],
    "median_stopping": [set[str]()],
    "truncation_selection": [{"truncation_percentage"}],
}
Positive = Annotated[FiniteFloat, Field(gt=0)]
Trials = Annotated[Count, Field(le=MAX_TRIALS)]
Intervals = Annotated[int, Field(ge=0)]


class Expression(Model):
    """The distribution that one parameter is drawn from. A log type's bounds are exponents."""

    type: Annotated[
        Literal[
            "choice", "randint", "uniform", "loguniform", "quniform", "qloguniform",
            "normal", "lognormal", "qnormal", "qlognormal",
        ],
        AnyCase,
    ]  # fmt: skip
    values: Annotated[list[Any], Field(min_length=1)] = []  # text as typed, or nested spaces
    upper: Count = 1
    min_value: FiniteFloat = 0
    max_value: FiniteFloat = 0
    mu: FiniteFloat = 0
    sigma: Positive = 1
    q: Positive = 1

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        wanted = set(EXPRESSION_KEYS[self.type])
        if self.model_fields_set - {"type"} != wanted:
            raise ValueError(f"{self.type} takes {', '.join(sorted(wanted))}. Give just those.")
        if "min_value" in wanted and self.min_value >= self.max_value:
            raise ValueError("Make min_value less than max_value.")
        if None in self.values:
            raise ValueError("One of its values is blank. Quote it if it is text.")
        return self

    def to_data(self) -> dict[str, Any]:
        """Return the keys that were given, even those that equal their placeholder defaults."""
        return self.model_dump(exclude_unset=True)

    @property
    def input_type(self) -> str:
        """The type of the component's input that takes the drawn value."""
        if self.type != "choice":
            return "integer" if self.type == "randint" else "number"
        kinds = {type(_typed_choice(value)) for value in self.values}
        if kinds == {int}:
            return "integer"
        return "number" if kinds <= {int, float} else "string"


def _typed_choice(value: Any) -> Any:
    """Return a choice as a number where that changes no digit. The SDK takes no boolean."""
    typed = as_typed(Unquoted(value)) if isinstance(value, str) else value
    return value if isinstance(typed, bool) else typed


class Sampling(Model):
    """How a sweep chooses the parameters of each trial."""

    type: Annotated[Literal["random", "grid", "bayesian"], AnyCase]
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    rule: Annotated[Literal["random", "sobol"], AnyCase] | None = None
    logbase: Annotated[str, Field(pattern=r"^(e|[1-9]\d*(\.\d+)?)$")] | None = None

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        foreign = self.model_fields_set - {"type"}
        if self.type != "random" and foreign:
            raise ValueError(f"Only random takes {', '.join(sorted(foreign))}. Remove it.")
        return self

    @property
    def base(self) -> float:
        """The base of the exponents in the log types."""
        return math.e if self.logbase in (None, "e") else float(str(self.logbase))


class Objective(Model):
    """The metric by which trials are ranked, and whether less or more is better."""

    goal: Annotated[Literal["minimize", "maximize"], AnyCase]
    primary_metric: Annotated[str, Field(min_length=1)]


class Policy(Model):
    """The rule for stopping a trial early. Each report of the primary metric is one interval."""

    type: Annotated[Literal["bandit", "median_stopping", "truncation_selection"], AnyCase]
    evaluation_interval: Intervals | None = None
    delay_evaluation: Intervals | None = None
    slack_factor: Positive | None = None
    slack_amount: Positive | None = None
    truncation_percentage: Annotated[Count, Field(le=99)] | None = None

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        given = self.model_fields_set - {"type", "evaluation_interval", "delay_evaluation"}
        choices = _POLICY_KEYS[self.type]
        if given not in choices:
            wanted = " or ".join(map("".join, choices)) or "nothing"
            raise ValueError(
                f"Apart from evaluation_interval and delay_evaluation, {self.type} takes "
                f"{wanted}. Give just that."
            )
        return self


class SweepLimits(Limits):
    """The limits of a sweep. `timeout` is for all its trials together."""

    max_total_trials: Trials
    max_concurrent_trials: Trials | None = None
    trial_timeout: Count | None = None


class SweepJob(CommandJob):
    """A sweep, held as its trial's command job with an input for each swept parameter."""

    sampling_algorithm: Annotated[
        Sampling, BeforeValidator(lambda v: {"type": v} if isinstance(v, str) else v)
    ]
    search_space: Annotated[dict[Key, Expression], Field(min_length=1)]
    objective: Objective
    early_termination: Policy | None = None
    limits: SweepLimits

    def to_data(self) -> dict[str, Any]:
        space = {name: expression.to_data() for name, expression in self.search_space.items()}
        return super().to_data() | {"search_space": space}

    @property
    def kind(self) -> str:
        return "sweep"

    @property
    def has_children(self) -> bool:
        return True

    @property
    def primary_metric(self) -> str:
        return self.objective.primary_metric

    @property
    def swept_inputs(self) -> Collection[str]:
        return self.search_space.keys()

    @property
    def concurrent_runs(self) -> int:
        return self.concurrent_trials

    def longest_seconds(self, runs_at_once: int) -> int | None:
        rounds = math.ceil(self.trials / runs_at_once)
        of_trials = self.limits.trial_timeout * rounds if self.limits.trial_timeout else None
        return min(filter(None, [self.limits.timeout, of_trials]), default=None)

    def to_job_file(self) -> Data:
        def as_parameter(slot: expressions.Slot) -> str:
            is_swept = slot.section == "inputs" and slot.name in self.search_space
            return str(expressions.Slot("search_space", slot.name) if is_swept else slot)

        data = self._file_keys() | {"command": expressions.substitute(self.command, as_parameter)}
        trial = take(data, TRIAL_KEYS)
        return as_job_file(self.kind, data | {"trial": trial})

    def to_step(self, bind: Callable[[Data], Data], *, is_deterministic: bool) -> Data:
        data = super().to_step(bind, is_deterministic=is_deterministic)
        trial = data.pop("component") | take(data, ["distribution"])
        del data["type"]
        # A step's algorithm goes to Azure as it is written, and the examples give only its name.
        if data["sampling_algorithm"].keys() == {"type"}:
            data["sampling_algorithm"] = self.sampling_algorithm.type
        return {"type": self.kind, "trial": trial, **data}

    def _file_keys(self) -> Data:
        data = super()._file_keys()
        data["inputs"] = {k: v for k, v in data["inputs"].items() if k not in self.search_space}
        for expression in data["search_space"].values():
            if "values" in expression:
                expression["values"] = [*map(_typed_choice, expression["values"])]
        return data

    def _input_type(self, key: str) -> str:
        if key in self.search_space:
            return self.search_space[key].input_type
        return super()._input_type(key)

    @property
    def trials(self) -> int:
        """The largest number of trials that it can run."""
        most = self.limits.max_total_trials
        if self.sampling_algorithm.type != "grid":
            return most
        return min(most, math.prod(len(each.values) for each in self.search_space.values()))

    @property
    def concurrent_trials(self) -> int:
        """The largest number of trials that run at once."""
        return min(self.trials, self.limits.max_concurrent_trials or MAX_TRIALS)

    def trial(self, parameters: Mapping[str, str]) -> CommandJob:
        """Return the command job of the trial that has these parameters."""
        data = {key: value for key, value in self.to_data().items() if key not in SWEEP_KEYS}
        return CommandJob.model_validate(data).replace(
            inputs=self.inputs | dict(parameters), limits=Limits(timeout=self.limits.trial_timeout)
        )
