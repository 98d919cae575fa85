"""Write the made-up tables of examples/kedro, in the format of Kedro's Spaceflights tutorial.

python -m tools.generate_spaceflights
"""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).resolve().parents[1] / "examples" / "kedro" / "data"
SHUTTLES, COMPANIES = 600, 80


def main() -> None:
    random = np.random.default_rng(0)

    def flags(count: int) -> list[str]:
        return list(random.choice(["t", "f"], count))

    ratings = [f"{percent}%" for percent in random.integers(40, 101, COMPANIES)]
    companies = {
        "id": range(COMPANIES),
        "company_rating": ratings,
        "iata_approved": flags(COMPANIES),
    }
    scores = random.integers(60, 101, SHUTTLES).astype(float)
    engines, seats = random.integers(1, 5, SHUTTLES), random.integers(1, 9, SHUTTLES)
    prices = 600 + 90 * engines * seats + 8 * scores + random.normal(0, 120, SHUTTLES)
    scores[::25] = np.nan  # as in the real reviews, some are missing
    shuttles = {
        "id": range(SHUTTLES),
        "engines": engines,
        "passenger_capacity": seats,
        "crew": engines + random.integers(0, 2, SHUTTLES),
        "d_check_complete": flags(SHUTTLES),
        "moon_clearance_complete": flags(SHUTTLES),
        "price": [f"${round(price):,}.0" for price in prices],
        "company_id": random.integers(0, COMPANIES, SHUTTLES),
    }
    reviews = {"shuttle_id": range(SHUTTLES), "review_scores_rating": scores}
    pd.DataFrame(companies).to_csv(FOLDER / "companies.csv", index=False)
    pd.DataFrame(reviews).to_csv(FOLDER / "reviews.csv", index=False)
    pd.DataFrame(shuttles).to_excel(FOLDER / "shuttles.xlsx", index=False)


if __name__ == "__main__":
    main()
