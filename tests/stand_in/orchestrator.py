"""Run pipelines and sweeps from the requests alone, with Azure's rules of reuse."""

import itertools
import json
import math
import re
import uuid

from tests.stand_in.answers import now
from tests.stand_in.history import output_path

_UPSTREAM = re.compile(r"\$\{\{parent\.jobs\.(\w+)\.outputs\.(\w+)\}\}")
_PARENT_INPUT = re.compile(r"\$\{\{parent\.inputs\.(\w+)\}\}")
_PARENT_OUTPUT = re.compile(r"\$\{\{parent\.outputs\.(\w+)\}\}")


class Orchestrator:
    """Runs each step or trial through `run_command`, and records it in the run history.

    Each runner takes a run's name and its properties, and returns whether it succeeded.
    """

    # No recording shows whether a sweep step has its trials, or a sweep that has them.
    wraps_sweep_steps = True

    def __init__(self, service, run_command):
        self._service, self._history, self._run_command = service, service.history, run_command
        self._reusable = {}
        self.runners = {"Pipeline": self._run_pipeline, "Sweep": self._run_sweep}

    def _run_pipeline(self, name, pipeline):
        self._history.set_status(name, "Running")
        done = {}
        for key, node in pipeline["jobs"].items():
            needs = [step for step, _ in _UPSTREAM.findall(json.dumps(node))]
            is_ready = all(done.get(step, {}).get("status") == "Completed" for step in needs)
            if is_ready and not self._history.is_canceled(name):
                done[key] = self._run_step(name, pipeline, key, done)
        return all(done.get(key, {}).get("status") == "Completed" for key in pipeline["jobs"])

    def _run_step(self, parent, pipeline, key, done):
        node, settings = pipeline["jobs"][key], pipeline["settings"]
        component = self._service.asset(node.get("trial", node)["componentId"])["componentSpec"]
        inputs = {
            each: self._input(given, pipeline, done)
            for each, given in node.get("inputs", {}).items()
        }
        outputs = {
            each: {"jobOutputType": declared["type"]}
            | _output(node.get("outputs", {}).get(each, {}), pipeline)
            for each, declared in component.get("outputs", {}).items()
        }
        may_reuse = component["is_deterministic"] and not settings.get("force_rerun")
        signature = json.dumps([node | {"inputs": inputs}, outputs], sort_keys=True)
        name, display_name = str(uuid.uuid4()), node.get("display_name", key)
        earlier = self._reusable.get(signature) if may_reuse else None
        if earlier:
            flags = {"azureml.isreused": "true", "azureml.reusedrunid": earlier["runId"]}
            more = {"displayName": display_name, "status": "Completed", "properties": flags}
            return self._new_run(name, parent, **more) | {"outputs": earlier["outputs"]}
        default = self._service.library.default_datastore
        datastore = pipeline["properties"].get("azureml.defaultDataStoreName", default)
        distribution = node.get("distribution") or component.get("distribution")
        command = {
            "command": component["command"],
            "inputs": inputs,
            "outputs": {
                each: given | {"uri": output_path(each, given, datastore)}
                for each, given in outputs.items()
            },
            "environmentVariables": node.get("environment_variables", {}),
            "resources": {"instanceCount": node["resources"]["instance_count"]},
            **({"codeId": component["code"]} if "code" in component else {}),
            **({"distribution": distribution} if distribution else {}),
        }
        run = self._new_run(name, parent, displayName=display_name)
        if node["type"] == "sweep":
            self._history.run_to_end(name, lambda: self._run_sweep_step(run, node, command))
        else:
            self._history.run_to_end(name, lambda: self._execute(run, command))
        if may_reuse and run["status"] == "Completed":
            self._reusable[signature] = run
        return run

    def _input(self, given, pipeline, done):
        """Return a step's input, with a binding replaced by what it refers to."""
        match = _UPSTREAM.fullmatch(given.get("value", ""))
        if match:
            asset = done[match[1]]["outputs"][match[2]]["assetId"]
            return {"uri": self._history.output_uris[asset]}
        match = _PARENT_INPUT.fullmatch(given.get("value", ""))
        return pipeline["inputs"][match[1]] if match else given

    def _run_sweep(self, name, sweep):
        space = {key: _values_of(*each) for key, each in sweep["searchSpace"].items()}
        outputs = {key: given for key, given in sweep["outputs"].items() if key != "default"}
        command = sweep["trial"] | {"inputs": sweep["inputs"], "outputs": outputs}
        objective = sweep["objective"]
        return self._run_trials(name, command, space, objective["primaryMetric"], objective["goal"])

    def _run_sweep_step(self, step, node, command):
        space = {key: each["values"] for key, each in node["search_space"].items()}
        metric, goal = node["objective"]["primary_metric"], node["objective"]["goal"]

        def run_trials(name):
            best = self._run_trials(name, command, space, metric, goal)
            step["outputs"] = best["outputs"] if best else {}
            return best

        if not self.wraps_sweep_steps:
            return run_trials(step["runId"])
        self._history.set_status(step["runId"], "Running")
        sweep = self._new_run(f"HD_{uuid.uuid4()}", step["runId"])
        self._history.run_to_end(sweep["runId"], lambda: run_trials(sweep["runId"]))
        return sweep["status"] == "Completed"

    def _run_trials(self, name, command, space, metric, goal):
        """Run each point of a grid, and return the best trial's run if any has completed."""
        history, scores = self._history, {}
        sweep = history.record(name)
        history.set_status(name, "Running")
        inherited = dict(sweep.get("properties", {}))
        for number, drawn in enumerate(itertools.product(*space.values())):
            if history.is_canceled(name):
                break
            trial, parameters = f"{name}_{number}", dict(zip(space, drawn, strict=True))
            sweep["tags"] = sweep.get("tags", {}) | {f"_aml_system_{trial}": json.dumps(parameters)}
            run = self._new_run(trial, name, properties=inherited)
            self._run_trial(run, command, parameters)
            if run["status"] == "Completed":
                scores[trial] = history.metrics.get(trial, {}).get(metric)
        if not scores:
            return None
        ranked = {trial: score for trial, score in scores.items() if score is not None}
        if not ranked:  # Without a database for MLflow, the first trial stands for the best.
            ranked = dict.fromkeys(scores, 0)
        best = (max if goal.lower() == "maximize" else min)(ranked, key=ranked.get)
        sweep["properties"] = inherited | {"best_child_run_id": best}
        return history.children[best]

    def _run_trial(self, run, command, parameters):
        """Run a trial. A sweep job's command names the search space, and a step's its inputs."""
        drawn = {key: {"value": value} for key, value in parameters.items()}
        line = command["command"].replace("${{search_space.", "${{inputs.")
        command = command | {"command": line, "inputs": command["inputs"] | drawn}
        self._history.run_to_end(run["runId"], lambda: self._execute(run, command))

    def _new_run(self, name, parent, **more):
        run = {"runId": name, "parentRunId": parent, "status": "Starting", "createdUtc": now()}
        run |= more
        self._history.executing.add(name)
        self._history.children[name] = run
        return run

    def _execute(self, run, command):
        """Run a step's or a trial's command. Only one that succeeds gets assets for its outputs."""
        name, assets = run["runId"], {}
        outputs, datastore = command["outputs"], self._service.library.default_datastore
        paths = {key: output_path(key, given, datastore) for key, given in outputs.items()}
        self._history.output_paths[name] = paths
        if not self._run_command(name, command):
            return False
        for key, output in command["outputs"].items():
            is_model = output.get("jobOutputType", "").endswith("_model")
            kind = "models" if is_model else "data"
            asset = f"azureml://locations/l/workspaces/w/{kind}/{name}_{key}/versions/1"
            assets[key] = {"assetId": asset, "type": "CustomModel" if is_model else "UriFolder"}
            self._history.output_uris[asset] = paths[key].replace("${{name}}", name)
            if is_model and output.get("assetName"):
                versions = self._service.assets.setdefault(("models", output["assetName"]), {})
                version = output.get("assetVersion") or str(len(versions) + 1)
                versions[version] = {"modelUri": self._history.output_uris[asset]}
        run["outputs"] = assets
        return True


def _output(given, pipeline):
    match = _PARENT_OUTPUT.fullmatch(given.get("value", ""))
    return pipeline["outputs"][match[1]] if match else given


def _values_of(kind, arguments):
    """Return a choice's values, or in place of a random draw the middle of a range."""
    if kind == "choice":
        return arguments[0]
    middle = (arguments[0] + arguments[1]) / 2
    return [{"uniform": float, "loguniform": math.exp}[kind](middle)]
