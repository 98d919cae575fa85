"""The record, saved with a model, of which images it was trained on and which were held out.

An image is known by a hash of its bytes. So the record still holds after the data is renamed, added
to or packed, and it gives away no file's name.
"""

import dataclasses
import hashlib
import json
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from training.data._scanning import scan
from training.data.images import Images, Joined, Splits, Subset
from training.errors import TrainingError

FORMAT_VERSION = 1
SPLIT_FILE = "split.json"
log = logging.getLogger("training")


@dataclass(frozen=True)
class SavedSplit:
    """The hashes of a model's training and validation images, and the options that chose them."""

    val_fraction: float
    seed: int
    max_unreadable: float
    train: list[str]
    val: list[str]

    def write(self, model_folder: Path) -> None:
        """Save the record beside the model."""
        record = {"format_version": FORMAT_VERSION, **vars(self)}
        (model_folder / SPLIT_FILE).write_text(json.dumps(record) + "\n")

    @classmethod
    def read(cls, model_folder: Path) -> "SavedSplit | None":
        """Return the model's record, or None if it was saved without one."""
        file = model_folder / SPLIT_FILE
        if not file.exists():
            return None
        try:
            record = json.loads(file.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise TrainingError(
                    f"{file} has format {record['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade amlstack."
                )
            return cls(**{field.name: record[field.name] for field in dataclasses.fields(cls)})
        except (ValueError, KeyError, TypeError) as error:
            raise TrainingError(
                f"{file} is damaged ({error}). Copy it from the training job again."
            ) from None

    def images_to_score(self, splits: Splits) -> Images:
        """Return the images on which to score the model, none of which it was trained on.

        The first choice is the data's own validation images, if the model has seen none of them.
        The second is the images that training held out, wherever they are now. If some of those
        are gone, the data's unseen validation images are used instead, where they are more.
        """
        val_hashes = hashes(splits.val)
        trained = set(self.train) - set(self.val)  # a copy in both counted in training's score too
        unseen = [index for index, each in enumerate(val_hashes) if each not in trained]
        seen = len(val_hashes) - len(unseen)
        if not (seen or splits.is_drawn):
            return splits.val

        held_out = self._find_held_out(val_hashes + hashes(splits.train))
        use_held_out = len(held_out) == len(self.val) or len(held_out) >= len(unseen)
        chosen = held_out if use_held_out else unseen
        if not chosen:
            raise TrainingError(
                f"The model was trained on all {seen} validation images of this data, and none "
                "that it held out is there. Use all the data that it was trained with, or "
                "new images."
            )
        if seen and not (splits.is_drawn and use_held_out):
            log.warning(
                f"{seen} of the data's {len(val_hashes)} validation images were trained on, so the "
                f"score is of {len(chosen)} images that weren't."
            )
        if use_held_out and len(held_out) < len(self.val):
            log.warning(
                f"The data has only {len(held_out)} of the {len(self.val)} images that training "
                "held out, so the score may differ from that of training."
            )
        return Subset(Joined(splits.val, splits.train), chosen)

    def _find_held_out(self, found: list[str]) -> list[int]:
        """Return where the held-out images are in `found`, each as often as it was held out."""
        wanted, indices = Counter(self.val), []
        for index, each in enumerate(found):
            if wanted[each]:
                wanted[each] -= 1
                indices.append(index)
        return indices


def hashes(images: Images) -> list[str]:
    """Return a short hash of each image's bytes. Every rank must call this."""
    return scan(images, lambda source, index: hashlib.sha256(source.read(index)).hexdigest()[:16])
