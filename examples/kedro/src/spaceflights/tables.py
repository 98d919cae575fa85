"""From the three raw tables to rows of numbers."""

from typing import Any

import pandas as pd
from sklearn.model_selection import train_test_split

FLAGS = ("d_check_complete", "moon_clearance_complete", "iata_approved")


def join_tables(
    shuttles: pd.DataFrame, companies: pd.DataFrame, reviews: pd.DataFrame
) -> pd.DataFrame:
    flights = (
        shuttles.rename(columns={"id": "shuttle_id"})
        .merge(reviews, on="shuttle_id")
        .merge(companies.rename(columns={"id": "company_id"}), on="company_id")
    )
    return flights.assign(
        price=flights["price"].str.replace(r"[$,]", "", regex=True).astype(float),
        company_rating=flights["company_rating"].str.rstrip("%").astype(float) / 100,
        **{flag: flights[flag] == "t" for flag in FLAGS},
    ).dropna()


def split(flights: pd.DataFrame, options: dict[str, Any]) -> list[pd.DataFrame]:
    rows = flights[[*options["features"], "price"]].astype("float32")
    return train_test_split(
        rows, test_size=options["test_size"], random_state=options["random_state"]
    )
