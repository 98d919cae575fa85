"""Score the network beside a straight line."""

import os

import pandas as pd
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, r2_score

from spaceflights.network import PRICE_UNIT, as_tensors


@torch.no_grad()
def evaluate(
    network: torch.nn.Module, train_set: pd.DataFrame, test_set: pd.DataFrame
) -> dict[str, float]:
    features, prices = as_tensors(test_set)
    line = LinearRegression().fit(*as_tensors(train_set))
    scores = {}
    for prefix, predicted in (
        ("", network(features) * PRICE_UNIT),
        ("linear_", line.predict(features)),
    ):
        scores[f"{prefix}r2"] = float(r2_score(prices, predicted))
        scores[f"{prefix}mae"] = float(mean_absolute_error(prices, predicted))
    print(", ".join(f"{name} {value:.3f}" for name, value in scores.items()))
    if "MLFLOW_RUN_ID" in os.environ:  # in a job
        import mlflow

        mlflow.log_metrics(scores)
    return scores
