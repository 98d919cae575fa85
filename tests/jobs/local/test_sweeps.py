"""Sweeps on this machine: sampling, early stopping, the best trial and the limits."""

import math
import statistics

import pytest

from jobs.local._scheduler.policies import is_checked_at, should_stop
from jobs.local._scheduler.sampling import Sampler
from jobs.spec.sweep import Policy, SweepJob
from tests.project import read

REPORT = """
    import os, sys, time, mlflow
    loss, reports = float(sys.argv[1]), int(sys.argv[2])
    if os.environ.get("RANK", "0") == "0":
        for step in range(reports):
            mlflow.log_metric("loss", loss, step=step)
    time.sleep(600 if loss > 50 else 0)
    """


def sampler(algorithm, trials=1000, **space):
    sweep = {"command": "x", "environment": {"image": "x"}, "limits": {"max_total_trials": trials}}
    sweep |= {"objective": {"goal": "minimize", "primary_metric": "loss"}}
    return Sampler(SweepJob(**sweep, sampling_algorithm=algorithm, search_space=space))


def draws(expression, count=400, **algorithm):
    drawing = sampler({"type": "random", "seed": 0, **algorithm}, x=expression)
    values = []
    for _ in range(count):
        number, parameters = drawing.draw()
        drawing.tell(number, 0)
        values.append(parameters["x"])
    return values


def test_loguniform_takes_exponents():
    bounds = {"type": "loguniform", "min_value": -9, "max_value": -3}
    for base, algorithm in ((math.e, {}), (10, {"logbase": "10"})):
        exponents = [math.log(float(value), base) for value in draws(bounds, **algorithm)]
        assert -9 <= min(exponents) < -8.8
        assert -3.2 < max(exponents) <= -3
        assert statistics.mean(exponents) == pytest.approx(-6, abs=0.3)


@pytest.mark.parametrize("kind", ["normal", "lognormal"])
def test_normals_have_their_mean_and_spread(kind):
    values = map(float, draws({"type": kind, "mu": 2, "sigma": 0.5}))
    values = [math.log(value) if kind == "lognormal" else value for value in values]
    assert (statistics.mean(values), statistics.stdev(values)) == pytest.approx((2, 0.5), abs=0.08)


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ({"type": "randint", "upper": 3}, "0 1 2"),
        ({"type": "choice", "values": ["010", "1e-3"]}, "010 1e-3"),
        ({"type": "quniform", "min_value": 0.1, "max_value": 0.4, "q": 0.1}, "0.1 0.2 0.3 0.4"),
        ({"type": "quniform", "min_value": 100, "max_value": 300, "q": 100}, "100 200 300"),
        ({"type": "qloguniform", "min_value": 2.5, "max_value": 3.9, "q": 16}, "16 32 48"),
        ({"type": "qnormal", "mu": 10, "sigma": 0.1, "q": 5}, "10"),
        ({"type": "qlognormal", "mu": 3, "sigma": 0.01, "q": 4}, "20"),
    ],
)
def test_discrete_draws_are_written_as_people_would(expression, values):
    assert sorted(set(draws(expression, 100))) == values.split()


def test_sobol_covers_evenly():
    values = draws({"type": "uniform", "min_value": 0, "max_value": 1}, 17, rule="sobol")[1:]
    assert sorted(int(float(value) * 16) for value in values) == list(range(16))


def test_a_grid_has_each_point_once():
    grid = sampler(
        "grid", a={"type": "choice", "values": [*"xyz"]}, b={"type": "choice", "values": [*"12"]}
    )
    assert sorted("".join(grid.draw()[1].values()) for _ in range(6)) == [
        "x1",
        "x2",
        "y1",
        "y2",
        "z1",
        "z2",
    ]


def test_bayesian_sampling_closes_in():
    drawing, errors = (
        sampler("bayesian", 60, x={"type": "uniform", "min_value": 0, "max_value": 100}),
        [],
    )
    drawing._study.sampler._rng.rng.seed(0)
    drawing._study.sampler._random_sampler._rng.rng.seed(0)
    for _ in range(60):
        number, parameters = drawing.draw()
        errors.append(abs(float(parameters["x"]) - 80))
        drawing.tell(number, errors[-1])
    assert statistics.median(errors[30:]) < 12  # at random it would be 30


@pytest.mark.parametrize(
    ("policy", "goal", "others", "kept", "stopped"),
    [
        (
            {"type": "bandit", "slack_factor": 0.2},
            "maximize",
            [[0.1, 0.8, 9]],
            [0.67, 0.1],
            [0.1, 0.66],
        ),
        ({"type": "bandit", "slack_factor": 0.2}, "minimize", [[5, 1]], [3, 1.19], [3, 1.21]),
        (
            {"type": "bandit", "slack_amount": 0.1},
            "maximize",
            [[0.8], [0.5, 0.5]],
            [0, 0.41],
            [0, 0.39],
        ),
        ({"type": "bandit", "slack_amount": 0.1}, "minimize", [[1.0]], [1.05], [math.nan]),
        (
            {"type": "median_stopping"},
            "maximize",
            [[1, 3], [3, 5], [5, 7], [7, 9]],
            [0, 4.1],
            [0, 3.9],
        ),
        (
            {"type": "truncation_selection", "truncation_percentage": 25},
            "minimize",
            [[0, 1], [0, 2], [0, 3]],
            [9, 2.9],
            [0, 3.1],
        ),
    ],
)
def test_policies_follow_azures_rules(policy, goal, others, kept, stopped):
    assert not should_stop(Policy(**policy), goal, kept, others)
    assert should_stop(Policy(**policy), goal, stopped, others)
    assert not should_stop(Policy(**policy), goal, kept, [])


def test_a_policy_is_checked_at_multiples_after_its_delay():
    policy = Policy(type="median_stopping", evaluation_interval=2, delay_evaluation=5)
    assert [interval for interval in range(1, 11) if is_checked_at(policy, interval)] == [6, 8, 10]


@pytest.mark.slow
def test_a_sweep_step_stops_a_bad_trial_and_hands_on_the_best_ones_output(local):
    local.write("src/report.py", REPORT)
    local.write(
        "job.yml",
        """
        jobs:
          tune:
            type: sweep
            trial:
              code: src
              command: >-
                echo ${{inputs.x}} of $WORLD_SIZE > ${{outputs.model}}/x;
                [ $RANK = 1 ] || python report.py ${{inputs.x}} 3
              inputs: {x: {type: number}}
              outputs: {model: {type: uri_folder}}
              environment: {image: python}
              distribution: {type: pytorch}
            resources: {instance_count: 2}
            sampling_algorithm: grid
            search_space: {x: {type: choice, values: [99, 2, 1.5]}}
            objective: {goal: minimize, primary_metric: loss}
            early_termination: {type: bandit, slack_amount: 10, evaluation_interval: 2}
            limits: {max_total_trials: 10, max_concurrent_trials: 1}
          use:
            command: cat ${{inputs.model}}/x
            inputs: {model: "${{parent.jobs.tune.outputs.model}}"}
            environment: {image: python}
        """,
    )
    tune, use = local.submit()["children"].values()
    trials = {trial["parameters"]["x"]: trial for trial in tune["children"].values()}
    assert {x: trial["status"] for x, trial in trials.items()} == {
        "99": "Canceled",
        "2": "Completed",
        "1.5": "Completed",
    }
    assert trials["99"]["reason"] == "The bandit policy stopped it at interval 2."
    assert (tune["children"][tune["best"]], tune["metrics"]) == (trials["1.5"], {"loss": 1.5})
    assert read(use, "user_logs/std_log.txt") == "1.5 of 2\n"
    (best,) = [
        row
        for row in local.cli("show", tune["name"]).stdout.splitlines()
        if row.rstrip().endswith(" best")
    ]
    assert best.split()[1:] == ["Completed", "1.5", "1.5", "best"]


def write_sweep(local):
    local.write("src/report.py", REPORT)
    local.write(
        "job.yml",
        """
        type: sweep
        trial:
          code: src
          command: python report.py ${{search_space.x}} 1
          environment: {image: python}
        sampling_algorithm: random
        search_space: {x: {type: choice, values: [1]}}
        objective: {goal: minimize, primary_metric: Loss}
        limits: {max_total_trials: 1}
        """,
    )


@pytest.mark.slow
def test_a_misspelt_metric_fails_a_sweep_with_a_suggestion(local):
    write_sweep(local)
    assert (
        local.submit(status=1)["reason"]
        == "No trial logged a finite 'Loss' to MLflow. Did you mean 'loss'?"
    )


@pytest.mark.slow
def test_a_sweeps_time_limits_cancel_a_trial_or_the_whole_sweep(local):
    write_sweep(local)
    # The trial never ends, so the outcome is the same whenever a timer fires.
    endless = ["--set", "trial.command=sleep 60${{search_space.x}}"]
    run = local.submit(*endless, "limits.trial_timeout=1", status=1)
    assert "limits.timeout of 1 s" in run["children"]["trial_0"]["reason"]
    run = local.submit(*endless, "limits.timeout=1", status=1)
    assert (run["status"], run["reason"]) == ("Canceled", "It ran past its limits.timeout of 1 s.")
    assert {trial["status"] for trial in run["children"].values()} <= {"Canceled"}
    assert local.left_running() == []
