"""The options of a job, and the translation of Python's values into what the planner takes."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar

from pydantic import TypeAdapter, ValidationError

from jobs.backend import Run
from jobs.findings import refusal, suggest
from jobs.plan.plan import Env
from jobs.spec.load import Request

StrPath = str | os.PathLike[str]
Pairs = Mapping[str, object] | Sequence[str]  # a mapping, or KEY=VALUE texts as typed in a shell
N = TypeVar("N", int, float)
_INPUT_KEY = re.compile(r"(jobs\.\w+\.)?inputs\.\w+")


class JobOptions(TypedDict, total=False):
    """The keyword arguments that shape a job. `Client.submit` describes each."""

    nodes: int | None
    compute: str | Sequence[str] | None
    set: Pairs
    requirements: StrPath | None
    args: Sequence[object]
    data: Pairs
    outputs: Sequence[str]
    pipeline: str | None
    params: Pairs
    variables: Pairs
    variable_files: Sequence[StrPath]
    secrets: Sequence[str]
    module: str | None
    command: str | None
    arg_style: Literal["space", "equals", "plain", "hydra"] | None
    sweep: Pairs
    maximize: str | None
    minimize: str | None
    max_trials: int | None
    max_concurrent_trials: int | None
    monitor: bool | None
    max_idle: float | None


class SubmitOptions(JobOptions, total=False):
    """The keyword arguments that shape a job, and those that say how it is run."""

    force: bool
    strict: bool
    env: Env | None
    preempt_after: float | None
    preempt_on: str | None
    isolate: bool
    link: str | None
    retries: int | None
    max_wait: float | None


def check_names(options: Iterable[str], known: type[JobOptions]) -> None:
    """Raise the TypeError that Python would raise, were each option a named parameter."""
    names = sorted(known.__annotations__)
    for name in options:
        if name not in names:
            remedy = suggest(name, names, f"The options are {', '.join(names)}.")
            raise TypeError(f"There is no option '{name}'. {remedy}")


def as_request(job: StrPath | None, options: JobOptions) -> Request:
    """Return the job and its options as the texts that the command line would give."""
    requirements, max_idle = options.get("requirements"), options.get("max_idle")
    return Request(
        _label(job, options),
        overrides=_pairs("set", options.get("set")),
        nodes=options.get("nodes"),
        compute=next(iter(clusters_in(options)), None),
        requirements=as_path(requirements) if requirements else None,
        kedro_pipeline=options.get("pipeline"),
        kedro_params=_pairs("params", options.get("params")),
        data=_pairs("data", options.get("data")),
        outputs=as_words("outputs", options.get("outputs")),
        arguments=as_words("args", options.get("args")),
        variables=_pairs("variables", options.get("variables")),
        variable_files=[
            as_path(each) for each in as_words("variable_files", options.get("variable_files"))
        ],
        secrets=as_words("secrets", options.get("secrets")),
        module=options.get("module"),
        command=options.get("command"),
        arg_style=options.get("arg_style"),
        sweep=_swept(options.get("sweep")),
        maximize=options.get("maximize"),
        minimize=options.get("minimize"),
        max_trials=_count("--max-trials", options.get("max_trials")),
        max_concurrent_trials=_count(
            "--max-concurrent-trials", options.get("max_concurrent_trials")
        ),
        monitor=options.get("monitor"),
        max_idle=None if max_idle is None else as_number(float, "--max-idle", max_idle),
    )


def clusters_in(options: JobOptions) -> list[str]:
    """Return the clusters of `compute` in their order, once each."""
    given = options.get("compute") or ()
    texts = [given] if isinstance(given, str) else as_words("compute", given)
    names = [name.strip() for text in texts for name in text.split(",")]
    if not all(names):
        raise refusal("--compute", "A name in it is empty. Write a list as FIRST,SECOND.")
    return list(dict.fromkeys(name.removeprefix("azureml:") or name for name in names))


def _label(job: StrPath | None, options: JobOptions) -> str:
    """Return a job's path or name, or the flag that stands in for it. Findings are placed at it."""
    module, command = options.get("module"), options.get("command")
    if not isinstance(module, str | None) or not isinstance(command, str | None):
        raise TypeError("`module` and `command` each take one text. A list of words is for `args`.")
    if module is None and command is None:
        if job is None:
            raise TypeError("Give a job, a `module` or a `command`.")
        return os.path.expanduser(job)  # noqa: PTH111, as Path would drop a leading ./
    label = "--command" if module is None else f"-m {module}"
    if job or None not in (module, command):
        raise refusal(label, "Give only one of a job, a module and a command.")
    return label


def _count(flag: str, value: object) -> int | None:
    return None if value is None else as_number(int, flag, value)


def _swept(given: Pairs | None) -> list[str]:
    """Return each swept parameter as the text of `--sweep`, in which a list is a choice."""
    if not isinstance(given, Mapping):
        return _pairs("sweep", given)

    def as_choice(value: object) -> str:
        is_plain = not isinstance(value, str) or re.fullmatch(r"[\w./+-]+", value)
        if isinstance(value, Mapping | list | tuple) or not is_plain:
            return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_jsonable)
        return _plain(value)

    def as_text(values: object) -> str:
        if isinstance(values, Mapping):
            raise TypeError('`sweep` takes a list for each name, or a text such as "uniform(0,1)".')
        if isinstance(values, str) or not isinstance(values, Iterable):
            return _plain(values)
        return f"choice({','.join(map(as_choice, values))})"

    return _pairs("sweep", {name: as_text(values) for name, values in given.items()})


def name_of(job: str | Run) -> str:
    """Return the name of a job that is given by its name or as a Run."""
    return job.name if isinstance(job, Run) else os.fspath(job)


def as_path(path: StrPath) -> Path:
    """Return a path, with the ~ of a text expanded, since no shell has done that."""
    return Path(os.path.expanduser(path) if isinstance(path, str) else path)  # noqa: PTH111


def as_number(kind: type[N], flag: str, value: object) -> N:
    """Return a number, such as one of NumPy's, as the plain one that can be stored."""
    try:
        return TypeAdapter(kind).validate_python(str(value))
    except ValidationError:
        wanted = "a whole number" if kind is int else "a number"
        raise refusal(flag, f"It is {value!r}. Give {wanted}.") from None


def as_seconds(flag: str, value: object) -> float:
    """Return a duration in seconds, and refuse one that isn't a finite number above 0."""
    seconds = as_number(float, flag, value)
    if not 0 < seconds < math.inf:
        raise refusal(flag, "Give a number of seconds above 0.")
    return seconds


def as_words(option: str, given: Iterable[object] | None) -> list[str]:
    """Return a list's items as text. One text is refused, as it would be read letter by letter."""
    if isinstance(given, str | bytes | Mapping):
        raise TypeError(f"`{option}` takes a list, with an item for each word or name.")
    return [_plain(item) for item in (() if given is None else given)]


def _pairs(option: str, given: Pairs | None) -> list[str]:
    if isinstance(given, str | os.PathLike):
        raise TypeError(f"`{option}` takes a dict, or a list of KEY=VALUE texts.")
    if not isinstance(given, Mapping):
        return as_words(option, given)
    pairs = []
    for key, value in given.items():
        if "=" in key:
            raise ValueError(f"The key {key!r} of `{option}` has an =. Write it as {{KEY: VALUE}}.")
        if _INPUT_KEY.fullmatch(key) and isinstance(value, Mapping) and "path" in value:
            # It describes data. Given as one text, it would be a literal input's value.
            pairs += [f"{key}.{name}={_as_yaml(each)}" for name, each in value.items()]
        else:
            pairs.append(f"{key}={_as_yaml(value)}")
    return pairs


def _as_yaml(value: object) -> str:
    """Return a value as one would type it after `--set KEY=`. JSON is YAML too."""
    if value is None or isinstance(value, bool | Mapping | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=_jsonable)
    return _plain(value)


def _jsonable(value: Any) -> object:
    if hasattr(value, "tolist"):  # a number or an array of NumPy's or PyTorch's
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else _plain(value)


def _plain(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else str(value)
