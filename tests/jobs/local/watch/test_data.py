"""Inputs that a job changes, outputs that it leaves empty, and shared memory."""

import pytest

from jobs.local._watch import data
from tests.project import read


def rows(mode):
    return f"inputs: {{rows: {{type: uri_folder, path: ../datasets, mode: {mode}}}}}\n"


@pytest.mark.parametrize(
    ("mode", "on_azure"), [("ro_mount", "is read-only"), ("download", "is a node's own copy")]
)
def test_each_file_that_a_shell_changes_in_an_input_is_named(rehearse, project, mode, on_azure):
    project.write("../datasets/sub/old.csv")
    command = "cd ${{inputs.rows}} && echo c >> labels.csv && rm sub/old.csv && touch new.csv"

    (warning,) = rehearse(command=command, more=rows(mode)).warnings

    assert "the job changed labels.csv, added new.csv, deleted sub/old.csv." in warning
    assert f"On Azure it {on_azure}." in warning


def test_a_file_that_is_gone_again_is_a_mistake_only_in_a_mount(rehearse):
    script = "import os, sys\nlock = sys.argv[1] + '/a.lock'\nopen(lock, 'w')\nos.remove(lock)"
    command = "python train.py ${{inputs.rows}}"

    assert rehearse(script, command, rows("download")).warnings == []
    (warning,) = rehearse(script, command, rows("ro_mount")).warnings
    assert warning.startswith("train.py:3: In its input 'rows', the job tried to write a.lock.")


def test_in_an_input_too_large_to_list_a_python_write_is_still_named(rehearse, monkeypatch):
    monkeypatch.setattr(data.Inputs, "_state_of", lambda *_: None)
    script = "import sys\nopen(sys.argv[1] + '/index', 'w')"

    (warning,) = rehearse(script, "python train.py ${{inputs.rows}}", rows("download")).warnings

    assert "the job wrote to index." in warning


def test_an_input_that_holds_the_home_is_not_changed_by_the_jobs_own_files(rehearse):
    more = "inputs: {all: {type: uri_folder, path: .}}\n"

    assert (
        rehearse("open('outputs/a', 'w')", "python train.py ${{inputs.all}}", more).warnings == []
    )


def test_an_output_is_empty_only_if_no_node_wrote_to_it(rehearse):
    more = "outputs: {model: , plots: {mode: upload}, report: {type: uri_file}}\n"
    command = (
        "ls ${{outputs.model}}; [ $RANK = 0 ] || touch ${{outputs.plots}}/a ${{outputs.report}}"
    )

    (warning,) = rehearse(command=command, more=more, nodes=2).warnings

    assert warning.startswith("The job wrote nothing to its output 'model'.")


SHARING = """
    from multiprocessing.shared_memory import SharedMemory
    import pathlib, time
    blocks = [SharedMemory(create=True, size=3 << 20) for _ in range({count})]
    for block in blocks:
        block.buf[:] = bytes(3 << 20)
        block.unlink()
    while not pathlib.Path({seen!r}).exists():
        time.sleep(0.01)
"""


@pytest.mark.parametrize(("count", "used"), [(1, []), (3, ["A node used 9 MiB"])])
def test_shared_memory_is_summed_for_each_node(rehearse, scratch, monkeypatch, count, used):
    from jobs.local._watch import memory

    measure, seen = memory._held_below, scratch / "seen"
    full = []

    def held_below(parents):
        held = measure(parents)
        full.append(held >= count * 3 << 20)
        if full[-2:] == [True, True]:
            seen.touch()
        return held

    monkeypatch.setattr(memory, "_held_below", held_below)
    more = "distribution: {type: pytorch}\nresources: {instance_count: 2, shm_size: 4m}\n"

    warnings = rehearse(SHARING.format(count=count, seen=str(seen)), more=more).warnings

    assert [warning.partition(": ")[2].partition(" of")[0] for warning in warnings] == used


def test_one_block_that_is_too_large_is_noticed_however_briefly_it_lives(rehearse):
    script = """
        from multiprocessing.shared_memory import SharedMemory
        SharedMemory(create=True, size=3 << 30).unlink()
    """

    (warning,) = rehearse(script).warnings

    assert warning.startswith("train.py:2: A node used 3072 MiB of shared memory")
    assert "shm_size is 2g, by default" in warning


def test_an_input_that_the_job_moves_to_its_scratch_folder_is_not_removed_with_that(local):
    local.write("rows/a.csv", "the only copy")
    local.job("command: mv ${{inputs.rows}} data\ninputs: {rows: {type: uri_folder, path: rows}}")

    run = local.submit()

    assert read(run, "left-behind/data/a.csv") == "the only copy"
    assert "the job deleted a.csv" in run["warnings"][0]


def test_a_new_folder_is_a_change_and_bytecode_or_a_database_in_memory_is_none(rehearse, project):
    project.write("../datasets/loader.py")
    script = """
        import os, sqlite3, sys
        os.chdir(sys.argv[1]); sqlite3.connect(":memory:")
        sys.dont_write_bytecode, sys.pycache_prefix = False, None
        sys.path.insert(0, sys.argv[1]); import loader
        os.makedirs(".", exist_ok=True); os.mkdir("empty"); os.mkdir("full"); open("full/a", "w")
    """

    (warning,) = rehearse(script, "python train.py ${{inputs.rows}}", rows("ro_mount")).warnings

    assert "the job tried to write empty, added full/a." in warning
