"""Score a saved model as its users would load it, and publish it with its scores and versions."""

import argparse
import json
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from torch.utils.data import DataLoader

from training.batches import normalise
from training.data.loading import ImageDataset, read_splits
from training.data.transforms import CentreCrop
from training.errors import TrainingError, exit_on_error
from training.tracking import BackgroundRun

MODEL_FILES = ("model.safetensors", "config.json", "classes.json")
log = logging.getLogger("training")


@torch.no_grad()
def evaluate(model_folder: Path, data: Path) -> dict[str, Any]:
    """Return a saved model's metrics, classes and confusion matrix on the validation images."""
    missing = [name for name in MODEL_FILES if not (model_folder / name).is_file()]
    if missing:
        raise TrainingError(
            f"{model_folder} has no {missing[0]}. Name the output of a training job."
        )
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = timm.create_model(f"local-dir:{model_folder}", pretrained=True).to(device).eval()
    classes = json.loads((model_folder / "classes.json").read_text())
    images = read_splits(data, val_fraction=0.2, seed=42).val
    unknown = sorted(set(images.labels) - set(classes))
    if unknown:
        raise TrainingError(
            f"The model doesn't know the class {unknown[0]}. Use the data of its training."
        )
    dataset = ImageDataset(images, classes, CentreCrop(resolve_model_data_config(model)))
    confusion, loss = torch.zeros(len(classes), len(classes), dtype=torch.int64), 0.0
    for batch, targets in DataLoader(dataset, 64, sampler=[(0, i) for i in range(len(dataset))]):
        logits = model(normalise(batch.to(device))).cpu()
        loss += float(torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))
        confusion.index_put_((targets, logits.argmax(1)), torch.tensor(1), accumulate=True)
    samples, right = len(dataset), int(confusion.trace())
    metrics = {"accuracy": right / samples, "loss": loss / samples, "samples": samples}
    return {"metrics": metrics, "classes": classes, "confusion": confusion.tolist()}


def main() -> None:
    """Score the model, and copy it to the output folder with its scores and versions."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for flag in ("--model", "--data", "--output"):
        parser.add_argument(flag, type=Path, required=True)
    args = parser.parse_args()
    result = evaluate(args.model, args.data)
    log.info(
        "accuracy {accuracy:.4f}  loss {loss:.4f}  on {samples} images".format(**result["metrics"])
    )
    for name in MODEL_FILES:
        shutil.copyfile(args.model / name, args.output / name)
    (args.output / "evaluation.json").write_text(json.dumps(result) + "\n")
    versions = os.environ.get("AMLSTACK_VERSIONS")
    if versions:
        (args.output / "versions.json").write_text(versions + "\n")
    run_id = os.environ.get("MLFLOW_RUN_ID")
    if run_id:
        run = BackgroundRun(run_id)
        run.log_metrics(result["metrics"], step=0)
        run.close()


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    log.setLevel(logging.INFO)
    with exit_on_error():
        main()
