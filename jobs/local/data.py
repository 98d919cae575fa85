"""On the local stack, `azureml:NAME` inputs are the assets that the dev stack declares."""

from pathlib import Path

from infra.outputs import AssetOutput
from jobs.data.assets import Assets
from jobs.shipped import PROJECT_FOLDER
from jobs.stacks.project import project_folder, read_stack_file


def dev_assets() -> Assets:
    """Those of the project around the current folder, or else amlstack's own."""
    for folder in (project_folder() or Path.cwd(), PROJECT_FOLDER):
        if (folder / "Pulumi.dev.yaml").is_file():
            declared = read_stack_file("dev", folder, only="data_assets").config.data_assets
            described = {
                name: AssetOutput.describing(each, name) for name, each in declared.items()
            }
            return Assets(described, folder)
    return Assets({}, Path.cwd())
