"""Prediction intervals cover what they promise, and follow the noise."""

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import HiddenLayer, LinearRegressionLayer, MultitaskTopLayer, SoftmaxLayer
from hebelnet.optimizers import AdamW
from tests.toys import classifier, fit, train


def rows(count, seed):
    """The noise follows a column that has no effect on the mean."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(count, 3))
    return x, (2 + 3 * x[:, 0]) * rng.lognormal(0, 0.05 + 0.4 * x[:, 1])


def trained(head, targets=lambda y: y, count=3000, **options):
    (x, y), (x_held, y_held) = rows(count, 0), rows(count, 1)
    held_out = DataProvider(x_held, targets(y_held))
    return fit(
        [HiddenLayer(16), head], x, targets(y), AdamW(0.01), 5, 64, validation=held_out, **options
    )


@pytest.mark.parametrize(
    "head",
    [
        *map(LinearRegressionLayer, ["squared", "absolute", "gaussian", "gamma"]),
        LinearRegressionLayer("quantile", quantile=0.9),
        LinearRegressionLayer("quantile", quantile=[0.2, 0.5]),
    ],
)
def test_they_cover_and_are_wider_where_the_noise_is(head, device):
    model, (x, y) = trained(head, device=device), rows(10_000, 2)
    for coverage in 0.5, 0.9:
        low, high = model.predict_interval(x, coverage, device=device)
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(coverage, abs=0.025)
    assert (high - low)[x[:, 1] > 0.8].mean() > 2 * (high - low)[x[:, 1] < 0.2].mean()


@pytest.mark.parametrize("name", ["best.h5", "last.h5"])
def test_the_checkpoint_of_the_runs_model_has_them(tmp_path, name):
    model = trained(
        LinearRegressionLayer(), count=300, out=tmp_path, restore_best=name == "best.h5"
    )
    x, _ = rows(5, 2)
    np.testing.assert_array_equal(
        hn.load(tmp_path / name).predict_interval(x), model.predict_interval(x)
    )


def test_several_targets_and_tasks():
    x, y = rows(4000, 2)
    low, high = trained(
        LinearRegressionLayer(), lambda y: np.column_stack([y, -10 * y])
    ).predict_interval(x)
    assert np.mean((low[:, 1] <= -10 * y) & (-10 * y <= high[:, 1])) == pytest.approx(
        0.9, abs=0.025
    )
    head = MultitaskTopLayer([SoftmaxLayer(), LinearRegressionLayer()])
    low, high = trained(head, lambda y: {"large": y > 3, "y": y}).predict_interval(x)
    assert low.keys() == {"y"}
    assert np.mean((low["y"] <= y) & (y <= high["y"])) == pytest.approx(0.9, abs=0.025)


def test_the_ensemble_of_folds_has_them_from_its_out_of_fold_rows():
    model, (x, y) = hn.NeuralNet([LinearRegressionLayer()]), rows(4000, 2)
    result = hn.cross_validate(model, DataProvider(*rows(3000, 0)), AdamW(0.05), 3, progress=False)
    low, high = result.ensemble.predict_interval(x)
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.025)


def test_what_stands_in_their_way_is_named():
    x, y = rows(30, 0)
    with pytest.raises(InputError, match="holds no errors of held-out rows"):
        fit([LinearRegressionLayer()], x, y).predict_interval(x)
    model = trained(LinearRegressionLayer(), count=30)
    with pytest.raises(InputError, match="takes 199 held-out rows"):
        model.predict_interval(x, 0.99)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(x, 90)
    train(model, DataProvider(x, y))
    with pytest.raises(InputError, match="trained further"):
        model.predict_interval(x)
    train(model := classifier(), data := DataProvider(x, y > 3), validation=data)
    with pytest.raises(InputError, match="classes have their probabilities"):
        model.predict_interval(x)


def test_counts_that_are_often_0_get_intervals_from_0_that_follow_the_exposure():
    def policies(count, seed):
        x = np.random.default_rng(seed).uniform(0.1, 1, (count, 2))
        return x, np.random.default_rng(seed).poisson(2 * x[:, 0] * x[:, 1])

    model = hn.NeuralNet(
        [LinearRegressionLayer("poisson")], preprocessing=Preprocessing("standard", offset=0)
    )
    train(
        model,
        DataProvider(*policies(3000, 0)),
        AdamW(0.02),
        5,
        validation=DataProvider(*policies(3000, 1)),
    )
    x, y = policies(10_000, 2)
    low, high = model.predict_interval(x)
    assert not low.any()
    assert np.mean(y <= high) == pytest.approx(0.9, abs=0.02)
    assert model.predict_interval(x * [0, 1])[1].max() < 1e-3
