"""Write down a pipeline's nodes and data sets as JSON, for amlstack to compile."""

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

_MARKS = (distributed.ATTRIBUTE, "__kedroazureml_distributed_config__")


class SurveyError(Exception):
    """Its message names the cause and the remedy."""


def survey(args: argparse.Namespace) -> dict[str, Any]:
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
        if missing := [n for n in sorted(pipeline.inputs()) if _is_param(n) and n not in catalog]:
            raise SurveyError(
                f"The pipeline reads {missing[0]}. Add it to conf/base/parameters.yml."
            )
        entries = {n: catalogue_entry(catalog, n) for n in pipeline.datasets() if not _is_param(n)}
        return {
            "nodes": [_describe(node, catalog) for node in pipeline.nodes],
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
    path = config.get(local_path_key(config) or "")
    if path and any(name in node.confirms for node in pipeline.nodes):
        raise SurveyError(
            f"A node confirms '{name}', whose checkpoint no step can keep. Move it to a bucket."
        )
    if path and config.get("versioned") and name in pipeline.inputs():
        path = max(map(str, Path(path).glob(f"*/{Path(path).name}")), default=path)  # the newest
    return {"path": path, "needs_credentials": "credentials" in config}


def _describe(node: Node, catalog: Any) -> dict[str, Any]:
    function = node.func
    while isinstance(function, functools.partial) and not _mark_of(function):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return {
        "name": node.name,
        "where": f"{code.co_filename}:{code.co_firstlineno}" if code else node.name,
        "inputs": [*dict.fromkeys(base_name(name) for name in node.inputs if not _is_param(name))],
        "outputs": [base_name(name) for name in node.outputs],
        "tags": sorted(node.tags),
        "distributed": (mark := _mark_of(function))
        and {
            "framework": getattr(mark.framework, "value", mark.framework),
            "num_nodes": _count(mark.num_nodes, node, catalog),
            "processes_per_node": _count(mark.processes_per_node, node, catalog),
        },
    }


def _mark_of(function: object) -> Any:
    return next((getattr(function, name) for name in _MARKS if hasattr(function, name)), None)


def _count(given: object, node: Node, catalog: Any) -> str | None:
    value = given
    if isinstance(given, str) and given.startswith("params:"):
        # The node's innermost namespace first, as Kedro puts that before its parameters.
        spaces = node.namespace.split(".") if node.namespace else []
        prefixes = [".".join([*spaces[:depth], ""]) for depth in range(len(spaces), -1, -1)]
        names = [given.replace("params:", f"params:{prefix}", 1) for prefix in prefixes]
        if not (found := [name for name in names if name in catalog]):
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
    given = [pair.partition("=")[0] for pair in param_pairs(args.params)]
    if not given:
        return {}
    try:
        with open_session(args.project, argparse.Namespace(env=args.env, params=[])) as session:
            known = _dotted(session.load_context().config_loader["parameters"])
    except Exception:  # the configuration can't do without them, so it asks for them by name
        return {}
    texts = "".join(
        file.read_text(errors="replace") for file in args.project.glob("conf/**/*.y*ml")
    )
    return {
        name: known for name in given if name not in known and f"runtime_params:{name}" not in texts
    }


def _dotted(params: Mapping[str, Any]) -> list[str]:
    below = {key: _dotted(value) for key, value in params.items() if isinstance(value, Mapping)}
    return [*map(str, params), *(f"{key}.{name}" for key in below for name in below[key])]


def _explain(error: BaseException, project: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(project)]
    where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    said = " ".join(str(error).split())[:500].rstrip(".")
    remedy = "Install its requirements." if isinstance(error, ImportError) else "See `kedro run`."
    return f"Loading the project failed{where} ({type(error).__name__}: {said}). {remedy}"


def main() -> None:
    parser = session_parser()
    parser.add_argument("--project", type=Path, required=True)
    parser.add_argument("--answer", type=Path, required=True)
    args = parser.parse_args()
    os.chdir(args.project)  # only now, as importing Kedro would start the project's log file there
    # find_pipelines() leaves out one that fails to import, and only warns.
    warnings.filterwarnings("error", message="An error occurred while importing")
    try:
        answer = survey(args)
    except SurveyError as refused:
        answer = {"error": str(refused)}
    except Exception as raised:  # the project's own code may raise anything
        cause = (isinstance(raised, Warning) and raised.__context__) or raised
        answer = {"error": _explain(cause, args.project)}
    args.answer.write_text(json.dumps(answer))
