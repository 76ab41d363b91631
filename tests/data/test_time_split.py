"""With a column of times, held-out rows come later than training rows, in any order of rows."""

import numpy as np
import pandas as pd
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider, hold_out
from hebelnet.data.time_split import periods
from hebelnet.layers import LinearRegressionLayer
from hebelnet.optimizers import SGD
from hebelnet.selection.folds import Folds
from tests.tables import everything, save

DAYS = np.random.default_rng(0).integers(60, size=300)
DATES = (np.datetime64("2024-01-01") + DAYS).tolist()


def days(rows):
    return everything(rows).y["y"]


@pytest.fixture(params=["file", "frame", "array"])
def timed(request, tmp_path):
    if request.param == "array":
        return DataProvider(np.column_stack([DAYS % 7, DAYS]), {"y": DAYS}), 1
    if request.param == "frame":
        return DataProvider({"date": DATES}, {"y": DAYS}), "date"
    columns = {"Date": [f"{date:%d/%m/%Y}" for date in DATES], "y": DAYS}
    return FileProvider(save(tmp_path / "t.csv", columns), "y"), "date"


def test_every_part_looks_forward(timed):
    data, time = timed
    before, after = map(days, hold_out(data, 0.2, time=time))
    assert before.max() < after.min()
    assert len(after) == pytest.approx(60, abs=5)
    for train, validation, held_out in Folds.of(data, 3, 0.1, "stratified", 0, time).parts:
        assert (
            days(train).max()
            < days(validation).min()
            <= days(validation).max()
            < days(held_out).min()
        )
    for train, _, held_out in Folds.for_bagging(data, 5, "stratified", 0, time).parts:
        assert days(train).max() < days(held_out).min()
        assert len(train) > 210


def test_the_earliest_rows_get_no_prediction(timed):
    data, time = timed
    model = hn.NeuralNet([LinearRegressionLayer()])
    result = hn.cross_validate(model, data, SGD(1e-4), 1, folds=2, time=time, progress=False)
    np.testing.assert_array_equal(np.isnan(result.predictions), result.folds == -1)
    assert DAYS[result.folds == -1].max() < DAYS[result.folds == 0].min()
    last = result.folds == 1
    np.testing.assert_allclose(
        result.predictions[last], result.models[1].predict(data)[last], 1e-4, 1e-4
    )


def test_no_period_is_empty_however_the_rows_crowd():
    times = np.array([0] * 97 + [1, 2, 3])
    for each in times, -times:
        assert len(set(periods(each, np.array([0.25, 0.5, 0.75])))) == 4


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["a", "b"] * 5, "dates or numbers"),
        ([*range(9), None], "is no time"),
        ([1] * 10, "too few"),
    ],
)
def test_a_column_that_orders_no_rows_is_refused(column, message):
    with pytest.raises(InputError, match=message):
        hold_out(DataProvider({"t": column}, np.arange(10)), time="t")


@pytest.mark.parametrize(
    "target",
    [
        np.where(DAYS < 40, DAYS, np.nan),
        np.where(DAYS < 40, "a", None),
        np.where(DAYS < 40, "a", pd.NA),
    ],
)
def test_rows_that_have_no_target_yet_count_for_no_share(target):
    before, after = hold_out(DataProvider(DAYS[:, None], {"y": target}), 0.25, time=0)
    assert len(before) == pytest.approx(0.75 * (DAYS < 40).sum(), abs=5)
    assert len(before) + len(after) == len(DAYS)
