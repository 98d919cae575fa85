"""What an isolated node sees, and what it doesn't."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from jobs.local._isolation import contents, variables
from jobs.local._isolation.holder import entering
from jobs.local._isolation.network import private_network
from jobs.local._isolation.node import gpu_devices, running_node
from jobs.local._nodes.proxies import proxy_exemptions
from tests.project import PYTORCH, REPOSITORY, read

# Each rank leaves a mark in its node's places, waits for the others, and then looks around.
LOOK_AROUND = """
import json, os, socket, sys, time
from pathlib import Path

mounted, copied, file, linked, shared = map(Path, sys.argv[1:6])
rank, places = os.environ["RANK"], ["/tmp", "/dev/shm", Path.home(), copied]

def attempt(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return error.strerror

def wait_for_all(stage):
    (shared / f"{stage}{rank}").touch()
    while len(list(shared.glob(f"{stage}*"))) < 4:
        time.sleep(0.02)

if rank == "0":
    server = socket.create_server(("", 7000))
for place in places:
    Path(place, f"mark{rank}").touch()
wait_for_all("marked")
shm, links = os.statvfs("/dev/shm"), sorted(linked.iterdir())
print(json.dumps({
    "env": dict(os.environ),
    "name": socket.gethostname(),
    "address": socket.gethostbyname(socket.gethostname()),
    "interfaces": sorted(os.listdir("/sys/class/net")),
    "marks": [sorted(each.name for each in Path(place).glob("mark*")) for place in places],
    "home": [name for name in os.listdir(Path.home()) if not name.startswith("mark")],
    "shm": shm.f_blocks * shm.f_frsize,
    "reached": [
        attempt(socket.create_connection, (host, 7000))
        for host in ("localhost", os.environ["MASTER_ADDR"], "node-0")
    ],
    "writes": [attempt(each.write_text, "x") for each in (mounted / "a", file, linked / "new")],
    "reads": [each.read_text() for each in (mounted / "a", copied / "b", file, *links)],
    "nodes": os.listdir("../.."),
    "seen": [path for path in os.environ["HIDDEN"].split(":") if os.path.exists(path)],
}))
wait_for_all("looked")
if rank == "0":
    (copied / "b").unlink()
    Path("outputs/result").write_text("kept")
"""


@pytest.mark.slow
def test_nodes_share_only_their_mounted_outputs_and_a_network(local, enclosed, tmp_path):
    local.write("src/look.py", LOOK_AROUND)
    hidden = [local.write(name, name[-1]) for name in ("rows/a", "loaded/b", "my file c", "notes")]
    hidden += [local.write("../home/.netrc"), local.home / "mlflow", REPOSITORY / "pyproject.toml"]
    local.write("blobs/1", "d")
    local.write("elsewhere/2", "e")
    (local.folder / "linked").mkdir()
    (local.folder / "linked/1").symlink_to("../blobs/1")
    (local.folder / "linked/2").symlink_to(local.folder / "elsewhere/2")
    local.job("""
        command: >-
          python look.py ${{inputs.mounted}} ${{inputs.copied}} ${{inputs.file}} ${{inputs.linked}}
          ${{outputs.shared}}
        code: src
        inputs:
          mounted: {path: rows}
          copied: {path: loaded, mode: download}
          file: {type: uri_file, path: my file c}
          linked: {path: linked}
        outputs: {shared: }
        distribution: {type: pytorch, process_count_per_instance: 2}
        resources: {instance_count: 2, shm_size: 64M}
    """)
    shell = {"HUB_TOKEN": "secret", "HOME": str(tmp_path / "home")}
    listed = ":".join(map(str, hidden))
    run = enclosed.submit("--set", f"environment_variables.HIDDEN={listed}", env=shell)
    assert "shm_size has no effect" not in run["said"]

    ranks = [json.loads(read(run, f"user_logs/std_log_process_{rank}.txt")) for rank in range(4)]
    addresses = ranks[0]["env"]["AZ_BATCH_HOST_LIST"].split(",")
    assert len(set(addresses)) == 2
    for number, rank in enumerate(ranks):
        node, env = number // 2, rank["env"]
        assert (rank["name"], rank["address"]) == (f"node-{node}", addresses[node])
        assert rank["marks"] == [[f"mark{2 * node}", f"mark{2 * node + 1}"]] * 4
        assert (rank["home"], rank["shm"], rank["interfaces"]) == ([], 64 << 20, ["eth0", "lo"])
        assert rank["reached"] == ["Connection refused" if node else None, None, None]
        assert rank["writes"] == ["Read-only file system"] * 3
        assert rank["reads"] == list("abcde")
        assert (rank["nodes"], rank["seen"]) == ([str(node)], [])
        assert (env["HOME"], env["AMLSTACK_LOCAL_NODE"]) == (shell["HOME"], str(node))
        assert not env.keys() & {"HUB_TOKEN", "PYTEST_PROJECT"}
        assert {Path(each).name for each in env["PYTHONPATH"].split(":")} == {"site"}  # only ours
    assert read(run, "outputs/result") == "kept"
    assert [path.name for path in (local.folder / "loaded").iterdir()] == ["b"]
    assert [path.name for path in (tmp_path / "home").iterdir()] == [".netrc"]


@pytest.mark.slow
def test_a_python_in_the_project_is_seen_without_the_project(local, enclosed, tmp_path):
    # The environment is the project's own folder, and is reached through a link.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", local.folder], check=True)
    (tmp_path / "link").symlink_to(local.folder)
    enclosed.python = tmp_path / "link/bin/python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(local.folder)}))
    borrowed = [entry for entry in sys.path if entry.endswith("site-packages")]
    local.write("lib-of-mine/editable.py")
    local.write("linked_code.py")
    local.write(
        packages / "a.pth", "\n".join([str(REPOSITORY), *borrowed, f"{local.folder}/lib-of-mine"])
    )
    (packages / "cached.py").symlink_to(local.write("../cache/cached.py"))
    (packages / "linked_code.py").symlink_to(local.folder / "linked_code.py")
    local.job("""
        command: >-
          touch "$(python -c 'import site; print(site.getsitepackages()[0])')/installed.py";
          for name in cached psutil installed editable linked_code; do
          python -c "import $name" 2>/dev/null && echo $name; done;
          ls "$(dirname "$(which python)")/.."
    """)
    seen = read(enclosed.submit(), "user_logs/std_log.txt").split()
    assert seen[:3] == ["cached", "psutil", "installed"]
    assert not (packages / "installed.py").exists()
    assert {"bin", "lib", "pyvenv.cfg"} <= set(seen[3:]) <= set(contents._ENVIRONMENT_PARTS)


@pytest.mark.slow
@pytest.mark.usefixtures("enclosed")
def test_a_project_among_the_systems_folders_is_hidden_and_many_links_still_work(project, tmp_path):
    project.write("system/tool")
    project.write("system/project/secret")
    for number in range(5000):  # bubblewrap would refuse a mount for each.
        target = project.write(f"store/{number % 200}/{number}", "x")
        (project.folder / "data").mkdir(exist_ok=True)
        (project.folder / f"data/{number}").symlink_to(target)
    view, folder = contents.system_view(), project.folder
    view.show(folder / "system")
    view.hide(folder / "system/project")
    # With systemd, /etc/resolv.conf is a link to a folder that a node doesn't see.
    (folder / "system/resolv.conf").symlink_to(project.write("run/stub.conf", "hosts"))
    view.replace_file(folder / "system/resolv.conf", "own")
    contents._mount_input(view, folder / "data", Path("/input"), project.home, [tmp_path])
    look = 'cd "$0"; find system -type f; cat /input/* | wc -c; cat system/resolv.conf'
    with (
        private_network({}) as network,
        running_node(network, 0, view, tmp_path / "node", "1m", {}) as node,
    ):
        way_in = network.on_switch() + entering(node, "user", "mount")
        seen = subprocess.check_output([*way_in, "/bin/sh", "-c", look, folder], text=True)
    assert seen.split() == ["system/tool", "5000", "own"]


def test_a_node_gets_the_gpus_devices_even_the_one_that_cuda_makes_late(project, monkeypatch):
    for name in ("nvidia0", "nvidiactl", "nvidia-caps/nvidia-cap1", "sda"):
        project.write(f"dev/{name}")
    project.write("tools/nvidia-modprobe", "#!/bin/sh\n: > dev/nvidia-uvm\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.folder / "tools"))
    found = [device.name for device in gpu_devices(project.folder / "dev")]
    assert found == ["nvidia-caps", "nvidia-uvm", "nvidia0", "nvidiactl"]


def test_the_shells_search_paths_are_kept_as_far_as_a_node_sees_them(tmp_path):
    shell = {"PATH": f"{tmp_path}:.:/usr/local/cuda/bin", "LD_LIBRARY_PATH": f"/usr/lib:{tmp_path}"}
    env = variables.image_variables(shell, Path("/env/bin"), contents.system_view())
    assert env["PATH"].split(os.pathsep)[:2] == ["/env/bin", "/usr/local/cuda/bin"]
    assert env["LD_LIBRARY_PATH"] == "/usr/lib"


def test_a_proxy_is_kept_if_a_node_can_reach_it_and_is_never_used_between_nodes(tmp_path):
    shell = {
        "HTTPS_PROXY": "http://proxy.invalid:3128",
        "http_proxy": "http://me:secret@127.0.0.1:3128/",
        "no_proxy": ".corp.invalid",
        "SSL_CERT_FILE": "/etc/ssl/corp.pem",
        "CURL_CA_BUNDLE": str(tmp_path / "corp.pem"),
    }
    env = variables.way_out_variables(shell, contents.system_view())
    assert env.keys() == {"HTTPS_PROXY", "no_proxy", "SSL_CERT_FILE"}
    env |= proxy_exemptions(["node-0"], env)
    assert env["no_proxy"] == env["NO_PROXY"] == ".corp.invalid,node-0"
    assert proxy_exemptions(["node-0"], {"A": "b"}) == {}


@pytest.mark.slow
def test_a_conda_environment_in_the_home_takes_the_place_of_the_hosts(local, enclosed, tmp_path):
    tool = r"""
        #!/bin/sh
        while [ "$1" != --prefix ]; do shift; done
        mkdir -p "$2/bin" "$2/etc/conda/activate.d"
        printf '#!/bin/sh\necho own python, $ACTIVATED\n' > "$2/bin/python"
        chmod +x "$2/bin/python"
        echo 'export ACTIVATED=yes' > "$2/etc/conda/activate.d/a.sh"
    """
    local.write("tools/micromamba", tool).chmod(0o755)
    local.write(
        "job.yml",
        "command: python; which amlstack; hostname\n"
        f"environment: {{image: a, conda_file: {{dependencies: [python]}}}}\n{PYTORCH}",
    )
    env = {"PATH": f"{local.folder}/tools:{os.environ['PATH']}", "HOME": str(tmp_path)}
    run = enclosed.submit("--env", "conda", env=env | {"XDG_CACHE_HOME": ""})
    assert read(run, "user_logs/std_log_process_0.txt") == "own python, yes\nnode-0\n"
