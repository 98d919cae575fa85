"""The files of this machine that a job uses, and the results that it leaves here."""

import pytest

from jobs.backend import Status

ROWS = "inputs: {rows: {type: uri_folder, path: ../datasets}}\n"
LABELS = "HOME/datasets/labels.csv"


@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ("open(f'{home}/datasets/labels.csv').read()", LABELS),
        ("os.open(os.fsencode(home / 'datasets/labels.csv'), os.O_RDONLY)", LABELS),
        ("glob.glob(f'{home}/datasets/*.csv')", "HOME/datasets"),
        ("shutil.copy(home / 'datasets/labels.csv', 'copy.csv')", LABELS),
        ("os.chdir(home); open('datasets/labels.csv')", LABELS),
        ("os.symlink(home / 'datasets', 'data')", "HOME/datasets"),
        ("subprocess.run(['cat', home / 'datasets/labels.csv'])", LABELS),
        ("os.system('wc -l <~/datasets/labels.csv')", LABELS),
        ("import numpy; numpy.loadtxt(home / '.numbers' / 'a.txt')", "HOME/.numbers/a.txt"),
    ],
)
def test_a_file_of_this_machine_is_named_with_the_line_that_uses_it(
    rehearse, project, line, culprit
):
    project.write("../.numbers/a.txt", "1\n")
    script = f"import glob, os, pathlib, shutil, subprocess\nhome = pathlib.Path.home()\n{line}"

    (warning,) = rehearse(script).warnings

    assert warning.startswith(f"train.py:3: The job uses {culprit}, which a node won't have.")


def test_a_data_set_is_one_warning_from_all_nodes_and_workers(rehearse, project):
    for number in range(200):
        project.write(f"../photos/class{number % 4}/{number}.jpg")
    script = """
        import multiprocessing, pathlib
        def load(file):
            return file.read_bytes()
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                pool.map(load, sorted((pathlib.Path.home() / "photos").rglob("*.jpg")))
    """

    (warning,) = rehearse(script, nodes=2).warnings

    assert "HOME/photos," in warning


def test_a_child_process_is_watched_too(rehearse, project):
    project.write(
        "tools/prepare.py", "import os\nopen(os.path.expanduser('~/datasets/labels.csv'))"
    )
    script = "import subprocess, sys\nsubprocess.run([sys.executable, 'tools/prepare.py'])"

    (warning,) = rehearse(script).warnings

    assert warning.startswith(f"tools/prepare.py:2: The job uses {LABELS}")


def test_a_shell_script_is_read_for_paths_variables_and_git(rehearse, project, git, monkeypatch):
    monkeypatch.setenv("TEAM", "vision")
    monkeypatch.setenv("RUN", "1")
    git("init")
    project.write(
        "run.sh",
        """
        # cat $HOME/datasets/labels.csv
        cp "$HOME/datasets/labels.csv" .
        RUN=2; echo "$RUN" "${TEAM:-none}" '$SHELL_ONLY' ~/datasets
        echo "at $(git status --short)"
        echo weights > ~/final.pt
        """,
    )

    warnings = rehearse(command="bash run.sh").warnings

    assert sorted(warning.partition(",")[0] for warning in warnings) == [
        f"run.sh:2: The job uses {LABELS}",
        "run.sh:3: The job reads the variable TEAM",
        "run.sh:4: The job asks git about the repository HOME/my prøject",
        "run.sh:5: The job writes HOME/final.pt",
    ]


def test_a_path_in_the_jobs_variables_is_noticed(rehearse, home):
    (home / "hub").mkdir()
    more = f"environment_variables: {{DATA: {home}/datasets, HF_HOME: {home}/hub}}\n"

    (warning,) = rehearse(command="'true'", more=more).warnings

    assert warning.startswith("The job uses HOME/datasets,")


def test_the_projects_own_file_by_its_absolute_path_gets_its_relative_one(rehearse, project):
    config = project.write("conf/model.yaml", "a: 1")

    (warning,) = rehearse(f"open({str(config)!r})").warnings

    assert warning.endswith("The job's code has it as conf/model.yaml, so use that relative path.")


def test_a_file_that_is_found_above_the_working_folder_is_noticed(rehearse, project):
    project.write(".env", "KEY=1")
    script = """
        import pathlib
        found = (folder / ".env" for folder in pathlib.Path.cwd().parents)
        next(file for file in found if file.exists()).read_text()
    """

    (warning,) = rehearse(script).warnings

    assert warning.startswith("train.py:3: The job uses HOME/my prøject/.env,")


def test_an_inputs_real_path_is_fine_when_resolved_and_a_mistake_when_spelt_out(
    rehearse, project, home
):
    project.write("../elsewhere/blob", "linked")
    (home / "datasets/linked.csv").symlink_to(home / "elsewhere/blob")
    resolving = """
        import pathlib, sys
        for file in pathlib.Path(sys.argv[1]).resolve().iterdir():
            file.resolve().read_text()
    """
    spelling = f"open('{home}/datasets/labels.csv')"
    command = "python train.py ${{inputs.rows}}"

    assert rehearse(resolving, command, ROWS).warnings == []
    (warning,) = rehearse(spelling, command, ROWS).warnings
    assert warning.endswith("Use the path that the job is given for its input 'rows'.")


def test_a_neighbour_of_an_input_is_no_part_of_it(rehearse, project):
    project.write("../splits.json", "{}")
    script = "import sys\nopen(sys.argv[1] + '/../splits.json')"

    (warning,) = rehearse(script, "python train.py ${{inputs.rows}}", ROWS).warnings

    assert warning.startswith("train.py:2: The job uses HOME/splits.json,")


def test_a_module_from_this_machine_is_one_warning(rehearse, project):
    project.write("../libs/team/__init__.py", "from team import tables")
    project.write("../libs/team/tables.py", "open(__file__.replace('tables.py', 'rows.csv'))")
    project.write("../libs/team/rows.csv")
    script = "import os, sys\nsys.path.insert(0, os.path.expanduser('~/libs'))\nimport team"

    (warning,) = rehearse(script).warnings

    assert warning.startswith("train.py:3: The job imports team from HOME/libs,")


def test_the_project_installed_as_editable_is_told_from_the_snapshot(
    rehearse, project, monkeypatch
):
    project.write("src/vision/__init__.py")
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "src"), prepend=":")

    (warning,) = rehearse("import vision").warnings

    assert "The job's code has its own copy. Put src on the job's PYTHONPATH" in warning


def test_git_is_a_mistake_only_where_it_finds_the_projects_repository(rehearse, git):
    asking = "import subprocess\nsubprocess.run('git rev-parse --git-dir', shell=True)"
    own = "import subprocess as s\ns.run(['git', 'init', 'a']); s.run(['git', 'status'], cwd='a')"

    assert rehearse(asking).warnings == []
    git("init")
    assert rehearse(own).warnings == []
    assert rehearse(asking).warnings[0].startswith("train.py:2: The job asks git")


def test_results_outside_the_outputs_are_named_and_scratch_files_are_not(rehearse):
    script = """
        import os, pathlib, sqlite3
        home = pathlib.Path.home()
        (home / "runs").mkdir()
        for epoch in range(3):
            (home / f"runs/{epoch}.pt").write_text("weights")
        (home / "half").write_text("weights"); os.replace(home / "half", home / "final.pt")
        (home / "scratch").write_text("x"); (home / "scratch").unlink()
        sqlite3.connect(home / "study.db").execute("create table trials (n)")
    """

    assert [warning.partition(", which")[0] for warning in rehearse(script).warnings] == [
        "train.py:5: The job writes HOME/runs/0.pt and more in HOME/runs",
        "train.py:6: The job writes HOME/final.pt",
        "train.py:8: The job writes HOME/study.db",
    ]


def test_caches_temporary_files_and_the_system_are_normal(rehearse, project, monkeypatch, home):
    project.write("../.cache/hub/model.bin")
    project.write("../big-disk/hub/model.bin")
    monkeypatch.setenv("HF_HOME", str(home / "big-disk"))
    script = """
        import getpass, importlib.metadata, mimetypes, os, pathlib, platform, ssl, tempfile
        import urllib.request, zoneinfo
        home = pathlib.Path.home()
        (home / ".cache/hub/model.bin").read_text(); (home / ".cache/hub/new").write_text("")
        (home / "big-disk/hub/model.bin").read_text()
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "a").write_text("a"); pathlib.Path(folder, "a").read_text()
        open("/etc/passwd"), open(os.devnull, "w"), os.listdir("/tmp"), platform.platform()
        mimetypes.guess_type("a.png"), getpass.getuser(), urllib.request.getproxies()
        list(importlib.metadata.distributions()), ssl.create_default_context()
        try:
            open(home / "optional.cfg")
        except FileNotFoundError:
            open("outputs/result", "w")
    """
    command = "python train.py 2>/dev/null && df / && ls /usr/lib /tmp ~/.cache > /tmp/../dev/null"

    assert rehearse(script, command, nodes=2).warnings == []


def test_a_librarys_own_settings_and_downloads_are_normal(rehearse, project, monkeypatch, home):
    project.write(
        "../venv/site-packages/library.py",
        """
        import os
        os.environ.get("LIBRARY_MODE")
        def start():
            open(os.path.expanduser("~/.library/settings")), open(os.environ["LIBRARY_FONT"])
            open(os.path.expanduser("~/.library/state"), "w")
        def load(root, download=False):
            open(os.path.join(os.path.expanduser(root), "labels.csv"))
        """,
    )
    project.write("../.library/settings")
    monkeypatch.setenv("LIBRARY_FONT", str(project.write("../fonts/a.ttf")))
    monkeypatch.setenv("LIBRARY_MODE", "fast")
    monkeypatch.setenv("PYTHONPATH", str(home / "venv/site-packages"), prepend=":")
    loading = "import library\nlibrary.start()\nlibrary.load('~/datasets')\n"

    assert rehearse(loading + "library.load('~/datasets', download=True)").warnings == []
    (warning,) = rehearse(loading).warnings
    assert warning.startswith(f"train.py:3: The job uses {LABELS}")


@pytest.mark.parametrize(
    ("command", "script", "cause"),
    [
        ("python train.py", "open('./data/rows.csv')", "data/rows.csv is in your project, but"),
        ("python train.py", "import data.loaders", "data is in your project, but"),
        ("cat $PWD/data/rows.csv", "", "data/rows.csv is in your project, but"),
        ("source .env", "", ".env is in your project, but the snapshot left it out as a secret"),
        ("python train.py", "open('empty/log', 'w')", "empty is an empty folder"),
    ],
)
def test_a_failure_names_the_file_that_the_snapshot_ignored(
    rehearse, project, command, script, cause
):
    for name in ("data/rows.csv", "data/loaders.py", ".env"):
        project.write(name)
    (project.folder / "empty").mkdir()
    project.write(".gitignore", "data/\n")

    assert rehearse(script, command, status=Status.FAILED).cause.startswith(cause)


def test_a_file_that_is_nowhere_has_no_such_cause(rehearse):
    assert rehearse("open('data/rows.csv')", status=Status.FAILED).cause is None


@pytest.mark.parametrize(
    "command",
    [
        "PYTHONPATH=src python train.py",
        "export PYTHONPATH=src; exec timeout 60 python3 train.py",
        "cd src && sh run.sh",
    ],
)
def test_a_job_that_replaces_its_python_path_is_watched_all_the_same(rehearse, project, command):
    project.write("src/vision.py", "import os\nopen(os.path.expanduser('~/datasets/labels.csv'))")
    project.write("src/run.sh", "PYTHONPATH=. python ../train.py")
    script = "import os, vision\nassert 'watch/bin' not in os.environ['PATH']"

    (warning,) = rehearse(script, command).warnings

    assert warning.startswith(f"src/vision.py:2: The job uses {LABELS}")


def test_the_watcher_runs_on_the_python_of_a_curated_image(rehearse, python_310):
    script = "import os\nopen(os.path.expanduser('~/datasets/labels.csv'))"

    warnings = rehearse(script, f"{python_310} train.py").warnings

    assert warnings[0].startswith(f"train.py:2: The job uses {LABELS}")


def test_other_ways_of_using_a_file_are_noticed(rehearse, project):
    for name in "abcdefg":
        project.write(f"../{name}/rows")
    script = """
        import os, shutil, sqlite3, subprocess; home = os.path.expanduser("~")
        open(f"{home}/a/rows", "r+b")
        sqlite3.connect(f"file:{home}/b/rows?mode=ro", uri=True)
        os.link(f"{home}/c/rows", "linked")
        shutil.move(f"{home}/d/rows", "moved")
        os.system("awk '{print $1; print $2}' $HOME/e/rows|sort")
        subprocess.run(["cat", "rows"], cwd=f"{home}/f")
        os.chdir(f"{home}/g"); os.listdir()
    """

    assert [warning.partition(",")[0] for warning in rehearse(script).warnings] == [
        *(f"train.py:{line}: The job uses HOME/{name}/rows" for line, name in enumerate("abcd", 2)),
        "train.py:8: The job uses HOME/g",
        "train.py:6: The job uses HOME/e/rows",
        "train.py:7: The job uses HOME/f",
    ]


def test_a_temporary_folder_that_an_earlier_rehearsal_left_is_not_needed(rehearse, scratch):
    for name in "abcd":
        (scratch / name).mkdir()
    script = f"""
        import os, shutil, subprocess
        shutil.rmtree("{scratch}/a", ignore_errors=True)
        os.makedirs("{scratch}/b", exist_ok=True); os.listdir("{scratch}/b")
        os.system("mkdir -p {scratch}/c && du {scratch}/c; df {scratch}/d; rm -f {scratch}/d/a")
        os.listdir("/"), os.listdir(os.path.expanduser("~")), os.listdir("/var")
    """
    making = f"mkdir -p {scratch}/d; du {scratch}/d"

    assert rehearse(script).warnings == []
    assert rehearse(command=making).warnings == []
    assert len(rehearse(command=f"du {scratch}/d").warnings) == 1


def test_git_is_followed_to_the_folder_in_which_it_looks(rehearse, git):
    git("init")
    own = "import os\nos.system('git init -q a && cd a && git status')"
    asking = "import os, subprocess\nsubprocess.run(['git', '-C', os.getcwd(), 'status'])"

    assert rehearse(own, "python train.py && git -C a status").warnings == []
    (warning,) = rehearse(asking).warnings
    assert warning.startswith("train.py:2: The job asks git")


def test_a_process_may_start_its_own_python(rehearse):
    script = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', ''])"
    command = "python -m venv --copies --without-pip ~/env; cd ~; env/bin/python $OLDPWD/train.py"

    assert [each for each in rehearse(script, command).warnings if "train.py" in each] == []


def test_an_environment_a_program_and_a_login_each_get_their_remedy(rehearse, project):
    project.write("../.kaggle/kaggle.json")
    project.write("../.local/bin/tool", "#!/bin/sh\n").chmod(0o755)
    project.write("../env/bin/activate")
    project.write("run.sh", ". ~/env/bin/activate\n~/.local/bin/tool\ncat ~/.kaggle/kaggle.json")

    environment, program, login = rehearse(command="bash run.sh").warnings

    assert environment.endswith("as the job starts in its own environment.")
    assert program.endswith(
        "Install that program in the job's environment, and run it by its name."
    )
    assert login.endswith("and any secret with --secret.")


def test_any_files_name_can_be_printed_on_one_line(rehearse):
    script = r"import os; open(os.path.expanduser(b'~/caf\xe9\n.pt'), 'w')"

    (warning,) = rehearse(script).warnings

    assert warning.startswith(r"train.py:1: The job writes HOME/caf\udce9\n.pt, which")


def test_a_launcher_may_extend_its_search_paths_and_choose_its_caches(rehearse, project):
    for name in (".local/bin/tool", ".local/lib/a.so", "hub/model"):
        project.write(f"../{name}")
    project.write(
        "run.sh",
        """
        export PATH=$HOME/.local/bin:$PATH LD_LIBRARY_PATH=~/.local/lib
        export HF_HOME=~/hub
        DATA_PATH=~/datasets python train.py
        """,
    )

    (warning,) = rehearse(command="bash run.sh").warnings

    assert warning.startswith("run.sh:3: The job uses HOME/datasets,")


def test_a_script_of_this_machine_that_is_run_by_its_path_is_one_warning(rehearse, project):
    tool = project.write("../libs/tool.py")

    assert len(rehearse(f"import runpy; runpy.run_path({str(tool)!r})").warnings) == 1
