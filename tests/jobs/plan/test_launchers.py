"""Commands whose nodes would never meet, and sound ones that look much like them."""

import inspect
import re

import pytest

from jobs.plan._command import launchers
from tests.project import PYTORCH

MASTER, RANK = "--master_addr $MASTER_ADDR", "--node_rank $NODE_RANK"
TORCHRUN = f"torchrun --nnodes 2 {MASTER} {RANK}"
ACCELERATE = "accelerate launch --multi_gpu --num_machines 2 --num_processes 4"
IP, MACHINE = "--main_process_ip $MASTER_ADDR", "--machine_rank $NODE_RANK"
NO_ADDRESS, NO_RANK = "isn't told the first node's address", "isn't told its node's rank"
ONE_NODE = "is set up for 1 node(s), but the job has 2"


@pytest.fixture
def warnings(project):
    """The findings for a command on two nodes."""
    project.job("code: src\ncommand: ls\nresources: {instance_count: 2}", PYTORCH)
    project.write("src/a.py")
    project.write("src/one.yaml", "distributed_type: MULTI_GPU\nnum_processes: 4")
    project.write("src/plain.yaml", "distributed_type: 'NO'\nnum_machines: 1\nnum_processes: 1")
    project.write(
        "src/two.yaml",
        "distributed_type: FSDP\nnum_machines: 2\nmachine_rank: 0\nmain_process_ip: 192.168.1.7",
    )
    project.write("src/two.json", '{"distributed_type": "FSDP", "num_machines": 2}')
    return lambda command, *pairs: project.findings(f"command={command}", *pairs)


MISTAKES = {
    f"torchrun --nnodes 2 {RANK} a.py": NO_ADDRESS,
    f"torchrun --nnodes=2 {MASTER} a.py --node_rank $NODE_RANK": NO_RANK,
    f"torchrun --nnodes 2 {RANK} --no-python printenv {MASTER}": NO_ADDRESS,
    f"python -u -m torch.distributed.launch --use-env --nnodes 2 {MASTER} a.py": NO_RANK,
    f"torchrun --nnodes 2 {RANK} --master-addr=127.0.0.1 a.py": "first node is 127.0.0.1",
    f"torchrun --nnodes 2 {RANK} --master_addr $(hostname -i) a.py": "own host name",
    f"torchrun --nnodes 2 {MASTER} --node_rank 0 a.py": "has the rank 0 on every node",
    f"torchrun --nnodes 2 {MASTER} --node_rank $LOCAL_RANK a.py": "has the rank 0",
    f"{TORCHRUN} --standalone a.py": "With --standalone",
    f"{TORCHRUN} --rdzv_backend c10d a.py": "Give it --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT.",
    f"{TORCHRUN} --rdzv_endpoint localhost:$MASTER_PORT a.py": "first node is localhost,",
    f"export MASTER_ADDR=localhost; {TORCHRUN} a.py": "first node is localhost",
    f"PET_STANDALONE=1 {TORCHRUN} a.py": "With --standalone",
    f"torchrun --nnodes 3:4 {MASTER} {RANK} a.py": "set up for 3 to 4 node(s)",
    "uv run --frozen torchrun --standalone a.py": ONE_NODE,
    "bash -c 'torchrun a.py'": ONE_NODE,
    "for lr in 1 2; do torchrun a.py; done": ONE_NODE,
    f"{ACCELERATE} {MACHINE} a.py": NO_ADDRESS,
    f"{ACCELERATE} {IP} a.py": NO_RANK,
    f"{ACCELERATE} {IP} --machine-rank 0 a.py": "has the rank 0",
    "accelerate launch --multi_gpu a.py": "isn't told that the job has 2 nodes",
    "python -m accelerate.commands.launch --num_processes 4 a.py": "isn't told that the job has 2",
    "accelerate launch --config_file one.yaml a.py": ONE_NODE,
    f"accelerate launch --config_file two.yaml {MACHINE} a.py": "fixed address 192.168.1.7",
    f"accelerate launch --config_file two.json {IP} a.py": "has the rank 0",
    "deepspeed --num_gpus 4 a.py": "no list of hosts",
    "deepspeed --hostfile hosts a.py": "each of the 2 nodes would run it",
    f"deepspeed --hostfile hosts --no_ssh {MASTER} a.py": NO_RANK,
    "mpirun --mca btl self -np 2 python a.py": "no list of hosts",
    "fabric run --num-nodes 2 --node-rank $NODE_RANK a.py": "--main_address $MASTER_ADDR",
    "MASTER_ADDR=localhost python a.py": "MASTER_ADDR is set to localhost",
    "MASTER_ADDR=127.0.0.1; env A=1 python3 a.py": "MASTER_ADDR is set to 127.0.0.1",
    "export NODE_RANK=0 && python a.py": "NODE_RANK is set to 0 on every node",
    "python -m amlstack_runtime.launch --nodes 1 a.py": ONE_NODE,
}
SOUND = [
    f"{TORCHRUN} a.py --standalone --nnodes 7",
    f"torchrun --nnode=2 {MASTER} {RANK} -m a",
    f"torchrun --nnodes 1:4 {MASTER} --node_rank $RANK a.py",
    "torchrun --nnodes $WORLD_SIZE --rdzv-backend c10d --rdzv-endpoint $MASTER_ADDR:29400 a.py",
    "torchrun --nnodes 2 --node_rank ${NODE_RANK:-0} --master_addr ${MASTER_ADDR:-localhost} a.py",
    "PET_NNODES=2 PET_NODE_RANK=$NODE_RANK PET_MASTER_ADDR=$MASTER_ADDR torchrun a.py",
    "torchrun $(python a.py) a.py",
    "export $(cat settings); torchrun a.py",
    f"{TORCHRUN} a.py && torchrun --standalone a.py",
    f"[ $RANK = 0 ] && MASTER_ADDR=localhost; {TORCHRUN} a.py",
    f"{ACCELERATE} {IP} {MACHINE} a.py",
    f"{ACCELERATE} {IP} --machine_rank 0 --rdzv_backend c10d a.py",
    f"accelerate launch --config_file one.yaml --num_machines 2 {IP} {MACHINE} a.py",
    f"accelerate launch --cpu --num_machines 2 --num_processes 2 {IP} a.py",
    "accelerate launch --config_file plain.yaml a.py",
    "accelerate launch --config_file /opt/accelerate.yaml a.py",
    "accelerate launch --num_processes 1 a.py",
    f"deepspeed --hostfile hosts --no_ssh {RANK} {MASTER} a.py",
    "pip install deepspeed && conda run -n deepspeed python a.py --deepspeed",
    "command -v torchrun; mpirun --version; echo torchrun a.py",
    "MASTER_ADDR=localhost WORLD_SIZE=1 RANK=0 python a.py; python a.py",
    "export MASTER_ADDR=${MASTER_ADDR:-localhost}; (MASTER_ADDR=localhost); python a.py",
]


def test_a_mistake_gets_one_warning(warnings):
    found = {command: warnings(command) for command in MISTAKES}
    wrong = {
        command: said
        for command, said in found.items()
        if [": warning: " in line and MISTAKES[command] in line for line in said] != [True]
    }
    assert wrong == {}


def test_a_sound_command_gets_none(warnings):
    assert {command: said for command in SOUND if (said := warnings(command))} == {}


def test_one_node_may_meet_itself(warnings):
    for command in ("torchrun --standalone a.py", "MASTER_ADDR=localhost python a.py"):
        assert warnings(command, "resources.instance_count=1") == []
    [said] = warnings(f"{TORCHRUN} a.py", "resources.instance_count=1")
    assert "set up for 2 node(s), but the job has 1" in said


def test_the_jobs_own_variables_and_inputs_count(warnings):
    command = f"torchrun {MASTER} {RANK} a.py"
    assert warnings(command, "environment_variables.PET_NNODES=2") == []
    assert "set up for 3" in warnings(command, "environment_variables.PET_NNODES=3")[0]
    command = f"torchrun --nnodes 2 {RANK} --master_addr ${{{{inputs.host}}}} a.py"
    assert "first node is localhost" in warnings(command, "inputs.host=localhost")[0]
    [said] = warnings(f"torchrun --nnodes 2 {MASTER} a.py", "distribution.type=mpi")
    assert "--node_rank $OMPI_COMM_WORLD_RANK" in said


def test_a_launcher_in_a_shell_script_is_reported_at_its_line(project, warnings):
    project.write("src/scripts/settings.sh", "NNODES=${NNODES:-1}\nHOST=${1:-localhost}")
    project.write(
        "src/scripts/run.sh",
        """
        set -euo pipefail
        cd "$(dirname "$0")" || exit
        source settings.sh
        [ -z "$HOST" ] && exit 1
        ARGS=(--nnodes "$NNODES" --master_addr "$HOST")
        ARGS+=(--node_rank $NODE_RANK)
        torchrun "${ARGS[@]}" \\
            ../a.py
        """,
    )
    [said] = warnings("bash scripts/run.sh")
    assert said.startswith(f"src/scripts/run.sh:7: warning: torchrun {ONE_NODE}")
    assert ONE_NODE in warnings("NNODES=2; bash scripts/run.sh")[0]  # It isn't exported.
    assert "first node is localhost" in warnings("NNODES=2 bash scripts/run.sh")[0]
    assert warnings("NNODES=2 bash scripts/run.sh $MASTER_ADDR") == []
    [said] = warnings("bash scripts/run.sh", "distribution.process_count_per_instance=4")
    assert "would be started 4 times" in said


@pytest.mark.parametrize(
    "script",
    [
        f'if [ "$WORLD_SIZE" = 1 ]; then torchrun --standalone a.py; else {TORCHRUN} a.py; fi',
        'if [ "$NODE_RANK" != 0 ]; then sleep 1; exit 0; fi\ndeepspeed --hostfile h a.py',
        "case $1 in alone) torchrun a.py;; *) python a.py;; esac",
        f"never() {{ torchrun a.py; }}\ntrain() {{ {TORCHRUN} $1; }}\ntrain a.py",
        f"N=1\nwhile getopts n: o; do N=$OPTARG; done\ntorchrun --nnodes $N {MASTER} {RANK} a.py",
        f"source /opt/cluster.sh\ntorchrun --nnodes ${{N:-1}} {MASTER} {RANK} a.py",
    ],
)
def test_a_script_that_decides_as_it_runs_gets_no_warning(project, warnings, script):
    project.write("src/run.sh", script)
    assert warnings("bash run.sh") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "bash run.sh; bash run.sh",
        'f() { f "$@" "$@" "$@" "$@"; }; f a',
        "A=aaaa\n" + "A=$A$A$A\n" * 200,
        "(" * 5000,
        "deepspeed a.py; " * 4000,
        "eval " * 5000,
        "A='eval $A $A'; eval $A",
    ],
    ids=lambda script: script[:12],
)
def test_a_script_without_end_is_given_up_on(project, warnings, parsed_lengths, script):
    project.write("src/run.sh", script)
    assert len(warnings("bash run.sh")) <= 1
    assert 0 < sum(parsed_lengths) < 400_000


@pytest.mark.slow
def test_the_launchers_own_parsers_agree_with_our_tables(monkeypatch):
    from accelerate.commands.launch import launch_command_parser
    from deepspeed.launcher import runner
    from torch.distributed.run import get_args_parser

    takes_none = {}
    for action in (*launch_command_parser()._actions, *get_args_parser()._actions):
        for flag in action.option_strings:
            takes_none[flag] = action.nargs == 0
    for arguments in inspect.getsource(runner.parse_args).split("add_argument(")[1:]:
        for flag in re.findall(r'"(--\w+)",', arguments):
            takes_none[flag] = "store_true" in arguments
    assert len(takes_none) > 200
    for flag in takes_none.keys() - {"-h", "--help"}:
        assert (flag.lstrip("-").replace("-", "_") in launchers._SWITCHES) == takes_none[flag], flag

    monkeypatch.setenv("MASTER_ADDR", "10.0.0.4")
    monkeypatch.setenv("NODE_RANK", "1")
    parsed = get_args_parser().parse_args(["a.py"])
    assert (parsed.master_addr, parsed.node_rank, parsed.nnodes) == ("127.0.0.1", 0, "1:1")
    for name in launchers._TORCH_FLAGS:
        monkeypatch.setenv(f"PET_{name.upper()}", "1")
    parsed = get_args_parser().parse_args(["a.py"])
    assert {int(getattr(parsed, name)) for name in launchers._TORCH_FLAGS} == {1}
