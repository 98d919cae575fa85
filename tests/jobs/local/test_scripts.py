"""Scripts that are submitted without a job file, and run on this machine."""

import json
import shutil
from pathlib import Path

import pytest

from tests.project import REPOSITORY, read

SCRIPTS = REPOSITORY / "tests" / "scripts"


def last_json(run, rank):
    lines = read(run, f"user_logs/std_log_process_{rank}.txt").splitlines()
    return json.loads(next(line for line in reversed(lines) if line.startswith(("{", "["))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("plain_ddp.py", ["--data", "rows=my rows", "--output", "save-dir", "--", "--lr", "0.01"]),
        ("with_lightning.py", []),
        ("with_fabric.py", []),
        ("with_accelerate.py", []),
    ],
)
def test_a_script_is_really_distributed_on_cpus(local, script, flags):
    shutil.copy(SCRIPTS / script, local.folder)
    local.write("my rows/rows.txt", " ".join(map(str, range(12))))
    run = json.loads(local.cli("submit", script, "--nodes", 2, "--json", *flags).stdout)
    first, second = last_json(run, 0), last_json(run, 1)
    assert (first["world"], second["world"]) == (2, 2)
    assert sorted(first["seen"] + second["seen"]) == list(range(12))
    assert first["weight"] == second["weight"]
    assert run["warnings"] == []


@pytest.mark.slow
def test_arguments_arrive_as_typed_here_and_from_the_file_that_is_kept(local):
    words = [
        "fit",
        "--name",
        "a  b; touch x",
        "--n=-1",
        "-v",
        "",
        "--",
        "*",
        "model.lr=010",
        "it's",
    ]
    words += [
        "--name",
        "$HOME",
        "--nodes",
        "9",
        "--num-machines",
        "no",
        "$[[x]]",
        "a\nb",
        "\u2013x",
    ]
    local.write("pyproject.toml")
    local.write("src/mine/__init__.py", "EDIT = 1")
    script = """
        import json, os, sys, amlstack_runtime, mine
        sizes = [os.environ[name] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")]
        print(json.dumps([sys.argv[1:], mine.EDIT, sizes, "torch" in sys.modules]))
        """
    local.write("my tools/run.py", script)
    run = json.loads(local.cli("submit", "my tools/run.py", "--json", "--", *words).stdout)
    assert last_json(run, 0) == [words, 1, ["1", "1"], False]

    local.write("job.yml", local.cli("submit", "my tools/run.py", "--dry-run", "--", *words).stdout)
    local.write("src/mine/__init__.py", "EDIT = 2")
    more = ("--nodes", 2, "--set", "distribution.process_count_per_instance=2", "inputs.name=c")
    words[2] = "c"
    assert last_json(local.submit(*more), 3) == [words, 2, ["4", "2"], False]


def test_what_a_script_writes_beside_itself_is_kept_and_warned_of(local):
    local.write("helper.py")
    local.write(
        "run.py", "import helper\nfor n in ('model.pt', 'outputs/a'): open(n, 'w').write('1')"
    )
    run = local.json("submit", "run.py")
    assert [path.name for path in Path(run["dir"], "left-behind").iterdir()] == ["model.pt"]
    assert read(run, "outputs/a") == "1"
    (warning,) = run["warnings"]
    assert warning.startswith("The script wrote model.pt outside outputs/")


def test_our_words_start_a_line_after_a_progress_bar(local):
    script = """
        import pathlib, sys, time
        was_evicted = pathlib.Path(sys.argv[2], "evict").exists()
        print("\\r50%", end="", flush=True)
        if not was_evicted:
            time.sleep(600)
        """
    local.write("run.py", script)
    with local.start(
        "submit", "run.py", "--output", "state", "--preempt-on", "*/evict"
    ) as launcher:
        shown = ""
        while not shown.endswith("50%"):  # The job is evicted only once its bar has been shown.
            character = launcher.stderr.read(1)
            assert character, shown
            shown += character
        (state,) = local.home.glob("jobs/*/named-outputs/state")
        (state / "evict").touch()
        shown += launcher.stderr.read()
    assert launcher.returncode == 0
    assert "50%\nThe job was evicted" in shown
    assert shown.endswith("50%\n")


def test_a_flag_that_the_script_lacks_is_explained(local):
    local.write("run.py", "import argparse; argparse.ArgumentParser().parse_args()")
    run = local.json("submit", "run.py", "--output", "ckpt", status=1)
    assert run["failure"]["likely_cause"].startswith("The script takes no --ckpt.")
