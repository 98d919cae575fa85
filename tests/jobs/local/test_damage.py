"""No job and no record stops `list`, or the rescue of its own files by `download`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import amlstack
from jobs.backend import Status
from jobs.cli.main import main
from tests.project import ENVIRONMENT, eventually, read

AMLSTACK = [sys.executable, "-m", "jobs"]
WRONG_VALUES = [
    None,
    5,
    "x",
    [],
    {"a": 1},
    "\ud800",
    "2026-01-01T00:00:00",
    "0001-01-01T00:00:00+09:00",
]


@pytest.fixture
def job(abandoned, project):
    """Return a function that makes a job whose one output is `m`, and which wasn't finished."""
    project.job("command: ls")
    plan = project.plan()

    def job(name, command="true"):
        return abandoned(plan.with_job(name=name), f'echo m > outputs/m; cd "$JOB"; {command}')

    amlstack.Client().get(job("healthy").name)
    return job


def edit_record(folder, *path, value):
    file = folder.path / "job.json"
    section = record = json.loads(file.read_text())
    for key in path[:-1]:
        section = section[key]
    section[path[-1]] = value
    file.write_text(json.dumps(record))


def assert_nothing_is_stopped(name, capsys):
    """Run the commands that read a job. One that ends in a traceback raises here."""
    assert main(["list"]) == main(["list", "--json"]) == 0
    listed = capsys.readouterr()
    assert "healthy" in listed.out
    assert name in listed.out + listed.err
    assert "Finalizing" not in listed.out
    for verb in ("show", "logs", "cancel"):
        assert main([verb, name]) in (0, 2)
    assert main(["download", name, "--json"]) == 0
    assert [file.read_text() for file in Path(name).rglob("outputs/m")] == ["m\n"]
    shutil.rmtree(name)


@pytest.mark.parametrize("name", ["job.json", ".lock", ".cancel", "user_logs/std_log.txt"])
def test_whatever_stands_in_place_of_one_of_our_files(job, capsys, name):
    for make in (":", "touch", "mkdir", "mkfifo", "ln -s /no/where", "printf '\\377{' >"):
        folder = job("odd", f"rm -f {name}; {make} {name}")
        assert_nothing_is_stopped("odd", capsys)
        shutil.rmtree(folder.path)


@pytest.mark.parametrize(
    "text", ['{"format_version": 2}', '{"format_version": 1, "run": {"na', "[" * 10_000], ids=len
)
def test_files_are_rescued_with_a_warning_from_beside_an_unreadable_record(job, capsys, text):
    (job("odd").path / "job.json").write_text(text)
    assert_nothing_is_stopped("odd", capsys)
    findings = []
    amlstack.Client(on_finding=findings.append).download("odd")
    assert [(each.level, Path(each.where).name) for each in findings] == [("warning", "job.json")]


def damage_each(job, capsys, paths, values):
    for path in paths:
        for value in values:
            folder = job("odd")
            edit_record(folder, *path, value=value)
            assert_nothing_is_stopped("odd", capsys)
            shutil.rmtree(folder.path)


def test_a_wrong_time_name_or_best_trial(job, capsys):
    damage_each(job, capsys, [("run", "created")], WRONG_VALUES[-2:])
    damage_each(job, capsys, [("run", "name"), ("run", "best")], ["x", "\ud800"])


@pytest.mark.slow
def test_a_wrong_value_anywhere_in_a_record(job, capsys):
    record = json.loads((job("sample").path / "job.json").read_text())
    paths = [(key,) for key in record] + [(s, key) for s in ("run", "job") for key in record[s]]
    damage_each(job, capsys, paths, WRONG_VALUES)


def test_a_damaged_plan_stops_only_what_needs_it(job):
    edit_record(job("odd"), "job", "resources", value="many")
    client = amlstack.Client()
    assert "".join(client.logs("odd")) == "the log\n"
    assert (client.download("odd") / "outputs/m").read_text() == "m\n"
    for use in (client.rerun, lambda name: client.compare(name, "healthy")):
        with pytest.raises(amlstack.RefusedError, match="plan in this record can't be read"):
            use("odd")


def test_a_pipeline_and_its_steps_are_rescued_from_each_others_damage(job, capsys):
    parent = job("odd")
    steps = {key: job(f"odd-{key}") for key in ("damaged", "deleted", "whole")}
    for step in steps.values():
        edit_record(step, "run", "parent", value="odd")
    runs = {key: each.read().run for key, each in (steps | {"itself": parent}).items()}
    parent.update(type="pipeline", children=runs)
    (steps["damaged"].path / "job.json").write_text("")
    shutil.rmtree(steps["deleted"].path)

    findings = []
    client = amlstack.Client(on_finding=findings.append)
    assert {step.status for step in client.get("odd").steps.values()} == {Status.FAILED}
    assert "[damaged] the log\n[whole] the log\n" in "".join(client.logs("odd"))
    copy = client.download("odd", "first")
    assert [each.where for each in findings] == ["odd-deleted", "odd"]
    assert (copy / "steps/whole/outputs/m").exists()
    assert any(copy.glob("steps/damaged/**/m"))
    (parent.path / "job.json").write_text("")
    assert (client.download("odd", "second") / "steps/whole/outputs/m").exists()


@pytest.mark.slow
def test_a_job_that_wrecks_its_own_folder_ends_with_its_true_status(local):
    local.write(
        "src/wreck.sh",
        """
        mkdir -p ../../data; echo m > outputs/m; cd -P ../../..
        rm job.json .lock user_logs/*; mkdir job.json .cancel; mkfifo user_logs/std_log.txt
        touch "$PYTEST_PROJECT/wrecked"
        until [ -e "$PYTEST_PROJECT/go" ]; do sleep 0.05; done
        exit 7
        """,
    )
    local.job("command: sh wreck.sh\ncode: src")
    local.write(".amlaccept", "PYTEST_PROJECT")
    client = amlstack.Client()
    name = client.submit("job.yml").name
    eventually((local.folder / "wrecked").exists)
    assert [run.status for run in client.list()] == [Status.UNKNOWN]
    assert list(client.logs(name)) == []
    local.write("go")
    run = client.wait(name)
    assert (run.reason, run.warnings) == ("The command failed, with exit code 7.", [])
    assert (client.download(name) / "outputs/m").read_text() == "m\n"


@pytest.mark.slow
def test_cancel_wakes_a_stopped_scheduler_supervisor_rank_runner_and_tracking_server(local):
    command = 'touch "$PYTEST_PROJECT/ready"; sleep 600'
    local.write(
        "job.yml", f"type: pipeline\njobs:\n  a:\n    command: {command}\n    {ENVIRONMENT}"
    )
    local.write(".amlaccept", "PYTEST_PROJECT")
    name = amlstack.Client().submit("job.yml").name
    eventually((local.folder / "ready").exists)
    for process in local.processes():
        if "jobs.local." in " ".join(process.info["cmdline"] or ()):
            process.suspend()
    canceling = local.start("cancel", name, "--json")
    run = json.loads(canceling.communicate(timeout=90)[0])  # The limit only ends a hang.
    assert run["status"] == run["children"]["a"]["status"] == "Canceled"
    assert run["warnings"] == run["children"]["a"]["warnings"] == []
    assert local.left_running() == []


def test_a_submission_that_cannot_be_written_leaves_its_name_free(project):
    project.job("name: mine\ncommand: ls")
    limited = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *AMLSTACK, "submit", "job.yml"]
    project.home.mkdir()
    refused = subprocess.run(limited, capture_output=True, text=True)
    assert (refused.returncode, "File too large" in refused.stderr) == (2, True)
    assert list(project.home.glob("jobs/*")) == []


def run_under(wrapper, script):
    """Run a shell script under a command that this machine may not allow, such as `unshare`."""
    if not shutil.which(wrapper[0]) or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip(f"{wrapper[0]} doesn't work here")
    script = f'amlstack() {{ "$0" -m jobs "$@"; }}\n{script}'
    subprocess.run([*wrapper, "bash", "-ec", script, sys.executable], check=True, timeout=400)


def saved(name):
    return json.loads(Path(f"{name}.json").read_text())


@pytest.mark.slow
def test_on_a_full_disk_jobs_end_and_can_be_listed_canceled_and_downloaded(local):
    local.job("command: echo m > outputs/m; cat /dev/zero > outputs/big; exit 7")
    local.write(
        "idle.yml", f'command: touch "$PYTEST_PROJECT/$AZUREML_RUN_ID"; sleep 600\n{ENVIRONMENT}'
    )
    run_under(
        ["unshare", "--mount", "--map-root-user"],
        """
        mkdir small; mount -t tmpfs -o size=4m small small; cp -r .amlstack/mlflow small
        export AMLSTACK_HOME=small
        for name in canceled killed; do
          amlstack submit idle.yml --detach --set name=$name
          until [ -e $name ]; do sleep 0.1; done
        done
        amlstack submit job.yml --set name=filler --json > filler.json || true
        fill() { cat /dev/zero >> small/rest || true; }
        fill; amlstack submit job.yml --set name=refused --json > refused.json || true
        ls small/jobs > names
        fill; amlstack cancel canceled --json > canceled.json
        rm small/jobs/killed/.reserve; fill
        "$0" -c 'if True:
            import os, psutil
            for each in psutil.process_iter(["cmdline"]):
                if os.path.realpath("small/jobs/killed") in (each.info["cmdline"] or ()):
                    each.kill()'
        amlstack logs killed --follow || true
        amlstack list --json > list.json
        amlstack download filler; amlstack download killed --download-path rescued
        """,
    )
    assert saved("filler")["reason"] == "The command failed, with exit code 7."
    assert "No space left" in saved("refused")["findings"][0]["message"]
    assert "refused" not in Path("names").read_text()
    assert saved("canceled")["status"] == "Canceled"
    assert [run["status"] for run in saved("list")["jobs"]] == ["Failed", "Failed", "Canceled"]
    assert "No space left" in saved("list")["jobs"][1]["warnings"][-1]
    assert Path("filler/outputs/m").read_text() == "m\n"


@pytest.mark.slow
def test_a_job_that_takes_away_its_own_permissions_is_collected(local):
    local.job("""
        name: mine
        command: >-
          mkdir outputs/a ../b; echo m | tee outputs/a/m ../b/m > ${{outputs.o}}/m;
          chmod 0 outputs/a/m outputs/a outputs ../b ${{outputs.o}}/m ${{outputs.o}}
          "$(realpath .)" "$(realpath ..)" "$(realpath ../..)" "$(realpath ../../..)"
        outputs: {o: }
    """)
    # Permissions bind root only once it has given up these capabilities.
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    run_under(
        as_a_user if os.geteuid() == 0 else ["env"],
        "amlstack submit job.yml; amlstack list; amlstack download mine",
    )
    for name in ("outputs/a/m", "left-behind/b/m", "named-outputs/o/m"):
        assert Path("mine", name).read_text() == "m\n"


def test_download_warns_of_the_files_that_it_may_not_read(job, capsys, monkeypatch):
    folder = job("odd", "mkdir theirs; touch theirs/a not-mine")
    # The system's answer is faked, as root reads everything and a user can't give a file away.
    access = os.access
    denied = ("theirs", "not-mine")
    monkeypatch.setattr(os, "access", lambda p, *a, **k: p not in denied and access(p, *a, **k))
    assert main(["download", "odd"]) == 0
    warning = capsys.readouterr().err
    assert warning.startswith(tuple(f"{folder.path / name}: warning:" for name in denied))
    assert "wasn't downloaded (2 in all)" in warning
    assert Path("odd/outputs/m").read_text() == "m\n"
    assert not any(Path("odd", name).exists() for name in denied)


@pytest.mark.slow
def test_steps_that_wreck_their_folders_spare_their_pipeline(local, deep_folders):
    local.write(
        "src/deep.sh",
        """
        cd -P $1; echo m > m; mkfifo pipe; mkdir -p $(printf 'd/%.0s' $(seq 1100))
        """,
    )
    local.write(
        "job.yml",
        """
        type: pipeline
        outputs: {model: }
        jobs:
          deep:
            command: sh deep.sh ${{outputs.o}}; echo > ../../../job.json
            code: src
            outputs: {o: "${{parent.outputs.model}}"}
            environment: {image: python}
          gone:
            command: rm -rf "$(realpath ../../..)"
            environment: {image: python}
        """,
    )
    run = local.submit(status=1)
    assert run["reason"] == "These steps didn't complete: gone."
    assert read(local.json("download", run["name"]), "named-outputs/model/m") == "m\n"


def test_show_works_when_the_mlflow_run_is_gone(job, local, capsys):
    folder = job("odd")
    folder.update(mlflow_run_id="0" * 32, status=Status.RUNNING)
    with folder.lock():
        assert "metrics can't be read" in amlstack.Client().get("odd").warnings[0]
    folder.update(status=Status.COMPLETED, metrics={"loss": 1.0})
    (local.home / "mlflow/mlflow.db").write_text("not a database")
    assert main(["show", "odd"]) == 0
    assert "There are no curves" in capsys.readouterr().err
