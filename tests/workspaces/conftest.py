import pytest


@pytest.fixture
def team(azure):
    """The stand-in with a team's own workspace, whose user has a role only on that."""
    azure.provision_existing()
    azure.project.write("train.py", "import torch.distributed as d\nd.init_process_group()\n")
    azure.project.job("command: ls")
    return azure
