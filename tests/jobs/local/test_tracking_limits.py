"""Which of a job's MLflow calls get a warning, because Azure ML would refuse them."""

import pytest

from jobs.local._tracking.limits import AzureLimits


def pairs(count, value="v", start=0):
    return [{"key": f"k{number}", "value": value} for number in range(start, start + count)]


def values(count, key="loss", apart=0):
    return [{"key": key, "value": 1, "timestamp": 1000 + step * apart} for step in range(count)]


def names(count):
    return [values(1, f"k{number}")[0] for number in range(count)]


def batch(run="a", **body):
    return "runs/log-batch", {"run_id": run, **body}


def search(**body):
    return "runs/search", body


def warnings_for(*requests):
    limits = AzureLimits()
    for route, body in requests:
        limits.note(route, body)
    return limits.warnings()


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([batch(params=pairs(201))], "200 parameters to one MLflow run, and Azure ML refuses the"),
        (
            [batch(params=pairs(200)), ("runs/log-parameter", {"run_uuid": "a", "key": "last"})],
            "the rest (last)",
        ),
        ([batch(params=pairs(100)), batch(params=pairs(108, start=100))], "k204 and 3 more)"),
        ([batch(params=pairs(2, "x" * 501))], "more than 500 characters (k0, k1)"),
        ([batch(tags=pairs(51))], "50 tags on one MLflow run, and Azure ML refuses the rest (k50)"),
        ([("runs/create", {"tags": pairs(1, "x" * 1001)})], "1,000 in its value (k0)"),
        ([("runs/set-tag", {"run_id": "a", "key": "k" * 101})], "100 characters in its key"),
        ([batch(metrics=names(51))], "past the limit: k50."),
        ([batch(metrics=values(251))], "250 values of one MLflow metric (loss) in one call"),
        ([batch(metrics=values(1000, apart=1))] * 1001, "1,000,000 values of one MLflow metric"),
        ([("logged-models", {"name": "net"})] * 2, "a model (net) with MLflow 3's log_model"),
        ([search(order_by=["start_time", "metrics.loss DESC"])], "(metrics.loss DESC)"),
        ([search(filter="params.a = 'b' and tags.team != 'x'")], "(tags.team !=)"),
        ([search(filter="metrics.`val loss` < 1")], "(metrics.`val loss`)"),
        ([("experiments/update", {"new_name": "two\nlines {0}"})], "(two lines {0})"),
    ],
)
def test_each_cause_has_one_warning_that_names_it(requests, expected):
    (warning,) = warnings_for(*requests)
    assert expected in warning


def test_what_is_just_within_the_limits_gets_no_warning():
    full = {"params": pairs(200, "x" * 500), "tags": pairs(50, "x" * 1000), "metrics": names(50)}
    assert not warnings_for(
        batch(**full),
        batch(**full),  # as after an eviction, or from a second rank
        batch("child", params=pairs(200, start=200)),
        ("runs/delete-tag", {"run_id": "a", "key": "k0"}),
        ("runs/set-tag", {"run_id": "a", "key": "in its place"}),
        ("runs/set-tag", {"run_id": "a", "key": "mlflow.log-model.history", "value": "x" * 4000}),
        batch("b", metrics=values(250) + values(250, "accuracy")),
        batch("b", metrics=values(1000, apart=1)),  # asynchronous calls, which MLflow has joined
        search(order_by=["attributes.start_time DESC"], filter="params.a != 'tags.b != c'"),
        search(filter="metrics.`loss` < 1 and tags.`a b` = 'c' and metrics.`top1` > 0"),
        ("logged-models/search", {}),  # MLflow 3 asks this whenever it lists a run's artifacts.
    )
