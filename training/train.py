"""Train an image classifier. Every process of the built-in training jobs runs this module.

It needs the rest of the `training` package, so a copy of this file alone can't run. To write your
own script, start from the one that `amlstack init` writes as src/train.py.
"""

import atexit
import dataclasses
import gc
import logging
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    gc.disable()  # Looking for garbage would take a sixth of the time of the imports below.

import torch
from torch import nn
from torch.distributed.elastic.multiprocessing.errors import record

from training import devices
from training._body import parameter_groups
from training._printable import printable
from training._recipe import Recipe
from training._results import Results
from training._start import StartingPoint, read_start
from training.batches import normalise
from training.data._saved_split import SavedSplit, hashes
from training.data.cache import room_for_cache
from training.data.images import Images, Splits
from training.data.loading import ImageDataset, fingerprint, read_splits
from training.data.transforms import make_transform
from training.errors import exit_on_error
from training.export import export_onnx, require_onnx
from training.options import (
    SIZE_FROM_SCRATCH,
    Options,
    is_architecture,
    options_when_off,
    parse_options,
)
from training.progress import Progress
from training.tracking import Tracking
from training.trainer import ClassifierTrainer, Resume

FIXED_FOR_A_RUN = ("model", "image_size", "augment", "epochs", "lr", "weight_decay", "seed")
# These are left out of a run's identity while they are off, as they are in an older checkpoint.
_FIXED_WHERE_ON = (
    *("base_lr", "body_lr_scale", "label_smoothing", "mixup", "cutmix", "drop_path"),
    *("ema_decay", "clip_grad", "class_weights"),
)
IMAGES_TO_CHECK_AN_EXPORT = 8
log = logging.getLogger("training")


def train(options: Options) -> ClassifierTrainer:
    """Train as one rank of the job. Rank 0 then saves the models, the report and any export."""
    devices.choose_kernels(deterministic=options.deterministic)
    topology = devices.join_world()
    precision = devices.choose_precision(options.precision, devices.compute_capability())
    if options.export:
        require_onnx()

    start = read_start(options.model, options.weights)
    view = start.preprocessing(options.image_size, options.augment)
    image_size = view["input_size"][-1]
    options = dataclasses.replace(options, image_size=image_size)

    splits = read_splits(
        options.data, options.val_fraction, options.seed, options.max_unreadable, options.labels
    )
    train_set, val_set = make_datasets(splits, options, view)
    results = Results(start.architecture, view, _saved_split(splits, options), val_set)

    torch.manual_seed(options.seed)
    model = start.create_model(splits.classes, image_size, options.drop_path)
    groups = parameter_groups(model, options.weight_decay, options.body_lr_scale)
    optimizer = torch.optim.AdamW(groups, fused=True)
    global_batch = options.batch_size * options.accumulation * topology.world_size
    peak_lr = options.peak_lr(min(global_batch, len(train_set)))

    params = _parameters(options, start)
    recipe = Recipe(**{field.name: params[field.name] for field in dataclasses.fields(Recipe)})
    trainer = ClassifierTrainer(
        model,
        optimizer,
        topology,
        strategy=options.strategy,
        precision=precision,
        seed=options.seed,
        workers=devices.spare_cores() if options.workers is None else options.workers,
        compile_backend=options.compile,
        callbacks=[Progress(), Tracking(params, options.output)] if topology.is_main else [],
        recipe=recipe,
    )
    if options.compress_gradients != "none":
        trainer.strategy.compress_gradients(options.compress_gradients, options.powersgd_rank)
    names = printable(textwrap.shorten(", ".join(splits.classes), 60, placeholder=" ..."))
    log.info(
        f"rank {topology.rank} of {topology.world_size} on {trainer.device}: {params['model']}, "
        f"{len(train_set)} training and {len(val_set)} validation images, "
        f"{len(splits.classes)} classes ({names})"
    )
    resume = None
    if options.checkpoints:
        identity = _identity(params) | {"data": fingerprint(splits)}
        resume = Resume(options.checkpoints, identity, options.checkpoint_seconds)
    trainer.fit(
        train_set,
        val_set,
        epochs=options.epochs,
        batch_size=options.batch_size,
        peak_lr=peak_lr,
        resume=resume,
        view=view,
    )
    megabytes = trainer.strategy.optimizer_bytes() / 1e6
    log.info(f"{options.strategy}: this rank held {megabytes:.2f} MB of the optimizer's state")
    # Leave before saving, or NCCL would time out on the ranks that wait for a long export.
    devices.leave_world()

    if topology.is_main:
        results.save(trainer, options.output)
        if options.export:
            _export(trainer.last_model, val_set, view, options.output / "model.onnx")
    return trainer


def make_datasets(
    splits: Splits, options: Options, view: dict[str, Any] | None = None
) -> tuple[ImageDataset, ImageDataset]:
    """Return the training and validation sets, which share the cache in proportion to size."""
    room = room_for_cache() if options.cache_gb is None else options.cache_gb * 1e9
    if options.epochs == 1:  # no image is needed twice
        room = 0
    room_per_image = room / (len(splits.train.labels) + len(splits.val.labels))
    size = options.image_size or SIZE_FROM_SCRATCH

    def dataset(images: Images, *, train: bool) -> ImageDataset:
        transform = make_transform(size, options.augment, train=train, config=view)
        cache_bytes = int(room_per_image * len(images.labels))
        return ImageDataset(
            images, splits.classes, transform, options.seed, cache_bytes, share_cache=True
        )

    return dataset(splits.train, train=True), dataset(splits.val, train=False)


def _saved_split(splits: Splits, options: Options) -> SavedSplit:
    """Return the record of which images are trained on. Every rank must call this."""
    train, val = hashes(splits.train), hashes(splits.val)
    return SavedSplit(options.val_fraction, options.seed, options.max_unreadable, train, val)


def _parameters(options: Options, start: StartingPoint) -> dict[str, Any]:
    """Return the options as the experiment's parameters.

    Paths differ between nodes and runs, so they are left out, and a digest stands for the weights.
    """
    params = {k: v for k, v in dataclasses.asdict(options).items() if not isinstance(v, Path)}
    params["model"] = start.name if start.is_of_tag else start.architecture
    if options.lr is not None:  # which wins
        params["base_lr"] = None
    return params | {"weights": start.digest}


def _identity(params: Mapping[str, Any]) -> dict[str, object]:
    """Return the parameters that a resumed run must share with its checkpoint."""
    off = options_when_off()
    names = [*FIXED_FOR_A_RUN, *(name for name in _FIXED_WHERE_ON if params[name] != off[name])]
    if params["weights"] and is_architecture(params["model"]):  # a tag names its weights itself
        names.append("weights")
    return {name: params[name] for name in names}


def _export(model: nn.Module, val_set: ImageDataset, view: Mapping[str, Any], file: Path) -> None:
    """Export the model to ONNX, and check the file on the first validation images."""
    count = min(IMAGES_TO_CHECK_AN_EXPORT, len(val_set))
    images = normalise(torch.stack([val_set[0, index][0] for index in range(count)]), config=view)
    metadata = {"classes": val_set.classes, "preprocessing": view}
    difference = export_onnx(model, images, metadata, file)
    log.info(f"{file.name}: ONNX Runtime's logits are within {difference:.1e} of PyTorch's")


if __name__ == "__main__":
    gc.freeze()  # otherwise each full collection would walk all that torch has imported
    gc.enable()
    atexit.register(gc.unfreeze)  # otherwise Triton's bindings end the log with a list of leaks
    for logger in (log, logging.getLogger("amlstack_runtime")):
        logger.addHandler(logging.StreamHandler(sys.stdout))
        logger.setLevel(logging.INFO)
        logger.propagate = False  # FairScale gives the root a handler, which would repeat each line
    with exit_on_error():
        record(train)(parse_options())  # so that a launcher's summary names the cause
