"""What `--isolate` says before a job starts, when it can't do all that was asked."""

import os
import sys

import pytest

import amlstack
from jobs.local._isolation import support
from jobs.local._isolation.settings import bits_per_second


def refusal_of(**options):
    with pytest.raises(amlstack.RefusedError) as refused:
        amlstack.Client(options.pop("stack", None)).submit("job.yml", **options)
    return str(refused.value)


@pytest.mark.parametrize(
    ("rate", "bits"), [("1gbit", 10**9), ("2.5 Gbit/s", 25 * 10**8), ("100kbit", 10**5)]
)
def test_a_rate_is_read_in_bits(rate, bits):
    assert bits_per_second(rate) == bits


@pytest.mark.parametrize(
    "rate", ["", "1gbps", "1", "0mbit", "-1gbit", "1gbit; ls", "9" * 400 + "bit"]
)
def test_any_other_rate_is_refused(project, rate):
    assert "Give a speed from 100kbit to 1000gbit" in refusal_of(isolate=True, link=rate)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link": "1gbit"}, "--link: error: Only isolated nodes have a link to limit."),
        ({"isolate": True, "env": "container"}, "It doesn't go with --env container."),
        ({"isolate": True, "stack": "dev"}, "--isolate: error: It is for local jobs"),
        ({"link": "1gbit", "stack": "dev"}, "--link: error: It is for local jobs"),
        ({"isolate": True, "nodes": 241}, "It can isolate at most 240 nodes."),
    ],
)
def test_what_does_not_go_together_is_refused(project, monkeypatch, options, message):
    monkeypatch.setenv("AMLSTACK_MAX_PROCESSES", "1000")
    project.job("command: ls\ndistribution: {type: pytorch}")
    assert message in refusal_of(**options)
    assert not project.home.exists()


def test_another_system_and_a_missing_program_are_named(project, monkeypatch):
    project.job("command: ls")
    monkeypatch.setattr(support, "find_program", lambda name: name not in ("bwrap", "tc"))
    assert "`sudo apt install bubblewrap iproute2`" in refusal_of(isolate=True, link="1gbit")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "It needs Linux's namespaces" in refusal_of(isolate=True)


def test_a_system_without_namespaces_is_refused_with_its_setting(local, enclosed):
    local.job("command: ls")
    # This limit belongs to the user namespace that is made here, and not to the machine.
    forbid = 'echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"'
    enclosed.enclosure = ["unshare", "--map-root-user", "--net", "sh", "-c", forbid, "sh"]
    assert "`sudo sysctl user.max_net_namespaces=15000`" in enclosed.submit(status=2)["said"]
    assert not (local.home / "jobs").exists()


@pytest.mark.parametrize(
    ("file", "content", "remedy"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "AppArmor"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "0\n", "Ask its administrator"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "unprivileged_userns_clone=1"),
        (".dockerenv", "", "This is a container"),
    ],
)
def test_each_cause_has_its_remedy(project, file, content, remedy):
    project.write(file, content)
    assert remedy in support.explain("Operation not permitted", project.folder)


def test_being_offline_is_only_a_note(local, enclosed):
    local.job("command: ls")
    local.write("tools/slirp4netns", "#!/bin/sh\necho no tun >&2; exit 1\n").chmod(0o755)
    env = {"PATH": f"{local.folder}/tools:{os.environ['PATH']}"}
    said = enclosed.submit("--dry-run", "--strict", env=env)["said"]
    assert "--isolate: note: The nodes run offline, because slirp4netns failed with no tun." in said
