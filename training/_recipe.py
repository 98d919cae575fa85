"""The choices that shape a training step, and the parts that carry them out."""

import difflib
import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from timm.data import Mixup
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import OneCycleLR

from training.errors import TrainingError

_PAIR = re.compile(r"\s*(.+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*(?:,|$)")
_FEWEST_USEFUL_STEPS = 10
log = logging.getLogger("training")


@dataclass(frozen=True)
class Recipe:
    """The options of these names, which `training.options` describes. The defaults turn all off."""

    label_smoothing: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    ema_decay: float = 0.0
    accumulation: int = 1
    clip_grad: float = 0.0
    class_weights: str | None = None
    patience: int = 0


def one_cycle(optimizer: Optimizer, peak_lr: float, steps: int) -> OneCycleLR:
    """Return the schedule. A parameter group with an `lr_scale` gets that share of the rate."""
    if steps < _FEWEST_USEFUL_STEPS:
        log.warning(
            f"The run has only {steps} step(s), and the learning rate is close to 0 in the first "
            "and the last, so the model may learn little. Raise epochs, or lower batch_size."
        )
    peaks = [peak_lr * group.get("lr_scale", 1) for group in optimizer.param_groups]
    return OneCycleLR(optimizer, peaks, total_steps=steps)


def moving_average(
    recipe: Recipe, model: nn.Module, strategy: str, device: torch.device
) -> ModelEmaV3 | None:
    """Return the exponential moving average (EMA) of the model's weights, if the recipe has one."""
    if not recipe.ema_decay:
        return None
    if strategy == "fsdp":
        raise TrainingError(
            "ema_decay needs all the weights on each rank, and the strategy fsdp slices them. "
            "Use another strategy, or set ema_decay to 0."
        )
    # Without the warm-up, a short run's average would still be mostly its first weights.
    return ModelEmaV3(model, recipe.ema_decay, use_warmup=True).to(device)


class TrainingLoss(nn.Module):
    """Cross entropy with the recipe's smoothing, in which an image counts by its class's weight.

    torch's own `weight` won't do. It also weighs the smoothing, which pulls every image towards a
    rare class, and it makes an image's share depend on which others are in its batch.
    """

    weights: Tensor | None

    def __init__(self, recipe: Recipe, classes: Sequence[str], labels: Sequence[str]) -> None:
        super().__init__()
        self._smoothing = recipe.label_smoothing
        weights = None
        if recipe.class_weights:
            weights = torch.tensor(class_weights(recipe.class_weights, classes, labels))
        self.register_buffer("weights", weights)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return a batch's mean loss. A target is a class's number, or a mix of the classes."""
        if self.weights is None:
            return cross_entropy(logits, targets, label_smoothing=self._smoothing)
        losses = cross_entropy(logits, targets, label_smoothing=self._smoothing, reduction="none")
        weights = targets @ self.weights if targets.dim() > 1 else self.weights[targets]
        return (losses * weights).mean()


def class_weights(text: str, classes: Sequence[str], labels: Sequence[str]) -> list[float]:
    """Return each class's weight in the loss, for `balanced` or for pairs such as `cat=2,dog=1`.

    The weights are scaled to average 1 over the training images, so the loss keeps its size.
    """
    counts = Counter(labels)
    if text.strip().lower() == "balanced":
        weights = {name: 1 / counts[name] for name in classes}
    else:
        weights = dict.fromkeys(classes, 1.0) | _given_weights(text, classes)
    mean = sum(weights[name] * counts[name] for name in classes) / len(labels)
    if not mean:
        raise TrainingError("class_weights gives every class 0. Give one a positive weight.")
    return [weights[name] / mean for name in classes]


def _given_weights(text: str, classes: Sequence[str]) -> dict[str, float]:
    """Return the weights that the pairs in `text` give. A class's name may have commas."""
    pairs = _PAIR.findall(unicodedata.normalize("NFC", text))
    if not pairs or _PAIR.sub("", text).strip():
        raise TrainingError(
            f"class_weights is {text!r}. Write balanced, or pairs such as {classes[0]}=2,"
            f"{classes[1]}=0.5."
        )
    weights: dict[str, float] = {}
    for name, weight in pairs:
        if name not in classes:
            nearest = difflib.get_close_matches(name, classes, n=5) or classes[:5]
            raise TrainingError(
                f"class_weights names {name!r}, which isn't a class of the data. Separate the "
                f"pairs with commas, and try {', '.join(nearest)}."
            )
        if name in weights:
            raise TrainingError(f"class_weights names {name!r} twice. Keep one.")
        weights[name] = float(weight)
    return weights


class Mixer:
    """Applies timm's mixup and CutMix to a batch. With both on, each batch gets one of them."""

    def __init__(self, recipe: Recipe, classes: int) -> None:
        self._mixup = None
        if recipe.mixup or recipe.cutmix:
            # The loss does the smoothing, so that it is the same with and without mixing.
            self._mixup = Mixup(recipe.mixup, recipe.cutmix, label_smoothing=0, num_classes=classes)

    def __call__(self, images: Tensor, targets: Tensor, seed: str) -> tuple[Tensor, Tensor]:
        """Return the mixed images and their soft targets, which depend on `seed` alone.

        timm draws from NumPy's global generator, and so does a loader that has no workers. Seeding
        it here makes a run the same with any number of workers, and after a resume.
        """
        if not self._mixup:
            return images, targets
        count = len(images)
        if count % 2:  # timm wants pairs, so the first image is mixed with a copy of itself
            images, targets = (torch.cat([each, each[:1]]) for each in (images, targets))
        np.random.seed(random.Random(seed).getrandbits(32))
        images, targets = self._mixup(images, targets)
        return images[:count], targets[:count]
