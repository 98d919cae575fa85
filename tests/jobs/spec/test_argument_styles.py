"""How data, outputs and swept values are spelt for each kind of parser."""

import json
import subprocess

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from jobs.cli.arguments import parse_arguments
from jobs.findings import Findings
from jobs.spec.expressions import substitute
from jobs.spec.load import Request
from jobs.spec.script import load_script

HYDRA = "import hydra\n@hydra.main(config_path='conf')\ndef main(config): pass\n"
CONFIGURATOR = """
    import sys
    for arg in sys.argv[1:]:
        assert arg.startswith("--")
        key, value = arg.split("=")
    """
OPTIONS = """
    parser = ArgumentParser()
    def get_args(): return parser.parse_known_args()
    def main(): parser.parse_args()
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
        ("import app as a\ndef main(): a.main()", "hydra"),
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
        ("import sys\nOmegaConf.from_cli(sys.argv[1:])", "plain"),
        ("OmegaConf.from_cli(args_list=extra)", "space"),
        ("from click import option as o\n@o('--out')\ndef f(): OmegaConf.from_cli()", "space"),
        ("from absl import app\napp.run(lambda _: OmegaConf.from_cli())", "space"),
        ("from opts import get_args\nget_args()\nOmegaConf.from_cli()", "space"),
        (f"{HYDRA}import opts, click\nclick.echo()\nmain()", "hydra"),
        ("print 'not Python 3'", "space"),
    ],
)
def test_the_style_is_read_from_the_code(project, source, style):
    project.write("app.py", f"{HYDRA}def helper(): pass\nif __name__ == '__main__': main()")
    project.write("configurator.py", CONFIGURATOR)
    project.write("opts.py", OPTIONS)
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
        ({"command": "python train.py", "args": ['name="a;b"']}, True),
        ({"command": "python train.py 'name=a;b' \\\n n=1"}, True),
        ({"module": "torch.distributed.run", "args": ["train.py"]}, True),
        ({"job": "run.sh"}, True),
        ({"job": "other.sh"}, False),
        ({"job": "any.sh", "args": ["train.py"]}, True),
        ({"command": "bash run.sh"}, True),
    ],
)
def test_the_style_is_that_of_the_program_that_gets_the_arguments(project, options, is_hydra):
    project.write("train.py", HYDRA)
    project.write("other.py")
    project.write("run.sh", 'python other.py\ntorchrun train.py \\\n  "$@"')
    project.write("other.sh", '# usage: train.py "$@"\necho train.py $@; python other.py "$@"')
    project.write("any.sh", 'torchrun "$@"')
    command = project.plan(**{"job": None} | options, outputs=["out"]).job.command
    assert ("--out" not in command) == is_hydra


@pytest.mark.parametrize(
    "line",
    ['ARGS="$@"; torchrun train.py $ARGS', 'torchrun $SCRIPT "$@"', 'torchrun $ROOT/train.py "$@"'],
)
def test_a_note_says_what_a_program_gets_that_is_not_found(project, line):
    def is_noted(**options):
        found = project.findings(job="run.sh", outputs=["out"], **options)
        return any("--NAME VALUE" in each and "--arg-style" in each for each in found)

    project.write("train.py", CONFIGURATOR)
    project.write("run.sh", line)
    assert is_noted()
    assert not is_noted(arg_style="equals")
    assert not is_noted(args=["${{outputs.out}}"])


@pytest.mark.parametrize(
    ("command", "args", "expected"),
    [
        ("python train.py n=3 --config-name c", [], "n=3 out='P' --config-name c"),
        ("python train.py 'n=3'", ["-cn", "c"], "n=3 out='P' -cn c"),
        ("python train.py n=3", ["m=4", "-cn", "c"], "n=3 m=4 out='P' -cn c"),
        ("python train.py n=$(echo 3 | cat) -cn c", [], "n=3 out='P' -cn c"),
        ("python train.py n=${{ outputs.b }} -cn c", [], "n=P out='P' -cn c"),
        ("A=1 python train.py -cn c", [], "-cn c out='P'"),
    ],
)
def test_hydra_s_overrides_stay_in_one_row(project, command, args, expected):
    project.write("train.py", HYDRA)
    plan = project.plan(job=None, command=command, args=args, outputs=["out"])
    assert " ".join(received(plan.job)) == expected


def test_hydra_s_overrides_follow_those_of_a_shell_script(project):
    def warnings():
        said = project.findings(job="run.sh", outputs=["out"])
        return [each for each in said if "between its overrides" in each]

    project.write("train.py", HYDRA)
    project.write("run.sh", 'python train.py -cn c n=3 "$@"')
    plan = project.plan(job="run.sh", args=["--resolve"], outputs=["out"])
    assert plan.job.command.endswith("""run.sh out="'${{outputs.out}}'" --resolve""")
    assert not warnings()
    project.write("run.sh", 'python train.py n=3 -cn c "$@"')
    assert "Move the flag before them" in warnings()[0]


@pytest.mark.parametrize("style", ["hydra", "plain"])
@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("epoch=3.ckpt,c,år", ["epoch=3.ckpt", "c", "år"]),
        ("relu(),gelu()", ["relu()", "gelu()"]),
        ("it's,a;b", ["it's", "a;b"]),
        (['x"y', "b"], ['x"y', "b"]),
    ],
)
def test_a_swept_text_arrives_as_it_was_meant(project, style, given, meant):
    project.write("train.py")
    job = project.plan(job="train.py", arg_style=style, sweep={"x": given}, minimize="loss").job
    words = [word for value in job.search_space["x"].values for word in received(job, x=value)]
    if style == "hydra":
        assert [each.value() for each in OverridesParser.create().parse_overrides(words)] == meant
    else:
        assert words == [f"x={value}" for value in meant]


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
        (
            {"outputs": ["out"], "args": ["+out=a"]},
            "get out twice, from --output and from the arguments",
        ),
        ({"outputs": ["+out"], "arg_style": "space"}, "add --arg-style hydra"),
        ({"sweep": ["x=1,it's"], "minimize": "loss"}, "all the values as text, including 1."),
        ({"arg_style": "hidra"}, "Did you mean 'hydra'?"),
    ],
)
def test_a_mistake_is_named(project, options, said):
    project.write("train.py", HYDRA)
    assert said in project.findings(job="train.py", **options)[-1]


@pytest.mark.parametrize("verb", ["submit", "check"])
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("-m train --lr 3", "own arguments after --"),
        ("-m train lr=3", "own arguments after --"),
        ("--command torchrun train.py", "whole command in quotes"),
        ("--command torchrun --standalone train.py", "whole command in quotes"),
        ("--command python -m train", "whole command in quotes"),
    ],
)
def test_a_stray_argument_is_told_its_place(capsys, verb, words, said):
    with pytest.raises(SystemExit):
        parse_arguments([verb, *words.split()])
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("asset", ["c@latest", "c:1"])
def test_an_asset_may_have_a_name_of_one_letter(project, asset):
    project.write("train.py")
    loaded = load_script(Request("train.py", data=[f"model={asset}"]), Findings())
    assert loaded.job.inputs["model"].path == f"azureml:{asset}"
