"""`python -m benchmarks.compression_accuracy`: the quickstart with each compression, by seed.

Under one seed, all runs start from the same weights and see the same batches, so each compression
is compared with the uncompressed run of its own seed.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from tools.measure_finetuning import run_python
from training.options import COMPRESSIONS, Options


def accuracy(compression: str, rank: int, seed: int, folder: Path) -> float:
    """Run the quickstart's job on its two processes, and return its last validation accuracy."""
    inputs = {"compress_gradients": compression, "powersgd_rank": rank, "seed": seed}
    flags = [f"--set=inputs.{name}={value}" for name, value in inputs.items()]
    run = json.loads(run_python(folder, "-m", "jobs", "submit", "quickstart", "--json", *flags))
    return float(run["metrics"]["val_accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compression_accuracy", allow_abbrev=False
    )
    parser.add_argument("--seeds", type=int, choices=range(2, 100), default=5, metavar="N")
    parser.add_argument(
        "--compressions", nargs="+", choices=COMPRESSIONS[1:], default=["fp16", "powersgd"]
    )
    parser.add_argument("--powersgd-rank", type=int, default=Options.powersgd_rank, metavar="N")
    args = parser.parse_args()
    scores: dict[str, list[float]] = {name: [] for name in ("none", *args.compressions)}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(args.seeds):
            for name, own in scores.items():
                own.append(accuracy(name, args.powersgd_rank, seed, Path(folder)))
                print(f"seed {seed}, {name}: {own[-1]:.4f}", flush=True)
    for name, own in scores.items():
        line = f"{name}: mean {statistics.mean(own):.4f}, deviation {statistics.stdev(own):.4f}"
        if name != "none":
            changes = [ours - plain for ours, plain in zip(own, scores["none"], strict=True)]
            error = statistics.stdev(changes) / len(changes) ** 0.5
            line += f", change {statistics.mean(changes):+.4f} with a standard error of {error:.4f}"
        print(line)


if __name__ == "__main__":
    main()
