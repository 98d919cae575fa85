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
