"""What the jobs of `amlstack verify` do on a node: `python probe.py ACTION MARKER [ARGUMENT ...]`.

An action reports what it finds, and the judging is left to amlstack. Each hands back the marker.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

LAYOUT = ("RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def start(marker: str) -> None:
    """Show only that Python runs."""
    print(marker)


def describe(marker: str, results: str, points: str) -> None:
    """Report this process's variables in its log and in a mounted output, as either may fail."""
    seen = {
        "variables": {name: os.environ.get(name) for name in (*LAYOUT, "OWN_VARIABLE")},
        "is_executable": os.access(__file__, os.X_OK),
    }
    print(marker, json.dumps(seen))
    Path(results, f"{uuid.uuid4().hex}.json").write_text(json.dumps(seen))
    if os.environ.get("RANK", "0") == "0":
        Path("outputs").mkdir(exist_ok=True)
        Path("outputs", "marker.txt").write_text(marker)
        try:
            _log_metric("square", [step**2 for step in range(int(points))])
        except Exception as error:  # The other findings still count. Its text may hold a token.
            print(f"MLflow failed with {type(error).__name__}.")


def fail(marker: str, seconds: str) -> None:
    """Fail on the last rank, and on the others wait for Azure to end the job."""
    if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
        raise RuntimeError(f"{marker} failed on purpose.")
    time.sleep(float(seconds))
    print(marker, "outlived the failure")


def hold(marker: str, checkpoints: str, seconds: str) -> None:
    """Succeed if there is a checkpoint. Otherwise write one, and wait to be canceled."""
    checkpoint = Path(checkpoints, "checkpoint.txt")
    if checkpoint.exists() and checkpoint.read_text() == marker:
        return
    checkpoint.write_text(marker)
    print(marker, "is waiting")
    time.sleep(float(seconds))
    sys.exit("Nobody canceled this job.")


def write(marker: str, folder: str) -> None:
    """Write the marker for the next step."""
    Path(folder, "marker.txt").write_text(marker)


def copy(marker: str, source: str, target: str, round_: str) -> None:
    """Pass on what the step before wrote, with the round that makes this step differ."""
    if Path(source, "marker.txt").read_text() != marker:
        sys.exit("The input is another job's.")
    Path(target, "marker.txt").write_text(f"{marker} {round_}")


def score(marker: str, value: str) -> None:
    """Log a trial's drawn value as its score."""
    _log_metric("score", [float(value)])


def show_secret(marker: str) -> None:
    """Print a secret, which should be masked, and its hash, which shows whether it is right."""
    value = os.environ["SECRET"]
    print(marker, json.dumps({"sha256": hashlib.sha256(value.encode()).hexdigest()}))
    print(value)


def use_gpus(marker: str, count: str) -> None:
    """Run a kernel on each GPU, which alone shows that the driver, CUDA and the GPU agree."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    drivers = subprocess.check_output(query, text=True).split()
    import torch

    print(marker, json.dumps({"driver": drivers[0], "cuda": torch.version.cuda}))
    for index in range(int(count)):
        torch.ones(1, device=f"cuda:{index}").add(1).item()


def _log_metric(name: str, values: list[float]) -> None:
    import mlflow

    for step, value in enumerate(values):
        mlflow.log_metric(name, value, step=step)


if __name__ == "__main__":
    actions: list[Callable[..., None]] = [start, describe, fail, hold, write, copy, score]
    actions += [show_secret, use_gpus]
    {action.__name__: action for action in actions}[sys.argv[1]](*sys.argv[2:])
