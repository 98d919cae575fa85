"""A sweep's trials on Azure, which inherit its properties and have their parameters in its tags."""

import json
from pathlib import Path

import pytest

from tests.stand_in.cluster import Cluster

SWEEP = """
    type: sweep
    trial:
      command: echo drew ${{search_space.x}}
      environment: {image: python}
      distribution: {type: pytorch}
      resources: {instance_count: 2}
    sampling_algorithm: grid
    search_space: {x: {type: choice, values: [5, 3]}}
    objective: {goal: minimize, primary_metric: loss}
    limits: {max_total_trials: 9}
    """
PIPELINE = """
    experiment_name: tuning
    outputs: {model: }
    jobs:
      prepare:
        command: echo rows > ${{outputs.rows}}/rows
        outputs: {rows: }
        environment: {image: python}
      tune:
        type: sweep
        trial:
          command: echo $(cat ${{inputs.rows}}/rows) ${{inputs.x}} | tee ${{outputs.model}}/x
          inputs: {x: {type: integer}, rows: {type: uri_folder}}
          outputs: {model: {type: uri_folder}}
          environment: {image: python}
        inputs: {rows: "${{parent.jobs.prepare.outputs.rows}}"}
        outputs: {model: "${{parent.outputs.model}}"}
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [5, 3]}}
        objective: {goal: minimize, primary_metric: loss}
        limits: {max_total_trials: 9}
    """


@pytest.fixture
def sweep(azure):
    """A sweep with two trials that have completed, for which no cluster ran."""
    azure.project.write("job.yml", SWEEP)
    job = azure.submit()
    properties = job["properties"]
    for number, x in enumerate([5, 3]):
        name = f"{job['name']}_{number}"
        properties.setdefault("tags", {})[f"_aml_system_{name}"] = json.dumps({"x": x})
        azure.service.history.children[name] = {
            "runId": name,
            "parentRunId": job["name"],
            "status": "Completed",
            "properties": properties["properties"],
        }
    return job


def move_parameters_to_the_trials(azure, sweep):
    for name, run in azure.service.history.children.items():
        run["tags"] = {"hyperparameters": sweep["properties"]["tags"].pop(f"_aml_system_{name}")}


def report_trials_as_jobs(azure, sweep):
    """No recording shows whether Resource Manager has a trial's properties. Here it has."""

    def as_job(reply):
        inherited = {"properties": sweep["properties"]["properties"]}
        return reply | {"properties": {"jobType": "Command", "status": "Completed", **inherited}}

    for run in azure.service.history.children.values():
        run["createdUtc"] = sweep["systemData"]["createdAt"]
    azure.service.alter_replies(r"GET .*/jobs/.*_\d$", as_job)


@pytest.mark.parametrize("change", [None, move_parameters_to_the_trials, report_trials_as_jobs])
def test_a_trial_is_compared_and_rerun_as_one_job(azure, sweep, change):
    if change:
        change(azure, sweep)
    run = azure.json("show", sweep["name"])
    assert [trial["parameters"] for trial in run["children"].values()] == [{"x": "5"}, {"x": "3"}]
    first, second = (trial["name"] for trial in run["children"].values())
    assert azure.json("compare", first, second)["settings"] == {"inputs.x": ["5", "3"]}

    again = azure.json("rerun", second, "--detach")
    sent = azure.service.jobs[again["name"]]["properties"]
    assert (sent["jobType"], sent["inputs"]["x"]["value"], again["nodes"]) == ("Command", "3", 2)
    assert azure.json("compare", second, again["name"])["settings"] == {}


def test_a_trial_whose_parameters_are_unknown_is_not_rerun(azure, sweep):
    sweep["properties"]["tags"] = {}
    said = azure.cli("rerun", f"{sweep['name']}_0", "--detach", status=2).stderr
    assert "doesn't say which values this trial drew" in said


def test_another_tools_sweep_and_its_trials_have_their_node_count(azure, sweep):
    sweep["properties"]["properties"].clear()
    sweep["properties"]["tags"] = {}
    run = azure.json("show", sweep["name"])
    assert [run["nodes"], *(trial["nodes"] for trial in run["children"].values())] == [2, 2, 2]
    assert azure.json("list")["jobs"][0]["nodes"] == 2


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.slow
def test_a_sweep_step_has_trials_that_are_compared_and_rerun(azure, tmp_path, wrapped):
    Cluster(azure.service, tmp_path / "nodes").orchestrator.wraps_sweep_steps = wrapped
    azure.project.write("job.yml", PIPELINE)
    azure.cli("submit", "job.yml")
    pipeline = azure.json("submit", "job.yml")
    tune = pipeline["children"]["tune"]
    assert (tune["reused"], tune["best"]) == (True, "trial_0")
    assert [trial["parameters"] for trial in tune["children"].values()] == [{"x": "5"}, {"x": "3"}]
    first, second = (trial["name"] for trial in tune["children"].values())
    assert azure.json("compare", first, second)["settings"] == {"inputs.x": ["5", "3"]}
    azure.cli("download", pipeline["name"], "-p", "out")
    assert Path("out/named-outputs/model/x").read_text() == "rows 5\n"

    result = azure.cli("rerun", second, "--json")
    again = json.loads(result.stdout)
    assert (again["type"], again["experiment_name"]) == ("command", "tuning")
    assert "rows 3\n" in result.stderr
    alone = azure.json("rerun", tune["name"])
    assert (alone["type"], len(alone["children"])) == ("sweep", 2)


def test_azure_draws_between_the_bounds_that_were_typed(azure, python_310, tmp_path):
    Cluster(azure.service, tmp_path / "nodes", python_310.parent)
    flags = ("--command", "echo", "--sweep", "lr=loguniform(1e-5,1e-3)", "--minimize", "loss")

    azure.cli("submit", *flags)

    (log,) = (tmp_path / "nodes").glob("*/user_logs/*")
    assert float(log.read_text().removeprefix("--lr")) == pytest.approx(1e-4)
