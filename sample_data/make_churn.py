"""Write churn.csv, a made-up table of subscribers: python sample_data/make_churn.py"""

import csv
import datetime
import io
import math
import random
from pathlib import Path

N_ROWS, SEED = 2000, 0
SNAPSHOT = datetime.date(2025, 1, 1)


def customer(number: int, draw: random.Random) -> dict[str, object]:
    """Uses only `random()`, the one method whose sequence Python keeps the same across versions."""

    def pick(*values: str) -> str:
        return values[int(draw.random() * len(values))]

    contract = pick("monthly", "monthly", "one year", "two years")
    internet = pick("fibre", "fibre", "dsl", "dsl", "none")
    days = int(1800 * draw.random() ** 1.5)
    charge = {"fibre": 65, "dsl": 40, "none": 15}[internet] + 35 * draw.random()
    calls = int(7 * draw.random() ** 3)
    satisfaction = None if draw.random() < 0.25 else 1 + int(5 * draw.random())
    log_odds = -3.8 + 2.8 * (calls >= 4) + 1.8 * (satisfaction is not None and satisfaction <= 2)
    if contract == "monthly":
        log_odds += 0.6 + 2.8 * (days < 180) + 1.8 * (charge > 85)
    return {
        "customer_id": 1000 + number,
        "signup_date": SNAPSHOT - datetime.timedelta(days),
        "contract": contract,
        "internet": internet,
        "payment": pick("card", "card", "bank transfer", "bank transfer", "invoice", ""),
        "monthly_charge": f"{charge:.2f}",
        "support_calls": calls,
        "satisfaction": satisfaction,
        "churned": "yes" if draw.random() < 1 / (1 + math.exp(-log_odds)) else "no",
    }


def churn_csv() -> str:
    draw, text = random.Random(SEED), io.StringIO()
    rows = [customer(number, draw) for number in range(1, N_ROWS + 1)]
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


if __name__ == "__main__":
    Path(__file__).with_name("churn.csv").write_text(churn_csv(), newline="\n")
