import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from accelerate.commands.launch import launch_command_parser

from amlstack_runtime import ShardedSampler, Topology
from amlstack_runtime.launch import framework_variables
from tests.gpus import pretend_gpus
from training.batches import DeviceBatches
from training.devices import choose_precision
from training.errors import TrainingError
from training.launch import PLANNED_WORLD_SIZE, launch_command
from training.progress import Progress

SECOND_NODE = Topology(rank=1, world_size=2, node_rank=1, master_addr="10.0.0.4", master_port=6105)


def test_two_nodes_of_four_gpus_go_through_accelerates_launcher():
    arguments, env = launch_command(
        SECOND_NODE, 2, 8, gpus=4, module=["training.train", "--lr", "1"]
    )
    args = launch_command_parser().parse_args(arguments[2:])
    assert (args.multi_gpu, args.num_machines, args.num_processes) == (True, 2, 8)
    assert (args.machine_rank, args.main_process_ip, args.main_process_port) == (
        1,
        "10.0.0.4",
        6105,
    )
    assert (args.training_script, args.training_script_args) == ("training.train", ["--lr", "1"])
    assert "ACCELERATE_USE_CPU" not in env


@pytest.mark.parametrize(
    ("topology", "machines", "processes", "gpus", "message"),
    [
        (Topology(), 2, 2, 0, "started 1 processes, but the plan is for 2"),
        (SECOND_NODE, 3, 6, 0, "started 2 processes"),
        (SECOND_NODE, 2, 3, 0, "can't be shared evenly"),
        (SECOND_NODE, 2, 0, 0, "can't be shared evenly"),
        (SECOND_NODE, 2, 8, 1, "which has 1 GPUs. Set num_processes to 2"),
    ],
)
def test_a_layout_other_than_the_planned_one_is_an_error(
    topology, machines, processes, gpus, message
):
    with pytest.raises(TrainingError, match=message):
        launch_command(topology, machines, processes, gpus, ["training.train"])


def variables_under(launcher, folder, topology, **env):
    """Return the variables that a module gets when `launcher` starts it as one of a job's ranks."""
    (folder / "show.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    env = inherited | topology.torch_env() | env
    shown = subprocess.check_output([sys.executable, "-m", *launcher.split()], cwd=folder, env=env)
    return {name: value for name, value in json.loads(shown).items() if name != "PYTHONPATH"}


@pytest.mark.parametrize("gpus", [0, 2])
@pytest.mark.parametrize("env", [{}, {"OMP_NUM_THREADS": "6"}], ids=["own cores", "given threads"])
def test_both_launchers_give_a_rank_the_same_variables(gpus, env, monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, tmp_path, gpus)
    monkeypatch.setenv("AMLSTACK_MONITOR", "off")  # Only one of the two starts it.
    last = Topology(rank=3, world_size=4, local_rank=1, node_rank=1)
    script = variables_under("amlstack_runtime.launch --nodes 2 show.py", tmp_path, last, **env)
    module = variables_under(
        "training.launch --num-machines 2 --num-processes 4 show", tmp_path, last, **env
    )
    assert module == script | {PLANNED_WORLD_SIZE: "4"}
    assert (script["LOCAL_WORLD_SIZE"], "ACCELERATE_USE_CPU" in script) == ("2", not gpus)
    assert env.items() <= script.items()


def test_the_processes_that_accelerate_starts_share_their_nodes_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "12")
    arguments, env = launch_command(SECOND_NODE, 2, 8, gpus=0, module=["training.train"])
    assert launch_command_parser().parse_args(arguments[2:]).num_cpu_threads_per_process == 3
    names = ("OMP_NUM_THREADS", "LOCAL_WORLD_SIZE", "ACCELERATE_USE_CPU")
    assert [env[name] for name in names] == ["3", "4", "true"]


def test_one_process_without_a_gpu_is_kept_on_the_cpu_only_for_the_trainer():
    _, env = launch_command(Topology(), 1, 1, gpus=0, module=["training.train"])
    assert env["ACCELERATE_USE_CPU"] == "true"
    assert "ACCELERATE_USE_CPU" not in framework_variables(Topology(), 1, on_gpu=False)


def failure_of_training(**env):
    command = [sys.executable, "-m", "training.train", "--data", "."]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.slow
def test_an_independent_copy_refuses_to_train():
    assert "world of 1, but 2 processes were planned" in failure_of_training(
        **{PLANNED_WORLD_SIZE: "2"}
    )


@pytest.mark.slow
def test_a_gpu_node_never_falls_back_to_its_cpus(monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, tmp_path, 99)  # torch can use no 99th GPU, on any machine
    assert f"torch {torch.__version__} can't use GPU 0" in failure_of_training(
        CUDA_VISIBLE_DEVICES="98"
    )


@pytest.mark.parametrize(
    ("capability", "precision"),
    [(None, "no"), ((5, 2), "no"), ((7, 0), "fp16"), ((7, 5), "fp16"), ((8, 0), "bf16")],
    ids=["CPU", "M60", "V100", "T4", "A100"],
)
def test_precision_suits_the_device(capability, precision):
    assert choose_precision("auto", capability) == precision


@pytest.mark.parametrize(
    ("wanted", "capability"), [("bf16", (7, 5)), ("bf16", (5, 2)), ("fp16", None)]
)
def test_a_precision_that_the_device_lacks_is_an_error(wanted, capability):
    with pytest.raises(TrainingError, match=f"{wanted} doesn't run"):
        choose_precision(wanted, capability)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_bar_is_only_for_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr("training.progress.SECONDS_BETWEEN_LINES", 0)
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    batches = DeviceBatches([], ShardedSampler(3, 1, Topology()), torch.device("cpu"), workers=0)
    trainer = SimpleNamespace(results=[], epochs=2, train_batches=batches)
    progress = Progress(stream)
    progress.on_train_epoch_start(trainer)
    progress.on_train_step_end(trainer, step=0)
    assert ("0%|" in stream.getvalue()) is is_terminal
    assert (stream.getvalue() == "epoch 1/2  step 1/3\n") is not is_terminal
