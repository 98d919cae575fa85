"""The inputs of the built-in jobs: the trainer's options, and the model to start from."""

import shlex
import shutil
from pathlib import Path

import pytest

import amlstack
from jobs.shipped import BUILTIN_FOLDER, IMAGE_FOLDER
from jobs.spec import expressions
from tests.project import REPOSITORY
from training.options import parse_options


@pytest.fixture(autouse=True)
def files(project):
    for name in ("photos/a/1.jpg", "labels.csv", "w.pth", "saved/other.txt"):
        project.write(name, name)
    for name in ("model.safetensors", "config.json"):
        project.write(f"saved/{name}", name)


def options_of(job):
    """Return what the trainer makes of a planned job's command."""

    def fill(slot):
        value = job.inputs[slot.name] if slot.section == "inputs" else slot.name
        return value if isinstance(value, str) else shlex.quote(value.path)

    words = shlex.split(expressions.substitute(job.command, fill))
    return parse_options(words[words.index("training.train") + 1 :])


def errors(project, *overrides, job):
    return [each for each in project.findings(*overrides, job=job) if ": note: " not in each]


@pytest.mark.parametrize("name", ["quickstart", "imagenette", "pipeline"])
def test_any_option_reaches_the_trainer(project, name):
    pairs = ["ema_decay=0.9", "deterministic=true", "precision=no", "class_weights=-a b=2", "lr=.5"]
    plan = project.plan(*(f"inputs.{pair}" for pair in pairs), "inputs.workers=null", job=name)
    options = options_of(plan.steps["train"].job if plan.steps else plan.job)
    assert (options.ema_decay, options.deterministic, options.precision) == (0.9, True, "no")
    assert (options.class_weights, options.workers, options.peak_lr(1024)) == ("-a b=2", None, 0.5)
    assert (options.seed, options.checkpoints) == (42, Path("checkpoints"))


def test_the_rate_follows_the_batch_unless_lr_is_given(project):
    options = options_of(project.plan(job="imagenette").job)
    assert (options.peak_lr(64), options.peak_lr(256)) == (0.001, 0.002)
    assert options_of(project.plan("inputs.base_lr=0.5", job="quickstart").job).peak_lr(256) == 0.5


def test_a_pipeline_s_first_step_gets_the_share_of_unreadable_images(project):
    pack = project.plan("inputs.max_unreadable=0.3", job="pipeline").steps["pack"].job
    assert "--max-unreadable ${{inputs.max_unreadable}}" in pack.command


def test_a_pipeline_gives_each_step_what_it_takes(project):
    pairs = ["inputs.labels=labels.csv", "inputs.val_fraction=0.1", "jobs.train.inputs.mixup=0.3"]
    steps = project.plan(*pairs, job="pipeline").steps
    pack, options = steps["pack"], options_of(steps["train"].job)
    assert "--labels ${{inputs.labels}} --val-fraction" in pack.job.command
    assert (pack.job.inputs["labels"].type, bool(pack.versions.data["labels"])) == (
        "uri_file",
        True,
    )
    assert (options.labels, options.val_fraction, options.mixup) == (None, 0.1, 0.3)


def test_a_copy_of_a_built_in_file_runs_a_copy_of_the_trainer(project):
    shutil.copytree(REPOSITORY / "training", "src/training")
    text = (BUILTIN_FOLDER / "quickstart.yml").read_text().replace("fashion-mnist", "photos")
    project.write("job.yml", text.replace("../../docker", str(IMAGE_FOLDER)) + "code: src\n")
    assert project.plan().job.command.endswith(project.plan(job="quickstart").job.command)
    assert errors(project, "inputs.strategy=mine", job="job.yml") == []


def test_a_whole_command_is_left_alone(project):
    command = "python -m training.launch --num-machines 2 training.train --data ${{inputs.data}}"
    assert project.plan(f"command={command}", job="quickstart").job.command == command


@pytest.mark.parametrize(
    ("job", "pairs", "expected"),
    [
        ("quickstart", "ema=0.9", "warning: The command doesn't use an input 'ema'"),
        ("quickstart", "mixpu=1", "error: The command doesn't use an input 'mixpu'. Did you mean"),
        ("pipeline", "ema-decay=0.9", "Did you mean 'ema_decay'?"),
        ("pipeline", "epochs=0", "--set inputs.epochs: error: The trainer can't take this"),
        ("imagenette", "strategy=zero3", "invalid choice: 'zero3'"),
        ("quickstart", "compress_gradients=fp16 strategy=oss", "oss can't compress gradients"),
        ("pipeline", "compress_gradients=powersgd strategy=fsdp", "Use the strategy ddp, or set"),
        ("quickstart", "compress_gradients=fp8 strategy=oss", "invalid choice: 'fp8'"),
        ("quickstart", "powersgd_rank=1", "1 must be at least 3"),
        ("quickstart", "labels=photos", "names the folder"),
        ("quickstart", "labels=lables.csv", "Did you mean 'labels.csv'?"),
        ("finetune", "data=photos freeze=true", "error: The command doesn't use an input 'freeze'"),
        ("finetune", "data=photos learning_rate=1", "Did you mean 'lr'?"),
        ("finetune", "data=photos colour=red", "It takes: data, labels,"),
        ("finetune", "", "The job needs images. Name their folder with --set inputs.data="),
        ("finetune", "data=fotos", "Did you mean 'photos'?"),
        ("finetune", "data=photos model=resnet18", "no weights to fine-tune. Add a pretrained tag"),
        ("finetune", "data=photos model=w.pth", "inputs.weights=w.pth inputs.model=ARCHITECTURE"),
        ("finetune", "data=photos model=./saevd", "Did you mean 'saved'?"),
        ("finetune", "data=photos model=saved weights=w.pth", "has weights of its own"),
        ("predict", "data=photos", "The job needs a trained model"),
        ("predict", "model=saved", "The job needs images"),
        ("predict", "data=photos model=resnet18", "is an architecture, with no weights"),
        ("predict", "data=photos model=resnet18.a1_in1k", "doesn't know your classes"),
    ],
)
def test_a_mistake_gets_one_finding(project, job, pairs, expected):
    (finding,) = errors(project, *(f"inputs.{pair}" for pair in pairs.split()), job=job)
    assert expected in finding


@pytest.mark.parametrize("job", ["quickstart", "finetune", "predict"])
def test_a_saved_model_becomes_a_data_input(project, job):
    def planned(model):
        return project.plan("inputs.data=photos", f"inputs.model={model}", job=job)

    folder = planned("saved")
    assert folder.job.inputs["model"].path == str(project.folder / "saved")
    assert folder.versions.data["model"]
    # A file comes with the configuration beside it, and with nothing else from there.
    both = Path(planned("saved/model.safetensors").job.inputs["model"].path)
    assert sorted(file.name for file in both.iterdir()) == ["config.json", "model.safetensors"]
    registered = planned("azureml:clf:3").job.inputs["model"]
    assert (registered.type, registered.path) == ("custom_model", "azureml:clf:3")
    assert planned("clf:3").job.inputs["model"] == registered


def test_an_architecture_takes_a_file_of_weights(project):
    pairs = ["inputs.data=photos", "inputs.data.mode=ro_mount", "inputs.weights=w.pth"]
    job = project.plan(*pairs, "inputs.model=resnet18", job="finetune").job
    options = options_of(job)
    assert (options.model, options.weights) == ("resnet18", project.folder / "w.pth")
    assert (job.inputs["weights"].type, job.inputs["data"].mode) == ("uri_file", "ro_mount")


def test_a_name_that_could_be_two_things_gets_a_note(project):
    for name in ("resnet18", "resnet18.a1_in1k"):
        shutil.copytree("saved", name)
    said = []
    client = amlstack.Client(on_finding=lambda finding: said.append(finding.message))

    def model(name):
        return client.plan("quickstart", set={"inputs.model": name}).job["inputs"]["model"]

    assert model("resnet18") == "resnet18"
    assert "resnet18 is taken for timm's architecture. For the path, write ./resnet18." in said
    assert model("resnet18.a1_in1k")["path"] == str(project.folder / "resnet18.a1_in1k")
    assert any("not for a pretrained tag" in message for message in said)


def test_an_earlier_job_stands_for_its_outputs(local):
    local.job("name: first\ncommand: cp -r ${{inputs.m}}/ outputs/best\ninputs: {m: {path: saved}}")
    client = amlstack.Client()
    outputs = Path(client.wait(client.submit("job.yml")).dir, "outputs")

    def path(model):
        plan = local.plan("inputs.data=photos", f"inputs.model={model}", job="finetune")
        return Path(plan.job.inputs["model"].path)

    assert path("first") == path("first/outputs") == outputs
    assert path("first/best") == path("first/outputs/best/") == outputs / "best"
    client.download("first", "first")
    assert (path("first"), path("first/best")) == (local.folder / "first", outputs / "best")
    with pytest.raises(amlstack.RefusedError, match="first has no 'bset' in its outputs"):
        path("first/bset")
    with pytest.raises(amlstack.RefusedError, match=r"no file or folder.*Did you mean 'first'"):
        path("frist")
    client.wait(client.submit("job.yml", set={"name": "broken", "command": "false"}))
    with pytest.raises(amlstack.RefusedError, match="The job broken is Failed"):
        path("broken")


def test_a_training_job_s_options_can_be_swept(project):
    sweep = {"sweep": ["base_lr=0.1,0.01", "augment=none,crop-flip"], "maximize": "val_accuracy"}
    settings = {"inputs.epochs": 2, "limits.max_concurrent_trials": 1}
    job = amlstack.Client().plan("quickstart", set=settings, **sweep).job
    assert job["limits"] == {
        "max_total_trials": 4,
        "max_concurrent_trials": 1,
        "trial_timeout": 7200,
    }
    command = job["trial"]["command"]
    assert "--base-lr ${{search_space.base_lr}} --augment ${{search_space.augment}}" in command
    assert ("--epochs" in command, "--lr" in command, "inputs.augment" in command) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("mixpu=0,1", "no such option. Did you mean 'mixup'?"),
        ("lr=0.1,fast", "can't take this 'lr'"),
        ("model=a,b", "All trials share this input"),
        ("epochs=1,2", "The sweep decides this value"),
    ],
)
def test_a_mistake_in_such_a_sweep_is_named(project, sweep, expected):
    (finding,) = project.findings("inputs.epochs=3", job="quickstart", sweep=[sweep], maximize="x")
    assert expected in finding


def test_a_step_s_own_strategy_decides_whether_it_can_compress(project):
    pairs = ["inputs.compress_gradients=fp16", "inputs.strategy=fsdp"]
    plan = project.plan(*pairs, "jobs.train.inputs.strategy=ddp", job="pipeline")
    assert options_of(plan.steps["train"].job).compress_gradients == "fp16"
    (finding,) = errors(project, pairs[0], "jobs.train.inputs.strategy=oss", job="pipeline")
    assert "oss can't compress gradients" in finding


def test_every_trial_s_strategy_must_be_able_to_compress(project):
    def findings(*pairs, sweep):
        return project.findings(*pairs, job="quickstart", sweep=[sweep], maximize="val_accuracy")

    (finding,) = findings("inputs.compress_gradients=fp16", sweep="strategy=ddp,zero1")
    assert "--sweep strategy: error: The strategy zero1 can't compress" in finding
    assert not any("error" in each for each in findings(sweep="compress_gradients=none,powersgd"))
