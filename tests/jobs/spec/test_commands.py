"""A module, a shell script and a command, planned with no job file."""

import pytest

import amlstack
from jobs.cli.arguments import parse_arguments
from tests.gpus import pretend_gpus

DDP = "init_process_group()"
ACCELERATE = (
    "accelerate launch --num_machines $NNODES --num_processes $NPROC_TOTAL --multi_gpu "
    "--machine_rank $NODE_RANK --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT"
)


@pytest.fixture(autouse=True)
def code(project):
    project.write("train.py", DDP)
    project.write("mine/__init__.py")
    project.write("mine/fit.py", DDP)
    project.write("train.sh", 'torchrun train.py "$@"')
    project.write("rows/a.txt")


def problems(project, job="", **options):
    return [each for each in project.findings(job=job, **options) if ": note: " not in each]


@pytest.mark.parametrize(
    ("options", "starts", "processes"),
    [
        ({"module": "mine.fit"}, 4, 8),
        ({"module": "torch.distributed.run", "args": ["train.py"]}, 1, 8),
        ({"job": "train.sh"}, 1, 8),
        ({"command": "torchrun train.py"}, 1, 8),
        ({"command": "torchrun --nproc_per_node 2 -m mine.fit"}, 1, 4),
        ({"command": "torchrun --nnodes $NNODES --nproc_per_node gpu train.py"}, 1, 8),
        ({"command": f"{ACCELERATE} train.py"}, 1, 8),
        ({"command": "accelerate launch $ACCELERATE_FLAGS train.py"}, 1, 8),
        ({"command": "torchrun --standalone --nnodes 1 train.py && torchrun train.py"}, 1, 8),
        ({"job": "train.sh", "set": ["environment_variables.NPROC_PER_NODE=3"]}, 1, 6),
        ({"command": "torchrun --nproc_per_node $(cat rows/a.txt) train.py"}, 1, None),
        ({"command": "python train.py"}, 1, 2),
        ({"command": "torchrun --nproc_per_node $NPROC_TOTAL train.py"}, 1, 16),
        ({"command": f"{ACCELERATE.replace('TOTAL', 'PER_NODE')} train.py"}, 1, 4),
        ({"command": "make train"}, 1, None),
        (
            {"command": "python train.py", "set": ["distribution.process_count_per_instance=4"]},
            4,
            8,
        ),
    ],
)
def test_only_python_starts_for_each_gpu_and_the_kept_file_is_the_same_job(
    project, monkeypatch, tmp_path, options, starts, processes
):
    pretend_gpus(monkeypatch, tmp_path, 8)
    project.write(".amlignore", "kept.yml")
    client = amlstack.Client()
    planned = client.plan(**options, nodes=2, data=["rows"], outputs=["model"], strict=True)
    assert (planned._plan.job.processes_per_node, planned.processes) == (starts, processes)
    assert planned.job["command"].endswith("--data ${{inputs.data}} --model ${{outputs.model}}")
    assert (f"runs {processes} process(es)" in planned.to_yaml()) == bool(processes)
    again = client.plan(project.write("kept.yml", planned.to_yaml()), strict=True)
    assert (again.job, again.processes) == (planned.job, processes)


def test_plain_python_in_a_command_is_said_to_run_once_on_a_node(project):
    def is_said(command):
        return "each node runs one process" in "".join(project.findings(job="", command=command))

    assert [*map(is_said, ["python train.py", "torchrun train.py", "hostname"])] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"module": "mine.fitt"}, "There is no module mine.fitt. Did you mean 'mine.fit'?"),
        ({"module": "mine"}, "mine has no __main__.py"),
        ({"module": "mine/fit.py"}, "'mine/fit.py' isn't a module"),
        ({"module": "mine.fit --lr 1"}, "arguments follow --"),
        ({"module": "mien.fit"}, "mien"),
        ({"job": "trian.sh"}, "Did you mean 'train.sh'?"),
        ({"job": "deaf.sh", "outputs": ["model"]}, "never reads its arguments"),
        ({"job": "one.sh", "nodes": 2}, "one.sh:1: warning: torchrun is set up for 1 node(s)"),
        ({"command": " "}, "--command: error: The command is empty"),
        ({"command": "python trian.py"}, "The snapshot has no trian.py"),
        ({"command": "torchrun needs.py"}, "imports seaborn"),
        ({"command": "torchrun --nnodes 3 train.py", "nodes": 2}, "Give it --nnodes $NNODES"),
        ({"command": "torchrun --standalone train.py", "nodes": 2}, "Remove --standalone"),
        ({"command": "accelerate launch train.py", "nodes": 2}, "Give it $ACCELERATE_FLAGS"),
        (
            {"command": "set -o pipefail; python train.py | tee log", "data": ["rows"]},
            "added at the end",
        ),
        ({"command": "python train.py;", "args": ["a"]}, "added at the end"),
        ({"command": "python train.py # why", "args": ["a"]}, "added at the end"),
        ({"command": "python train.py --data x", "data": ["rows"]}, "and from --command"),
        ({"command": "bash -c", "args": ["a; touch b"]}, "is read as code"),
        ({"command": "python train.py ${{inputs.lr}}"}, "Give it with --data lr=PATH"),
        ({"command": "python train.py ${{search_space.lr}}"}, "--sweep lr="),
        ({"command": "torchrun train.py \\\r\n --lr 3"}, "Windows line ends"),
        ({"command": "torchrun train.py\n --lr 3"}, "with a backslash"),
        ({"command": "torchrun train.py --name it's"}, "a ' that is never closed"),
        ({"command": 'torchrun train.py --name "a', "args": ["b"]}, 'a " that is never closed'),
        ({"command": "torchrun --standalone --nnodes 1 train.py", "nodes": 2}, "use --nodes 1"),
        ({"command": "deepspeed train.py", "nodes": 2}, "same script with `torchrun`"),
        ({"command": "torchrun train.py && echo done", "args": ["a"]}, "go to echo and not to"),
        ({"command": "python train.py && echo done", "args": ["a"]}, "go to echo and not to"),
        ({"command": "torchrun train.py && python mine/fit.py", "args": ["a"]}, "to mine/fit.py"),
        ({"command": "bash -c 'python train.py'", "args": ["a"]}, "doesn't pass them all"),
        ({"command": """bash -c 'python train.py "$@"'""", "args": ["a"]}, "doesn't pass them all"),
        ({"command": "bash deaf.sh", "args": ["a"]}, "deaf.sh never reads its arguments"),
        ({"command": "torchrun train.py | tee outputs/log"}, "set -o pipefail"),
        ({"command": "bash train.sh 2>&1 | tee outputs/log"}, "set -o pipefail"),
        ({"command": "python -m mine.fit; echo done"}, "set -e"),
    ],
)
def test_a_mistake_is_named(project, options, said):
    project.write("deaf.sh", "torchrun train.py")
    project.write("one.sh", "torchrun --nnodes=1 train.py")
    project.write("needs.py", "import seaborn")
    (finding,) = problems(project, **options)
    assert said in finding


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ('torchrun train.py "$@"\necho done', "run.sh:1: warning: The shell goes on"),
        ('#!/bin/bash -e\ntorchrun train.py "$@"\necho done', "set -e"),
        ('set -e\ntorchrun train.py "$@" | tee log', "set -o pipefail"),
        ('log() { echo "$1"; }\nlog start\ntorchrun train.py', "never reads its arguments"),
        ("source settings.sh\ntorchrun train.py", "never reads its arguments"),
        ('MASTER_ADDR=localhost\ntorchrun --master_addr $MASTER_ADDR train.py "$@"', "Don't set"),
        ('NNODES=1\ntorchrun --nnodes $NNODES train.py "$@"', "Don't set NNODES"),
        ('set -euo pipefail\ntorchrun train.py "$@" | tee log\necho done', None),
        ('torchrun train.py "$@" | tee log\nexit ${PIPESTATUS[0]}', None),
        ('torchrun train.py "$@"\nstatus=$?\necho done\nexit $status', None),
        ('torchrun train.py "$@" || false\n', None),
        ('exec torchrun train.py "$@"\necho unreachable', None),
        ('if true; then torchrun train.py "$@"; else echo no; fi', None),
        ('main() { torchrun train.py "$@"; }\nyes | head -1\nmain "$@"', None),
    ],
)
def test_a_shell_script_is_warned_of_only_what_it_does_wrong(project, script, said):
    project.write("settings.sh", "A=1")
    project.write("run.sh", script)
    found = problems(project, job="run.sh", args=["a"], nodes=2)
    assert [said in each for each in found] == ([True] if said else [])


@pytest.mark.parametrize(
    "command",
    [
        "python mine/fit.py; torchrun train.py",
        "python mine/fit.py && python train.py",
        """bash -ec 'python train.py "$@"; echo done' bash""",
        """python train.py --name "it's" --to /dev/null""",
    ],
)
def test_a_sound_command_gets_no_warning(project, command):
    assert problems(project, command=command, args=["a"]) == []


def test_a_local_path_in_a_command_is_reported_unless_the_command_makes_it(project, tmp_path):
    old = tmp_path / "old"
    old.mkdir()
    for flag in ("--rows ", "--rows="):
        (finding,) = problems(project, command=f"torchrun train.py {flag}{old}")
        assert f"won't have {old}. Write ${{{{inputs.rows}}}}" in finding
    assert problems(project, command=f"mkdir {old} && torchrun train.py --rows {old}") == []


def test_a_placed_value_may_precede_a_pipe(project):
    command = "set -o pipefail; python train.py ${{inputs.data}} ${{outputs.model}} | tee log"
    assert problems(project, command=command, data=["rows"]) == []
    assert project.plan(job=None, command=command, data=["rows"]).job.command.endswith(command)


def test_only_the_code_s_own_python_is_suspected_of_running_as_copies(project):
    for name in ("train.py", "mine/fit.py"):
        project.write(name)
    for options in ({"job": "train.sh"}, {"module": "mine.fit"}, {"command": "python train.py"}):
        assert "2 independent copies" in problems(project, nodes=2, **options)[0]
    for command in ("hostname", "python train.py --shard $NODE_RANK"):
        assert problems(project, nodes=2, command=command) == []
    assert problems(project, nodes=2, module="timm.utils") == []


def test_requirements_are_layered_and_a_home_folder_is_never_sent(project, monkeypatch):
    project.write("requirements.txt", "einops")
    for options in ({"job": "train.sh"}, {"module": "mine.fit"}, {"command": "hostname"}):
        context = amlstack.Client().plan(**options).job["environment"]["build"]["path"]
        assert (project.folder / context / "amlstack-requirements.txt").read_text() == "einops\n"
    monkeypatch.setenv("HOME", str(project.folder))
    sent = project.snapshot(job=None, command="hostname")
    assert {name.partition("/")[0] for name in sent} == {"amlstack_runtime"}
    assert "is never uploaded" in problems(project, module="mine.fit")[0]


def test_a_job_is_named_in_one_way(project):
    for options in ({"job": "train.py", "module": "a"}, {"module": "a", "command": "b"}):
        with pytest.raises(amlstack.RefusedError, match="Give only one of"):
            amlstack.Client().plan(**options)
    for words in (["check"], ["check", "a.yml", "-m", "b"], ["submit", "a.py", "--command", "b"]):
        with pytest.raises(SystemExit):
            parse_arguments(words)


@pytest.mark.parametrize("verb", ["submit", "check"])
@pytest.mark.parametrize("job", ["a.sh", "-m a", "-ma", "--module=a", "--command a", "--command=a"])
def test_each_form_takes_what_follows_two_dashes(verb, job):
    assert parse_arguments([verb, *job.split(), "--", "--json"]).arguments == ["--json"]
