"""`register` on a stack, and the jobs that take a model as an input."""

import json

import pytest
from azure.ai.ml import load_job
from azure.ai.ml.entities import Model

from tests.project import ENVIRONMENT
from tests.sdk_requests import sdk_client
from tests.stand_in.cluster import Cluster
from tests.stand_in.history import default_output

PUT = "^PUT .*/models/"
USE = "command: cat ${{inputs.m}}/w.pt\ninputs: {m: {path: 'azureml:clf@latest'}}"
PIPELINE = """
    type: pipeline
    inputs: {rows: {path: "azureml://datastores/datasets/paths/rows/"}}
    outputs: {final: {type: custom_model}}
    jobs:
      train:
        command: echo weights > ${{outputs.out}}/w.pt; echo log > outputs/log; ls ${{inputs.rows}}
        inputs: {rows: "${{parent.inputs.rows}}"}
        outputs: {out: "${{parent.outputs.final}}"}
        resources: {instance_count: 1}
        environment: {image: python}
    """


def completed(azure, files, outputs=None, name="train", status="Completed"):
    """Make a job that has written these files, each in a named output or among its artifacts."""
    outputs = {key: {"jobOutputType": kind} for key, kind in (outputs or {}).items()}
    default = {"default": {"jobOutputType": "uri_folder", "uri": default_output(name)}}
    azure.service.jobs[name] = {
        "name": name,
        "properties": {"jobType": "Command", "status": status, "outputs": outputs | default},
        "systemData": {"createdAt": "2026-01-01T00:00:00Z"},
    }
    named = f"azureml://datastores/workspaceblobstore/paths/azureml/{name}"
    for file in files.split():
        root = named if file.partition("/")[0] in outputs else default_output(name)
        azure.storage.put(f"{root}/{file}", file.encode())


def register(azure, *flags, job="train", **options):
    return azure.json("register", job, "--as", "clf", *flags, **options)


def last_sent(azure):
    return json.loads(azure.requests(PUT)[-1].body)["properties"]


FOLDERS = {"a": "uri_folder", "checkpoints": "uri_folder"}


@pytest.mark.parametrize(
    ("files", "outputs", "flags", "path", "kind"),
    [
        ("outputs/w user_logs/log", {}, [], "artifacts/paths/outputs/", "custom"),
        ("a/w", FOLDERS, [], "a", "custom"),
        ("checkpoints/1.pt outputs/w.pt", FOLDERS, [], "artifacts/paths/outputs/", "custom"),
        ("checkpoints/1.pt outputs/history.pkl", FOLDERS, [], "checkpoints", "custom"),
        ("a/w.pt b/w", FOLDERS | {"b": "triton_model"}, [], "b", "triton"),
        ("a/w.pt", {"a": "mlflow_model"}, [], "a", "custom"),
        ("a/MLmodel", FOLDERS, [], "a", "mlflow"),
        ("m/MLmodel m/metadata/MLmodel outputs/p.png", {}, [], "artifacts/paths/m/", "mlflow"),
        ("a/v1.0/MLmodel a/w", FOLDERS, ["--output", "a\\v1.0"], "a/paths/v1.0/", "mlflow"),
        ("a/w.pt a/w.pt2", FOLDERS, ["--output", "named-outputs/a/w.pt"], "a/paths/w.pt", "custom"),
        ("outputs/w", {"outputs": "uri_folder"}, ["--output", "outputs"], "outputs", "custom"),
    ],
)
def test_the_output_and_the_type_are_found(azure, files, outputs, flags, path, kind):
    completed(azure, files, outputs)
    model = register(azure, *flags)
    assert (model["reference"], model["type"]) == ("azureml:clf:1", f"{kind}_model")
    assert last_sent(azure)["modelUri"] == f"azureml://jobs/train/outputs/{path}"


@pytest.mark.parametrize(
    ("files", "status", "flags", "message"),
    [
        ("a/w", "Running", [], "Its status is Running. Wait"),
        ("a/w", "Failed", [], "Its status is Failed. Only a completed job's"),
        ("user_logs/log", "Completed", [], "It has no files to register"),
        ("a/w.pt outputs/w.pt", "Completed", [], "Choose one with --output: a, outputs."),
        ("a/w", "Completed", ["--output", "checkpoints"], "'checkpoints' has no files"),
        ("a/w", "Completed", ["--output", "a/x"], "'a/x' has no files. 'a' has: w."),
        ("a/w", "Completed", ["--output", "a/../b"], "leaves the output"),
        ("a/w", "Completed", ["--output", "output"], "Did you mean 'outputs'?"),
        ("a/w", "Completed", ["--output", ""], "It has: a, checkpoints, outputs."),
        ("a/w", "Completed", ["--output", "artifacts"], "as in artifacts/model"),
        ("a/w", "Completed", ["--as", "clf:2"], "Give only the model's name"),
        ("a/w", "Completed", ["--as", "my/clf"], "This isn't a valid name for a model"),
    ],
)
def test_what_makes_no_model_is_refused(azure, files, status, flags, message):
    completed(azure, files, FOLDERS, status=status)
    assert message in azure.cli("register", "train", "--as", "clf", *flags, status=2).stderr
    assert not azure.requests(PUT)


@pytest.mark.parametrize("missing_status", [400, 404])
def test_an_output_is_not_registered_twice_in_a_row(azure, missing_status):
    azure.service.library.missing_status = missing_status
    completed(azure, "a/w outputs/w", FOLDERS)
    made = [register(azure, "--output", key) for key in ("a", "a", "outputs", "a")]
    assert [(each["version"], each["is_new"]) for each in made] == [
        ("1", True),
        ("1", False),
        ("2", True),
        ("3", True),
    ]


@pytest.mark.parametrize("accepts_a_repeat", [True, False])
def test_a_lost_reply_makes_one_version(azure, accepts_a_repeat):
    azure.service.models.accepts_a_repeat = accepts_a_repeat
    completed(azure, "outputs/w")
    azure.fail(PUT, "lose")
    assert register(azure)["version"] == "1"
    assert len(azure.requests(PUT)) == 2
    assert list(azure.service.assets["models", "clf"]) == ["1"]


def test_a_bare_reply_makes_one_version(azure):
    completed(azure, "outputs/w")
    azure.service.alter_replies(PUT, lambda reply: {"name": reply["name"]})
    assert register(azure)["version"] == "1"
    assert len(azure.requests(PUT)) == 1


@pytest.mark.parametrize("taken_status", [200, 400, 409])
def test_whoever_is_second_gets_the_next_version(azure, taken_status):
    service, answer = azure.service, azure.service.answer
    service.models.taken_status = taken_status
    completed(azure, "outputs/w")
    theirs = {"modelUri": "azureml://datastores/a/paths/b", "properties": {"amlstack.source": "b"}}

    def after_another(request):
        if request.matches(PUT):
            service.assets.setdefault(("models", "clf"), {"1": theirs})
        return answer(request)

    service.answer = after_another
    assert register(azure)["version"] == "2"
    assert service.assets["models", "clf"]["1"] is theirs


def test_files_that_cannot_be_listed_are_left_to_azure(azure):
    completed(azure, "a/MLmodel", {"a": "mlflow_model"})
    azure.fail("^GET /[^/]+/[^/]+$", 403, times=9, code="AuthorizationPermissionMismatch")
    done = azure.cli("register", "train", "--as", "clf")
    assert "can't be listed, so it is taken for a mlflow_model" in done.stderr
    assert done.stdout == "azureml:clf:1\n"


def test_we_send_what_the_sdk_sends_also_for_a_job_of_its_own(azure, monkeypatch):
    client = sdk_client(azure, monkeypatch)
    inputs = {
        f"in{n}": {"type": "uri_file", "path": "https://example.invalid/a?sig=hush"}
        for n in range(60)
    }
    azure.project.write("src/a.py", "1")
    job = {"name": "theirs", "command": "ls", "code": "src", "inputs": inputs}
    azure.project.job("\n".join(f"{key}: {json.dumps(value)}" for key, value in job.items()))
    client.jobs.create_or_update(load_job("job.yml"))
    azure.service.history.set_status("theirs", "Completed")
    azure.storage.put(f"{default_output('theirs')}/outputs/MLmodel", b"flavors: {}")

    model = register(azure, job="theirs")
    ours = last_sent(azure)
    assert "hush" not in json.dumps([model, ours])
    assert ours["tags"]["amlstack.data.in0"] == "https://example.invalid/a"
    assert ours["tags"]["amlstack.environment"].startswith("azureml:CliV2AnonymousEnvironment:")
    assert ours["tags"]["amlstack.code"].endswith(":1")

    labels = {key: ours[key] for key in ("description", "tags", "properties")}
    path = "azureml://jobs/theirs/outputs/artifacts/paths/outputs/"
    made = client.models.create_or_update(
        Model(name="clf", path=path, type="mlflow_model", **labels)
    )
    assert made.version == "2"
    assert last_sent(azure) == ours
    assert client.models.get("clf", "1").job_name == "theirs"


@pytest.mark.parametrize("by_the_sdk", [False, True])
def test_a_pipelines_output_is_its_steps_and_feeds_a_later_job(
    azure, monkeypatch, tmp_path, by_the_sdk
):
    azure.service.models.finds_outputs_of_children = by_the_sdk
    cluster = Cluster(azure.service, tmp_path / "nodes")
    azure.storage.put("azureml://datastores/datasets/paths/rows/a", b"1")
    azure.project.write("pipeline.yml", PIPELINE)
    if by_the_sdk:
        job = load_job("pipeline.yml")
        job.settings.default_compute = next(iter(azure.service.computes))
        name = sdk_client(azure, monkeypatch).jobs.create_or_update(job).name
    else:
        name = azure.submit(job="pipeline.yml")["name"]
    cluster.join()
    (step,) = azure.service.history.children
    assert register(azure, "--output", "train.outputs", job=name)["written_by"] == step
    model = register(azure, job=name)
    assert (model["output"], model["written_by"], model["version"]) == ("final", step, "2")
    assert list(model["versions"]["data"].values()) == ["azureml://datastores/datasets/paths/rows/"]
    assert model["versions"]["code" if by_the_sdk else "environment"]

    azure.project.job(USE)
    used = azure.json("submit", "job.yml")
    assert used["versions"]["data"] == {"m": "azureml:clf:2"}
    assert azure.cli("logs", used["name"]).stdout == "weights\n"


def test_a_sweeps_output_is_its_best_trials(azure, tmp_path):
    cluster = Cluster(azure.service, tmp_path / "nodes")
    azure.project.write(
        "sweep.yml",
        """
        type: sweep
        name: sweep
        trial: {command: "echo ${{search_space.x}} > outputs/w", environment: {image: python}}
        sampling_algorithm: grid
        search_space: {x: {type: choice, values: [1, 2]}}
        objective: {goal: maximize, primary_metric: score}
        limits: {max_total_trials: 2}
        """,
    )
    azure.service.history.metrics |= {"sweep_0": {"score": 1}, "sweep_1": {"score": 2}}
    azure.submit(job="sweep.yml")
    cluster.join()
    assert register(azure, job="sweep")["written_by"] == "sweep_1"
    assert not register(azure, job="sweep_1")["is_new"]
    azure.service.history.set_status("sweep", "Canceled")
    assert "such as sweep_1" in azure.cli("register", "sweep", "--as", "clf", status=2).stderr


@pytest.mark.slow
def test_an_input_gets_its_models_version_and_type(azure):
    def sent(*overrides, **options):
        flags = ["--set", *overrides] if overrides else []
        given = azure.submit(*flags, **options)["properties"]["inputs"]["m"]
        return given["jobInputType"], "/".join(given["uri"].split("/")[-4:])

    def refusal(*overrides):
        return azure.cli("submit", "job.yml", "--set", *overrides, status=2).stderr

    azure.project.job(USE)
    assert "`amlstack register JOB --as clf`" in refusal("inputs.m.type=custom_model")
    completed(azure, "a/MLmodel outputs/w", FOLDERS)
    register(azure, "--output", "a")
    azure.project.write("use.py", "import sys")
    first = azure.submit("--data", "m=clf@latest", job="use.py")
    assert first["properties"]["inputs"]["m"]["jobInputType"] == "mlflow_model"

    register(azure, "--output", "outputs")
    assert sent() == ("custom_model", "models/clf/versions/2")
    again = azure.service.jobs[azure.json("rerun", first["name"], "--detach")["name"]]
    assert again["properties"]["inputs"]["m"] == first["properties"]["inputs"]["m"]
    assert "Azure has no azureml:clf:9" in refusal("inputs.m.path=azureml:clf:9")
    assert "Set `type: custom_model`" in refusal("inputs.m.type=uri_folder")

    azure.service.assets["data", "clf"] = {"7": {"dataUri": "azureml://datastores/a/paths/b"}}
    assert sent() == ("uri_folder", "data/clf/versions/7")
    assert "Azure has no azureml:clf:2" in refusal("inputs.m.path=azureml:clf:2")
    assert sent("inputs.m.type=custom_model") == ("custom_model", "models/clf/versions/2")


def test_a_model_may_have_the_name_of_a_declared_data_asset(azure):
    name = next(iter(azure.outputs["data_assets"]))
    completed(azure, "outputs/w")
    assert "A data asset is called" in azure.cli("register", "train", "--as", name).stderr
    azure.project.job(USE.replace("clf", name).replace("{path", "{type: custom_model, path"))
    assert azure.submit()["properties"]["inputs"]["m"]["uri"].endswith(f"models/{name}/versions/1")
    assert not azure.storage.files("azureml://datastores/datasets/paths/")


def test_a_teams_own_workspace_hears_nothing_of_pulumi(azure):
    azure.provision_described()
    azure.project.write("job.yml", f"{USE}\n{ENVIRONMENT}")
    assert "Register it, or fix the name" in azure.cli("submit", "job.yml", status=2).stderr
