"""`--sweep` and its companions, as the sweep's file that they make."""

import math

import pytest

import amlstack
from jobs.local._scheduler.sampling import Sampler


@pytest.fixture(autouse=True)
def script(project):
    project.write("train.py", "init_process_group()")
    project.write(".amlignore", "kept.yml")


def plan(*sweep, **options):
    options = {"sweep": sweep, "minimize": "loss", "strict": True} | options
    return amlstack.Client().plan("train.py", **options)


def draws(text, count=60):
    sampler = Sampler(
        plan(f"x={text}", set={"sampling_algorithm": "{type: random, seed: 1}"})._plan.job
    )
    return [sampler.draw()[1]["x"] for _ in range(count)]


def test_listed_values_make_a_grid_and_keep_their_types():
    job = plan("lr=0.1, 1e-3", "depth=range(2,7,2)", "tag=choice(010,true,'a,b',[1,2])").job
    assert {name: each["values"] for name, each in job["search_space"].items()} == {
        "lr": [0.1, "1e-3"],
        "depth": [2, 4, 6],
        "tag": ["010", "true", "a,b", "[1,2]"],
    }
    assert job["sampling_algorithm"] == {"type": "grid"}
    assert job["limits"] == {"max_total_trials": 24, "max_concurrent_trials": 4}
    assert job["objective"] == {"goal": "minimize", "primary_metric": "loss"}
    assert job["trial"]["command"].endswith("${{search_space.depth}} --tag '${{search_space.tag}}'")


def test_the_bounds_are_the_values_themselves():
    for low, high in ((1e-5, 1e-2), (1.5, 2.5)):
        exponents = plan(f"x=loguniform({low},{high})").job["search_space"]["x"]
        assert (exponents["min_value"], exponents["max_value"]) == (math.log(low), math.log(high))
        assert all(low <= float(each) <= high for each in draws(f"loguniform({low},{high})"))
    assert set(draws("randint(2,4)")) == {"2", "3", "4"}
    assert set(draws("randint(0,2)")) == set(draws("randint(3)")) == {"0", "1", "2"}
    assert all(5 <= int(each) <= 50000 for each in draws("randint(5,50000)"))
    assert set(draws("qloguniform(16,48,16)")) == {"16", "32", "48"}


@pytest.mark.parametrize("values", ["0.1,0.7,0.1", "8,40,16", "10,36,16"])
def test_rounding_that_stays_within_the_bounds_is_not_warned_of(values):
    assert plan(f"x=quniform({values})").job["search_space"]["x"]["type"] == "quniform"


@pytest.mark.parametrize("q", ["16", "16.0", "1.6e1"])
def test_a_whole_step_gives_whole_numbers_however_it_is_written(q):
    assert "$(printf %.0f " in plan(f"x=quniform(16,128,{q})").job["trial"]["command"]


def test_a_drawn_value_makes_it_random_within_limits():
    assert plan("a=1,2", "b=randint(1,3)").job["sampling_algorithm"] == {"type": "random"}
    assert plan("a=normal(0,1)").job["limits"]["max_total_trials"] == 10
    limits = plan("a=uniform(0,1)", max_trials=3, max_concurrent_trials=2).job["limits"]
    assert limits == {"max_total_trials": 3, "max_concurrent_trials": 2}


def test_python_s_lists_are_choices():
    space = plan(sweep={"a": [1e-5, 2], "b": range(2), "c": ["x, y", "(z"], "d": "1,2"}).job
    values = [each["values"] for each in space["search_space"].values()]
    assert values == [[1e-5, 2], [0, 1], ["x, y", "(z"], [1, 2]]


def test_the_kept_file_is_the_same_sweep_and_the_sdk_loads_it(project):
    from azure.ai.ml import load_job

    keys = ["environment_variables.A=1", "trial.distribution.process_count_per_instance=2"]
    planned = plan(
        "lr=loguniform(1e-5,1e-2)",
        "b=quniform(8,64,8)",
        nodes=3,
        outputs=["model"],
        args=["-b", "${{search_space.b}}", "--name", "a; b"],
        set=[*keys, "limits.trial_timeout=60"],
    )
    assert (planned.nodes, planned.processes, planned.job["inputs"]["num_machines"]) == (3, 6, "3")
    assert "--b " not in planned.job["trial"]["command"]
    kept = project.write("kept.yml", planned.to_yaml())
    assert amlstack.Client().plan(kept, strict=True).job == planned.job
    loaded = load_job(kept)
    assert (loaded.trial.environment_variables, loaded.limits.trial_timeout) == ({"A": "1"}, 60)


@pytest.mark.parametrize(
    ("sweep", "options", "said"),
    [
        ("lr", {}, "isn't NAME=VALUES"),
        ("lr=1,,2", {}, "values is blank"),
        ("lr=uniform(1,2", {}, "brackets don't match"),
        ("lr=logunifrom(1,2)", {}, "Did you mean 'loguniform'?"),
        ("lr=loguniform(-11,-4)", {}, "the values themselves"),
        ("lr=uniform(2,1)", {}, "lower one first"),
        ("lr=uniform(1,nan)", {}, "Write uniform(MIN,MAX)"),
        ("lr=quniform(1,2,0)", {}, "Q is 0"),
        ("n=randint(1.5,3)", {}, "whole numbers"),
        ("n=range(1,5,0)", {}, "has no values"),
        ("n=range(99999999999999)", {}, "over 1000 values"),
        ("a=range(40) b=range(40)", {}, "1600 points"),
        ("lr=1,2 lr=3", {}, "'lr' is already in use"),
        ("lr=1,2", {"args": ["--lr", "3"]}, "and from the arguments after --"),
        ("a_b=1,2", {"args": ["--a-b=3"]}, "and from the arguments after --"),
        ("lr=1,a';$b", {}, "Sweep plain names"),
        ("lr=uniform(1,2),3", {}, "Give it alone"),
        ("act=relu()", {}, "write choice(relu())"),
        ("b=qloguniform(4,128,16)", {}, "may get 0, beyond the bounds"),
        ("b=quniform(0.1,0.38,0.1)", {}, "may get 0.4, beyond the bounds"),
        ("lr=1,2", {"minimize": None}, "Give either --maximize"),
        ("lr=1,2", {"maximize": "accuracy"}, "Give either --maximize"),
        ("lr=1,2", {"max_trials": 0}, "--max-trials: error: 0 is out of range"),
        ("", {}, "--minimize: error: This flag is for a sweep"),
    ],
)
def test_a_mistake_is_named(sweep, options, said):
    with pytest.raises(amlstack.RefusedError) as refused:
        plan(*sweep.split(), **options)
    assert said in str(refused.value)


def test_a_job_file_takes_no_sweep_flag(project):
    (finding,) = project.findings(job="allreduce", sweep=["lr=1,2"])
    assert finding.startswith("--sweep: error: This flag is for a Python script")
