"""Turn a pipeline's document into a flat list of steps, each with the document of one job."""

import graphlib
import itertools
import re
from dataclasses import dataclass

from jobs.findings import Findings, RefusedError, nearest, refusal, suggest
from jobs.spec._azure_only import AZURE_ONLY_TYPES, move_automl_data_to_inputs
from jobs.spec._loaders import LOADERS, Loader, loader_for_step
from jobs.spec.bindings import Scope
from jobs.spec.components import ComponentFiles, is_registered, read_flag
from jobs.spec.document import Document
from jobs.spec.known_keys import conform
from jobs.spec.pipeline import NESTING, Source, Step

MAX_STEPS, MAX_NESTING = 1000, 10
TYPES = ("command", "sweep", "pipeline", *AZURE_ONLY_TYPES)
_STEP_NAME = re.compile(r"[a-z_][a-z0-9_]{0,99}")


@dataclass
class StepDocument:
    """A step of the flat pipeline, with its bindings filled in, that is ready to be loaded."""

    document: Document
    kind: str  # the `kind` of the loader that makes its job
    step: Step

    @property
    def loader(self) -> Loader:
        return LOADERS[self.kind]


def take_type(document: Document, findings: Findings, implied: str) -> str:
    """Check a document's `type`, write it back in lower case, and return it.

    `implied` is used where the type is missing or unknown.
    """
    given = document.get("type")
    kind = str(given or implied).strip().lower()
    if kind not in TYPES:
        remedy = suggest(kind, TYPES, f"Use one of {', '.join(TYPES)}.")
        findings.refuse(document.where("type"), f"type can't be '{given}'. {remedy}")
        kind = implied
    document.data["type"] = kind
    if kind == "automl":
        move_automl_data_to_inputs(document)
    return kind


def has_steps(document: Document) -> bool:
    """Return whether this is a pipeline whose steps we can read, unlike a registered one."""
    return document.get("type") == "pipeline" and not is_registered(document.get("component"))


class Flattener:
    """Reads a pipeline's steps, and replaces each nested pipeline with the steps inside it."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._files = findings, ComponentFiles(findings)
        self._steps: dict[str, StepDocument] = {}
        self._nested: dict[str, Scope] = {}  # the nested pipelines, by their flat names
        self._nodes_seen = 0

    def flatten(self, pipeline: Document) -> tuple[dict[str, StepDocument], dict[str, Source]]:
        """Return the steps in an order that can run, and the writer of each pipeline output."""
        scope = Scope(pipeline, "", self._findings)
        self._expand(scope, depth=0)
        self._check_unused(scope)
        needs = {}
        for name, step in self._steps.items():
            with self._findings.in_step(name):
                needs[name] = self._connect(step.document)
        outputs = self._pipeline_outputs(scope)
        return {name: self._steps[name] for name in self._in_order(needs)}, outputs

    def join_component(
        self, node: Document, written: Document, key: str, table: str
    ) -> Document | None:
        """Read a node's component, connect the two, and return it if it can be found."""
        return self._files.join(node, written, key, table)

    def _expand(self, scope: Scope, depth: int) -> None:
        """Add the steps of one pipeline, which may be a nested one."""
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
            with self._findings.in_step(flat):
                self._add_node(scope, name, node, depth)

    def _add_node(self, scope: Scope, name: str, node: Document, depth: int) -> None:
        """Add one entry of a pipeline's `jobs`, which is a step or a nested pipeline."""
        take_type(node, self._findings, "command")
        bound = scope.bind(name, node)
        flat, written = scope.prefix + name, scope.document.below("jobs", name)
        try:
            if has_steps(node):
                self._add_pipeline(flat, node, written, depth)
            else:
                # Only the outermost pipeline's inputs remain in the flat pipeline.
                self._add_step(flat, node, written, bound={} if depth else bound)
        except RefusedError as refused:  # A component's file can't be read.
            if self._nodes_seen > MAX_STEPS or depth:
                raise
            self._findings.extend(refused.findings)

    def _add_step(
        self, name: str, node: Document, written: Document, bound: dict[str, str]
    ) -> None:
        loader = loader_for_step(node, self._files, self._findings)
        step = loader.prepare_step(node, written, self._files, self._findings)
        if step:
            self._steps[name] = StepDocument(node, loader.kind, step.replace(bound=bound))

    def _add_pipeline(self, name: str, node: Document, written: Document, depth: int) -> None:
        """Add a nested pipeline's steps, which inherit its compute and `is_deterministic`."""
        conform(node, self._findings, "pipeline_step")
        component = self.join_component(node, written, "component", "pipeline_component")
        if not component:
            return
        is_deterministic = read_flag(component, "is_deterministic", self._findings, default=True)
        for section in ("inputs", "outputs"):
            component.graft((section,), node, (section,))
        scope = self._nested[name] = Scope(component, name + NESTING, self._findings)
        before = set(self._steps)
        self._expand(scope, depth + 1)
        for inner in (step for key, step in self._steps.items() if key not in before):
            if not is_deterministic:
                inner.step = inner.step.replace(is_deterministic=False)
            if node.get("compute") and not inner.document.get("compute"):
                inner.document.graft(("compute",), node, ("compute",))

    def _check_name(self, name: str, flat: str, node: Document) -> None:
        if not _STEP_NAME.fullmatch(name):
            fixed = re.sub(r"\W+", "_", name.lower(), flags=re.ASCII)[:40]
            self._findings.refuse(
                node.where(),
                "A step's name has up to 100 lower-case letters, digits and _, and doesn't start "
                "with a digit. Call it "
                f"'{fixed if _STEP_NAME.fullmatch(fixed) else 'step_' + fixed}'.",
            )
        elif flat in self._steps or flat in self._nested:
            self._findings.refuse(node.where(), f"Two steps would be called {flat}. Rename one.")

    def _check_unused(self, scope: Scope) -> None:
        """Report overridden inputs that no step reads, and outputs that no step writes."""
        pipeline = scope.document
        for name in pipeline.names("inputs"):
            place = pipeline.place("inputs", name)
            if place.overridden and name not in scope.used_inputs:
                message = f"No step uses an input '{name}'."
                match = nearest(name, scope.used_inputs)
                if match:
                    self._findings.refuse(place.label, f"{message} Did you mean '{match}'?")
                else:
                    used = ", ".join(sorted(scope.used_inputs)) or "none"
                    self._findings.warn(place.label, f"{message} They use: {used}.")
        if self._findings.refused:
            return  # A refused step or binding may be the writer.
        for name in pipeline.names("outputs"):
            if name not in scope.writers:
                self._findings.warn(
                    pipeline.where("outputs", name),
                    f"No step writes '{name}'. Bind an output to ${{{{parent.outputs.{name}}}}}.",
                )

    def _pipeline_outputs(self, scope: Scope) -> dict[str, Source]:
        """Return the writer of each of the pipeline's outputs that a step really writes."""
        outputs = {}
        for key, source in scope.writers.items():
            writer = self._writer(source)
            if writer.step in self._nested:
                self._findings.warn(
                    scope.document.where("outputs", key),
                    f"No step inside {writer.step} writes '{writer.output}'. Bind an output of "
                    "one of its steps to it.",
                )
            elif writer.step in self._steps:
                # An output that the step's component lacks has been reported, and left out.
                declared = self._outputs_of(writer.step)
                if declared is None or writer.output in declared:
                    outputs[key] = writer
        return outputs

    def _writer(self, source: Source) -> Source:
        """Follow a nested pipeline's output to the step inside that writes it."""
        while source.step in self._nested and source.output in self._nested[source.step].writers:
            source = self._nested[source.step].writers[source.output]
        return source

    def _connect(self, node: Document) -> dict[str, str]:
        """Point a step's inputs at their writers, and return where it names each of them."""
        needs = {}
        for key in node.names("inputs"):
            at = ("inputs", key, "path")
            named = Source.parse(str(node.get(*at)))
            if not named:
                continue
            source, place = self._writer(named), node.place(*at)
            if source.step not in self._steps and source.step not in self._nested:
                continue  # Its component is missing, which has been reported.
            outputs = self._outputs_of(source.step)
            if outputs is not None and source.output not in outputs:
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
        """Return the names of a step's outputs, or None if only Azure knows them."""
        if name in self._nested:
            return list(self._nested[name].writers)
        step = self._steps[name]
        return step.loader.outputs(step.document)

    def _in_order(self, needs: dict[str, dict[str, str]]) -> list[str]:
        """Return the steps' names, each after those that it needs, and refuse a cycle."""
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
