"""Describe a pipeline's nodes and data sets as JSON, for amlstack to compile."""

from __future__ import annotations

import argparse
import difflib
import functools
import inspect
import json
import os
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kedro.framework.project import pipelines
from kedro.pipeline import Pipeline
from kedro.pipeline.node import Node

from amlstack_runtime import distributed
from amlstack_runtime.kedro.session import (
    base_name,
    catalogue_entry,
    local_path_key,
    open_session,
    param_pairs,
    session_parser,
)

_CONFIG_ATTRIBUTES = (distributed.ATTRIBUTE, "__kedroazureml_distributed_config__")


class SurveyError(Exception):
    """The pipeline can't become a job. The message names the cause and the remedy."""


def survey(args: argparse.Namespace) -> dict[str, Any]:
    """Load the project, and return the pipeline's nodes, data sets and unknown parameters."""
    with open_session(args.project, args) as session:
        if args.pipeline not in pipelines:
            nearest = difflib.get_close_matches(args.pipeline, list(pipelines), n=1)
            remedy = (
                f"Did you mean '{nearest[0]}'?" if nearest else f"It has: {', '.join(pipelines)}."
            )
            raise SurveyError(f"The project has no pipeline '{args.pipeline}'. {remedy}")
        pipeline, catalog = pipelines[args.pipeline], session.load_context().catalog
        if not pipeline.nodes:
            raise SurveyError(f"The pipeline '{args.pipeline}' has no nodes. Register some.")
        missing = [n for n in sorted(pipeline.inputs()) if _is_param(n) and n not in catalog]
        if missing:
            raise SurveyError(
                f"The pipeline reads {missing[0]}. Add it to conf/base/parameters.yml."
            )
        entries = {n: catalogue_entry(catalog, n) for n in pipeline.datasets() if not _is_param(n)}
        return {
            "nodes": [_describe_node(node, catalog) for node in pipeline.nodes],
            "catalogue": {
                base_name(name): _describe_entry(name, config, pipeline)
                for name, config in entries.items()
                if config is not None
            },
            "unknown_params": _unknown_params(args),
        }


def _is_param(name: str) -> bool:
    return name == "parameters" or name.startswith("params:")


def _describe_entry(name: str, config: Mapping[str, Any], pipeline: Pipeline) -> dict[str, Any]:
    """Return a data set's local path, if it has one, and whether it needs credentials."""
    key = local_path_key(config)
    path = config[key] if key else None
    if path and any(name in node.confirms for node in pipeline.nodes):
        raise SurveyError(
            f"A node confirms '{name}', whose checkpoint no step can keep. Move it to a bucket."
        )
    if path and config.get("versioned") and name in pipeline.inputs():
        path = max(map(str, Path(path).glob(f"*/{Path(path).name}")), default=path)  # the newest
    return {"path": path, "needs_credentials": "credentials" in config}


def _describe_node(node: Node, catalog: Any) -> dict[str, Any]:
    function = node.func
    while isinstance(function, functools.partial) and not _distributed_config(function):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return {
        "name": node.name,
        "where": f"{code.co_filename}:{code.co_firstlineno}" if code else node.name,
        "inputs": [*dict.fromkeys(base_name(name) for name in node.inputs if not _is_param(name))],
        "outputs": [base_name(name) for name in node.outputs],
        "tags": sorted(node.tags),
        "distributed": _describe_distribution(function, node, catalog),
    }


def _describe_distribution(function: object, node: Node, catalog: Any) -> dict[str, Any] | None:
    config = _distributed_config(function)
    if not config:
        return None
    return {
        "framework": getattr(config.framework, "value", config.framework),
        "num_nodes": _resolve_count(config.num_nodes, node, catalog),
        "processes_per_node": _resolve_count(config.processes_per_node, node, catalog),
    }


def _distributed_config(function: object) -> Any:
    """Return what our `distributed_job`, or kedro-azureml's, recorded on the function, or None."""
    return next(
        (getattr(function, name) for name in _CONFIG_ATTRIBUTES if hasattr(function, name)), None
    )


def _resolve_count(given: object, node: Node, catalog: Any) -> str | None:
    """Return a count of nodes or processes as text, looking it up if it is `params:NAME`."""
    value = given
    if isinstance(given, str) and given.startswith("params:"):
        # Try the node's innermost namespace first, as Kedro prefixes its parameters with that.
        spaces = node.namespace.split(".") if node.namespace else []
        prefixes = [".".join([*spaces[:depth], ""]) for depth in range(len(spaces), -1, -1)]
        names = [given.replace("params:", f"params:{prefix}", 1) for prefix in prefixes]
        found = [name for name in names if name in catalog]
        if not found:
            raise SurveyError(
                f"{node.name} is sized by {names[0]}. Add it to conf/base/parameters.yml."
            )
        value = catalog.load(found[0])
    if given is not None and not (str(value).isdecimal() and int(str(value)) > 0):
        raise SurveyError(
            f"{node.name} is sized by {given}, which is {value!r}. Make it 1 or more."
        )
    return None if value is None else str(value)


def _unknown_params(args: argparse.Namespace) -> dict[str, list[str]]:
    """Map each name in `--params` that the project doesn't use to the names that it has."""
    given = [pair.partition("=")[0] for pair in param_pairs(args.params)]
    if not given:
        return {}
    try:
        with open_session(args.project, argparse.Namespace(env=args.env, params=[])) as session:
            known = _dotted_names(session.load_context().config_loader["parameters"])
    except Exception:  # the configuration doesn't load without them, so it does use them
        return {}
    texts = "".join(
        file.read_text(errors="replace") for file in args.project.glob("conf/**/*.y*ml")
    )
    return {
        name: known for name in given if name not in known and f"runtime_params:{name}" not in texts
    }


def _dotted_names(params: Mapping[str, Any]) -> list[str]:
    """Return the dotted name of every parameter, at any depth."""
    below = {
        key: _dotted_names(value) for key, value in params.items() if isinstance(value, Mapping)
    }
    return [*map(str, params), *(f"{key}.{name}" for key in below for name in below[key])]


def _explain(error: BaseException, project: Path) -> str:
    """Return a message that says where in the project's own code loading failed, and why."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(project)]
    where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    message = " ".join(str(error).split())[:500].rstrip(".")
    remedy = "Install its requirements." if isinstance(error, ImportError) else "See `kedro run`."
    return f"Loading the project failed{where} ({type(error).__name__}: {message}). {remedy}"


def main() -> None:
    """Write the survey, or the error that stopped it, to the file that `--answer` names."""
    parser = session_parser()
    parser.add_argument("--project", type=Path, required=True)
    parser.add_argument("--answer", type=Path, required=True)
    args = parser.parse_args()
    # Importing Kedro in the project's folder would have started the project's log file.
    os.chdir(args.project)
    # find_pipelines() leaves out one that fails to import, and only warns.
    warnings.filterwarnings("error", message="An error occurred while importing")
    try:
        answer = survey(args)
    except SurveyError as refused:
        answer = {"error": str(refused)}
    except Exception as raised:  # the project's own code may raise anything
        cause: BaseException = raised
        if isinstance(raised, Warning) and raised.__context__:
            cause = raised.__context__  # the failed import that find_pipelines() warned of
        answer = {"error": _explain(cause, args.project)}
    args.answer.write_text(json.dumps(answer))
