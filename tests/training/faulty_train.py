"""The real training script, with a fault at a chosen moment: FAULT is `WHAT:COUNT`."""

import os
import runpy
import signal

from amlstack_runtime import checkpoint_files
from amlstack_runtime.checkpoints import Checkpoints
from training import model
from training.trainer import ClassifierTrainer

what, _, count = os.environ.get("FAULT", "").partition(":")
calls = 0


def on_call(owner, name, fault, rank):
    original = getattr(owner, name)

    def counting(*args):
        global calls
        calls += 1
        if calls == int(count) and os.environ["RANK"] == rank:
            return fault(original, *args)
        return original(*args)

    setattr(owner, name, counting)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_halfway(write, file, pieces):
    data = b"".join(pieces)
    write(file, [data[: len(data) // 2]])
    die()


def diverge(calculate, *args):
    output = calculate(*args)
    return output | {"loss": output["loss"] * float("nan")}


def due_once_written(checkpoints, due=Checkpoints.due):
    """Wait for the last write, so that each step is saved however slow the disk is."""
    checkpoints._finish_write()
    return due(checkpoints)


Checkpoints.due = due_once_written
FAULTS = {
    "step": (ClassifierTrainer, "optimizer_step", die, "1"),
    "write": (checkpoint_files, "_write_through", die_halfway, "0"),
    "end": (model, "save_model", die, "0"),
    "nan": (ClassifierTrainer, "calculate_train_batch_loss", diverge, "1"),
}
if what:
    on_call(*FAULTS[what])
runpy.run_module("training.train", run_name="__main__")
