"""Turn `--sweep NAME=VALUES` and the flags that go with it into the keys of a sweep's job file."""

import json
import math
import re
import shlex
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from jobs.findings import Findings, RefusedError, refusal, suggest
from jobs.spec._script.arguments import key_of
from jobs.spec._script.styles import Style
from jobs.spec.document import Document, Place
from jobs.spec.expressions import Slot
from jobs.spec.load import Request
from jobs.spec.sweep import EXPRESSION_KEYS, MAX_TRIALS, SWEEP_FLAG, TRIAL_KEYS

DEFAULT_TRIALS, DEFAULT_CONCURRENT_TRIALS = 10, 4
_NAME = re.compile(r"\+{0,2}[A-Za-z_][\w./@-]*", re.ASCII)
_CALL = re.compile(r"([A-Za-z_]+)\s*\((.*)\)", re.DOTALL)
_TOKEN = re.compile(r"""(?<!\w)"(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", re.DOTALL)
_WHOLE = re.compile(r"[-+]?\d{1,15}")
# Hydra reads these as they are: a list, a dictionary, or a text of certain characters.
_BARE_FOR_HYDRA = re.compile(r"\[.*\]|\{.*\}|(\$\{[^}]+\}|[\w/+.$%*@?|: -])+", re.ASCII)
_TYPED_BY_HYDRA = re.compile(r"[\[{].*|[-+]?([\d_.]+(e[-+]?\d+)?|inf|nan)|true|false|null", re.I)
_KINDS = (*EXPRESSION_KEYS, "range")


class Parameter(NamedTuple):
    """One `--sweep` flag."""

    name: str  # as the script knows it
    expression: dict[str, Any]  # its entry in `search_space`
    is_listed: bool = False  # whether each of its values is to be tried
    quote: str = ""  # a quote mark that the script gets on both sides of each value
    warning: str = ""

    @property
    def key(self) -> str:
        """The key under which the job's `search_space` has it: `optim_lr` for `optim.lr`."""
        return key_of(self.name)

    @property
    def spelling(self) -> str:
        """The shell text that gives a trial its value. Azure pastes that value as text."""
        slot = Slot("search_space", self.key)
        if _WHOLE.fullmatch(self.expression.get("q", "")):  # Azure may write 32 as 32.0.
            return f"$(printf %.0f {slot})"
        values = self.expression.get("values", [])
        if all(shlex.quote(each) == each for each in values):
            return str(slot)
        quoted = f'"{slot}"' if any("'" in each for each in values) else f"'{slot}'"
        return f"\\{self.quote}{quoted}\\{self.quote}" if self.quote else quoted


def read_parameters(request: Request, style: Style) -> list[Parameter]:
    """Return the parameters that a request sweeps, and refuse a sweep's flags without any."""
    companions = {
        "--maximize": request.maximize,
        "--minimize": request.minimize,
        "--max-trials": request.max_trials,
        "--max-concurrent-trials": request.max_concurrent_trials,
    }
    for flag, value in companions.items():
        if value is not None and not request.sweep:
            raise refusal(flag, "This flag is for a sweep. Add one, as in --sweep lr=0.1,0.01.")
        if isinstance(value, int) and not 1 <= value <= MAX_TRIALS:
            raise refusal(
                flag, f"{value} is out of range. Give 1 to {MAX_TRIALS}, which is Azure's limit."
            )
    parameters = [_read(text, style) for text in request.sweep]
    if parameters and bool(request.maximize) == bool(request.minimize):
        raise refusal(
            SWEEP_FLAG,
            "Trials are ranked by one metric that the script logs to MLflow. Give either "
            "--maximize METRIC or --minimize METRIC.",
        )
    return parameters


def declare_sweep(
    document: Document, parameters: Sequence[Parameter], request: Request, findings: Findings
) -> None:
    """Add a sweep's own keys to the document of the job that each trial runs."""

    def put(path: tuple[str, ...], value: object, flag: str) -> None:
        document.put(path, value, Place(flag, Path.cwd()))

    for each in parameters:
        put(("search_space", each.key), each.expression, f"{SWEEP_FLAG} {each.name}")
        if each.warning:
            findings.warn(f"{SWEEP_FLAG} {each.name}", each.warning)
    is_grid = all(each.is_listed for each in parameters)
    trials = request.max_trials or DEFAULT_TRIALS
    if is_grid:
        points = math.prod(len(each.expression["values"]) for each in parameters)
        trials = min(points, request.max_trials or points)
        if trials > MAX_TRIALS:
            raise refusal(
                SWEEP_FLAG,
                f"The grid has {points} points, and Azure runs up to {MAX_TRIALS} trials. List "
                "fewer values, or give --max-trials.",
            )
        if trials < points:
            findings.note("--max-trials", f"Only {trials} of the grid's {points} points will run.")
    at_once = min(trials, request.max_concurrent_trials or DEFAULT_CONCURRENT_TRIALS)
    goal = "maximize" if request.maximize else "minimize"
    objective = {"goal": goal, "primary_metric": request.maximize or request.minimize}
    put(("objective",), objective, f"--{goal}")
    put(("sampling_algorithm",), "grid" if is_grid else "random", SWEEP_FLAG)
    put(("limits", "max_total_trials"), str(trials), "--max-trials")
    put(("limits", "max_concurrent_trials"), str(at_once), "--max-concurrent-trials")


def move_into_trial(document: Document) -> None:
    """Move the keys that a sweep's file has under `trial` from the top of a document to there."""
    for key in TRIAL_KEYS:
        if key in document.data:
            document.graft(("trial", key), document, (key,))
            del document.data[key]


def _read(text: str, style: Style) -> Parameter:
    name, _, values = (part.strip() for part in text.partition("="))
    if not _NAME.fullmatch(name) or not values or not text.isprintable():
        raise refusal(
            SWEEP_FLAG,
            f"{text!r} isn't NAME=VALUES. Write lr=0.1,0.01, or 'lr=loguniform(1e-5,1e-2)'.",
        )
    items = _split(name, values)
    calls = [call for call in map(_CALL.fullmatch, items) if call]
    kind = "choice"
    if calls and len(items) == 1:
        kind = calls[0][1].lower()
        if kind not in _KINDS:
            others = (
                f"The distributions are {', '.join(_KINDS)}. To pass this text as a value, write "
                f"choice({values})."
            )
            remedy = suggest(kind, _KINDS, others)
            raise _mistake(name, f"There is no distribution '{kind}'. {remedy}")
        items = _split(name, calls[0][2])
    elif any(call[1].lower() in _KINDS for call in calls):
        raise _mistake(
            name,
            "A distribution can't be one of several values. Give it alone, or quote it as text.",
        )
    if kind == "choice":
        return _choice(name, items, style)
    if kind in ("range", "randint"):
        return _whole_numbers(name, kind, items)
    expression = _continuous(name, kind, items)
    is_rounded = kind in ("quniform", "qloguniform")
    return Parameter(name, expression, warning=_rounding_warning(items) if is_rounded else "")


def _split(name: str, text: str) -> list[str]:
    """Split a text at each comma that is outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth < 0:
            break
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    if depth:
        raise _mistake(name, "Its brackets don't match. Close each, or put the value in quotes.")
    if not all(map(str.strip, items)):
        raise _mistake(name, "One of its values is blank. Separate the values with single commas.")
    return [item.strip() for item in items]


def _choice(name: str, items: list[str], style: Style) -> Parameter:
    """Read listed values, and quote those that Hydra would refuse, or not take for text."""
    values, quote = list(map(_unquoted, items)), ""
    if style is Style.HYDRA and any(
        re.search("[\"']", value) and not _BARE_FOR_HYDRA.fullmatch(item)
        for item, value in zip(items, values, strict=True)
    ):
        # No pasted value can hold both kinds of quote mark, so Hydra's quotes go in the command.
        quote = "'" if '"' in "".join(values) else '"'
        typed = next(filter(_TYPED_BY_HYDRA.fullmatch, items), None)
        if typed:
            raise _mistake(
                name,
                "One value contains a quote mark, so Hydra would get all the values as text, "
                f"including {typed}. If that is meant as text, put it in quotes. If not, give it "
                "a sweep of its own.",
            )
    elif style is Style.HYDRA:
        values = [
            item if _BARE_FOR_HYDRA.fullmatch(item) else f'"{value}"'
            for item, value in zip(items, values, strict=True)
        ]
    return Parameter(name, {"type": "choice", "values": values}, is_listed=True, quote=quote)


def _unquoted(item: str) -> str:
    """Return a choice without the quotes around it."""
    if len(item) < 2 or not _TOKEN.fullmatch(item):
        return item
    try:
        return str(json.loads(item)) if item[0] == '"' else item[1:-1]
    except ValueError:
        return item[1:-1]


def _whole_numbers(name: str, kind: str, items: list[str]) -> Parameter:
    """Read Python's `range`, or `randint`, which Azure has only for numbers from 0."""
    most = 3 if kind == "range" else 2
    if len(items) > most or not all(map(_WHOLE.fullmatch, items)):
        raise _mistake(name, f"{kind} takes up to {most} whole numbers, as in {kind}(2,8).")
    numbers = list(map(int, items))
    if kind == "randint" and len(numbers) == 2:
        numbers[1] += 1
    values = range(*numbers) if numbers[2:] != [0] else range(0)
    if not values:
        raise _mistake(name, f"This {kind} has no values. Give the lower bound first.")
    if kind == "randint" and values[0] == 0:
        return Parameter(name, {"type": "randint", "upper": str(len(values))})
    if len(values) <= MAX_TRIALS:
        return Parameter(name, {"type": "choice", "values": [*map(str, values)]}, kind == "range")
    if kind == "range":
        raise _mistake(name, f"This range has over {MAX_TRIALS} values. Draw with randint instead.")
    return Parameter(name, _continuous(name, "quniform", [*map(str, (values[0], values[-1], 1))]))


def _continuous(name: str, kind: str, items: list[str]) -> dict[str, str]:
    """Return a distribution's keys, with the bounds of a log type as Azure's exponents."""
    keys = EXPRESSION_KEYS[kind]
    try:
        numbers = dict(zip(keys, map(float, items), strict=True))
    except ValueError:
        numbers = {}
    if not numbers or not all(map(math.isfinite, numbers.values())):
        form = ",".join(key.removesuffix("_value").upper() for key in keys)
        raise _mistake(name, f"{kind} takes {len(keys)} numbers. Write {kind}({form}).")
    if numbers.get("min_value", 0) >= numbers.get("max_value", 1):
        raise _mistake(name, "The first bound isn't below the second. Give the lower one first.")
    for key in ("sigma", "q"):
        if numbers.get(key, 1) <= 0:
            raise _mistake(name, f"{key.upper()} is {numbers[key]:g}. Give a number above 0.")
    if kind.endswith("loguniform"):
        if numbers["min_value"] <= 0:
            raise _mistake(
                name,
                "With --sweep, the bounds are the values themselves, and not their exponents. "
                "Give two numbers above 0, as in loguniform(1e-5,1e-2).",
            )
        numbers |= {key: math.log(numbers[key]) for key in ("min_value", "max_value")}
    texts = {key: repr(number) for key, number in numbers.items()}
    if "q" in texts:
        texts["q"] = texts["q"].removesuffix(".0")
    return {"type": kind, **texts}


def _rounding_warning(items: list[str]) -> str:
    """Return a warning if a draw between two bounds may be rounded to a value beyond them."""
    low, high, q = (Fraction(repr(float(item))) for item in items)
    half = Fraction(1, 2)
    ends = (math.floor(low / q + half) * q, math.ceil(high / q - half) * q)
    beyond = [f"{float(end):.12g}" for end in dict.fromkeys(ends) if not low <= end <= high]
    if not beyond:
        return ""
    return (
        f"Each draw is rounded to a multiple of {items[2]}, so a trial may get "
        f"{' or '.join(beyond)}, beyond the bounds. Give bounds that are multiples of {items[2]}."
    )


def _mistake(name: str, message: str) -> RefusedError:
    return refusal(f"{SWEEP_FLAG} {name}", message)
