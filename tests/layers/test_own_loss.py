"""A user's loss for a regression."""

import pickle

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.layers import (
    HiddenLayer,
    LinearRegressionLayer,
    MultitaskTopLayer,
    SoftmaxLayer,
)
from hebelnet.losses import Loss
from hebelnet.optimizers import SGD, AdamW
from hebelnet.report import write_report
from tests.gradients import check_gradients
from tests.toys import assert_same_weights, fit, inputs, train

X = inputs(60)
Y = X[:, :2] * [3, 0.1] + [100, -5]
GAPS = np.where(np.arange(120).reshape(60, 2) % 7 < 2, np.nan, Y)


class LogCosh(Loss):
    def value(self, z, t):
        return np.log(np.cosh(z - t))


class Smooth(Loss):
    def __init__(self, delta=1.0):
        self.delta = delta

    def value(self, z, t):
        d = abs(z - t)
        return np.where(d < self.delta, d**2 / 2, self.delta * (d - self.delta / 2))


class LogRatio(Loss):
    """Infinite for the 0 that stands in for a missing target."""

    def value(self, z, t):
        return (z - np.log(t)) ** 2


def test_the_gradient_is_that_of_the_value():
    weights = np.arange(60) % 3
    check_gradients([HiddenLayer(3, "tanh"), LinearRegressionLayer(LogCosh())], X, GAPS, weights)


def test_it_trains_and_scores_as_the_built_in_loss_of_the_same_formula(device):
    heads = LinearRegressionLayer(Smooth(0.5)), LinearRegressionLayer("huber", delta=0.5)
    a, b = (
        fit([HiddenLayer(5), head], X, GAPS, weights=X[:, 3] ** 2, device=device) for head in heads
    )
    assert_same_weights(a, b, 1e-5)
    assert a.evaluate(X, GAPS)["loss"] == pytest.approx(b.evaluate(X, GAPS)["loss"], 1e-5)


def test_missing_targets_cannot_make_it_infinite(device):
    y = np.where(np.isnan(GAPS), np.nan, np.exp(X[:, :2]))
    model = fit(
        [LinearRegressionLayer(LogRatio(), standardize=False)], X, y, epochs=30, device=device
    )
    np.testing.assert_allclose(model.predict(X), X[:, :2], atol=0.01)
    assert model.evaluate(X, y)["loss"] < 1e-4


def test_rows_of_weight_zero_cannot_make_it_infinite(device):
    y, weights = np.r_[1e4, X[1:, 0]], np.arange(60) > 0
    head = LinearRegressionLayer(LogCosh(), standardize=False)
    model = fit([head], X, y, SGD(0.5), 20, weights=weights, device=device)
    assert model.evaluate(X, y, weights=weights)["rmse"] < 0.01


def test_it_is_saved_with_its_arguments(tmp_path):
    model = fit([LinearRegressionLayer(Smooth(0.1))], X, Y)
    model.save(tmp_path / "m.h5")
    for other in hn.load(tmp_path / "m.h5"), pickle.loads(pickle.dumps(model)):
        assert other.evaluate(X, Y) == model.evaluate(X, Y)
    assert "loss=smooth(delta=0.1)" in str(model)


def test_it_has_a_name():
    by_name, given = (fit([LinearRegressionLayer(loss)], X, Y) for loss in ("log_cosh", LogCosh()))
    assert_same_weights(by_name, given)


def test_ensembles_tasks_and_reports(tmp_path):
    top = MultitaskTopLayer([LinearRegressionLayer(LogCosh()), SoftmaxLayer()])
    model = hn.Ensemble(hn.NeuralNet([HiddenLayer(8), top]), members=3)
    data = DataProvider(X, {"size": GAPS[:, 0], "side": X[:, 1] > 0}, 16)
    history = train(model, data, AdamW(0.03), 15)
    each = [member.predict(X)["size"] for member in model.members]
    np.testing.assert_allclose(model.predict(X)["size"], np.mean(each, axis=0), 1e-6)
    np.testing.assert_allclose(model.predict_spread(X)["size"], np.std(each, axis=0), 1e-4)
    assert model.evaluate(data)["size.r2"] > 0.9
    write_report(tmp_path / "report.html", model, history, data)
    assert "Predicted against true" in (tmp_path / "report.html").read_text()


def test_a_stack_needs_equal_losses():
    def models(*deltas):
        return [hn.NeuralNet([LinearRegressionLayer(Smooth(delta))]) for delta in deltas]

    train(stack := models(0.5, 0.5), DataProvider(X, Y, 16))
    assert_same_weights(stack[1], fit([LinearRegressionLayer(Smooth(0.5))], X, Y), 1e-6)
    with pytest.raises(hn.InputError, match="one shape"):
        train(models(0.5, 1), DataProvider(X, Y))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda self, z, t: ((z - t) ** 2).mean(), r"Odd\.value.*\.mean"),
        (lambda self, z, t: np.sum(z - t, axis=-1, keepdims=True), r"np\.sum"),
        (lambda self, z, t: z - t[0], "indexing"),
        (lambda self, z, t: t * t, "no gradient"),
        (lambda self, z, t: z > t, "no gradient"),
        (lambda self, z, t: 1.0, "depends on z"),
    ],
)
def test_a_loss_that_cannot_be_derived_is_refused_at_once(value, message):
    loss = type("Odd", (Loss,), {"value": value}, name="")()
    with pytest.raises(hn.InputError, match=message):
        LinearRegressionLayer(loss)


@pytest.mark.parametrize("loss", [LogCosh, lambda z, t: z - t, "unheard_of", None])
def test_what_is_no_loss_is_refused(loss):
    with pytest.raises(hn.InputError, match="loss must be one of squared"):
        LinearRegressionLayer(loss)


def test_a_built_in_losss_arguments_are_not_ignored():
    with pytest.raises(hn.InputError, match="delta"):
        LinearRegressionLayer(LogCosh(), delta=2)


def test_a_loss_cannot_be_edited_once_a_layer_has_it():
    class Scaled(Loss, name=""):
        def __init__(self, k=1.0):
            self.k = k

        def value(self, z, t):
            return self.k * (z - t) ** 2

    loss = Scaled()
    LinearRegressionLayer(loss)
    with pytest.raises(hn.InputError, match="k cannot change once a layer has this Scaled"):
        loss.k = 5.0


def test_an_edit_before_a_layer_has_it_is_saved(tmp_path):
    loss = Smooth()
    loss.delta = 0.01
    train(model := hn.NeuralNet([LinearRegressionLayer(loss)]), DataProvider(X, Y))
    model.save(tmp_path / "model.h5")
    assert hn.load(tmp_path / "model.h5").evaluate(X, Y) == model.evaluate(X, Y)
