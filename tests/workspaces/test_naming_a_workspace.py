"""The flags and arguments that name a team's own workspace, and what its user is told."""

import argparse
import math
import os
import re
import shlex

import pytest

import amlstack
from jobs.cli.flags import build_parser
from tests.stand_in.subscription import USER

SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"
ADDRESS = ("-g", "ml-group", "-w", "ml-workspace")
OF_PULUMI = re.compile(r"(?i)pulumi|submitter|clusters\.\w")


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield from parsers(below)


def test_each_verb_that_takes_a_stack_takes_a_workspace():
    flags = {each.prog: set(each._option_string_actions) for each in parsers(build_parser())}
    on_stack = [each for each in flags.values() if "--stack" in each]
    assert on_stack
    assert all(each >= {"-g", "-w", "--subscription"} for each in on_stack)
    assert {prog.removeprefix("amlstack ") for prog in flags if "--vault" in flags[prog]} == {
        *("submit", "rerun", "doctor", "verify", "connect"),
        *("secret set", "secret list", "secret delete"),
    }


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["-g", "ml-group"], "with -w WORKSPACE"),
        (["-w", "ml-workspace"], "with -g GROUP"),
        (["--subscription", SUBSCRIPTION], "It goes with -g GROUP -w WORKSPACE"),
        (["-g", "", "-w", ""], "'' isn't a resource group's name"),
        (["-g", "ml-group", "-w", "a/../b"], "isn't a workspace's name"),
        ([*ADDRESS, "--subscription", ""], "It is empty"),
        ([*ADDRESS, "--stack", "dev"], "--stack: error: It doesn't go with -g and -w"),
        ([*ADDRESS, "--stack", "local"], "--stack: error: It doesn't go with -g and -w"),
        ([*ADDRESS, "--stack-outputs", "dev.json"], "--stack-outputs: error: It doesn't go"),
        (["--vault", "team-vault"], "--vault: error: It goes with -g and -w"),
        ([*ADDRESS, "--vault", "a.example/b"], "Give a key vault's name"),
        ([*ADDRESS, "--subscription", "Sales"], "Your login has no subscription 'Sales'"),
    ],
)
def test_flags_that_name_no_workspace_are_refused_before_anything_runs(team, flags, said):
    assert said in team.cli("submit", "job.yml", stack=flags, status=2).stderr
    assert team.server.requests == []
    assert not team.project.home.exists()


def test_the_command_that_is_suggested_has_the_flags_and_works(team):
    flags = [*ADDRESS, "--subscription", "Research and Development", "--vault", "team-vault"]
    started = team.cli("submit", "job.yml", "--detach", stack=flags)
    name = started.stdout.strip()
    words = shlex.split(re.search("Follow it with: amlstack (.*)", started.stderr)[1])
    assert words == ["logs", name, "--follow", *flags[:-2]]
    too_early = team.cli("download", name, status=2).stderr
    assert f"amlstack logs {name} --follow -g ml-group -w ml-workspace\n" in too_early
    team.service.jobs[name]["properties"]["status"] = "Completed"
    team.cli(*words, stack=())


def test_a_client_logs_in_once_and_sees_a_cluster_that_is_made_meanwhile(
    team, monkeypatch, tmp_path
):
    monkeypatch.setenv("STAND_IN_AZ_LOG", str(tmp_path / "az.log"))
    client = amlstack.Client(resource_group="ml-group", workspace="ml-workspace", vault="team-kv")
    assert not client.is_local
    assert eval(repr(client))._stack.address == client._stack.address
    assert client.list() == []
    team.service.fleet.add_cluster("new", "Standard_D4ds_v5")
    run = client.submit("job.yml", compute="new")
    assert team.service.jobs[run.name]["properties"]["computeId"].endswith("/computes/new")
    assert client._stack.azure_backend().outputs.secrets_vault == "team-kv"
    asked = (tmp_path / "az.log").read_text()
    assert asked.count("account show") == asked.count(f"--resource {team.server.url}") == 1


def test_a_guest_gets_a_token_for_the_subscription_s_tenant(team, monkeypatch):
    monkeypatch.setenv("STAND_IN_AZ_TENANT", "11111111-1111-1111-1111-111111111111")
    assert team.json("list", "--subscription", SUBSCRIPTION) == {"jobs": []}


def test_without_a_login_the_remedy_is_to_log_in(team, monkeypatch):
    monkeypatch.setenv("STAND_IN_LOGGED_OUT", "1")
    for more in ([], ["--subscription", SUBSCRIPTION]):
        assert "Run `az login`" in team.cli("list", *more, status=2).stderr
    monkeypatch.setenv("PATH", os.devnull)
    assert "id with --subscription" in team.cli("list", status=2).stderr


@pytest.mark.parametrize(
    ("scope", "said"), [("workspace", "Check that it is in"), ("subscription", "no such workspace")]
)
def test_a_wrong_name_is_suspected_whether_azure_refuses_or_finds_nothing(team, scope, said):
    team.service.subscription.scope = scope
    stderr = team.cli("list", stack=("-g", "ml-group", "-w", "typo"), status=2).stderr
    assert said in stderr
    assert f"the resource group ml-group of subscription {SUBSCRIPTION}" in stderr


@pytest.mark.parametrize("permissions", ["listed", None])
def test_doctor_asks_nothing_of_a_deployer(team, permissions):
    team.service.fleet.remove("h200")
    team.service.subscription.namespaces.clear()
    team.service.subscription.quota.clear()
    if not permissions:
        team.service.subscription.permissions = None
    found = team.json("doctor")
    assert [each["level"] for each in found["findings"]] == ([] if permissions else ["note"])
    assert found["passed"][-2].endswith("and reach storage")
    assert found["passed"][-1] == "you may read the jobs' logs"
    assert not OF_PULUMI.search(str(found))
    assert team.requests("/usages$|/providers$") == []


def test_doctor_says_whom_to_ask_for_what(team):
    def refusal():
        found = team.json("doctor", status=2)
        assert not OF_PULUMI.search(str(found))
        team.server.faults.clear()
        return found["findings"][-1]["message"]

    team.connect()
    team.fail("^GET /standin", 403, times=math.inf, code="AuthorizationPermissionMismatch")
    assert "Storage Blob Data Contributor on the storage account" in refusal()
    team.fail("^GET /standin", 403, times=math.inf, code="AuthorizationFailure")
    assert "firewall doesn't admit your address" in refusal()
    team.service.subscription.permissions = [{"actions": ["*/read"]}]
    assert "You may not submit jobs. Ask the workspace's owner" in refusal()
    team.service.subscription.scope = None
    assert f"({USER}) AzureML Data Scientist on the workspace" in refusal()


def test_there_is_no_declared_data_to_push_or_to_train_on(team):
    assert "No data is declared" in team.cli("data", "push", status=2).stderr
    assert team.json("submit", "--dry-run")["job"]["experiment_name"] == "quickstart"


def test_verify_chooses_among_today_s_clusters(team):
    team.connect()
    team.service.fleet.remove("cpu-cluster")
    assert "on gpu-cluster (up to 2 x" in team.cli("verify", status=2).stderr
    team.service.fleet.remove("gpu-cluster")
    said = team.cli("verify", status=2).stderr
    assert "needs a cluster whose hardware is known" in said
    assert not OF_PULUMI.search(said)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["list", "--stack", ""], "It is empty."),
        (["list", "--stack", "config.json"], "with --stack-outputs"),
        (["list", "--stack-outputs", "config.json"], "amlstack connect NAME --config"),
        (["doctor", "--stack", "team"], "run `amlstack connect`"),
        (["secret", "list", "-g", "ml-group", "-w", "ml-workspace"], "with --vault VAULT."),
    ],
)
def test_a_newcomer_s_slip_is_told_the_way(team, words, remedy):
    team.project.write("config.json", '{"workspace_name": "ml-workspace"}')

    assert remedy in team.cli(*words, stack=(), status=2).stderr
