"""Writes pickled estimators as a release does: `python -m tests.released.make_estimators FOLDER`.

Beside each is what it predicts, and what it predicts after one more `partial_fit`.
"""

import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from hebelnet.sklearn import MLPClassifier, MLPRegressor

ROWS = 120


def inputs(form):
    """From a formula, since a random generator may change between versions of NumPy."""
    x = np.sin(np.arange(ROWS * 3).reshape(ROWS, 3) ** 1.5)
    if form == "array":
        return x
    i = np.arange(ROWS)
    columns = {
        "size": np.where(i % 7, x[:, 0], np.nan),
        "price": [f"${value:.2f}" for value in 5 + x[:, 1]],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(3 * i, "D"),
        "colour": np.array(["red", "green", "grün"])[i % 3],
        "town": [f"town {n % 15}" for n in i],
        "new": x[:, 2] > 0,
    }
    return pd.DataFrame(columns)


def targets(kind):
    x = inputs("array")
    return {
        "classifier": np.array(["a", "b", "c"])[x.argmax(axis=1)],
        "multilabel": (x > 0).astype(int),
        "regressor": 100 + 10 * x[:, 0],
    }[kind]


def answers(estimator, x):
    return getattr(estimator, "predict_proba", estimator.predict)(x)


def fitted(kind, form, manner):
    make = MLPRegressor if kind == "regressor" else MLPClassifier
    x, y = inputs(form), targets(kind)
    if manner == "bag":
        return make(preset="balanced", random_state=0, device="cpu").fit(x, y)
    sizes = None if manner == "recipe" else (5, 4)
    estimator = make(sizes, max_iter=3, random_state=0, device="cpu")
    if manner != "partial":
        return estimator.fit(x, y)
    classes = {"classes": np.unique(y)} if kind == "classifier" else {}
    return estimator.partial_fit(x, y, **classes).partial_fit(x, y)


@mock.patch("hebelnet.experiment.recipe.UNITS", (8, 8))  # or the files would be large
def main(folder):
    folder.mkdir(parents=True)  # and so never overwrite what stands for a release
    for name in [
        "classifier-array-plain",
        "classifier-array-partial",
        "classifier-frame-recipe",
        "multilabel-array-plain",
        "regressor-array-plain",
        "regressor-frame-bag",
        "regressor-frame-partial",
        "regressor-frame-recipe",
    ]:
        kind, form, manner = name.split("-")
        estimator, x = fitted(kind, form, manner), inputs(form)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        stored = answers(estimator, x)
        continued = answers(estimator.partial_fit(x, targets(kind)), x)
        np.savez(folder / f"{name}.npz", stored=stored, continued=continued)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
