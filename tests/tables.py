"""A small table of customers, and short ways to save and to encode tables."""

import csv
import datetime

import numpy as np

from hebelnet.data import DataProvider, FileProvider, Preprocessing
from hebelnet.data.provider import read_rows


def customers(rows=120, seed=0):
    """Columns as lists. `churn` follows from `age`, and `spend` from `income`."""
    rng = np.random.default_rng(seed)
    age, income = rng.integers(18, 80, rows), rng.uniform(900, 90_000, rows).round(2)
    days = rng.integers(900, size=rows).tolist()
    return {
        "age": age.tolist(),
        "income": income.tolist(),
        "city": rng.choice(["Köln", "New York, NY", "Oslo"], rows).tolist(),
        "joined": [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in days],
        "spend": (income / 10 + 500).round(2).tolist(),
        "churn": np.where(age > 50, "yes", "no").tolist(),
    }


def save(path, columns, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, newline="") as file:
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return path


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def fitted(data, scale="auto", **options):
    preprocessing = Preprocessing(scale, **options)
    preprocessing.fit(data if hasattr(data, "read") else DataProvider(data))
    return preprocessing


def everything(data):
    return read_rows(data, 0, len(data))


def encoded(path, target=None, **options):
    """What a network would be given for a file: the inputs, and the targets as lists."""
    data = FileProvider(path, target, **options)
    rows = everything(data)
    return fitted(data).encode(rows.x).tolist(), [y.tolist() for y in rows.y.values()]
