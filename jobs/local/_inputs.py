"""Give a local job the inputs that it names as `azureml:NAME`: declared data, and models."""

import functools
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from jobs.data._models import ModelVersion, as_model_input, is_model_type
from jobs.data.assets import Assets, AssetVersion
from jobs.data.cache import materialise
from jobs.findings import Findings
from jobs.local._tracking.models import LocalModels, has_changed
from jobs.plan._command.values import pasted_text
from jobs.plan.plan import Plan
from jobs.plan.planner import Draft
from jobs.plan.references import Reference
from jobs.progress import Progress
from jobs.spec.job import BaseJob, DataInput


class RegisteredInputs:
    """Finds the assets of one operation, so that `@latest` means the same in all of its steps.

    `declared` returns the stack's data assets. It is called only for a job that names some asset,
    so that a mistake in the stack's file refuses no other job.
    """

    def __init__(self, home: Path, declared: Callable[[], Assets], progress: Progress) -> None:
        self._home, self._progress = home, progress
        self._declared = functools.cache(declared)
        self._models = LocalModels(home, self._declared)
        self._find_model = functools.cache(self._models.find)

    def pin(self, draft: Draft, findings: Findings) -> Draft:
        """Return the draft with each asset that this machine has at its exact version."""
        inputs = dict(draft.job.inputs)
        for key, data in draft.job.data_inputs.items():
            where = draft.document.where("inputs", key, "path")
            inputs[key] = self._pin_model(data, where, findings)
        draft = draft.with_job(inputs=inputs)
        return self._declared().pin(draft, findings) if self._data_of(draft.job) else draft

    def fetchable(self, job: BaseJob) -> Collection[str]:
        """Return the keys of the inputs that name an asset which this machine has or can fetch."""
        return {*self._data_of(job), *self._models_of(job)}

    def only_in_azure(self, job: BaseJob) -> dict[str, AssetVersion]:
        """Return the asset of each input that is declared with its bytes in a datastore."""
        return {key: each for key, each in self._declared_in(job) if not each.declared.source}

    def with_local_paths(self, plan: Plan) -> Plan:
        """Fetch the assets that the job names, and return the plan with their local paths."""
        paths = {key: model.path for key, model in self._models_of(plan.job).items()}
        for key, asset in self._data_of(plan.job).items():
            paths[key] = str(materialise(asset, self._home, self._progress))
        located = {key: plan.job.data_inputs[key].replace(path=path) for key, path in paths.items()}
        return plan.with_job(inputs=plan.job.inputs | located)

    def _pin_model(self, data: DataInput, where: str, findings: Findings) -> DataInput:
        """Return an input at its model's version, or as it is if it names no local model."""
        reference = self._as_model(data)
        if not reference:
            return data
        model = self._find_model(reference)
        if not model:
            return self._without_model(data, reference, where, findings)
        pinned = reference.at(model.version)
        if not Path(model.path).exists():
            findings.refuse(
                where, f"The files of {pinned} are no longer at {model.path}. Register it again."
            )
        elif has_changed(model):
            findings.warn(
                where,
                f"The files of {pinned} in {model.path} have changed since it was registered. "
                "Register it again, and make sure that no job writes to its inputs.",
            )
        return as_model_input(data, pinned, model.type, where, findings)

    def _without_model(
        self, data: DataInput, reference: Reference, where: str, findings: Findings
    ) -> DataInput:
        """Return an input whose model isn't here. Declared data of its name may stand in for it."""
        versions = self._models.all_versions(reference.name)
        if versions:
            findings.note(where, f"The latest local version of {reference.name} is {versions[-1]}.")
        elif self._models.has_data(reference.name):
            return data.replace(type=None)
        return data

    def _as_model(self, data: DataInput) -> Reference | None:
        """Return an input's reference if it can mean a local model.

        As on Azure, a name is that of the data asset where there is one, unless the type says
        otherwise. An input in `direct` mode gets only the reference itself.
        """
        reference = Reference.parse(data.path)
        if not reference or reference.registry or pasted_text(data) is not None:
            return None
        is_data = not is_model_type(data.type) and reference.name in self._declared().declared
        return None if is_data else reference

    def _models_of(self, job: BaseJob) -> dict[str, ModelVersion]:
        references = {key: self._as_model(data) for key, data in job.data_inputs.items()}
        found = {key: self._find_model(each) for key, each in references.items() if each}
        return {key: model for key, model in found.items() if model}

    def _data_of(self, job: BaseJob) -> dict[str, AssetVersion]:
        """Return the asset of each input that we can fetch, because its source is declared."""
        return {key: asset for key, asset in self._declared_in(job) if asset.declared.source}

    def _declared_in(self, job: BaseJob) -> Iterable[tuple[str, AssetVersion]]:
        inputs = job.data_inputs.values()
        if not any(Reference.parse(each.path) and not is_model_type(each.type) for each in inputs):
            return ()
        return self._declared().used_by(job)
