"""What `show` and `cost` estimate. An hour of t4 is $0.526, of nv24 $4.352 and of cpu $0.192."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from azure.ai.ml import load_job

import amlstack
from tests.sdk_requests import sdk_client
from tests.stand_in.cluster import Cluster

T4, NV24, CPU = 0.526, 4.352, 0.192
MAY = ("cost", "--month", "2024-05")
PIPELINE = """
    type: pipeline
    experiment_name: flow
    settings: {default_compute: azureml:cpu}
    jobs:
      prepare:
        command: echo a
        environment: {image: python}
        resources: {instance_count: 1}
      tune:
        type: sweep
        compute: azureml:t4
        trial:
          name: trial
          type: command
          command: echo ${{inputs.x}}
          inputs: {x: {type: integer}}
          distribution: {type: pytorch, process_count_per_instance: 1}
          environment: {image: python}
        resources: {instance_count: 2}
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [1, 2]}}
        objective: {goal: minimize, primary_metric: loss}
        limits: {max_total_trials: 2}
    """


def may(day, hour=0):
    """Return a time in May 2024, or beyond its edges in the months next to it."""
    return datetime(2024, 5, 1, tzinfo=UTC) + timedelta(days=day - 1, hours=hour)


def set_times(azure, name, start, end):
    times = {"startTimeUtc": start, "endTimeUtc": end}
    azure.service.history.times[name] = {key: at and at.isoformat() for key, at in times.items()}


def add_job(azure, name, start, hours=1, *, on="t4", nodes=1, status="Completed", **more):
    """Add a job as another tool would have left it. With `hours=None` it has no end."""
    cluster = azure.outputs["clusters"].get(on, {"name": on})["name"]
    properties = {
        "jobType": "Command",
        "status": status,
        "experimentName": "vision",
        "computeId": on and f"{azure.service.id}/computes/{cluster}",
        "resources": {"instanceCount": nodes},
    }
    azure.service.jobs[name] = {
        "name": name,
        "properties": properties | more,
        "systemData": {"createdAt": (start - timedelta(minutes=10)).isoformat()},
    }
    set_times(azure, name, start, None if hours is None else start + timedelta(hours=hours))


def move_to_may(azure):
    """Have every run, step and trial take the first hour of May 10."""
    for job in azure.service.jobs.values():
        job["systemData"]["createdAt"] = may(10).isoformat()
    for name in [*azure.service.jobs, *azure.service.history.children]:
        set_times(azure, name, may(10), may(10, 1))


def dollars(parts):
    return {name: part["estimated_usd"] for name, part in parts.items()}


def test_a_job_costs_its_nodes_times_its_hours(azure):
    add_job(azure, "a", may(3), 1.5, nodes=2)
    add_job(azure, "spot", may(3), on="nv24", status="Failed")
    assert azure.json("show", "a")["cost"] == {
        "estimated_usd": pytest.approx(3 * T4),
        "spot_usd": 0,
        "node_hours": 3,
        "is_final": True,
        "not_priced": {},
    }
    shown = azure.cli("show", "a").stdout
    assert "about $1.58, for 3.00 node hours (an estimate at list price, without idle" in shown
    assert "spot" not in shown
    assert "All of it is for spot nodes, counted at the" in azure.cli("show", "spot").stdout


def test_a_few_seconds_are_not_shown_as_no_hours(azure):
    add_job(azure, "brief", may(3), 0.004, on="nv24")
    assert "about $0.02, for under 0.01 node hours" in azure.cli("show", "brief").stdout
    assert "nv24     under 0.01     $0.02" in azure.cli(*MAY).stdout


def test_a_job_still_counts_once_delete_has_archived_it(azure):
    azure.project.job("command: echo\ncompute: t4")
    name = azure.submit()["name"]
    azure.service.jobs[name]["properties"]["status"] = "Completed"
    move_to_may(azure)
    azure.cli("delete", name, "--yes")
    assert azure.json("list")["jobs"] == []
    assert dollars(azure.json(*MAY)["by_job"]) == {name: T4}


def test_a_running_job_counts_until_now_and_one_without_nodes_is_free(azure):
    start = datetime.now(UTC) - timedelta(hours=2)
    add_job(azure, "running", start, None, status="Running")
    for name, status, end in (("queued", "Queued", None), ("given-up", "Canceled", start)):
        add_job(azure, name, start, status=status)
        set_times(azure, name, None, end)
    cost = azure.json("show", "running")["cost"]
    assert 2 <= cost["node_hours"] <= (datetime.now(UTC) - start) / timedelta(hours=1) + 1e-6
    assert "so far" in azure.cli("show", "running").stdout
    assert "nothing so far\n" in azure.cli("show", "queued").stdout
    assert "nothing\n" in azure.cli("show", "given-up").stdout


def test_what_has_no_price_is_listed_and_never_zero(azure):
    azure.outputs["clusters"]["cpu"]["size"]["usd_per_hour"] = None
    azure.provision(azure.outputs)
    add_job(azure, "gone", may(2), on="t4-old")
    add_job(azure, "no-price", may(2), on="cpu")
    add_job(azure, "any-size", may(2), on=None)
    add_job(azure, "odd-size", may(2), on=None, resources={"instanceType": "Standard_X1"})
    add_job(azure, "spark", may(2), on=None, jobType="Spark")
    add_job(azure, "no-times", may(2))
    set_times(azure, "no-times", None, None)
    add_job(azure, "silent", may(2), None, status="NotResponding")
    month = azure.json(*MAY)
    assert month["estimated_usd"] is None
    assert month["not_priced"] == {
        "gone": "t4-old is gone, or isn't among the clusters that are known.",
        "no-price": "No price is known for Standard_D4s_v3.",
        "any-size": "It names no cluster or size.",
        "odd-size": "No price is known for Standard_X1.",
        "spark": "Jobs of the type spark aren't priced.",
        "no-times": "Azure doesn't say how long it has run.",
        "silent": "Azure doesn't say how long it has run.",
    }
    assert "$" not in azure.cli(*MAY).stdout
    assert "not priced. t4-old is gone" in azure.cli("show", "gone").stdout

    sized = {
        "resources": {"instanceType": "standard_d4ds_v5"},
        "queueSettings": {"jobTier": "Spot"},
    }
    add_job(azure, "serverless", may(2), on=None, **sized)
    month = azure.json(*MAY)
    assert (month["estimated_usd"], month["spot_usd"]) == (0.226, 0.226)
    assert dollars(month["by_cluster"]) == {
        "serverless": 0.226,
        "cpu": None,
        "t4": None,
        "t4-old": None,
    }


def test_a_month_has_only_the_hours_within_it(azure):
    add_job(azure, "april", may(-5))
    add_job(azure, "first", may(1, -3), 5)
    add_job(azure, "archived", may(9), 10, on="cpu", nodes=2, isArchived=True)
    add_job(azure, "last", may(31, 23), 4, on="nv24", experimentName="text")
    add_job(azure, "june", may(33))
    month = azure.json(*MAY)
    assert dollars(month["by_job"]) == pytest.approx(
        {"first": 2 * T4, "archived": 20 * CPU, "last": NV24}
    )
    assert dollars(month["by_experiment"]) == pytest.approx(
        {"vision": 2 * T4 + 20 * CPU, "text": NV24}
    )
    assert list(month["by_cluster"]) == ["nv24", "cpu", "t4"]
    assert azure.cli(*MAY).stdout == (
        "Estimated cost of 3 job(s) on dev in 2024-05 (UTC): about $9.24, for 23.00 node hours\n"
        "\n"
        "EXPERIMENT  NODE HOURS  ESTIMATE\n"
        "vision           22.00     $4.89\n"
        "text              1.00     $4.35\n"
        "\n"
        "CLUSTER  NODE HOURS  ESTIMATE\n"
        "nv24           1.00     $4.35\n"
        "cpu           20.00     $3.84\n"
        "t4             2.00     $1.05\n"
        "\n"
        "$4.35 of it is for spot nodes, counted at the dedicated price. Spot is usually less.\n"
        "These are estimates at list price, without idle nodes, start-up, storage, discounts and "
        "regional prices.\n"
    )
    client = amlstack.Client(stack_outputs="dev.json")
    assert client.cost("2024-06").estimated_usd == pytest.approx(3 * NV24 + T4)
    assert "No job ran on dev" in azure.cli("cost").stdout


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", [True, False])
def test_a_pipeline_costs_its_steps_and_trials_and_a_reused_step_nothing(azure, tmp_path, wrapped):
    Cluster(azure.service, tmp_path / "nodes").orchestrator.wraps_sweep_steps = wrapped
    azure.project.write("job.yml", PIPELINE)
    first, second = (azure.json("submit", "job.yml")["name"] for _ in range(2))
    move_to_may(azure)
    run = azure.json("show", first)
    steps = {key: step["cost"] for key, step in run["children"].items()}
    assert dollars(steps) == pytest.approx({"prepare": CPU, "tune": 4 * T4})
    assert run["cost"]["estimated_usd"] == pytest.approx(CPU + 4 * T4)
    assert azure.json("show", second)["cost"]["estimated_usd"] == 0
    month = azure.json(*MAY)
    assert dollars(month["by_cluster"]) == pytest.approx({"cpu": CPU, "t4": 4 * T4})
    assert list(month["by_job"]) == [first]


def test_another_tools_pipeline_is_priced_by_what_was_sent_or_recorded(
    azure, monkeypatch, tmp_path
):
    azure.provision_described()
    azure.service.library.use_keys()
    cluster = Cluster(azure.service, tmp_path / "nodes")
    job = load_job(azure.project.write("theirs.yml", PIPELINE))
    name = sdk_client(azure, monkeypatch).jobs.create_or_update(job).name
    cluster.join()
    move_to_may(azure)
    run = azure.json("show", name)
    assert run["cost"]["estimated_usd"] == pytest.approx(CPU + 4 * T4)
    assert azure.json(*MAY)["estimated_usd"] == pytest.approx(CPU + 4 * T4)
    trial = run["children"]["tune"]["children"]["trial_0"]["name"]
    assert azure.json("show", trial)["cost"]["estimated_usd"] == pytest.approx(2 * T4)

    step = azure.service.history.children[run["children"]["prepare"]["name"]]
    step |= {"target": "nv24", "compute": {"instanceCount": 2}}
    assert dollars(azure.json(*MAY)["by_cluster"]) == pytest.approx(
        {"nv24": 2 * NV24, "t4": 4 * T4}
    )


def test_a_teams_workspace_is_priced_as_it_is_now(azure):
    azure.provision_existing()
    azure.connect()
    azure.service.fleet.add_cluster("new", "Standard_NC4as_T4_v3")
    for compute in ("new", "GPU-Cluster", "annas-notebook", "h200", "removed"):
        add_job(azure, f"on-{compute.lower()}", may(2), on=compute)
    result = azure.cli(*MAY, "--json")
    month = json.loads(result.stdout)
    assert month["estimated_usd"] == pytest.approx(T4 + NV24)
    assert month["not_priced"].keys() == {"on-annas-notebook", "on-h200", "on-removed"}
    assert "a compute instance" in month["not_priced"]["on-annas-notebook"]
    assert "pulumi" not in (result.stdout + result.stderr).lower()


def test_only_a_job_without_its_times_takes_a_request_and_old_ones_no_pages(azure):
    for number in range(60):
        add_job(azure, f"old{number}", may(-100, number))
    times = {"StartTimeUtc": "2024-05-02 10:00:00", "EndTimeUtc": "2024-05-02 11:00:00"}
    for number in range(10):
        add_job(azure, f"timed{number}", may(2), properties=times)
    add_job(azure, "untimed", may(3))
    add_job(azure, "later", may(40))
    assert azure.json(*MAY)["node_hours"] == 11
    assert [each.path.split("/")[-1] for each in azure.requests("/history/")] == ["untimed"]
    assert len(azure.requests("/jobs$")) == 16  # of two jobs each

    azure.service.jobs = dict(reversed(azure.service.jobs.items()))
    assert azure.json(*MAY)["node_hours"] == 11


def test_a_history_that_is_closed_leaves_the_job_unpriced(azure):
    add_job(azure, "closed", may(2))
    add_job(azure, "open", may(3))
    azure.fail("/runs/closed$", 403)
    month = azure.json(*MAY)
    assert (month["estimated_usd"], list(month["not_priced"])) == (T4, ["closed"])


def test_local_jobs_cost_nothing_and_a_month_must_be_one(azure):
    said = azure.cli("cost", stack=()).stderr
    assert "Local jobs cost nothing" in said
    assert "--stack dev" in said
    assert azure.json("cost", stack=())["estimated_usd"] == 0
    for month in ("May", "2024-13", "05-2024", "2024-05-01", ""):
        assert "isn't a month" in azure.cli("cost", "--month", month, status=2).stderr
    assert "hasn't begun" in azure.cli("cost", "--month", "2099-01", status=2).stderr
    assert azure.server.requests == []
