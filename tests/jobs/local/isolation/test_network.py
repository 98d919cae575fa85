"""The network of isolated nodes: the way out, the tracking server, the link's speed, and MPI."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mpi import path_with
from tests.project import PYTORCH, read

TWO_NODES = f"{PYTORCH}resources: {{instance_count: 2}}\n"
CALL_AROUND = """
import json, os, socket, urllib.parse, urllib.request

def reaches(url, opener=urllib.request.build_opener(urllib.request.ProxyHandler({}))):
    body = os.urandom(2**20)
    try:
        return opener.open(url, body).read() == urllib.parse.urlsplit(url).path.encode() + body
    except OSError:
        return False

tracking = os.environ["MLFLOW_TRACKING_URI"]
subnet = os.environ["MASTER_ADDR"].rpartition(".")[0]
others = ["127.0.0.1", *(f"{subnet}.{last}" for last in (1, 2, 3))]
try:
    named = socket.gethostbyname("outside.invalid")
except OSError:
    named = None
open(os.environ["WATCH"] + "/" + os.environ["RANK"], "w")
print(json.dumps({
    "tracking": reaches(tracking, urllib.request.build_opener()) and tracking.endswith(":5000/a"),
    "loopback": any(reaches(f"http://{host}:5001/") for host in others),
    "outside": reaches("http://198.51.100.1:8000/"),
    "named": named,
}))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_online", [True, False], ids=["online", "offline"])
def test_nodes_reach_the_tracking_server_and_the_outside_but_not_our_loopback(
    local, enclosed, tmp_path, is_online
):
    links = tmp_path / "links"
    (links / "watch").mkdir(parents=True)
    local.write("src/call.py", CALL_AROUND)
    own = {"WATCH": str(links / "watch"), "http_proxy": "http://127.0.0.1:9"}
    local.job(f"command: python call.py\ncode: src\nenvironment_variables: {own}", TWO_NODES)
    env = os.environ | {"LINKS": str(links)}
    if not is_online:
        local.write("tools/slirp4netns", "#!/bin/sh\nexit 1\n").chmod(0o755)
        env["PATH"] = f"{local.folder}/tools:{env['PATH']}"
    outer = ["unshare", "--map-root-user", "--net", "--mount", sys.executable]
    printed = subprocess.check_output(
        [*outer, Path(__file__).with_name("plays_the_outside.py")], env=env, text=True
    )
    named = "198.51.100.1" if is_online else None
    expected = {"tracking": True, "loopback": False, "outside": is_online, "named": named}
    assert list(map(json.loads, printed.splitlines())) == [expected] * 2, printed
    assert sorted(os.listdir(links / "watch")) == ["0", "1"]  # noqa: PTH208
    assert not list(links.glob("nodes*"))


# Nodes 1 and 2 both send to node 0, so that only a limit on what it receives can hold them back.
SEND = """
import os, socket, threading, time
SIZE = 5 * 10**6

def drain(connection):
    connection.sendall(b".")
    while connection.recv(2**20):
        pass

if os.environ["RANK"] == "0":
    server = socket.create_server(("", 7000))
    threads = [threading.Thread(target=drain, args=[server.accept()[0]]) for _ in "12"]
    start = time.monotonic()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(2 * SIZE * 8 / (time.monotonic() - start))
else:
    while (connection := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], 7000)):
        time.sleep(0.02)
    connection.recv(1)
    connection.sendall(bytes(SIZE))
    connection.shutdown(socket.SHUT_WR)
    connection.recv(1)
"""


@pytest.mark.slow
def test_the_link_limits_the_speed_and_a_rerun_keeps_or_changes_it(local, enclosed):
    def speed(run):
        return float(read(run, "user_logs/std_log_process_0.txt"))

    local.write("src/send.py", SEND)
    local.job("command: python send.py\ncode: src", TWO_NODES)
    limited = enclosed.submit("--nodes", 3, "--link", "40mbit")
    assert speed(limited) < 40e6
    assert speed(enclosed.run("rerun", limited["name"])) < 40e6
    assert speed(enclosed.run("rerun", limited["name"], "--link", "100gbit")) > 40e6


# MPI's C interface, whose handles are addresses in Open MPI and numbers in MPICH.
ALL_REDUCE = """
import ctypes, os, socket
from ctypes import byref, c_int

if "OMPI_COMM_WORLD_RANK" in os.environ:
    mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
    names = ("ompi_mpi_comm_world", "ompi_mpi_int", "ompi_mpi_op_sum", "ompi_mpi_info_null")
    world, integer, add, no_info = (byref(c_int.in_dll(mpi, name)) for name in names)
    by_node, node = 0, ctypes.c_void_p()
else:
    mpi = ctypes.CDLL("libmpich.so.12", ctypes.RTLD_GLOBAL)
    world, integer, add, no_info = 0x44000000, 0x4C000405, 0x58000003, 0x1C000000
    by_node, node = 1, c_int()
rank, total, here = c_int(), c_int(), c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, byref(rank))
mpi.MPI_Allreduce(byref(rank), byref(total), 1, integer, add, world)
mpi.MPI_Comm_split_type(world, by_node, 0, no_info, byref(node))
mpi.MPI_Comm_size(node, byref(here))
print(rank.value, total.value, here.value, socket.gethostname(), *os.listdir("../.."), flush=True)
if "PMI_RANK" in os.environ:  # Over UCX's TCP, MPICH 4.0's MPI_Finalize often hangs.
    mpi.MPI_Barrier(world)
    os._exit(7)
mpi.MPI_Finalize()
"""


@pytest.mark.slow
@pytest.mark.parametrize("family", ["openmpi", "mpich"])
def test_mpi_ranks_add_up_their_numbers_across_nodes(local, enclosed, tmp_path, family):
    local.write("src/add.py", ALL_REDUCE)
    local.job("""
        command: python add.py
        code: src
        distribution: {type: mpi, process_count_per_instance: 2}
        resources: {instance_count: 2}
        limits: {timeout: 60}
    """)
    run = enclosed.submit(env=path_with(family, tmp_path), status=int(family == "mpich"))
    logs = [read(run, f"user_logs/std_log_process_{rank}.txt") for rank in range(4)]
    sums = [log.partition("\n")[0] for log in logs]
    assert sums == [f"{rank} 6 2 node-{rank // 2} {rank // 2}" for rank in range(4)]
    assert run["status"] == {"openmpi": "Completed", "mpich": "Failed"}[family]
    assert local.left_running() == []
