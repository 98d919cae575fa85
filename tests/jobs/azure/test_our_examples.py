"""The examples as they stand, on their way to Azure. tests/examples runs them."""

import pytest

from tests.project import REPOSITORY


@pytest.mark.parametrize(("name", "nodes"), [("mxnet", 4), ("horovod", 2)])
def test_an_mpi_example_arrives_with_its_conda_file_and_the_runtime(azure, name, nodes):
    example = REPOSITORY / "examples" / name
    sent = azure.submit(job=example / "job.yml")["properties"]
    assert sent["distribution"] == {"distributionType": "Mpi", "processCountPerInstance": 1}
    assert sent["resources"]["instanceCount"] == nodes
    environment = azure.service.asset(sent["environmentId"])
    assert "openmpi" in environment["image"]
    assert f"{name}==" in environment["condaFile"]
    code = azure.storage.files(azure.service.asset(sent["codeId"])["codeUri"])
    assert {"train.py", "amlstack_runtime/topology.py"} <= code.keys()


@pytest.mark.parametrize(
    ("name", "step", "distribution"),
    [("tensorflow", "train", "tensorflow"), ("spark", "summarise", "pytorch")],
)
def test_a_pipelines_step_arrives_on_two_nodes_with_its_conda_file(azure, name, step, distribution):
    jobs = azure.submit(job=REPOSITORY / "examples" / name / "pipeline.yml")["properties"]["jobs"]
    assert jobs[step]["distribution"]["distribution_type"].lower() == distribution
    assert jobs[step]["resources"]["instance_count"] == 2
    component = azure.service.asset(jobs[step]["componentId"])["componentSpec"]
    environment = azure.service.asset(component["environment"].removeprefix("azureml:"))
    assert f"{name}==" in environment["condaFile"]
