"""Notice the MLflow calls that succeed here, and that Azure ML would refuse.

The numbers for tags and metrics are those of Microsoft's page "Service limits in Azure Machine
Learning". That page has none for parameters, which come from users' reports of the service. The
searches are from the support matrix in "Query and compare experiments and runs with MLflow".
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

MOST_PARAMS, LONGEST_PARAM = 200, 500
MOST_TAGS, LONGEST_TAG_KEY, LONGEST_TAG = 50, 100, 1000
MOST_METRIC_NAMES, MOST_VALUES, MOST_VALUES_AT_ONCE = 50, 1_000_000, 250
_SHOWN_NAMES = 5

_ORDER_BY_DATA = re.compile(r"\s*(metric|param|parameter|tag)s?\.")
_QUOTED_VALUE = re.compile(r"'[^']*'")
_TAG_UNEQUAL = re.compile(r"""\btags?\.(`[^`]*`|"[^"]*"|[\w.]+)\s*!=""")
_ESCAPED_METRIC = re.compile(r"""\bmetrics?\.([`"])\w*(?!\1)\W.*?\1""")

# Each cause has one warning, in which the names that set it off take the place of the braces.
_WARNINGS = {
    "model": (
        "The job logged a model ({}) with MLflow 3's log_model or autolog, which fails on Azure "
        "ML, as it has no logged-models API. Use save_model to write the model to an output, and "
        "give autolog log_models=False. Or pin mlflow<3, and rehearse with --env conda."
    ),
    "params": (
        f"The job logged more than {MOST_PARAMS} parameters to one MLflow run, and Azure ML "
        "refuses the rest ({}). Log fewer with log_params, and the others as a file with log_dict. "
        f"For a Hugging Face Trainer, set MLFLOW_MAX_LOG_PARAMS to {MOST_PARAMS} in the job's "
        "environment_variables."
    ),
    "long param": (
        f"Azure ML refuses an MLflow parameter of more than {LONGEST_PARAM} characters ({{}}). "
        "Shorten the value, or log it as a file with log_text or log_dict."
    ),
    "tags": (
        f"The job set more than {MOST_TAGS} tags on one MLflow run, and Azure ML refuses the rest "
        "({}). Set fewer with set_tags, and log the others as a file with log_dict."
    ),
    "long tag": (
        f"Azure ML refuses an MLflow tag with more than {LONGEST_TAG_KEY} characters in its key or "
        f"{LONGEST_TAG:,} in its value ({{}}). Shorten it, or log it as a file with log_text."
    ),
    "metric names": (
        f"The job logged more than {MOST_METRIC_NAMES} metric names to one MLflow run, which is "
        "the limit that Azure ML documents. These are past the limit: {}. If a name has a number "
        "in it, pass that number as log_metric's step. Otherwise log a file with log_dict."
    ),
    "values": (
        f"Azure ML refuses more than {MOST_VALUES:,} values of one MLflow metric ({{}}). Call "
        "log_metric less often."
    ),
    "batch": (
        f"Azure ML refuses more than {MOST_VALUES_AT_ONCE} values of one MLflow metric ({{}}) in "
        "one call of log_batch. Divide them among several calls."
    ),
    "order": (
        "Azure ML can't order the runs of MLflow's search_runs by a metric, a parameter or a tag "
        "({}). Leave out order_by, and sort the result yourself."
    ),
    "filter": (
        "On Azure ML, MLflow's search_runs can't use != on a tag, nor a metric whose name needs "
        "quotes ({}). Leave that out of filter_string, and filter the result yourself."
    ),
    "rename": (
        "Azure ML can't rename an experiment, as the job did with MLflow's rename_experiment "
        "({}). Set experiment_name in the job file instead."
    ),
}


@dataclass
class _Logged:
    """What a job has logged to one run."""

    params: set[str] = field(default_factory=set)
    tags: set[str] = field(default_factory=set)
    metrics: Counter[str] = field(default_factory=Counter)


class AzureLimits:
    """Follows one job's requests, to its own run and to any other that it logs to."""

    def __init__(self) -> None:
        self._runs: defaultdict[str, _Logged] = defaultdict(_Logged)
        self._culprits: defaultdict[str, dict[str, None]] = defaultdict(dict)  # by cause, in order

    def warnings(self) -> list[str]:
        """Return one warning for each cause so far."""
        causes = self._culprits.copy().items()
        return [_WARNINGS[cause].format(_listed(list(names))) for cause, names in causes]

    def note(self, route: str, body: dict[str, Any]) -> None:
        """Take note of a POST that MLflow has accepted. `route` is such as `runs/log-batch`."""
        run_id = body.get("run_id") or body.get("run_uuid") or ""
        match route:
            case "runs/log-batch":
                self._note_params(self._runs[run_id], body.get("params") or [])
                self._note_tags(self._runs[run_id], body.get("tags") or [])
                self._note_metrics(self._runs[run_id], body.get("metrics") or [])
            case "runs/log-parameter":
                self._note_params(self._runs[run_id], [body])
            case "runs/set-tag":
                self._note_tags(self._runs[run_id], [body])
            case "runs/delete-tag":
                self._runs[run_id].tags.discard(body["key"])
            case "runs/log-metric":
                self._note_metrics(self._runs[run_id], [body])
            case "runs/create":
                self._note_tags(_Logged(), body.get("tags") or [])
            case "runs/search":
                self._note_search(body.get("order_by") or [], body.get("filter") or "")
            case "logged-models":
                self._blame("model", body.get("name") or "model")
            case "experiments/update" if body.get("new_name"):
                self._blame("rename", body["new_name"])

    def _note_params(self, run: _Logged, params: list[dict[str, Any]]) -> None:
        for param in params:
            key = param["key"]
            if len(param.get("value") or "") > LONGEST_PARAM:
                self._blame("long param", key)
            if key not in run.params and len(run.params) >= MOST_PARAMS:
                self._blame("params", key)
            run.params.add(key)

    def _note_tags(self, run: _Logged, tags: list[dict[str, Any]]) -> None:
        for tag in tags:
            key = tag["key"]
            if key.startswith("mlflow."):  # These are MLflow's own, which a user can't shorten.
                continue
            if len(key) > LONGEST_TAG_KEY or len(tag.get("value") or "") > LONGEST_TAG:
                self._blame("long tag", key)
            if key not in run.tags and len(run.tags) >= MOST_TAGS:
                self._blame("tags", key)
            run.tags.add(key)

    def _note_metrics(self, run: _Logged, metrics: list[dict[str, Any]]) -> None:
        times: defaultdict[str, list[int]] = defaultdict(list)
        for metric in metrics:
            times[metric["key"]].append(int(metric["timestamp"]))
        for key, logged_at in times.items():
            if key not in run.metrics and len(run.metrics) >= MOST_METRIC_NAMES:
                self._blame("metric names", key)
            run.metrics[key] += len(logged_at)
            if run.metrics[key] > MOST_VALUES:
                self._blame("values", key)
            if _is_one_large_batch(sorted(logged_at)):
                self._blame("batch", key)

    def _note_search(self, order_by: list[str], filter_string: str) -> None:
        for key in filter(_ORDER_BY_DATA.match, order_by):
            self._blame("order", key)
        without_values = _QUOTED_VALUE.sub("''", filter_string)
        for pattern in (_TAG_UNEQUAL, _ESCAPED_METRIC):
            for found in pattern.finditer(without_values):
                self._blame("filter", found[0])

    def _blame(self, cause: str, name: str) -> None:
        self._culprits[cause][name] = None


def _is_one_large_batch(times: list[int]) -> bool:
    """Return whether too many values came from one call, as their sorted milliseconds show.

    MLflow's asynchronous logging also sends large batches, by joining the calls that are waiting.
    Azure ML's plugin sends each of those calls by itself, so they are no fault.
    """
    spans = zip(times, times[MOST_VALUES_AT_ONCE:], strict=False)
    return any(last - first <= 1 for first, last in spans)


def _listed(names: list[str]) -> str:
    """Return the first few names on one line, and how many more there are."""
    shown = ", ".join(" ".join(name.split())[:LONGEST_TAG_KEY] for name in names[:_SHOWN_NAMES])
    more = len(names) - _SHOWN_NAMES
    return f"{shown} and {more} more" if more > 0 else shown
