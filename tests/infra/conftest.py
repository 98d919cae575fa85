import pytest

from tests.infra.mocked import deploy, stack_file


@pytest.fixture(scope="session")
def dev():
    return deploy(stack_file("dev"))


@pytest.fixture(scope="session")
def prod():
    return deploy(stack_file("prod"), "prod")
