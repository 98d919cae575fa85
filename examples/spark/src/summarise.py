"""Decode packed images on all workers, and write each class's count and brightness."""

import argparse
import csv
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from PIL import Image, ImageStat
from pyspark.sql import SparkSession, functions

SLICES = 4  # tasks for each shard


def data_folder() -> Path:
    """A task inherits this from its own node, which may mount the input at another path."""
    return Path(os.environ["DATA"])


def measure(shard: str, part: int) -> Iterator[tuple[str, float, int]]:
    table = pa.ipc.open_file(pa.memory_map(str(data_folder() / shard))).read_all()
    for row in range(part, len(table), SLICES):
        image = Image.open(io.BytesIO(table["image"][row].as_py())).convert("L")
        brightness = ImageStat.Stat(image).mean[0]
        yield table["label"][row].as_py(), brightness, int(os.environ["NODE_RANK"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--summary", type=Path, required=True)
    args = parser.parse_args()

    shards = sorted(shard.name for shard in data_folder().glob("*.arrow"))
    if not shards:
        sys.exit(f"{data_folder()} has no shards. Pack your images with `amlstack data pack`.")
    pieces = [(shard, part) for shard in shards for part in range(SLICES)]

    with SparkSession.builder.config("spark.sql.shuffle.partitions", SLICES).getOrCreate() as spark:
        spark.sparkContext.setLogLevel("WARN")
        rows = spark.sparkContext.parallelize(pieces, len(pieces)).flatMap(lambda p: measure(*p))
        images = spark.createDataFrame(rows, "label string, brightness double, node int").cache()
        tables = {
            "classes.csv": images.groupBy("label").agg(
                functions.count("*").alias("images"),
                functions.avg("brightness").alias("brightness"),
            ),
            "nodes.csv": images.groupBy("node").agg(functions.count("*").alias("images")),
        }
        # They are small, so the driver writes them through its own mount.
        for name, table in tables.items():
            with (args.summary / name).open("w", newline="") as file:
                csv.writer(file).writerows([table.columns, *sorted(table.collect())])


if __name__ == "__main__":
    main()
