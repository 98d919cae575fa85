import csv
import io
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from tests.project import REPOSITORY, read
from training.data.shards import read_shards

EXAMPLE = REPOSITORY / "examples" / "spark"


def brightness_by_class():
    splits, found = read_shards(REPOSITORY / "jobs/builtin/fashion-mnist"), defaultdict(list)
    for images in (splits.train, splits.val):
        for row, label in enumerate(images.labels):
            found[label].append(np.mean(Image.open(io.BytesIO(images.read(row)))))
    return found


def test_both_workers_run_tasks_and_their_sums_are_right(local, rehearse):
    step = rehearse(EXAMPLE / "conda.yml", EXAMPLE / "pipeline.yml")["children"]["summarise"]
    nodes, classes = (
        list(csv.DictReader(read(step, f"named-outputs/summary/{name}.csv").splitlines()))
        for name in ("nodes", "classes")
    )
    assert [row["node"] for row in nodes] == ["0", "1"]
    assert sum(int(row["images"]) for row in nodes) == 7000
    assert {row["label"]: (int(row["images"]), float(row["brightness"])) for row in classes} == {
        label: (len(values), pytest.approx(np.mean(values)))
        for label, values in brightness_by_class().items()
    }
    assert local.left_running() == []
