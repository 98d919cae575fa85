"""Find and read trained weights, and the timm configuration that was saved with them."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import safe_open
from timm.models import clean_state_dict, load_state_dict
from torch import Tensor

from training.errors import TrainingError

# A config.json describes the file beside it that has one of these names. The first is preferred.
_USUAL_NAMES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
_ENDINGS = (".safetensors", ".pth", ".pt", ".bin", ".pth.tar")
_FOLDERS_DEEP = 4  # Azure wraps a registered model in a folder, and an MLflow model adds its own


@dataclass(frozen=True)
class Weights:
    """A model's tensors by name, and its config.json in timm's format, which may be empty."""

    origin: str  # the file or the tag, for messages
    tensors: dict[str, Tensor] = field(repr=False)
    config: dict[str, Any]

    def digest(self) -> str:
        """Return a hash of the tensors, which is the same in any file and in any format."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
            digest.update(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()


def read_weights(path: Path) -> Weights:
    """Return the weights in a file, or in a folder that holds one model."""
    file = find_weights(path)
    try:
        tensors, config = _read_file(file)
    except Exception as error:  # torch raises many kinds for a damaged file
        cause = str(error).partition("\n")[0].partition(" No automatic")[0] or "it ends too soon"
        raise TrainingError(
            f"{file} can't be read as weights: {cause.rstrip('.')}. Use a whole .safetensors "
            "file, or one saved by torch.save(model.state_dict(), FILE)."
        ) from None
    beside = file.with_name("config.json")
    if file.name in _USUAL_NAMES and beside.is_file():
        config = _parse_config(beside.read_bytes(), beside) or config
    return Weights(str(file), tensors, config)


def download_weights(tag: str) -> Weights:
    """Return the weights of a name such as resnet18.a1_in1k, from timm's cache or its hub."""
    try:
        model = timm.create_model(tag, pretrained=True)
    except Exception as error:  # the hub's client raises many kinds
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise TrainingError(
            f"The weights of {tag} can't be fetched: {cause}. Give a file or folder that has them "
            "as weights, or use amlstack submit, which sends them with the job."
        ) from None
    return Weights(tag, dict(model.state_dict()), {})


def find_weights(path: Path) -> Path:
    """Return `path` if it is a file, or else the file of weights nearest to the folder's top."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise TrainingError(f"{path} doesn't exist. Name a file of weights, or a model's folder.")
    for depth in range(_FOLDERS_DEEP + 1):
        files = sorted(
            file
            for file in path.glob("[!.]*/" * depth + "[!.]*")
            if file.name.lower().endswith(_ENDINGS) and file.is_file()
        )
        usual = ([file for file in files if file.name == name] for name in _USUAL_NAMES)
        files = next(filter(None, usual), files)
        if len(files) > 1:
            first, second = (file.relative_to(path) for file in files[:2])
            raise TrainingError(
                f"{path} holds {len(files)} files of weights, such as {first} and {second}. "
                "Name the file that you mean."
            )
        if files:
            return files[0]
    raise TrainingError(
        f"{path} holds no weights. Name a training job's outputs, or a file that ends in "
        f"{', '.join(_ENDINGS[:-1])} or {_ENDINGS[-1]}."
    )


def _read_file(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return a file's tensors and the configuration in its metadata. No code in it is run."""
    config: dict[str, Any] = {}
    if file.suffix.lower() == ".safetensors":
        with safe_open(file, "pt") as opened:
            tensors = clean_state_dict({name: opened.get_tensor(name) for name in opened.keys()})  # noqa: SIM118
            config = _parse_config((opened.metadata() or {}).get("config", "{}"), file)
    else:
        tensors = load_state_dict(str(file), weights_only=True)
        if "model_state_dict" in tensors:  # as PyTorch's tutorials and pytorch-accelerated save
            tensors = clean_state_dict(tensors["model_state_dict"])
    if not tensors or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise ValueError("it isn't a dictionary of tensors")
    return tensors, config


def _parse_config(text: str | bytes, file: Path) -> dict[str, Any]:
    """Return a timm configuration, or an empty one if the text is another library's."""
    try:
        config = json.loads(text)
    except ValueError as error:
        raise TrainingError(f"{file} isn't valid JSON ({error}). Restore it.") from None
    if not isinstance(config, dict) or not isinstance(config.get("architecture"), str):
        return {}
    return {"pretrained_cfg": config} | config  # timm's older files have everything at the top
