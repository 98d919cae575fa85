"""Pack images into shards, with the unreadable ones left out and the validation split fixed."""

import argparse
import logging
import sys
from pathlib import Path

from training.data.loading import read_splits
from training.data.shards import write_shards
from training.errors import exit_on_error
from training.options import MAX_UNREADABLE, SEED, VAL_FRACTION

log = logging.getLogger("training")


def main() -> None:
    """Parse the arguments, and write the shards."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="class folders, shards or an archive")
    add("--labels", type=Path, help="a CSV file of paths and classes")
    add("--val-fraction", type=float, default=VAL_FRACTION, help="the share to validate on")
    add("--max-unreadable", type=float, default=MAX_UNREADABLE, help="the largest share to skip")
    add("--seed", type=int, default=SEED, help="chooses the validation images")
    add("--output", type=Path, required=True, help="the folder for the shards")
    args = parser.parse_args()
    splits = read_splits(args.data, args.val_fraction, args.seed, args.max_unreadable, args.labels)
    write_shards(splits, args.output)
    log.info(
        f"packed {len(splits.train.labels)} training and {len(splits.val.labels)} validation images"
    )


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    log.setLevel(logging.INFO)
    with exit_on_error():
        main()
