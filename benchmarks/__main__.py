"""Run the benchmarks: `python -m benchmarks [NAME ...] [--rounds N] [--json]`."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

from amlstack_runtime.hardware import usable_cores, visible_gpus
from benchmarks.harness import BENCHMARKS, measure


def describe(result: dict[str, Any]) -> str:
    def side(name: str) -> str:
        return "{median:.4g} ({min:.4g} to {max:.4g})".format(**result[name])

    verdict = "" if result["ratio"] >= result["target"] else ", MISSED"
    lines = [
        f"{result['name']}: {result['ratio']:.2f}x (target {result['target']:g}x{verdict})",
        f"  baseline {side('baseline')}, ours {side('ours')} {result['unit']}",
        *(f"  {name}: {value}" for name, value in result["facts"].items()),
    ]
    return "\n".join(lines)


def main() -> None:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1")
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith("bench_"):
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", allow_abbrev=False)
    names = ", ".join(each.name for each in BENCHMARKS)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"run only the benchmarks whose names start with NAME; the names are {names}",
    )
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="run each side N times, instead of its own number"
    )
    parser.add_argument("--json", action="store_true", help="print the results as one object")
    args = parser.parse_args()
    chosen = [each for each in BENCHMARKS if each.name.startswith(tuple(args.names) or "")]
    if not chosen:
        parser.error(f"No benchmark has that name. They are: {names}")
    machine = {
        "platform": platform.platform(),
        "cores": len(usable_cores()),
        "gpus": len(visible_gpus()),
    }
    results = []
    for each in chosen:
        with tempfile.TemporaryDirectory(prefix="amlstack-bench-") as folder:
            results.append(measure(each, Path(folder), args.rounds))
        print(describe(results[-1]), file=sys.stderr if args.json else sys.stdout, flush=True)
    if args.json:
        print(json.dumps({"machine": machine, "results": results}, indent=2))


if __name__ == "__main__":
    main()
