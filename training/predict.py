"""Label images with a saved model. Every process of the built-in `predict` job runs this module."""

import argparse
import dataclasses
import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from accelerate import PartialState
from torch import Tensor
from torch.distributed.elastic.multiprocessing.errors import record

from training import devices
from training._portable.classifier import BATCH_SIZE, Classifier
from training._portable.decoding import open_image, upright_rgb, why_unreadable
from training._printable import printable
from training._saved_model import load_classifier
from training._spreadsheet import write_csv
from training._unlabelled import ImageFile, list_images
from training._weights import find_weights
from training.data._node import gather
from training.errors import TrainingError, exit_on_error
from training.options import number

PREDICTIONS_FILE, UNREADABLE_FILE = "predictions.csv", "unreadable.csv"
_MOST_LISTED, _MOST_CLASSES_LISTED = 50, 10
_SECONDS_BETWEEN_REPORTS = 30
log = logging.getLogger("training")


@dataclasses.dataclass
class _Rows:
    """The rows of the two files."""

    predictions: list[tuple[str, str, float]] = dataclasses.field(default_factory=list)
    unreadable: list[tuple[str, str]] = dataclasses.field(default_factory=list)


def predict(model: Path, data: Path, output: Path, batch_size: int = BATCH_SIZE) -> None:
    """Label this rank's share of the images. Rank 0 then writes the rows of all ranks."""
    topology = devices.join_world()
    classifier = load_classifier(find_weights(model.resolve()), PartialState().device)
    listing = list_images(data)
    images = listing.images
    # Whole batches are dealt out, so an image is in the same batch on any number of ranks.
    starts = range(0, len(images), batch_size)[topology.rank :: topology.world_size]
    batches = [images[start : start + batch_size] for start in starts]
    log.info(
        f"rank {topology.rank} of {topology.world_size} on {classifier.device}: "
        f"{sum(map(len, batches))} of {len(images)} images, {len(classifier.classes)} classes"
    )
    if topology.is_main and listing.others:
        log.info(listing.describe_others())

    shares = gather(_label(classifier, batches))
    devices.leave_world()
    if topology.is_main:
        predictions = sorted(row for share in shares for row in share.predictions)
        unreadable = sorted(row for share in shares for row in share.unreadable)
        _write(_Rows(predictions, unreadable), output)


def _label(classifier: Classifier, batches: Sequence[Sequence[ImageFile]]) -> _Rows:
    """Return a row for each image of the batches, and log the progress now and then."""
    rows = _Rows()
    reported = time.monotonic()
    for done, prepared in enumerate(_prepared_batches(classifier, batches), start=1):
        rows.unreadable += [(path, each) for path, each in prepared if isinstance(each, str)]
        readable = [(path, each) for path, each in prepared if isinstance(each, Tensor)]
        labels = classifier.label([pixels for _, pixels in readable])
        for (path, _), (label, confidence) in zip(readable, labels, strict=True):
            rows.predictions.append((path, label, round(confidence, 6)))
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            log.info(f"batch {done} of {len(batches)}")
            reported = time.monotonic()
    return rows


def _prepared_batches(
    classifier: Classifier, batches: Sequence[Sequence[ImageFile]]
) -> Iterator[list[tuple[str, Tensor | str]]]:
    """Yield each batch's paths, each with its pixels or with the reason why it can't be read.

    Threads decode the next batch while the model works on this one.
    """

    def prepare(image: ImageFile) -> tuple[str, Tensor | str]:
        try:
            return image.path, classifier.prepare(upright_rgb(open_image(image.read())))
        except Exception as error:  # each of Pillow's decoders has errors of its own
            return image.path, why_unreadable(error)

    with ThreadPoolExecutor(max(1, devices.spare_cores())) as pool:
        started = (pool.map(prepare, batch) for batch in batches)
        following = next(started, None)
        while following:
            current, following = following, next(started, None)
            yield list(current)


def _write(rows: _Rows, output: Path) -> None:
    """Write and summarise both files. If no image could be read, raise TrainingError after that."""
    output.mkdir(parents=True, exist_ok=True)
    write_csv(output / PREDICTIONS_FILE, ["path", "label", "confidence"], rows.predictions)
    write_csv(output / UNREADABLE_FILE, ["path", "reason"], rows.unreadable)
    if rows.unreadable:
        total = len(rows.predictions) + len(rows.unreadable)
        lines = [printable(f"  {path}: {why}") for path, why in rows.unreadable[:_MOST_LISTED]]
        if len(rows.unreadable) > _MOST_LISTED:
            lines.append("  ...")
        log.warning(
            f"{len(rows.unreadable)} of {total} images can't be read, and are listed in "
            f"{output.name}/{UNREADABLE_FILE}:\n" + "\n".join(lines)
        )
    if not rows.predictions:
        raise TrainingError("No image can be read. Fix or convert those that are listed above.")
    counts = Counter(label for _, label, _ in rows.predictions)
    commonest = [f"{count} {label}" for label, count in counts.most_common(_MOST_CLASSES_LISTED)]
    if len(counts) > _MOST_CLASSES_LISTED:
        commonest.append("...")
    log.info(
        f"{output.name}/{PREDICTIONS_FILE} labels {len(rows.predictions)} image(s): "
        f"{printable(', '.join(commonest))}"
    )


def main() -> None:
    """Parse the arguments, and label the images."""
    parser = argparse.ArgumentParser(description="Label images.", allow_abbrev=False)
    add = parser.add_argument
    add("--model", type=Path, required=True, help="the output of a training job")
    add("--data", type=Path, required=True, help="a folder, packed shards, an archive or an image")
    add("--batch-size", type=number(int, 1), default=BATCH_SIZE, help="the images in one batch")
    add("--output", type=Path, default=Path("outputs"), help="the folder for the CSV files")
    args = parser.parse_args()
    predict(args.model, args.data, args.output, args.batch_size)


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    log.setLevel(logging.INFO)
    with exit_on_error():
        record(main)()  # so that a launcher's summary names the cause
