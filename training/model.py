"""Make a timm model, and save it so that timm can load it again."""

import difflib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
from safetensors.torch import save
from torch import nn

from training.errors import TrainingError


def create_model(architecture: str, num_classes: int, image_size: int) -> nn.Module:
    """Return an untrained timm model. An unknown name raises TrainingError with suggestions."""
    if not timm.is_model(architecture):
        nearest = difflib.get_close_matches(architecture, timm.list_models(), n=3)
        remedy = f"Try {', '.join(nearest)}." if nearest else "See timm.list_models()."
        raise TrainingError(f"timm has no model named {architecture!r}. {remedy}")
    arguments = _model_arguments(architecture, image_size)
    return timm.create_model(architecture, num_classes=num_classes, **arguments)


def save_model(
    model: nn.Module,
    architecture: str,
    classes: Sequence[str],
    preprocessing: Mapping[str, Any],
    folder: Path,
) -> None:
    """Write what `timm.create_model(f"local-dir:{folder}", pretrained=True)` reads."""
    config = {
        "architecture": architecture,
        "num_classes": len(classes),
        "label_names": list(classes),
        "model_args": _model_arguments(architecture, preprocessing["input_size"][-1]),
        "pretrained_cfg": {**preprocessing, "num_classes": len(classes)},
    }
    tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    folder.mkdir(parents=True, exist_ok=True)
    # One key only: safetensors writes several in a random order.
    (folder / "model.safetensors").write_bytes(save(tensors, {"config": json.dumps(config)}))
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "classes.json").write_text(json.dumps(list(classes), indent=2) + "\n")


def _model_arguments(architecture: str, image_size: int) -> dict[str, Any]:
    """Return the arguments that build the architecture for this image size."""
    # Transformers are built for one image size; convolutional networks refuse the argument.
    config = timm.models.get_pretrained_cfg(architecture)
    return {"img_size": image_size} if config and config.fixed_input_size else {}
