"""How data, outputs and swept values are spelt for each kind of parser."""

import json
import subprocess

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from jobs.spec.expressions import substitute

HYDRA = "import hydra\n@hydra.main(config_path='conf')\ndef main(config): pass\n"
CONFIGURATOR = """
    import sys
    for arg in sys.argv[1:]:
        assert arg.startswith("--")
        key, value = arg.split("=")
    """
SPELT = {"space": "--out P", "equals": "--out=P", "plain": "out=P", "hydra": "out='P'"}


def received(job, path="P", **values):
    """Return the arguments that a shell makes of the end of a job's command."""
    texts = {key: value for key, value in job.inputs.items() if isinstance(value, str)} | values
    line = substitute(job.command.partition("train.py ")[2], lambda s: texts.get(s.name, path))
    command = ["bash", "-c", f"printf '%s\\n' {line}"]
    done = subprocess.run(command, env=job.environment_variables, capture_output=True, check=True)
    return done.stdout.decode().splitlines()


@pytest.mark.parametrize(
    ("source", "style"),
    [
        (HYDRA, "hydra"),
        ("from hydra import main as go\n@go()\ndef run(config): pass", "hydra"),
        ("from app import main\nmain()", "hydra"),
        ("from app import helper\nhelper()", "space"),
        (f"{HYDRA}import argparse\nargparse.ArgumentParser().parse_known_args()", "space"),
        ("# @hydra.main()\nimport hydra\nhydra.utils.instantiate({})", "space"),
        (CONFIGURATOR, "equals"),
        ("exec(open('configurator.py').read())", "equals"),
        ("import configurator", "equals"),
        ("import sys, configurator\nprint(sys.argv[2])", "space"),
        ("import sys\ndict(each.split('=') for each in sys.argv[1:])", "plain"),
        ("import sys\ndict(each.split('=') for each in sys.argv[1:])['--out']", "equals"),
        ("from omegaconf import OmegaConf\nOmegaConf.from_cli()", "plain"),
        ("import sys\nfor line in open(sys.argv[2]): line.split('=')", "space"),
        ("import sys\nfor arg in sys.argv: 'a=b'.split('=')", "space"),
        ("print 'not Python 3'", "space"),
    ],
)
def test_the_style_is_read_from_the_code(project, source, style):
    project.write("app.py", f"{HYDRA}def helper(): pass\nif __name__ == '__main__': main()")
    project.write("configurator.py", CONFIGURATOR)
    project.write("train.py", source)
    assert " ".join(received(project.plan(job="train.py", outputs=["out"]).job)) == SPELT[style]


@pytest.mark.parametrize("style", SPELT)
def test_a_style_that_is_given_wins(project, style):
    project.write("train.py", HYDRA)
    plan = project.plan(job="train.py", outputs=["out"], arg_style=style)
    assert " ".join(received(plan.job)) == SPELT[style]


@pytest.mark.parametrize(
    ("options", "is_hydra"),
    [
        ({"module": "train"}, True),
        ({"command": "python other.py && torchrun -m train"}, True),
        ({"command": "python train.py && python other.py"}, False),
        ({"job": "run.sh"}, True),
        ({"command": "bash run.sh"}, True),
    ],
)
def test_the_style_is_that_of_the_program_that_gets_the_arguments(project, options, is_hydra):
    project.write("train.py", HYDRA)
    project.write("other.py")
    project.write("run.sh", 'python other.py\ntorchrun train.py \\\n  "$@"')
    command = project.plan(**{"job": None} | options, outputs=["out"]).job.command
    assert ("--out" not in command) == is_hydra


def test_hydra_s_own_parser_reads_each_value_as_it_was_meant(project):
    project.write("train.py", HYDRA)
    project.write("rows/a")
    plan = project.plan(
        job="train.py",
        data=["data.root=rows", "val=rows"],
        outputs=["+save"],
        args=["n=2", "data.val=${{inputs.val}}/val", "--config-name", "big"],
        sweep={"model/size": ["a b", "c"], "layers": [[1, 2], [3]], "batch": "quniform(8,64,8)"},
        minimize="loss",
    )
    path = "/mnt/år=1,2/a"
    *words, flag, name = received(plan.job, path, model_size='"a b"', layers="[1,2]", batch="16.0")
    assert (flag, name) == ("--config-name", "big")
    overrides = OverridesParser.create().parse_overrides(words)
    assert json.dumps({each.key_or_group: each.value() for each in overrides}) == json.dumps(
        {"n": 2, "data.val": f"{path}/val", "data.root": path, "save": path}
        | {"model/size": "a b", "layers": [1, 2], "batch": 16}
    )
    assert [each.key_or_group for each in overrides if each.is_add()] == ["save"]
    assert plan.job.search_space["model_size"].values == ['"a b"', "c"]


def test_nodes_get_folders_of_their_own_unless_the_project_chooses_one(project):
    def is_given(**options):
        return "outputs/node_" in project.plan(job="train.py", **options).job.command

    project.write("train.py", HYDRA)
    project.write("conf/config.yaml", "a: 1")
    assert is_given(nodes=2)
    assert not is_given()
    assert not is_given(nodes=2, args=["hydra.run.dir=mine"])
    project.write("conf/hydra/default.yaml", "run:\n  # ours\n  dir: logs/a")
    assert not is_given(nodes=2)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"outputs": ["out"], "args": ["+out=a"]}, "gives the script out, and so do the arguments"),
        ({"outputs": ["+out"], "arg_style": "space"}, "add --arg-style hydra"),
        ({"arg_style": "hidra"}, "Did you mean 'hydra'?"),
    ],
)
def test_a_mistake_is_named(project, options, said):
    project.write("train.py", HYDRA)
    assert said in project.findings(job="train.py", **options)[-1]
