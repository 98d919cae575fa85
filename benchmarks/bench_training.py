"""The quickstart as a whole command, and what tracking and checkpoints cost its steps."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from amlstack_runtime import Topology
from amlstack_runtime.hardware import usable_cores
from benchmarks.commands import amlstack
from benchmarks.harness import Sides, benchmark, seconds
from jobs.local._nodes.machine import reserved_port
from training.data.shards import read_shards

REPOSITORY = Path(__file__).parents[1]
DATA = REPOSITORY / "jobs/builtin/fashion-mnist"
INPUTS = YAML(typ="safe").load(REPOSITORY / "jobs/builtin/quickstart.yml")["inputs"]
PROCESSES = INPUTS["num_processes"]
ON_CPUS = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


def timed_lines(
    *arguments: object, cwd: Path, env: Mapping[str, str]
) -> Iterator[tuple[float, str]]:
    """Run Python with these arguments, and yield each line of output with its time."""
    command = [sys.executable, *map(str, arguments)]
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **ON_CPUS, **env},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        yield from ((time.perf_counter(), line) for line in process.stdout or ())
        if process.wait():
            errors.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()[-4000:]}")


def write_class_folders(folder: Path) -> None:
    splits = read_shards(DATA)
    for split, images in (("train", splits.train), ("val", splits.val)):
        for index, (name, label) in enumerate(zip(images.names, images.labels, strict=True)):
            file = folder / split / label.replace("/", " ") / Path(name).name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(images.read(index))


@benchmark("training-quickstart", target=1.5, rounds=3)
def quickstart(folder: Path) -> Iterator[Sides]:
    facts: dict[str, Any] = {}
    write_class_folders(folder / "data")

    def submit(job: str) -> Any:
        home = {"AMLSTACK_HOME": str(folder / "home")}
        lines = timed_lines("-m", "jobs", "submit", job, "--json", cwd=folder, env=home)
        return json.loads("".join(line for _, line in lines))

    def ours() -> None:
        facts["our_accuracy"] = submit("quickstart")["metrics"]["val_accuracy"]

    def plain() -> None:
        threads = max(1, len(usable_cores()) // PROCESSES)
        script = [Path(__file__).with_name("plain_training.py"), "data", json.dumps(INPUTS)]
        with reserved_port() as port:
            launch = [
                *("-m", "accelerate.commands.launch"),
                "--multi_gpu",  # with the variable below, the one way to a real world on CPUs
                f"--num_processes={PROCESSES}",
                f"--num_cpu_threads_per_process={threads}",
                "--main_process_ip=127.0.0.1",
                f"--main_process_port={port}",
            ]
            list(timed_lines(*launch, *script, cwd=folder, env={"ACCELERATE_USE_CPU": "true"}))
        result = json.loads((folder / "result.json").read_text())
        if result["processes"] != PROCESSES:
            raise RuntimeError("The plain script ran as independent copies. Check its launch.")
        facts["baseline_accuracy"] = result["accuracy"]

    # A home's first job makes MLflow's database, which no later one pays for.
    (folder / "nothing.yml").write_text("command: echo\nenvironment: {image: python}\n")
    facts["first_job_of_a_home_s"] = round(seconds(lambda: submit("nothing.yml")), 1)
    yield Sides(lambda: seconds(plain), lambda: seconds(ours), facts)


@benchmark("training-watched", target=0.97, rounds=8)
def watched(folder: Path) -> Iterator[Sides]:
    """Compare the quickstart without the watcher in its processes, and with it."""

    def submit(*flags: str) -> float:
        return amlstack("submit", "quickstart", "--strict", *flags, cwd=folder).seconds

    submit("--set", "inputs.epochs=1")  # A home's first job makes MLflow's database.
    yield Sides(lambda: submit("--set", "environment_variables.AMLSTACK_WATCH="), submit)


@benchmark("training-overhead", unit="s a step", target=0.97, rounds=3)
def overhead(folder: Path) -> Iterator[Sides]:
    """Compare a training step without MLflow and checkpoints, and with them.

    The time runs from the first epoch's end to the last's, so it includes validation. No checkpoint
    falls due in that time, at the trainer's default interval. `checkpoint-time-lost` measures one.
    """
    from mlflow import MlflowClient

    uri = f"sqlite:///{folder}/mlflow.db"
    client = MlflowClient(uri)
    experiment = client.create_experiment("overhead", str(folder / "artifacts"))
    steps: int = len(read_shards(DATA).train.labels) // (INPUTS["batch_size"] * PROCESSES)
    names = ("model", "image_size", "augment", "epochs", "batch_size", "lr")
    command = [
        *("-m", "training.launch", "--num-machines=1", f"--num-processes={PROCESSES}"),
        *("training.train", f"--data={DATA}"),
        *(f"--{name.replace('_', '-')}={INPUTS[name]}" for name in names),
    ]
    facts: dict[str, Any] = {}

    def train(side: str, *options: str, **env: str) -> float:
        with reserved_port() as port, tempfile.TemporaryDirectory(dir=folder) as cwd:
            env |= Topology(0, 1, master_port=port).torch_env()
            lines = list(timed_lines(*command, *options, cwd=Path(cwd), env=env))
        started = next(at for at, line in lines if line.startswith("rank 0 of"))
        ends = [at for at, line in lines if re.match(r"epoch \S+ +train_loss", line)]
        facts[f"first_epoch_{side}_s"] = round(ends[0] - started, 1)  # MLflow is imported in it
        return (ends[-1] - ends[0]) / (steps * (len(ends) - 1))

    def on() -> float:
        run = client.create_run(experiment).info.run_id
        cost = train("on", "--checkpoints=checkpoints", MLFLOW_TRACKING_URI=uri, MLFLOW_RUN_ID=run)
        facts["epochs_tracked"] = len(client.get_metric_history(run, "train_loss"))
        return cost

    yield Sides(lambda: train("off", MLFLOW_RUN_ID=""), on, facts)
