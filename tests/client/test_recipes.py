"""The manual's commands for projects with no job file, taken from its pages."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from jobs.cli.main import main
from tests.project import REPOSITORY, read


def commands_in(text):
    blocks = "".join(re.findall(r"(?ms)^```bash\n(.*?)^```", text))
    return [shlex.split(line)[1:] for line in blocks.replace("\\\n", " ").splitlines()]


def recipe(project, example):
    """Copy an example to the project, and return the commands of its recipe."""
    shutil.copytree(REPOSITORY / "examples" / example, project.folder, dirs_exist_ok=True)
    sections = (REPOSITORY / "docs/recipes.md").read_text().split("\n## ")
    return commands_in(next(each for each in sections if f"`examples/{example}`" in each))


def rehearse(local, example):
    verb, *words = recipe(local, example)[0]
    done = local.cli(verb, "--json", "--strict", *words, env={"HF_HUB_OFFLINE": "1"})
    run = json.loads(done.stdout)
    return run, read(run, "user_logs/std_log_process_0.txt")


@pytest.mark.slow
def test_the_trainer_recipe_trains_on_two_nodes(local):
    run, log = rehearse(local, "huggingface")
    assert "2 process(es) trained to step 20." in log
    assert run["metrics"]["eval_loss"] > 0
    saved = {path.name for path in Path(run["dir"], "named-outputs/output_dir").iterdir()}
    assert {"checkpoint-10", "checkpoint-20", "model.safetensors"} <= saved


@pytest.mark.slow
def test_the_hydra_recipe_trains_on_two_nodes(local):
    run, log = rehearse(local, "hydra")
    assert "2 process(es) trained for 20 epochs." in log
    assert run["metrics"]["loss"] > 0
    assert "torch.optim.Adam" in read(run, "outputs/node_1/.hydra/config.yaml")
    assert Path(run["dir"], "named-outputs/model_dir/model.pt").exists()


@pytest.mark.parametrize(
    ("example", "passed"),
    [
        ("huggingface", "--learning_rate ${{search_space.learning_rate}}"),
        ("hydra", "optimizer.lr=${{search_space.optimizer_lr}}"),
    ],
)
def test_a_recipe_s_sweep_reaches_azure_with_no_warning(azure, example, passed):
    ((verb, *words),) = recipe(azure.project, example)[1:]
    at = words.index("--stack")
    words[at : at + 2] = ["--stack-outputs", "dev.json", "--detach", "--strict"]
    azure.cli(verb, *words, stack=())
    (job,) = azure.service.jobs.values()
    assert job["properties"]["trial"]["command"].endswith(passed)


@pytest.mark.parametrize("page", ["scripts.md", "sweeps.md"])
def test_a_page_s_commands_are_planned_with_no_warning(project, page):
    for name in ("train.py", "src/train.py"):
        project.write(name, "init_process_group()")
    project.write("train.sh", 'torchrun train.py "$@"')
    commands = commands_in((REPOSITORY / "docs" / page).read_text())
    assert {main([verb, "--dry-run", "--strict", *words]) for verb, *words in commands} == {0}
