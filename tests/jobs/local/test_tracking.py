"""The tracking server, with real clients. These tests hold its contract with MLflow's handlers."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlparse

import psutil
import pytest
import requests

import amlstack
from jobs.local._nodes.proxies import proxy_exemptions
from jobs.local._tracking.connection import serving
from jobs.local._tracking.locations import Locations
from tests.project import PYTORCH, eventually, read

SERVER = "jobs.local._tracking.server"
USES_MLFLOW = Path(__file__).with_name("uses_mlflow.py")
# It needs no MLflow, which would take seconds to load.
LOG_PARAM = """
    import json, os, sys, urllib.request
    uri, token, run = (os.environ[f"MLFLOW_{n}"] for n in ("TRACKING_URI", "TRACKING_TOKEN", "RUN_ID"))
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    def post(route, **body):
        content = json.dumps({"run_id": run, **body}).encode()
        urllib.request.urlopen(urllib.request.Request(f"{uri}/api/2.0/mlflow/{route}", content, headers))
    post("runs/log-parameter", key=sys.argv[1], value="x" * int(sys.argv[2]))
    post("runs/log-metric", key="size", value=int(sys.argv[2]), timestamp=1)
    print(uri, *(name for name in os.environ if "AMLSTACK_SERVER" in name))
    """  # noqa: E501
PIPELINE = """
    type: pipeline
    jobs:
      fine:
        command: python log.py short 5
        code: src
        environment: {image: python}
      tune:
        type: sweep
        sampling_algorithm: grid
        search_space: {size: {type: choice, values: [500, 501]}}
        objective: {goal: maximize, primary_metric: size}
        limits: {max_total_trials: 2}
        trial:
          command: python log.py notes ${{search_space.size}}
          code: src
          environment: {image: python}
    """


class Job:
    """A job's side of the server, in plain HTTP."""

    def __init__(self, server, experiment="tests"):
        variables = server.call("start_run", experiment, "name", {})
        self.uri, self.run_id = server.uri, variables["MLFLOW_RUN_ID"]
        self.token = variables["MLFLOW_TRACKING_TOKEN"]

    def send(self, method, path, **options):
        # An isolated node reaches the server under another address.
        headers = {"Authorization": f"Bearer {self.token}", "Host": "10.77.0.1:5000"}
        return requests.request(method, f"{self.uri}{path}", headers=headers, **options)

    def post(self, route, **body):
        return self.send("POST", f"/api/2.0/mlflow/{route}", json={"run_id": self.run_id, **body})

    def run(self):
        return self.send("GET", f"/api/2.0/mlflow/runs/get?run_id={self.run_id}").json()["run"]

    def artifacts_path(self):
        uri = self.run()["info"]["artifact_uri"]
        return uri.replace("mlflow-artifacts:", "/api/2.0/mlflow-artifacts/artifacts")


@pytest.fixture(scope="module")
def home(tmp_path_factory, empty_mlflow_database):
    home = tmp_path_factory.mktemp("tracking") / "50% #1 hôme"
    (home / "mlflow").mkdir(parents=True)
    (home / "mlflow/mlflow.db").write_bytes(empty_mlflow_database.read_bytes())
    return home


@pytest.fixture(scope="module")
def server(home):
    before = dict(os.environ)
    with serving(home) as connection:
        for name in os.environ.keys() - before.keys():  # Other tests' jobs mustn't inherit it.
            del os.environ[name]
        yield connection


def servers(project):
    return [each for each in project.processes() if SERVER in (each.info["cmdline"] or ())]


def test_only_the_token_of_a_running_job_is_taken(server):
    job = Job(server)
    url = f"{server.uri}/api/2.0/mlflow/runs/get?run_id={job.run_id}"
    for header in (None, "Bearer", "Bearer wröng", "Basic !", f"Bearer {job.token[:-1]}"):
        reply = requests.get(url, headers={"Authorization": header})
        assert (reply.status_code, reply.json()["error_code"]) == (401, "UNAUTHENTICATED")
    assert requests.get(url, auth=("job", job.token)).ok
    assert job.send("POST", "/amlstack/start_run", json=["a", "b", {}]).status_code == 404
    assert job.send("GET", f"/get-artifact?run_id={job.run_id}&path=a").status_code == 404
    assert server.call("sign_out", job.run_id) == []
    assert job.post("runs/set-tag", key="late", value="").status_code == 401


def test_artifacts_go_through_the_server_into_the_home(server, home):
    job = Job(server)
    path = job.artifacts_path()
    assert "hôme" not in json.dumps(job.run(), ensure_ascii=False)
    assert job.send("PUT", f"{path}/a/größe.txt", data=iter([b"in ", b"chunks"])).ok
    folder = Path(server.call("artifacts", job.run_id))
    assert folder == home / "mlflow/artifacts" / job.run_id / "artifacts"
    assert (folder / "a/größe.txt").read_text() == "in chunks"
    assert job.send("GET", f"{path}/a/größe.txt").text == "in chunks"
    listed = job.send("GET", f"/api/2.0/mlflow/artifacts/list?run_id={job.run_id}").json()
    assert listed["root_uri"].startswith("mlflow-artifacts:/")

    root = "/api/2.0/mlflow-artifacts/artifacts"
    assert job.send("GET", f"{root}/1/..%2Fmlflow.db").status_code == 400
    assert job.send("GET", f"{root}?path=1/..").status_code == 400
    assert job.send("PUT", f"{root}/999/a", data=b"a").status_code == 404


def test_mlflow_1_and_2_keep_their_routes(server):
    job = Job(server)
    model = {"artifact_path": "m", "flavors": {}, "utc_time_created": "now", "run_id": job.run_id}
    signature = {"inputs": '[{"type": "double"}]', "outputs": None}
    assert job.post("runs/log-model", model_json=json.dumps(model | {"signature": signature})).ok
    assert "mlflow.log-model.history" in [tag["key"] for tag in job.run()["data"]["tags"]]

    old = "/api/2.0/preview/mlflow"
    assert job.send("POST", f"{old}/registered-models/create", json={"name": "net"}).ok
    for source in (job.run()["info"]["artifact_uri"] + "/m", "file:///on/a/node"):
        reply = job.post("model-versions/create", name="net", source=source, run_id="")
        assert reply.json()["model_version"]["source"] == source
    assert '"net"' in job.send("GET", f"{old}/registered-models/list").text
    assert '"tests"' in job.send("GET", "/api/2.0/mlflow/experiments/list?view_type=ALL").text


def test_many_ranks_log_at_once(server):
    job = Job(server)

    def rank(number):
        metrics = [{"key": "loss", "value": number, "timestamp": 1, "step": number}]
        return job.post("runs/log-batch", metrics=metrics, params=[{"key": "lr", "value": "1"}])

    with ThreadPoolExecutor(64) as pool:
        assert {reply.status_code for reply in pool.map(rank, range(64))} == {200}
    history = f"/api/2.0/mlflow/metrics/get-history?run_id={job.run_id}&metric_key=loss"
    assert len(job.send("GET", f"{history}&max_results=100").json()["metrics"]) == 64


def test_a_stalled_upload_holds_up_nobody(server):
    job = Job(server)
    head = f"PUT {job.artifacts_path()}/big HTTP/1.1\r\nAuthorization: Bearer {job.token}\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as upload:
        upload.sendall(f"{head}Content-Length: 1000\r\n\r\nonly this".encode())
        folder = Path(server.call("artifacts", job.run_id))
        eventually(lambda: list(folder.glob("*")))
        assert job.post("runs/log-metric", key="loss", value=1, timestamp=1).ok
        assert server.call("metrics", job.run_id) == {"loss": 1}
    eventually(lambda: not list(folder.glob("*")))


def test_a_call_that_mlflow_refuses_gets_its_error_and_no_warning(server):
    job = Job(server)
    for body in ({"key": "a/../b", "value": "x" * 501}, {"value": "no key"}, {"key": 7}):
        assert job.post("runs/log-parameter", **body).status_code == 400
    assert job.send("POST", "/api/2.0/mlflow/runs/log-batch", data=b"\xff").status_code == 400
    assert server.call("sign_out", job.run_id) == []


def test_each_experiment_s_folder_is_served_wherever_it_is():
    roots = {"0": "/old/mlruns/0", "1": "file:///a%20b/artifacts", "2": "s3://bucket"}
    locations = Locations(lambda: roots)
    reply = {"artifact_uri": "file:///a%20b/artifacts/r", "params": [{"value": "/old/mlruns/0"}]}
    assert locations.served(reply) == reply | {"artifact_uri": "mlflow-artifacts:/1/r"}
    assert locations.stored("mlflow-artifacts:/1/r") == reply["artifact_uri"]
    for elsewhere in ("file:///a%20b/artifacts2", "s3://bucket/r", "runs:/r/model"):
        assert locations.served({"source": elsewhere}) == {"source": elsewhere}
    roots["3"] = "/new/"
    assert locations.served({"artifact_location": "/new"})["artifact_location"].endswith(":/3")
    folders = [locations.folder(key) for key in "012"]
    assert folders == [Path("/old/mlruns/0"), Path("/a b/artifacts"), None]


@pytest.mark.parametrize(
    ("env", "exempt"),
    [
        ({"FTP_PROXY": "p", "http_proxy": "", "NO_PROXY": "a"}, None),
        ({"HTTP_PROXY": "p"}, "127.0.0.1"),
        ({"all_proxy": "p", "no_proxy": "a, b", "NO_PROXY": "b,c"}, "a,b,c,127.0.0.1"),
        ({"http_proxy": "p", "NO_PROXY": "*"}, "*"),
    ],
)
def test_the_server_is_exempt_from_a_proxy_beside_the_user_s_own_hosts(env, exempt):
    exemptions = proxy_exemptions(["127.0.0.1"], env)
    assert exemptions == ({"no_proxy": exempt, "NO_PROXY": exempt} if exempt else {})


@pytest.mark.slow
def test_one_server_serves_a_pipeline_and_each_warning_goes_to_whoever_logged(local):
    local.write("src/log.py", LOG_PARAM)
    local.write("job.yml", PIPELINE)
    run = local.submit()
    assert local.left_running() == []
    fine, tune = run["children"]["fine"], run["children"]["tune"]
    within, past = sorted(tune["children"].values(), key=lambda trial: trial["metrics"]["size"])
    ((address,),) = {(*read(job, "user_logs/std_log.txt").split(),) for job in (fine, within, past)}
    assert urlparse(address).hostname == "127.0.0.1"
    assert [job["warnings"] for job in (fine, within)] == [[], []]
    (warning,) = past["warnings"]
    assert "parameter of more than 500 characters (notes)" in warning


@pytest.mark.slow
def test_a_job_uses_all_of_mlflow_despite_a_proxy_and_a_saved_password(local, tmp_path):
    local.write("src/job.py", USES_MLFLOW.read_bytes())
    local.job("command: python job.py")
    saved = "[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = made-up\n"
    local.write("user/.mlflow/credentials", saved)
    with socket.socket() as proxy:  # It is bound and doesn't listen, so it refuses everything.
        proxy.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {"HTTP_PROXY": address, "http_proxy": address, "NO_PROXY": "", "no_proxy": ""}
        run = local.submit("--set", "code=src", env=env | {"HOME": str(local.folder / "user")})
    (warning,) = [warning for warning in run["warnings"] if "MLflow" in warning]
    assert "MLflow 3's log_model" in warning
    assert (run["metrics"]["loss"], read(run, "artifacts/files/a b/größe+1.txt")) == (0.5, "text")
    assert read(run, "system_logs/supervisor.log") == ""

    from mlflow import MlflowClient

    client, name = MlflowClient(run["tracking_uri"]), f"own-{run['mlflow_run_id']}"
    fetched = client.download_artifacts(run["mlflow_run_id"], "note.txt", str(tmp_path))
    assert Path(fetched).read_text() == "hello"
    stored = [client.get_model_version_download_uri(name, version) for version in "12"]
    stored += [client.get_experiment_by_name(name).artifact_location]
    assert all(uri.startswith(local.home.as_uri()) for uri in stored)


@pytest.fixture
def waiting(local):
    """A detached job of two ranks that have logged and now wait. Returns it, and its token."""
    local.write("src/log.py", LOG_PARAM)
    local.job("command: python log.py a 1 && exec sleep 600\ncode: src", PYTORCH)
    name = local.submit("--detach", "--nodes", 2)["name"]

    def ranks():
        found = [each for each in local.processes() if each.info["name"] == "sleep"]
        return found if len(found) == 2 else None

    return name, eventually(ranks)[0].environ()["MLFLOW_TRACKING_TOKEN"]


@pytest.mark.slow
def test_a_server_that_is_stuck_and_then_dies_costs_neither_the_cancel_nor_the_run(local, waiting):
    name, _ = waiting
    (server,) = servers(local)
    server.suspend()
    server.parent().terminate()  # This cancels the job. The verb would also wake the server.
    eventually(lambda: "sleep" not in [each.info["name"] for each in local.processes()])
    server.kill()
    run = amlstack.Client().wait(name)
    assert (run.status, run.metrics) == ("Canceled", {"size": 1})
    assert "tracking server stopped" in run.warnings[0]
    assert local.left_running() == []


@pytest.mark.slow
def test_the_server_ends_with_a_killed_supervisor_and_no_token_is_left(local, waiting):
    name, token = waiting
    (server,) = servers(local)
    assert not [each for each in local.processes() if token in " ".join(each.info["cmdline"])]
    psutil.Process(server.ppid()).kill()
    eventually(lambda: not servers(local))
    run = local.json("show", name)
    assert (run["status"], run["metrics"]) == ("Failed", {"size": 1})
    files = (file for file in local.home.rglob("*") if file.is_file())
    assert not [file for file in files if token.encode() in file.read_bytes()]
