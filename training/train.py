"""Train an image classifier. Every process runs this script; copy it to make your own."""

import dataclasses
import logging
import sys
import textwrap
from pathlib import Path

import torch
from timm.optim import param_groups_weight_decay
from torch.distributed.elastic.multiprocessing.errors import record

from training import devices
from training.data.loading import (
    ImageDataset,
    fingerprint,
    make_transform,
    preprocessing,
    read_splits,
)
from training.errors import exit_on_error
from training.export import export_onnx, require_onnx
from training.model import create_model, save_model
from training.options import Options, parse_options
from training.progress import Progress
from training.report import draw_report
from training.tracking import Tracking
from training.trainer import ClassifierTrainer, Resume

FIXED_FOR_A_RUN = ("model", "image_size", "augment", "epochs", "lr", "weight_decay", "seed")
IMAGES_TO_CHECK_AN_EXPORT = 8
log = logging.getLogger("training")


def train(options: Options) -> ClassifierTrainer:
    topology = devices.join_world()
    precision = devices.choose_precision(options.precision, devices.compute_capability())
    if options.export:
        require_onnx()

    splits = read_splits(options.data, options.val_fraction, options.seed, options.max_unreadable)
    classes = splits.classes
    view = (options.image_size, options.augment)
    train_set = ImageDataset(splits.train, classes, make_transform(*view, train=True), options.seed)
    val_set = ImageDataset(splits.val, classes, make_transform(*view, train=False))

    torch.manual_seed(options.seed)
    model = create_model(options.model, len(classes), options.image_size)
    optimizer = torch.optim.AdamW(param_groups_weight_decay(model, options.weight_decay))

    # Paths differ between nodes and runs, so they are no parameters of the experiment.
    params = {k: v for k, v in dataclasses.asdict(options).items() if not isinstance(v, Path)}
    trainer = ClassifierTrainer(
        model,
        optimizer,
        topology,
        strategy=options.strategy,
        precision=precision,
        seed=options.seed,
        workers=devices.spare_cores() if options.workers is None else options.workers,
        callbacks=[Progress(), Tracking(params, options.output)] if topology.is_main else [],
    )
    log.info(
        f"rank {topology.rank} of {topology.world_size} on {trainer.device}: {options.model}, "
        f"{len(train_set)} training and {len(val_set)} validation images, "
        f"{len(classes)} classes ({textwrap.shorten(', '.join(classes), 60, placeholder=' ...')})"
    )
    identity = {name: params[name] for name in FIXED_FOR_A_RUN} | {"data": fingerprint(splits)}
    resume = (
        Resume(options.checkpoints, identity, options.checkpoint_seconds)
        if options.checkpoints
        else None
    )
    trainer.fit(
        train_set,
        val_set,
        epochs=options.epochs,
        batch_size=options.batch_size,
        peak_lr=options.lr,
        resume=resume,
    )
    megabytes = trainer.strategy.optimizer_bytes() / 1e6
    log.info(f"{options.strategy}: this rank held {megabytes:.2f} MB of the optimizer's state")
    devices.leave_world()  # first, or NCCL would time out on the ranks that wait for a long export

    if topology.is_main:
        save_model(trainer.model, options.model, classes, preprocessing(*view), options.output)
        draw_report(
            trainer.results, trainer.tally.confusion, classes, options.output / "report.png"
        )
        if options.export:
            count = min(IMAGES_TO_CHECK_AN_EXPORT, len(val_set))
            images = torch.stack([val_set[0, index][0] for index in range(count)])
            metadata = {"classes": classes, "preprocessing": preprocessing(*view)}
            difference = export_onnx(trainer.model, images, metadata, options.output / "model.onnx")
            log.info(f"model.onnx: ONNX Runtime's logits are within {difference:.1e} of PyTorch's")
    return trainer


if __name__ == "__main__":
    for logger in (log, logging.getLogger("amlstack_runtime")):
        logger.addHandler(logging.StreamHandler(sys.stdout))
        logger.setLevel(logging.INFO)
        logger.propagate = False  # FairScale gives the root a handler, which would repeat each line
    with exit_on_error():
        record(train)(parse_options())  # so that a launcher's summary names the cause
