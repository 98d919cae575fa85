from types import SimpleNamespace

import pytest

from jobs.findings import RefusedError
from jobs.plan.counts import on_nodes
from tests.project import PYTORCH


def counts(plan):
    return plan.job.nodes, plan.job.inputs["num_machines"], plan.job.inputs["num_processes"]


def test_the_built_in_jobs_have_one_command_line(project):
    assert project.plan(job="quickstart").job.command == project.plan(job="imagenette").job.command


def test_nodes_gives_the_plan_of_setting_each_count(project):
    four_gpus = SimpleNamespace(gpus_per_node=lambda job: 4)
    plan = project.plan(job="imagenette", nodes=3, hardware=four_gpus)
    assert counts(plan) == (3, "3", "12")
    pairs = ["inputs.num_machines=3", "inputs.num_processes=12", "resources.instance_count=3"]
    assert project.plan(*pairs, job="imagenette", hardware=four_gpus) == plan


@pytest.mark.parametrize(
    ("overrides", "nodes", "expected"),
    [
        ([], 1, (1, "1", "1")),
        (["resources.instance_count=4"], None, (4, "4", "4")),
        (["inputs.num_processes=4"], None, (2, "2", "4")),
        (["distribution.process_count_per_instance=2"], 3, (3, "3", "6")),
    ],
)
def test_counts_follow_unless_they_are_set(project, overrides, nodes, expected):
    assert counts(project.plan(*overrides, job="quickstart", nodes=nodes)) == expected


def test_a_users_job_keeps_its_processes_for_each_node(project):
    project.job("command: ls\ninputs: {num_machines: 1, num_processes: 4}", PYTORCH)
    assert counts(project.plan(nodes=2)) == (2, "2", "8")


def test_a_planned_job_moves_to_other_nodes_as_if_it_were_planned_for_them(project):
    plan = project.plan("inputs.num_processes=4", job="quickstart")
    assert on_nodes(plan, 3) == project.plan("inputs.num_processes=6", job="quickstart", nodes=3)
    with pytest.raises(RefusedError, match="Give 1 or more"):
        on_nodes(plan, 0)


def test_tensorflows_workers_follow(project):
    project.job("command: ls\ndistribution: {type: tensorflow, worker_count: 1}")
    assert project.plan(nodes=3).job.distribution.worker_count == 3


@pytest.mark.parametrize(
    ("overrides", "nodes", "message"),
    [
        (["inputs.num_machines=3"], None, "is 3, but the job has 2 nodes"),
        (["inputs.num_processes=3"], None, "2 nodes can't share evenly"),
        (["inputs.num_processes=0"], None, "2 nodes can't share evenly"),
        (["resources.instance_count=3"], 2, "gives another count"),
        ([], 0, "--nodes: error: resources.instance_count is 0"),
    ],
)
def test_counts_that_disagree_are_refused(project, overrides, nodes, message):
    (finding,) = project.findings(*overrides, job="quickstart", nodes=nodes)
    assert message in finding
