"""Fill in a step's bindings, which are its `${{parent...}}` expressions, from its pipeline."""

import re
from dataclasses import dataclass, field, replace

from jobs.findings import Findings, suggest
from jobs.spec.document import Document, KeyPath
from jobs.spec.job import UNBOUND
from jobs.spec.pipeline import Source

_BINDING = re.compile(r"\$\{\{\s*parent\.([^\s{}]*)\s*\}\}")
_LEGACY = re.compile(r"\$\{\{\s*((?:inputs|outputs|jobs)\.[\w.]+)\s*\}\}")
_MALFORMED = re.compile(
    r"[${]\{+\s*parent\.[\w.]+\s*\}*|\$\{\{\s*\w+\.(inputs|outputs|jobs)\.[\w.]+\s*\}*"
)
# An expression under one of these keys means the step's own inputs and outputs.
_INNER_KEYS = ("command", "component", "trial", "args", "task")
_FORMS = "${{parent.inputs.NAME}} or ${{parent.jobs.STEP.outputs.NAME}}"


@dataclass
class Scope:
    """The pipeline that `parent` means in its steps.

    For a nested pipeline, the document is its component, with its own bindings already filled in.
    """

    document: Document
    prefix: str  # what its steps' names start with in the flat pipeline
    findings: Findings
    used_inputs: set[str] = field(default_factory=set)
    writers: dict[str, Source] = field(default_factory=dict)  # by the name of the output

    def bind(self, name: str, node: Document) -> dict[str, str]:
        """Fill in a step's bindings, and return the pipeline input that each input is bound to."""
        bound = {}
        for key in node.names("inputs"):
            source = self._bind_input(node, key)
            if source:
                bound[key] = source
        for key in node.names("outputs"):
            self._bind_output(node, key, Source(self.prefix + name, key))
            for at, _ in list(node.texts("outputs", key)):
                self._fill_literals(node, at)
        for key in node.data.keys() - {"inputs", "outputs", *_INNER_KEYS}:
            for at, _ in list(node.texts(key)):
                self._fill_literals(node, at)
        return bound

    def _bind_input(self, node: Document, key: str) -> str | None:
        """Fill in one input, and return the name of the pipeline input that it takes, if any."""
        at: KeyPath = ("inputs", key)
        seen = []
        while True:  # An input may be bound to another step's input.
            text = _binding_text(node, at)
            names = self._parse_binding(node, at, text)
            match names:
                case ["jobs", step, "inputs", name] if names not in seen:
                    seen.append(names)
                    if not self._has(node, at, ("jobs",), step, "step"):
                        return None
                    if not self._has(node, at, ("jobs", step, "inputs"), name, f"input of {step}"):
                        return None
                    node.graft(at, self.document, ("jobs", step, "inputs", name))
                case ["jobs", step, "outputs", name] if re.fullmatch(r"\w+", name):
                    if self._has(node, at, ("jobs",), step, "step"):
                        path = str(Source(self.prefix + step, name))
                        node.put((*at, "path"), path, node.place(*at))
                    return None
                case ["inputs", name]:
                    return name if self._take_input(node, at, name) else None
                case None:
                    for below, _ in list(node.texts(*at)):
                        self._fill_literals(node, below)
                    return None
                case _:
                    self._refuse(node, at, f"{text} can't be the source of an input. Use {_FORMS}.")
                    return None

    def _take_input(self, node: Document, at: KeyPath, name: str) -> bool:
        """Copy one of the pipeline's inputs to a step, and return whether it exists."""
        if not self._has(node, at, ("inputs",), name, "input"):
            return False
        self.used_inputs.add(name)
        own = node.below(*at)
        node.graft(at, self.document, ("inputs", name))
        if isinstance(node.get(*at), dict):  # The step may read the data in a mode of its own.
            for key in own.data.keys() - {"path", "value"}:
                node.graft((*at, key), own, (key,))
        return True

    def _bind_output(self, node: Document, key: str, writer: Source) -> None:
        """Record the step as the writer of the pipeline output that it is bound to, if any."""
        at: KeyPath = ("outputs", key)
        text = _binding_text(node, at)
        match self._parse_binding(node, at, text):
            case None:
                return
            case ["outputs", name]:
                if not self._has(node, at, ("outputs",), name, "output"):
                    return
            case _:
                self._refuse(
                    node, at, f"An output can't be {text}. Use ${{{{parent.outputs.NAME}}}}."
                )
                return
        first = self.writers.setdefault(name, writer)
        if first != writer:
            self.findings.warn(
                node.where(*at),
                f"{first.step} also writes the output '{name}', and the pipeline keeps only that "
                "step's. Give each an output of its own.",
            )
        own, outer = node.below(*at), self.document.below("outputs", name)
        own.data.pop("path", None)
        node.put(at, {}, node.place(*at))
        for settings in (outer, own):
            for setting in settings.data:
                node.graft((*at, setting), settings, (setting,))

    def _fill_literals(self, node: Document, at: KeyPath) -> None:
        """Replace the bindings in a text, such as `compute: ${{parent.inputs.cluster}}`."""
        text, place = node.get(*at), node.place(*at)
        typo = _MALFORMED.search(_BINDING.sub("", text))
        if typo:
            self._refuse(node, at, f"'{typo[0]}' isn't a complete binding. Write {_FORMS}.")
            return
        matches = list(_BINDING.finditer(text))
        if not matches:
            return
        filled = text
        for match in reversed(matches):
            section, _, name = match[1].partition(".")
            value = self.document.get("inputs", name) if section == "inputs" else None
            if section == "inputs" and not self._has(node, at, ("inputs",), name, "input"):
                return
            if not isinstance(value, str):
                self._refuse(
                    node,
                    at,
                    "Only a literal input, such as a number or a text, can be used here, and "
                    f"{match[0]} isn't one. Name such an input, or write the value itself.",
                )
                return
            self.used_inputs.add(name)
            if match[0] == text:
                filled = value  # It stays Unquoted if it was, so it can still become a number.
            else:
                filled = filled[: match.start()] + value + filled[match.end() :]
            given = self.document.place("inputs", name)
            if given.overridden:
                place = given
            else:
                place = replace(place, literals=(*place.literals, *given.literals))
        node.put(at, filled, place)

    def _parse_binding(self, node: Document, at: KeyPath, text: str) -> list[str] | None:
        """Return the names after `parent` if the whole text is one binding, or else None."""
        legacy = _LEGACY.fullmatch(text)
        if legacy:
            self.findings.refuse(
                node.where(*at),
                f"{text} needs `parent.` in front. Write ${{{{parent.{legacy[1]}}}}}.",
            )
        match = legacy or _BINDING.fullmatch(text)
        return match[1].split(".") if match else None

    def _has(self, node: Document, at: KeyPath, parent: KeyPath, name: str, what: str) -> bool:
        """Return whether the pipeline has `name` under `parent`, and refuse the binding if not."""
        names = self.document.names(*parent)
        if name not in names:
            remedy = suggest(name, names, f"It has: {', '.join(names) or 'none'}.")
            self._refuse(node, at, f"The pipeline has no {what} '{name}'. {remedy}")
        return name in names

    def _refuse(self, node: Document, at: KeyPath, message: str) -> None:
        """Refuse a binding and put a placeholder there, so that it is reported only once."""
        self.findings.refuse(node.where(*at), message)
        node.put(at, UNBOUND if at[0] == "inputs" and len(at) == 2 else None, node.place(*at))


def _binding_text(node: Document, at: KeyPath) -> str:
    """Return the text that may be a binding: the whole value, or its `path` or `value`."""
    forms = (node.get(*at), node.get(*at, "path"), node.get(*at, "value"))
    return next((form.strip() for form in forms if isinstance(form, str)), "")
