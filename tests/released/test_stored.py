"""What the release stored opens whole today. The release itself runs the jobs here."""

import pytest

pytestmark = pytest.mark.slow

COUNT = """
    import sys, mlflow, torch
    from amlstack_runtime.checkpoints import Checkpoints
    model = torch.nn.Linear(1, 1)
    model.bias.data.zero_()
    with Checkpoints(sys.argv[2], {"model": model}) as checkpoints:
        model.bias.data += 1
        checkpoints.save()
    mlflow.log_metric("starts", model.bias.item())
    sys.exit(model.bias.item() < 2)
    """
PIPELINE = """
    jobs:
      write:
        command: echo 1 > ${{outputs.rows}}/a
        outputs: {rows: }
        environment: {image: python}
      read:
        command: cat ${{inputs.rows}}/a
        inputs: {rows: "${{parent.jobs.write.outputs.rows}}"}
        environment: {image: python}
    """
SWEEP = """
    type: sweep
    sampling_algorithm: grid
    search_space: {x: {type: choice, values: [1, 2]}}
    objective: {goal: maximize, primary_metric: x}
    limits: {max_total_trials: 2}
    trial:
      command: python -c 'import mlflow, sys; mlflow.log_metric("x", int(sys.argv[1]))' ${{search_space.x}}
      environment: {image: python}
    """  # noqa: E501


def is_within(old, new):
    """A release may add keys, and changes none."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return old == new


def test_local_jobs_are_shown_reused_and_resumed(local, as_released):
    assert "--preempt-on" not in local.cli("submit", "--help", env=as_released).stdout
    local.write("src/count.py", COUNT)
    local.write("pipeline.yml", PIPELINE)
    local.write("sweep.yml", SWEEP)
    failed = local.json("submit", "src/count.py", "--output", "state", status=1, env=as_released)
    pipeline = local.json("submit", "pipeline.yml", env=as_released)
    sweep = local.json("submit", "sweep.yml", env=as_released)

    assert len(local.json("list")["jobs"]) == 3
    for job in (failed, pipeline, sweep):
        assert is_within(job, local.json("show", job["name"]))
    for again in (local.json("rerun", pipeline["name"]), local.json("submit", "pipeline.yml")):
        assert [step["reused"] for step in again["children"].values()] == [True, True]
    assert local.json("rerun", sweep["name"])["metrics"] == {"x": 2}
    assert local.json("rerun", failed["name"], "--resume")["metrics"] == {"starts": 2}


def test_plans_in_azure_are_rerun_and_keep_their_keys(azure, as_released_on_azure):
    azure.project.job("command: ls")
    azure.project.write("pipeline.yml", PIPELINE)
    for file in ("job.yml", "pipeline.yml"):
        flags = ("--stack-outputs", "dev.json", "--detach")
        old = azure.project.json("submit", file, *flags, env=as_released_on_azure)
        again = azure.json("rerun", old["name"], "--detach")
        submitted = azure.json("submit", file, "--detach")
        keys = {
            azure.service.jobs[run["name"]]["properties"]["properties"]["amlstack.plan"]
            for run in (old, again, submitted)
        }
        assert len(keys) == 1
        assert again["versions"] == old["versions"]
