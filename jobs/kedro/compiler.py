"""Turn a Kedro pipeline's nodes into the steps of a pipeline's document."""

import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from jobs.findings import Findings
from jobs.kedro.survey import Distributed, Node, Survey
from jobs.shipped import IMAGE_FOLDER
from jobs.spec.document import Document, Place
from jobs.spec.job import experiment_named_after
from jobs.spec.pipeline import Source

_STEP = "python -m amlstack_runtime.kedro.step"
_NODE_VARIABLE = "AMLSTACK_KEDRO_NODE"  # tells a step which node to run


class Compiler:
    """Makes a step of each node, and an input or an output of each data set."""

    def __init__(
        self, survey: Survey, folder: Path, clusters: Collection[str], findings: Findings
    ) -> None:
        self._survey, self._folder = survey, folder
        self._clusters, self._findings = clusters, findings
        nodes = survey.nodes
        self._steps = _keys(node.name for node in nodes)
        self._keys = _keys(name for node in nodes for name in (*node.inputs, *node.outputs))
        self._writers = {name: node.name for node in nodes for name in node.outputs}

    def compile(self, label: str, arguments: list[str]) -> Document:
        """Return the pipeline's document, which findings call `label`.

        Each step gets `arguments`, which choose Kedro's pipeline, environment and parameters.
        """
        experiment = experiment_named_after(self._folder)
        data: dict[str, Any] = {"type": "pipeline", "experiment_name": experiment}
        data |= {"inputs": {}, "outputs": {}, "jobs": {}}
        document = Document(data, {(): Place(label, self._folder)})
        read = {name for node in self._survey.nodes for name in node.inputs}
        for node in self._survey.nodes:
            step = self._step(node, arguments)
            for name in node.inputs:
                path = self._local_path(name)
                if path and name not in self._writers:
                    data["inputs"][self._keys[name]] = {"path": path}
            for name in node.outputs:
                if self._local_path(name) or not (name in read or name in self._survey.catalogue):
                    data["outputs"][self._keys[name]] = None
                    step["outputs"][self._keys[name]] = (
                        f"${{{{parent.outputs.{self._keys[name]}}}}}"
                    )
            data["jobs"][self._steps[node.name]] = step
            document.places["jobs", self._steps[node.name]] = Place(node.where, self._folder)
        return document

    def _local_path(self, name: str) -> str | None:
        return self._survey.catalogue[name].path if name in self._survey.catalogue else None

    def _step(self, node: Node, arguments: list[str]) -> dict[str, Any]:
        bindings = {self._keys[name]: self._input(node, name) for name in node.inputs}
        inputs = {key: binding for key, binding in bindings.items() if binding}
        outputs = {self._keys[name]: None for name in node.outputs}
        flags = [
            f"--{'read' if Source.parse(bound) else 'data'} {key}=${{{{inputs.{key}}}}}"
            for key, bound in inputs.items()
        ]
        flags += [f"--write {key}=${{{{outputs.{key}}}}}" for key in outputs]
        names = (*node.inputs, *node.outputs)
        description = {
            "node": node.name,
            "arguments": arguments,
            "keys": {self._keys[n]: n for n in names},
        }
        # What lies in a database or a bucket may change unseen, and must be written anew.
        external = [n for n in names if n in self._survey.catalogue and not self._local_path(n)]
        component = {
            "command": " ".join([_STEP, *flags]),
            "code": str(self._folder),
            "environment": {"build": {"path": str(IMAGE_FOLDER)}},
            "inputs": {key: {"type": "path"} for key in inputs},
            "outputs": {key: {"type": "uri_folder"} for key in outputs},
            "is_deterministic": not external,
        }
        variables = {_NODE_VARIABLE: json.dumps(description), "KEDRO_DISABLE_TELEMETRY": "true"}
        step = {"component": component, "inputs": inputs, "outputs": outputs}
        step |= {"environment_variables": variables, "compute": self._cluster(node)}
        return step | (_layout(node.distributed) if node.distributed else {})

    def _input(self, node: Node, name: str) -> str | None:
        """Return the binding for a data set that a node reads, or None if Kedro fetches it."""
        if name in self._writers:
            return str(Source(self._steps[self._writers[name]], self._keys[name]))
        if name not in self._survey.catalogue:
            self._findings.refuse(
                node.where,
                f"{node.name} reads '{name}', which no node writes. Add it to the project's data "
                "catalog.",
            )
        return f"${{{{parent.inputs.{self._keys[name]}}}}}" if self._local_path(name) else None

    def _cluster(self, node: Node) -> str | None:
        """Return the cluster that one of a node's tags names, if any."""
        named = sorted(tag for tag in node.tags if tag in self._clusters)
        if len(named) > 1:
            self._findings.refuse(
                node.where, f"{node.name} is tagged with the clusters {', '.join(named)}. Keep one."
            )
        return named[0] if named else None


def _layout(distributed: Distributed) -> dict[str, Any]:
    """Return the `distribution` and the `resources` of a distributed node's step."""
    kind = distributed.framework.lower()
    nodes, per_node = distributed.num_nodes, distributed.processes_per_node
    if kind == "tensorflow":
        counts: dict[str, object] = {"worker_count": int(nodes) * int(per_node or 1)}
    else:
        counts = {"process_count_per_instance": per_node or "1"}
    return {"distribution": {"type": kind, **counts}, "resources": {"instance_count": nodes}}


def _keys(names: Iterable[str]) -> dict[str, str]:
    """Map each of Kedro's names to a distinct one that Azure takes for a step, input or output."""
    keys: dict[str, str] = {}
    for name in sorted(set(names)):
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:60]
        key = stem = stem if stem[:1].isalpha() else f"n_{stem}"
        count = 1
        while key in keys.values() or key in ("artifacts", "default"):  # Azure's own outputs
            count += 1
            key = f"{stem}_{count}"
        keys[name] = key
    return keys
