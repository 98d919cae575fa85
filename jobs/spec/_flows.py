"""A prompt flow as a step's component: a `flow.dag.yaml`, or a run file that names one.

The flow's folder is the step's code. Its snapshot also gets a run file of ours, which is what the
SDK loads, so that nothing in the snapshot points outside it.
"""

from pathlib import Path
from typing import Any

from jobs.findings import Findings, RefusedError, refusal
from jobs.spec._azure_only import AzureOnlyJob
from jobs.spec.document import Document
from jobs.spec.job import Data
from jobs.spec.paths import label_of, locate
from jobs.spec.text import decode
from jobs.spec.yaml_reader import read_document

RUN_FILE = "amlstack-run.yaml"
COMPONENT_NAME = "amlstack_flow"
TOOLS_FILE = ".promptflow/flow.tools.json"
_FLOW_FILE = "flow.dag.yaml"
_SCHEMAS = "https://azuremlschemas.azureedge.net/promptflow/latest"
_FLOW_SCHEMA, _RUN_SCHEMA = f"{_SCHEMAS}/Flow.schema.json", f"{_SCHEMAS}/Run.schema.json"
_COMPONENT_KEYS = ("display_name", "description", "tags", "azureml")  # those that a flow may have


class FlowJob(AzureOnlyJob):
    """A step that runs a prompt flow, until that is registered in Azure as a component."""

    generated: dict[str, str] = {}  # the text of each file that we add to its snapshot

    @property
    def described(self) -> str:
        return "a prompt flow"

    def with_own_keys(self, data: dict[str, Any]) -> dict[str, Any]:
        return super().with_own_keys(data) | {"component": f"{self.code}/{RUN_FILE}"}

    def registered_as(self, component: str) -> AzureOnlyJob:
        """Return the same step, running this registered component in place of its own files."""
        step = self.replace(code=None, generated={}, rest=self.rest | {"component": component})
        return AzureOnlyJob.model_validate(step.to_data())


def is_flow(component: Document) -> bool:
    """Return whether a component's file is a prompt flow, or a run of one."""
    is_named_so = Path(component.place().source).name == _FLOW_FILE
    return is_named_so or component.get("$schema") in (_FLOW_SCHEMA, _RUN_SCHEMA)


def join_flow(node: Document, component: Document, file: Path, findings: Findings) -> None:
    """Give a step its flow's folder as `code`, and the files to add to that as `generated`."""
    import yaml  # This is the SDK's reader and writer, so the files keep their meaning.

    if component.get("$schema") == _RUN_SCHEMA:
        run, flow_file = _read_as_sdk(file), _flow_file_of(component, findings)
        flow = read_document(flow_file, findings, label_of(flow_file))
    elif component.get("$schema") == _FLOW_SCHEMA:
        run = {key: value for key, value in _read_as_sdk(file).items() if key in _COMPONENT_KEYS}
        flow, flow_file = component, file
    else:
        raise refusal(
            component.where(),
            "Azure won't recognise this file as a prompt flow. Start it with `$schema: "
            f"{_FLOW_SCHEMA}`.",
        )
    generated = {
        RUN_FILE: run | {"$schema": _RUN_SCHEMA, "name": COMPONENT_NAME, "flow": flow_file.name}
    }
    keys = _read_as_sdk(flow_file)
    if keys.pop("additional_includes", None):  # They become part of the snapshot.
        node.graft(("additional_includes",), flow, ("additional_includes",))
        generated[flow_file.name] = keys
    texts = {name: yaml.safe_dump(each, sort_keys=False) for name, each in generated.items()}
    place = node.place("component")
    del node.data["component"]
    node.put(("type",), "parallel", place)
    node.put(("code",), str(flow_file.parent), place)
    node.put(("generated",), texts, place)


def _flow_file_of(run: Document, findings: Findings) -> Path:
    """Return the flow that a run file names, by its file or by its folder."""
    named = run.get("flow")
    if not isinstance(named, str):
        raise refusal(run.where("flow"), "flow is missing. Name its folder, as in `flow: ./chat`.")
    path = locate(run, ("flow",), named, findings)
    if not path:
        raise RefusedError([])  # `locate` has reported it.
    return path / _FLOW_FILE if path.is_dir() else path


def _read_as_sdk(file: Path) -> Data:
    """Return the keys of a file that `read_document` has already held to our limits."""
    import yaml

    try:
        return dict(yaml.safe_load(decode(file.read_bytes())))
    except (yaml.YAMLError, ValueError) as error:
        problem = " ".join(str(error).split())
        raise refusal(
            label_of(file), f"This isn't valid YAML for Azure ({problem}). Fix it."
        ) from None
