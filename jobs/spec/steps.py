"""From a pipeline's document to a flat list of steps, each with the document of a single job."""

import graphlib
import itertools
import re
from dataclasses import dataclass

from jobs.findings import Findings, RefusedError, nearest, refusal, suggest
from jobs.spec._azure_only import AZURE_ONLY_TYPES, lift_automl_data
from jobs.spec.bindings import Scope
from jobs.spec.components import ComponentFiles, connect_ports, read_flag, take_keys
from jobs.spec.document import Document
from jobs.spec.job import is_remote
from jobs.spec.known_keys import conform
from jobs.spec.pipeline import NESTING, Source, Step

MAX_STEPS, MAX_NESTING = 1000, 10
TYPES = ("command", "sweep", "pipeline", *AZURE_ONLY_TYPES)
_STEP_NAME = re.compile(r"[a-z_][a-z0-9_]{0,99}")


@dataclass
class StepDocument:
    document: Document
    kind: str  # command, sweep, or passed for what only Azure runs
    step: Step


def take_type(document: Document, findings: Findings, implied: str) -> str:
    given = document.get("type")
    kind = str(given or implied).strip().lower()
    if kind not in TYPES:
        remedy = suggest(kind, TYPES, f"Use one of {', '.join(TYPES)}.")
        findings.refuse(document.where("type"), f"type can't be '{given}'. {remedy}")
        kind = implied
    document.data["type"] = kind
    if kind == "automl":
        lift_automl_data(document)
    return kind


def is_registered(component: object) -> bool:
    return isinstance(component, str) and is_remote(component)


class Flattener:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._files = findings, ComponentFiles(findings)
        self._steps: dict[str, StepDocument] = {}
        self._groups: dict[str, Scope] = {}  # the nested pipelines
        self._nodes_seen = 0

    def flatten(self, pipeline: Document) -> tuple[dict[str, StepDocument], dict[str, Source]]:
        """The steps, each after those that it needs, and the writer of each pipeline output."""
        scope = Scope(pipeline, "", self._findings)
        self._expand(scope, depth=0)
        self._check_unused(scope)
        needs = {name: self._connect(step.document) for name, step in self._steps.items()}
        outputs = {key: self._writer(source) for key, source in scope.writers.items()}
        for key, source in outputs.items():
            if source.step in self._groups:
                self._findings.refuse(
                    pipeline.where("outputs", key),
                    f"No step inside {source.step} writes '{source.output}'. Bind one to it.",
                )
        return {name: self._steps[name] for name in self._in_order(needs)}, outputs

    def join_component(
        self, node: Document, written: Document, key: str, table: str
    ) -> Document | None:
        """Read the node's component, and connect the two."""
        if component := self._files.component_of(node, key):
            del node.data[key]
            conform(component, self._findings, table)
            connect_ports(node, written, component, self._findings)
        return component

    def _expand(self, scope: Scope, depth: int) -> None:
        pipeline = scope.document
        if not pipeline.names("jobs"):
            self._findings.refuse(
                pipeline.where("jobs"), "The pipeline has no steps. Name each under `jobs:`."
            )
        for name in pipeline.names("jobs"):
            node, flat = pipeline.below("jobs", name), scope.prefix + name
            self._nodes_seen += 1
            if self._nodes_seen > MAX_STEPS or depth > MAX_NESTING:
                raise refusal(
                    node.where(),
                    f"The pipeline has over {MAX_STEPS} steps or {MAX_NESTING} levels. Split it, "
                    "and check that no component contains itself.",
                )
            self._check_name(name, flat, node)
            kind = take_type(node, self._findings, "command")
            bound = scope.bind(name, node)
            step = StepDocument(node, kind, Step(bound={} if depth else bound))
            try:
                self._add(flat, step, pipeline.below("jobs", name), depth)
            except RefusedError as refused:  # a component's file can't be read
                if self._nodes_seen > MAX_STEPS or depth:
                    raise
                self._findings.extend(refused.findings)

    def _add(self, name: str, given: StepDocument, written: Document, depth: int) -> None:
        node, kind, step = given.document, given.kind, given.step
        key = "trial" if kind == "sweep" else "component"
        if kind in AZURE_ONLY_TYPES or is_registered(node.get(key)):
            if key in node.data and not is_registered(node.get(key)):
                if not (component := self._files.component_of(node, key)):
                    return
                node.graft((key,), component)
            self._steps[name] = StepDocument(node, "passed", step)
            return
        conform(node, self._findings, f"{kind}_step")
        if kind != "command" or node.get(key) is not None:
            table = "pipeline_component" if kind == "pipeline" else "command_component"
            if not (component := self.join_component(node, written, key, table)):
                return
            is_deterministic = read_flag(
                component, "is_deterministic", self._findings, default=True
            )
            step = step.replace(is_deterministic=is_deterministic)
            if kind == "pipeline":
                self._nest(name, StepDocument(node, kind, step), component, depth)
                return
            take_keys(node, component)
        for ignored in ("name", "experiment_name"):  # a step has its key, and the pipeline's
            node.data.pop(ignored, None)
        self._steps[name] = StepDocument(node, kind, step)

    def _nest(self, name: str, outer: StepDocument, component: Document, depth: int) -> None:
        node = outer.document
        for section in ("inputs", "outputs"):
            component.graft((section,), node, (section,))
        scope = self._groups[name] = Scope(component, name + NESTING, self._findings)
        before = set(self._steps)
        self._expand(scope, depth + 1)
        for inner in (step for key, step in self._steps.items() if key not in before):
            if not outer.step.is_deterministic:
                inner.step = inner.step.replace(is_deterministic=False)
            if node.get("compute") and not inner.document.get("compute"):
                inner.document.graft(("compute",), node, ("compute",))

    def _check_name(self, name: str, flat: str, node: Document) -> None:
        if not _STEP_NAME.fullmatch(name):
            mended = re.sub(r"\W+", "_", name.lower(), flags=re.ASCII)[:40]
            self._findings.refuse(
                node.where(),
                f"A step's name has up to 100 lower-case letters, digits and _, and no digit "
                f"first. Call it '{mended if _STEP_NAME.fullmatch(mended) else 'step_' + mended}'.",
            )
        elif flat in self._steps or flat in self._groups:
            self._findings.refuse(node.where(), f"Two steps would be called {flat}. Rename one.")

    def _check_unused(self, scope: Scope) -> None:
        pipeline = scope.document
        for name in pipeline.names("inputs"):
            place = pipeline.place("inputs", name)
            if place.overridden and name not in scope.used_inputs:
                message = f"No step uses an input '{name}'."
                if match := nearest(name, scope.used_inputs):
                    self._findings.refuse(place.label, f"{message} Did you mean '{match}'?")
                else:
                    used = ", ".join(sorted(scope.used_inputs)) or "none"
                    self._findings.warn(place.label, f"{message} They use: {used}.")
        for name in pipeline.names("outputs") if not self._findings.refused else ():
            if name not in scope.writers:
                self._findings.warn(
                    pipeline.where("outputs", name),
                    f"No step writes '{name}'. Bind an output to ${{{{parent.outputs.{name}}}}}.",
                )

    def _writer(self, source: Source) -> Source:
        """The step behind a nested pipeline's output."""
        while source.step in self._groups and source.output in self._groups[source.step].writers:
            source = self._groups[source.step].writers[source.output]
        return source

    def _connect(self, node: Document) -> dict[str, str]:
        """Point the inputs at their writers. Returns where each step that it needs is named."""
        needs = {}
        for key in node.names("inputs"):
            at = ("inputs", key, "path")
            if not (named := Source.parse(str(node.get(*at)))):
                continue
            source, place = self._writer(named), node.place(*at)
            if source.step not in self._steps and source.step not in self._groups:
                continue  # its component is missing, which has been reported
            if (
                outputs := self._outputs_of(source.step)
            ) is not None and source.output not in outputs:
                remedy = suggest(source.output, outputs, f"It has: {', '.join(outputs) or 'none'}.")
                self._findings.refuse(
                    place.label, f"The step {source.step} has no output '{source.output}'. {remedy}"
                )
                continue
            node.put(at, str(source), place)
            needs[source.step] = place.label
            written = self._steps[source.step].document.get("outputs", source.output, "type")
            if written and not node.get("inputs", key, "type"):
                node.put(("inputs", key, "type"), written, place)
        return needs

    def _outputs_of(self, name: str) -> list[str] | None:
        """None where only Azure knows them."""
        if name in self._groups:
            return list(self._groups[name].writers)
        step = self._steps[name]
        return None if step.kind == "passed" else step.document.names("outputs")

    def _in_order(self, needs: dict[str, dict[str, str]]) -> list[str]:
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
        first, second = next(itertools.pairwise(cycle))
        self._findings.refuse(
            needs[second][first],
            f"These steps wait for each other: {' -> '.join(cycle)}. Remove one of the bindings.",
        )
        return list(needs)
