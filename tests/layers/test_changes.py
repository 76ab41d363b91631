"""An assignment to a layer takes effect and is saved, or is refused."""

import numpy as np
import pytest

import hebelnet as hn
from hebelnet import layers as L
from hebelnet.data import DataProvider
from hebelnet.layers import HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import AdamW, Linear
from tests.gradients import weights_of
from tests.toys import assert_same_weights, blobs, built, train

X, Y = blobs()


class Tracked(L.Layer):
    """A learned gain, and a frozen parameter for which there is no gradient."""

    def build(self, n_in):
        self.gain, self.shift = L.Parameter(np.ones(n_in)), L.Parameter([0.5], frozen=True)
        return n_in

    def feed_forward(self, x, ctx):
        return x * self.gain.value + self.shift.value, x

    def backprop(self, df_output, x, ctx):
        return df_output * self.gain.value, {self.gain: ctx.ops.sum_rows(df_output * x)}


LAYERS = {
    "hidden": lambda: HiddenLayer(3),
    "parametric": lambda: L.ParametricLayer(3),
    "lstm": lambda: L.LSTMLayer(3, True),
    "batch_norm": L.BatchNorm,
    "input_scale": L.InputScale,
    "piecewise": L.PiecewiseLinearEmbedding,
    "residual": lambda: L.Residual([HiddenLayer(4), L.Dropout(), L.LayerNorm()]),
    "batch_ensemble": lambda: L.BatchEnsemble([HiddenLayer(3)] * 2, 2),
    "a user's": Tracked,
}


def rows(layer):
    return DataProvider(X.reshape(-1, 2, 2) if isinstance(layer, L.LSTMLayer) else X, Y, 16)


def moved(model):
    data = rows(model.layers[0])
    model.build(data)
    before = weights_of(model)
    train(model, data)
    return {name for name, value in weights_of(model).items() if (value != before[name]).any()}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("after_building", [False, True])
def test_freezing_holds_in_checkpoints_and_copies_and_can_be_undone(kind, after_building, tmp_path):
    learned = moved(hn.NeuralNet([LAYERS[kind](), SoftmaxLayer()]))
    model = hn.NeuralNet([layer := LAYERS[kind](), SoftmaxLayer()])
    if after_building:
        model.build(rows(layer))
    assert not layer.frozen
    layer.frozen = True
    member = hn.Ensemble(model, members=2).members[1]
    assert moved(model) == {"1.weights", "1.bias"}
    model.save(tmp_path / "m.h5")
    for each in model, hn.load(tmp_path / "m.h5"), member:
        assert each.layers[0].frozen
        assert moved(each) == {"1.weights", "1.bias"}
        each.layers[0].frozen = False
        assert moved(each) == learned


def test_a_multitask_layer_freezes_its_heads_and_a_frozen_layer_thaws():
    model = hn.NeuralNet([HiddenLayer(3, frozen=True), L.MultitaskTopLayer([SoftmaxLayer()])])
    model.layers[0].frozen, model.layers[1].frozen = False, True
    assert moved(model) == {"0.weights", "0.bias"}


@pytest.mark.parametrize(
    ("make", "key", "value"),
    [
        (lambda **k: HiddenLayer(3, **k), "l2", 0.5),
        (lambda **k: HiddenLayer(3, **k), "dropout", Linear(0.5, 0)),
        (lambda **k: HiddenLayer(3, **k), "activation", "tanh"),
        (lambda **k: L.ParametricLayer(3, **k), "rate_multiplier", (0.1, 3)),
        (lambda **k: L.LSTMLayer(3, True, **k), "max_norm", 0.3),
        (L.Dropout, "rate", 0.1),
        (L.BatchNorm, "momentum", 0.5),
        (L.LayerNorm, "rate_multiplier", 3),
        (L.InputScale, "decay_multiplier", 5),
        (L.PeriodicEmbedding, "decay_multiplier", 5),
    ],
)
@pytest.mark.parametrize("after_building", [False, True])
def test_an_assignment_is_as_good_as_the_argument(make, key, value, after_building, tmp_path):
    expected, model = (hn.NeuralNet([f, SoftmaxLayer()]) for f in (make(**{key: value}), make()))
    data = rows(model.layers[0])
    if after_building:
        model.build(data)
    setattr(model.layers[0], key, value)
    model.build(data)
    model.save(tmp_path / "m.h5")
    for each in expected, model, (loaded := hn.load(tmp_path / "m.h5")):
        train(each, data, AdamW(0.05, weight_decay=0.1))
    assert_same_weights(model, expected)
    assert_same_weights(loaded, expected)


def test_a_shape_can_change_only_before_building():
    hidden, head = HiddenLayer(3), L.LinearRegressionLayer()
    hidden.units, head.loss = 7, "gaussian"
    model = built([hidden, head], X, X[:, 0])
    assert model.parameters()["1.weights"].value.shape == (7, 2)
    assert repr(hidden) == "HiddenLayer(7)"
    for layer, key, value in (hidden, "units", 5), (hidden, "init", "he"), (head, "loss", "huber"):
        with pytest.raises(hn.InputError, match=f"{key} cannot change"):
            setattr(layer, key, value)


@pytest.mark.parametrize(("key", "value"), [("frozen", "no"), ("dropout", 1), ("l1", -1)])
def test_a_bad_value_is_refused_and_changes_nothing(key, value):
    layer = HiddenLayer(3)
    with pytest.raises(hn.InputError, match=key):
        setattr(layer, key, value)
    assert layer.arguments() == HiddenLayer(3).arguments()


class Times(L.Layer, name="edited_times"):
    def __init__(self, factor=1.0, percent=100.0, width=None):
        self.factor, self.percent, self.width = factor, percent, width
        self.percent /= 100

    def build(self, n_in):
        self.width = self.width or n_in
        return n_in

    def feed_forward(self, x, ctx):
        return x * self.factor * self.percent, None

    def backprop(self, df_output, cache, ctx):
        return df_output * self.factor * self.percent, {}


def test_an_edit_of_a_users_layer_that_no_file_would_keep_is_warned_of(tmp_path, caplog):
    model = built([layer := Times(), SoftmaxLayer()], X, Y)
    train(model, DataProvider(X, Y), out=tmp_path)
    hn.load(tmp_path / "best.h5").predict(X)
    assert not caplog.text
    layer.factor = 3.0
    assert "a saved Times gets the factor that it was made with" in caplog.text
