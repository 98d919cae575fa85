"""Several ranks' monitors, which must agree before a job is stopped."""

import os
import signal
import socket

import pytest

from amlstack_runtime._monitor.peers import leader_port
from tests.monitor.nodes import JOIN
from tests.project import eventually

KILLED = -signal.SIGKILL
# It needs no torch to load: a file of this name is enough for the stack to show a barrier.
BARRIER = """
import os, time
file = "/site-packages/torch/distributed/distributed_c10d.py"
exec(compile("def barrier(): time.sleep(1000)", file, "exec"))
rank = int(os.environ["RANK"])
"""


@pytest.mark.slow
def test_ranks_that_wait_are_kept_while_one_works_and_stopped_once_it_hangs(start):
    script = BARRIER + (
        "if rank != 2:\n    barrier()\n"
        "for _ in range(5): print('evaluating', flush=True); time.sleep(1)\n"
        "time.sleep(1000)\n"
    )
    job = start(script, ranks=4, AMLSTACK_MAX_IDLE=3)
    assert job.wait() == [KILLED] * 4
    assert job.log(2).count("evaluating") == 5
    for rank in range(4):  # Azure may keep the files of only one node.
        stall = job.stall(rank)
        assert (stall["rank"], stall["node"], stall["has_stopped_the_job"]) == (2, 2, True)
    assert stall["cause"] == (
        "Rank 2 holds up the job. Rank 2 is at train.py:8. "
        "Ranks 0, 1, 3 wait in barrier at train.py:6."
    )
    log = job.log()
    assert log.index("Rank 2: train.py:8") < log.index("Ranks 0, 1, 3: train.py:6")


@pytest.mark.slow
def test_the_next_rank_leads_once_rank_0_has_exited(start):
    script = BARRIER + "if rank:\n    barrier()\nopen('gate0').read()\n"
    job = start(script, ranks=3, command="mkfifo gate$RANK; python train.py", AMLSTACK_MAX_IDLE=4)
    eventually(lambda: any(len(state["reports"]) == 3 for state in job.states()))
    (job.folder / "gate0").write_text("open")
    assert job.wait() == [0, KILLED, KILLED]
    assert "Rank 0 holds up the job. Rank 0 has already exited." in job.log(1)


def test_a_stall_outlasts_the_death_of_one_of_its_ranks(start):
    job = start(BARRIER + "barrier()", ranks=2, AMLSTACK_WARN_IDLE=2)
    eventually(lambda: job.states() and job.stall())
    os.killpg(job.processes[1].pid, signal.SIGKILL)
    eventually(lambda: job.states()[-1]["reports"][1]["has_ended"])
    assert job.stall()
    assert "progress again" not in job.log()


def test_nothing_is_stopped_once_a_monitor_has_failed(start):
    script = "import os\nopen('gate' + os.environ['RANK']).read()\n"
    job = start(script, ranks=2, command="mkfifo gate$RANK; python train.py", AMLSTACK_MAX_IDLE=2)
    eventually(lambda: (job.folder / "gate0").exists() and job.monitors().get(0)).kill()
    eventually(lambda: "can neither tell whether the job is stuck nor stop it" in job.log(1))
    assert "Rank 1: train.py:2" in job.log(1)
    for rank in range(2):
        (job.folder / f"gate{rank}").write_text("open")
    assert job.wait() == [0, 0]


@pytest.mark.slow
def test_a_stranger_on_the_leaders_port_is_turned_away(start):
    job = start(BARRIER + "barrier()", ranks=2, AMLSTACK_MAX_IDLE=2)
    eventually(job.states)
    for junk in (b"GET / HTTP/1.1\r\n\r\n", b"[]\n", b'{"job": "another", "reports": []}\n'):
        with socket.create_connection(("127.0.0.1", leader_port(job.port))) as connection:
            connection.sendall(junk)
            assert connection.recv(100) == b""
    assert job.wait() == [KILLED, KILLED]
    assert "The job has no other process to wait for" in job.stall()["cause"]


@pytest.mark.slow
def test_the_flight_recorder_shows_collectives_that_end_and_those_that_do_not_match(start):
    """The stack stands still through the first loop, so only the recorder shows its progress."""
    script = JOIN + (
        "def step(): dist.all_reduce(torch.zeros(1), async_op=True); time.sleep(1)\n"
        "for _ in range(7): step()\n"
        "print('looped', flush=True)\n"
        "groups = [dist.new_group([0, 1]) for _ in range(2)]\n"
        "dist.all_reduce(torch.zeros(2, 3), group=groups[dist.get_rank()])\n"
    )
    job = start(script, ranks=2, AMLSTACK_MAX_IDLE=4)
    assert KILLED in job.wait()
    assert "looped" in job.log()
    assert job.stall()["cause"].startswith(
        "The ranks' collectives don't match. "
        "Rank 0 waits in all_reduce #1 of Float[2, 3] in group 1 at train.py:7; "
        "rank 1 waits in all_reduce #1 of Float[2, 3] in group 2 at train.py:7."
    )
