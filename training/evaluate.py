"""Score a saved model as its users would load it, and publish it with its scores and versions."""

import argparse
import json
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

from training._mlflow_model import add_mlflow_model
from training._portable.classifier import BATCH_SIZE, CONFIG_FILE, WEIGHTS_FILE
from training._portable.decoding import decode
from training._printable import printable
from training._saved_model import load_classifier
from training._weights import find_weights
from training.data._saved_split import SPLIT_FILE, SavedSplit
from training.data.images import Images
from training.data.loading import read_splits
from training.errors import TrainingError, exit_on_error
from training.tracking import BackgroundRun

MODEL_FILES = (WEIGHTS_FILE, CONFIG_FILE, "classes.json")
_OPTIONS_FILE = "params.json"
# These were training's defaults when it saved no split.
_GUESSED_OPTIONS: dict[str, Any] = {"val_fraction": 0.2, "seed": 42, "max_unreadable": 0.05}
log = logging.getLogger("training")


def evaluate(model_folder: Path, data: Path, labels: Path | None = None) -> dict[str, Any]:
    """Return a saved model's metrics, classes and confusion matrix on images it never saw.

    `labels` is a CSV file of paths and classes, for data that has no class folders.
    """
    weights = find_weights(model_folder)
    missing = [name for name in MODEL_FILES if not weights.with_name(name).is_file()]
    if missing or weights.name != WEIGHTS_FILE:
        raise TrainingError(
            f"{model_folder} has no {(missing or MODEL_FILES)[0]}. Name the output of a training "
            "job, with all its files."
        )
    classifier = load_classifier(weights)
    classes = classifier.classes
    images = _images_to_score(weights.parent, data, labels)
    unknown = sorted(set(images.labels) - set(classes))
    if unknown:
        raise TrainingError(
            f"The model doesn't know the class {printable(unknown[0])}. Use the data that "
            "it was trained with."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    samples = len(images.labels)
    confusion, loss = torch.zeros(len(classes), len(classes), dtype=torch.int64), 0.0
    for start in range(0, samples, BATCH_SIZE):
        batch = range(start, min(start + BATCH_SIZE, samples))
        logits = classifier.logits([classifier.prepare(decode(images.read(i))) for i in batch])
        targets = torch.tensor([numbers[images.labels[index]] for index in batch])
        loss += float(torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))
        confusion.index_put_((targets, logits.argmax(1)), torch.tensor(1), accumulate=True)
    right = int(confusion.trace())
    metrics = {"accuracy": right / samples, "loss": loss / samples, "samples": samples}
    return {"metrics": metrics, "classes": classes, "confusion": confusion.tolist()}


def _images_to_score(model_folder: Path, data: Path, labels: Path | None) -> Images:
    """Return the validation images by the model's saved split.

    An older model has none, so the data is split again with the options of its training.
    """
    saved = SavedSplit.read(model_folder)
    if saved:
        splits = read_splits(data, saved.val_fraction, saved.seed, saved.max_unreadable, labels)
        return saved.images_to_score(splits)
    options = _training_options(model_folder / _OPTIONS_FILE)
    splits = read_splits(data, labels=labels, **(options or _GUESSED_OPTIONS))
    if splits.is_drawn and options:
        log.info(
            f"The model has no {SPLIT_FILE}, so the data is split as its {_OPTIONS_FILE} says. "
            "That holds out the same images only if the data hasn't changed since training."
        )
    elif splits.is_drawn:
        log.warning(
            f"The model has no {SPLIT_FILE}, so the split is a guess: seed 42 and val_fraction "
            "0.2. If training had others, it has seen some of these images and the score is too "
            f"high. Put the training job's {_OPTIONS_FILE} beside the model."
        )
    return splits.val


def _training_options(file: Path) -> dict[str, Any] | None:
    """Return the options with which training split its data, or None if `file` doesn't say."""
    try:
        options = json.loads(file.read_bytes())
        return {name: options[name] for name in _GUESSED_OPTIONS}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _publish(model_folder: Path, result: dict[str, Any], output: Path) -> bool:
    """Copy the model with its scores and versions, and return whether MLflow can load the copy."""
    output.mkdir(parents=True, exist_ok=True)
    for name in (*MODEL_FILES, SPLIT_FILE, _OPTIONS_FILE):
        if (model_folder / name).exists():
            shutil.copyfile(model_folder / name, output / name)
    (output / "evaluation.json").write_text(json.dumps(result) + "\n")
    versions = os.environ.get("AMLSTACK_VERSIONS")
    if versions:
        (output / "versions.json").write_text(versions + "\n")
    return add_mlflow_model(output)


def main() -> None:
    """Score the model, and copy it to the output folder with its scores and versions."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", type=Path, required=True, help="the output of a training job")
    add("--data", type=Path, required=True, help="class folders, packed shards or an archive")
    add("--output", type=Path, required=True, help="the folder for the model and its scores")
    add("--labels", type=Path, help="a CSV file of paths and classes, in place of class folders")
    add("--mlflow-output", type=Path, help="a folder for a second copy, to register with MLflow")
    args = parser.parse_args()
    result = evaluate(args.model, args.data, args.labels)
    log.info(
        "accuracy {accuracy:.4f}  loss {loss:.4f}  on {samples} images".format(**result["metrics"])
    )
    model_folder = find_weights(args.model).parent
    _publish(model_folder, result, args.output)
    if args.mlflow_output and not _publish(model_folder, result, args.mlflow_output):
        raise TrainingError("--mlflow-output needs mlflow-skinny and pandas. Install them.")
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
