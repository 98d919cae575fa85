"""`amlstack secret`, against the stand-in for Key Vault."""

import io
import json
import logging
import os
import pty
import select
import socket
import subprocess
import sys
import termios
import time
import traceback
from pathlib import Path

import pytest

from amlstack import Client, RefusedError
from jobs.azure._service.session import RETRIES
from jobs.azure._service.vault import NoSuchVaultError, Vault, VaultForbiddenError
from jobs.backend import UnreachableError
from jobs.cli._secret_arguments import refuse_stray_words
from jobs.cli.flags import build_parser
from tests.stand_in.vaults import OBJECT_IDS, SECRETS_OFFICER, SECRETS_USER

VALUE = "s3cr3t-Value+/="
KEY = "-----BEGIN KEY-----\r\nabc\r\n-----END KEY-----\r\n"


@pytest.fixture
def vault(azure, monkeypatch):
    monkeypatch.setattr(Vault, "poll_seconds", 0)
    monkeypatch.setitem(RETRIES, "retry_backoff_factor", 0)
    azure.provision(azure.outputs | {"secrets_vault": "secrets-dev"})
    return azure.service.vaults["secrets-dev"]


@pytest.fixture
def client(vault):
    """A client that keeps its findings in `found`."""
    found = []
    client = Client(stack_outputs="dev.json", on_finding=found.append)
    client.found = found
    return client


@pytest.fixture
def store(azure, vault, monkeypatch):
    """Return a function that runs `secret set` with bytes on standard input."""

    def store(data, *args, name="HF_TOKEN", **options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        done = azure.cli("secret", "set", name, *args, **options)
        assert VALUE not in done.stdout + done.stderr
        return done

    return store


def values(vault):
    return {each.name: each.value for each in vault.secrets.values() if not each.deleted}


def refused(action, *args, kind=RefusedError):
    """Return the message of a refusal, whose whole traceback is free of the value."""
    with pytest.raises(kind) as raised:
        action(*args)
    assert VALUE not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def test_a_secret_is_set_listed_and_deleted_and_never_read(azure, vault, store, caplog):
    caplog.set_level(logging.DEBUG)
    assert "no secrets yet" in azure.cli("secret", "list").stderr
    assert json.loads(store(VALUE.encode(), "--json").stdout) == {
        "name": "HF_TOKEN",
        "stored": True,
    }
    assert values(vault) == {"HF-TOKEN": VALUE}
    vault.put("off", VALUE, enabled=False)
    vault.put("Old-Key", VALUE, expires=86400, tags={"amlstack-name": "NOT_ITS_NAME"})

    listed = azure.json("secret", "list")["secrets"]
    assert [(s["name"], s["name_in_vault"], s["enabled"], s["expires"]) for s in listed] == [
        ("HF_TOKEN", "HF-TOKEN", True, None),
        ("off", "off", False, None),
        ("Old-Key", "Old-Key", True, "1970-01-02T00:00:00Z"),
    ]
    rows = [line.split() for line in azure.cli("secret", "list").stdout.splitlines()[1:]]
    states = [("HF_TOKEN", "enabled"), ("off", "disabled"), ("Old-Key", "expired")]
    assert [(row[0], row[3]) for row in rows] == states

    assert "Did you mean 'HF_TOKEN'?" in azure.cli("secret", "delete", "HF_TOKN", status=2).stderr
    assert azure.json("secret", "delete", "HF_TOKEN") == {"name": "HF_TOKEN", "deleted": True}
    assert values(vault).keys() == {"off", "Old-Key"}
    assert azure.requests("GET /vaults/.*/secrets/.") == []
    assert [r.method for r in azure.server.requests if VALUE in repr(r)] == ["PUT"]
    assert caplog.text
    assert VALUE not in caplog.text


def test_standard_input_is_read_as_shells_and_editors_write_it(vault, store):
    for data, stored in [
        (b"token\n", "token"),
        (b"\xef\xbb\xbftoken\r\n\r\n", "token"),
        ("pässword\r\n".encode("utf-16"), "pässword"),
        (KEY.encode(), KEY),
        (b"x" * 25600 + b"\n", "x" * 25600),
    ]:
        assert store(data).stderr == ""
        assert values(vault) == {"HF-TOKEN": stored}
    assert "ends with a space" in store(b"token \r\n").stderr  # as cmd.exe's `echo token | ...`
    assert values(vault) == {"HF-TOKEN": "token "}


def test_a_value_that_no_job_could_get_replaces_nothing(vault, store):
    vault.put("HF-TOKEN", "earlier")
    for data, cause in [
        (b"", "empty"),
        (b" \n", "empty"),
        (VALUE.encode() + b"\0", "base64"),
        (VALUE.encode() + b"\xff", "base64"),
        (b"\xff\xfea", "base64"),
        ("é".encode() * 12801, "25 KB"),
        (b"x" * 10**6, "25 KB"),
    ]:
        assert cause in store(data, status=2).stderr
    assert values(vault) == {"HF-TOKEN": "earlier"}


def test_the_value_may_come_from_the_environment(vault, store, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    assert "HF_TOKEN isn't set" in store(b"unread", "--from-env", status=2).stderr
    monkeypatch.setenv("HF_TOKEN", VALUE)
    store(b"unread", "--from-env", name="HF-TOKEN")
    assert values(vault) == {"HF-TOKEN": VALUE}


def type_at_prompt(text):
    """Run `secret set` on a terminal, and return its status and all that the terminal showed."""
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "jobs",
        "secret",
        "set",
        "HF_TOKEN",
        "--stack-outputs=dev.json",
    ]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, **streams, start_new_session=True) as process:
        shown = b""
        try:
            while process.poll() is None or select.select([ours], [], [], 0)[0]:
                if select.select([ours], [], [], 0.05)[0]:
                    shown += os.read(ours, 4096)
                if text and b"(hidden): " in shown:
                    os.write(ours, text.encode())
                    text = ""
        finally:
            process.kill()
    assert termios.tcgetattr(theirs)[3] & termios.ECHO
    for each in (ours, theirs):
        os.close(each)
    return process.returncode, shown.decode()


def test_the_prompt_hides_the_value_and_comes_only_if_it_can_be_stored(vault):
    status, shown = type_at_prompt(f"{VALUE}\n")
    assert (status, values(vault)) == (0, {"HF-TOKEN": VALUE})
    assert VALUE not in shown

    vault.put("HF-TOKEN", "other", tags={"amlstack-name": "hf_token"})
    status, shown = type_at_prompt("unread\n")
    assert (status, "hidden" in shown, "can't tell the two apart" in shown) == (2, False, True)


@pytest.mark.parametrize(
    "first_line", ["-----BEGIN RSA KEY-----", "{", "x" * 4095], ids=["key", "JSON", "long"]
)
def test_what_the_prompt_cuts_short_is_refused(azure, vault, monkeypatch, first_line):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda prompt: first_line)
    assert "< FILE" in azure.cli("secret", "set", "KEY", status=2).stderr
    assert values(vault) == {}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["set", "HF_TOKEN", VALUE], "never an argument"),
        (["set", "HF_TOKEN", "--", VALUE], "never an argument"),
        (["set", "HF_TOKEN", "--value", VALUE], "arguments: --value."),
        (["set", "HF_TOKEN", f"--value={VALUE}"], "arguments: --value."),
        (["set", "HF_TOKEN", f"--from-env={VALUE}'"], "--from-env: ignored explicit argument"),
        ([f"HF_TOKEN={VALUE}"], "invalid choice (choose from"),
        (["delete", "HF_TOKEN", VALUE], "(not shown)"),
    ],
)
def test_a_value_among_the_arguments_is_refused_and_not_repeated(capsys, words, said):
    with pytest.raises(SystemExit, match="2"):
        refuse_stray_words(build_parser(), ["secret", *words])
    stderr = capsys.readouterr().err
    assert said in stderr
    assert VALUE not in stderr


def test_the_command_line_repeats_no_value(project):
    for words in (["HF_TOKEN", VALUE], [f"HF_TOKEN={VALUE}", "--from-env", "--json"]):
        done = project.cli("secret", "set", *words, status=2)
        assert "history" in done.stderr
        assert VALUE not in done.stdout + done.stderr


def test_a_name_that_only_collides_touches_nothing(vault, client):
    vault.put("hf-token", "from another tool", tags={"owner": "vision"})
    client.set_secret("HF_TOKEN", "first")
    assert "write HF_TOKEN" in refused(client.set_secret, "hf_token", VALUE)
    assert "write HF_TOKEN" in refused(client.delete_secret, "Hf_Token")
    assert values(vault) == {"hf-token": "first"}

    client.set_secret("HF-TOKEN", "second")
    (secret,) = client.list_secrets()
    assert (secret.name, secret.tags["owner"]) == ("HF_TOKEN", "vision")
    assert (values(vault), client.found) == ({"hf-token": "second"}, [])


@pytest.mark.parametrize("settles_after", [0, 3])
def test_a_deleted_name_can_be_set_again_at_once(vault, client, settles_after):
    vault.settles_after = settles_after
    client.set_secret("HF_TOKEN", "first")
    client.delete_secret("HF_TOKEN")
    client.set_secret("hf_token", "second")
    assert values(vault) == {"HF-TOKEN": "second"}
    assert [each.name for each in client.list_secrets()] == ["hf_token"]


def test_it_says_so_if_a_deleted_value_is_back_in_place_of_the_new_one(azure, vault, client):
    vault.put("HF-TOKEN", "leaked", deleted=True)
    vault.rights["user"] = SECRETS_OFFICER - {"recover"}
    assert "recover the deleted secret" in refused(client.set_secret, "HF_TOKEN", VALUE)
    vault.rights["user"] = SECRETS_OFFICER
    azure.fail("PUT /vaults", 503, times=100, after=1)
    said = refused(client.set_secret, "HF_TOKEN", VALUE, kind=UnreachableError)
    assert "HF-TOKEN was recovered, so its old value is in use again" in said


@pytest.mark.parametrize("effect", ["lose", "drop", 429, 500])
def test_each_request_may_be_sent_again(azure, vault, client, effect):
    for method in ("GET", "PUT", "DELETE", "POST"):
        azure.fail(f"{method} /vaults", effect)
    client.set_secret("HF_TOKEN", "first")
    client.delete_secret("HF_TOKEN")
    azure.server.tokens_valid_from = time.time()
    client.set_secret("HF_TOKEN", "second")
    assert values(vault) == {"HF-TOKEN": "second"}
    assert not any(fault.times for fault in azure.server.faults)


def test_the_vaults_replies_reach_no_observer_and_no_error(azure, vault, client):
    backend, seen = client._stack.azure_backend(), []
    backend._shared_session.logged_in().observers.append(seen.append)
    backend.vault.set("A", VALUE, {})
    assert seen == []
    azure.fail("PUT /vaults", 400, code=f"A proxy dislikes {VALUE}")
    assert "A proxy dislikes ***" in refused(client.set_secret, "A", VALUE)
    azure.fail("PUT /vaults", "cut", times=100)
    refused(client.set_secret, "A", VALUE * 100, kind=UnreachableError)


@pytest.mark.parametrize("made_by_pulumi", [True, False])
def test_each_refusal_has_the_remedy_for_its_kind_of_stack(azure, vault, made_by_pulumi):
    def said(name="secrets-dev", kind=RefusedError):
        outputs = azure.outputs | {"secrets_vault": name, "made_by_pulumi": made_by_pulumi}
        azure.project.write("other.json", json.dumps(outputs))
        message = refused(Client(stack_outputs="other.json").list_secrets, kind=kind)
        assert made_by_pulumi or not any(w in message.lower() for w in ("pulumi", "submitter"))
        return message

    assert ("pulumi up" if made_by_pulumi else "--vault VAULT") in said(None)
    assert "no key vault's name" in said("https://secrets-dev.example/")
    assert "wasn't found" in said("gone", NoSuchVaultError)
    vault.rights["user"] = set()
    assert OBJECT_IDS["user"] in said(kind=VaultForbiddenError)
    assert ("submitters" if made_by_pulumi else "Key Vault Secrets Officer") in said()
    vault.outside_firewall.add("user")
    assert "your address (203.0.113.7)" in said(kind=VaultForbiddenError)
    azure.fail("GET /vaults", 503, times=100)
    assert "Check the network" in said(kind=UnreachableError)


def test_a_change_needs_its_own_right_but_not_the_right_to_list(vault, client):
    vault.rights["user"] = SECRETS_USER
    assert "refused to set HF-TOKEN" in refused(client.set_secret, "HF_TOKEN", VALUE)
    vault.rights["user"] = {"set", "delete"}
    client.set_secret("HF_TOKEN", VALUE)
    assert values(vault) == {"HF-TOKEN": VALUE}
    assert "may not list" in client.found[0].message
    client.delete_secret("HF_TOKEN")
    assert "no such secret" in refused(client.delete_secret, "HF_TOKEN")


@pytest.mark.parametrize(("offline", "kind"), [(False, NoSuchVaultError), (True, UnreachableError)])
def test_a_host_with_no_address_is_a_missing_vault_unless_none_has_one(
    client, monkeypatch, offline, kind
):
    resolve = socket.getaddrinfo

    def all_but_the_vaults(host, port, *args):
        if offline or port:  # The stand-in has one host, and only a connection gives a port.
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, port, *args)

    monkeypatch.setattr(socket, "getaddrinfo", all_but_the_vaults)
    refused(client.list_secrets, kind=kind)


def test_the_token_follows_no_link_to_another_host(azure, vault, client):
    for name in "ABC":
        vault.put(name, VALUE)
    vault.url = vault.url.replace("127.0.0.1", "localhost")
    assert "another host" in refused(client.list_secrets)
    assert len(azure.requests("/vaults")) == 1


def test_a_cloud_without_vaults_and_the_local_stack_say_what_to_do(azure, client, monkeypatch):
    cloud = json.loads(Path(os.environ["AMLSTACK_CLOUD"]).read_text())
    del cloud["vault_endpoint"]
    monkeypatch.setenv("AMLSTACK_CLOUD", str(azure.project.write("cloud.json", json.dumps(cloud))))
    assert "Add vault_endpoint" in refused(client.set_secret, "HF_TOKEN", VALUE)
    assert "from the shell" in azure.cli("secret", "list", status=2, stack=()).stderr
