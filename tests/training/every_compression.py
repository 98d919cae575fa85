"""The real training script, many times on the same ranks, as starting takes longer than training.

Each rank writes down what it saw. The script's arguments are those of every run.
"""

import contextlib
import hashlib
import json
import logging
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from amlstack_runtime.checkpoints import Checkpoints
from training import devices, train
from training.options import parse_options
from training.strategies import _powersgd
from training.trainer import ClassifierTrainer

POWERSGD = ("--compress-gradients=powersgd", "--accumulation=2", "--batch-size=3")
OVERFLOW_STEPS = (1, 5)  # the first step that is compressed, and one after the checkpoint
# The model's 1.5 MB of gradients then fill as many buckets as a large model's do.
BUCKET_MEGABYTES = 0.2
observed = {}
logging.basicConfig()
train.log.setLevel(logging.INFO)
*ARGUMENTS, CHECKPOINTS = sys.argv[1:]


class EvictedError(Exception):
    pass


def run(name, *options, megabytes=BUCKET_MEGABYTES):
    """Train to the end, and note the weights and how many bytes the last step sent."""
    sent, steps, build = [], set(), torch.nn.parallel.DistributedDataParallel.__init__

    def small_buckets(*arguments, **keywords):
        build(*arguments, **keywords, bucket_cap_mb=megabytes)

    def counting(tensor, *arguments, all_reduce=dist.all_reduce, **keywords):
        sent.append(tensor.nbytes)
        return all_reduce(tensor, *arguments, **keywords)

    def backward(trainer, loss, step=ClassifierTrainer.backward_step):
        steps.add(trainer._step)
        sent.clear()
        with mock.patch.object(dist, "all_reduce", counting):
            step(trainer, loss)

    with (
        mock.patch.object(torch.nn.parallel.DistributedDataParallel, "__init__", small_buckets),
        mock.patch.object(ClassifierTrainer, "backward_step", backward),
    ):
        trainer = train.train(parse_options([*ARGUMENTS, *options]))
    weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()
    everything = b"".join(each.numpy().tobytes() for each in trainer.model.state_dict().values())
    powersgd = trainer.strategy.checkpoint_parts().get("powersgd")
    observed[name] = {
        "model": hashlib.sha256(everything).hexdigest(),
        "weights": hashlib.sha256(weights.numpy().tobytes()).hexdigest(),
        "steps_run": len(steps),
        "share_sent": sum(sent) / weights.nbytes,
        "losses": [result.metrics["train_loss"] for result in trainer.results],
        "updates": max(int(state["step"]) for state in trainer.optimizer.state.values()),
        "buckets": powersgd and len(powersgd.state_dict()["buckets"]),
    }


def evict(name, *options):
    """Stop straight after a checkpoint in the first epoch, and return the flag that resumes it."""

    def finish_step(trainer, finish=ClassifierTrainer.finish_step):
        finish(trainer)
        if trainer._step == 3:
            trainer._checkpoints.save()
            raise EvictedError

    with (
        mock.patch.object(ClassifierTrainer, "finish_step", finish_step),
        mock.patch.object(Checkpoints, "due", return_value=False),
        contextlib.suppress(EvictedError),
    ):
        run("never", *options, f"{CHECKPOINTS}/{name}")
        sys.exit("the run ended before its eviction")
    return f"{CHECKPOINTS}/{name}"


def copy_of(checkpoints, name):
    if dist.get_rank() == 0:  # no other rank reads them
        folder = Path(checkpoints.removeprefix("--checkpoints="))
        shutil.copytree(folder, folder.with_name(name))
    return f"{CHECKPOINTS}/{name}"


def overflowing(trainer, batch, calculate=ClassifierTrainer.calculate_train_batch_loss):
    """Make every gradient of rank 1 infinite or NaN in some steps, while the loss stays finite."""
    output = calculate(trainer, batch)
    if trainer._step in OVERFLOW_STEPS and trainer.topology.rank == 1:
        output["loss"].register_hook(lambda gradient: gradient * torch.inf)
    return output


def scaler(*, scale, build=torch.amp.GradScaler):
    """Scale the loss as fp16 does, but compute in fp32, which a CPU does far faster."""
    return mock.patch("torch.amp.GradScaler", lambda device, enabled: build(device, scale))


with mock.patch.object(devices, "leave_world"), mock.patch("training._results.Results.save"):
    run("none")
    run("fp16", "--compress-gradients=fp16")
    run("fp16-resumed", "--compress-gradients=fp16", evict("fp16", "--compress-gradients=fp16"))

    run("powersgd", *POWERSGD)
    evicted = evict("powersgd", *POWERSGD)
    run("other-buckets", *POWERSGD, copy_of(evicted, "buckets"), megabytes=0.5)
    run("other-rank", *POWERSGD, "--powersgd-rank=8", copy_of(evicted, "rank"))
    with mock.patch.object(_powersgd, "_own_error", lambda errors: 0 * errors[0]):
        run("without-errors", *POWERSGD, copy_of(evicted, "errors"))
    with scaler(scale=1024):
        run("scaled-from-the-checkpoint", *POWERSGD, copy_of(evicted, "scaled"))
    run("powersgd-resumed", *POWERSGD, evicted)

    with (
        scaler(scale=1024),
        mock.patch.object(ClassifierTrainer, "calculate_train_batch_loss", overflowing),
    ):
        run("overflow", *POWERSGD)
        run("overflow-resumed", *POWERSGD, evict("overflow", *POWERSGD))

Path("observed.json").write_text(json.dumps(observed))
devices.leave_world()
