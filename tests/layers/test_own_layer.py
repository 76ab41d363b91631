import copy
import pickle

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core import registry
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider
from hebelnet.layers import HiddenLayer, Layer, Parameter, SoftmaxLayer
from hebelnet.optimizers import SGD
from tests.gradients import check_gradients, check_matches_cpu
from tests.toys import assert_same_weights, blobs, fit, train

X, Y = blobs()


class Scale(Layer):
    """y = x * gain, with one learned gain per input."""

    def build(self, n_in):
        self.gain = Parameter(np.ones(n_in))
        return n_in

    def feed_forward(self, x, ctx):
        return x * self.gain.value, x  # output, cache

    def backprop(self, df_output, x, ctx):
        df_gain = ctx.ops.sum_rows(df_output * x)
        return df_output * self.gain.value, {self.gain: df_gain}


def layers():
    return [Scale(), HiddenLayer(5, "tanh"), Scale(), SoftmaxLayer()]


def test_its_gradients():
    check_gradients(layers(), X, Y)


@pytest.mark.gpu
def test_it_trains_on_the_gpu_as_on_the_cpu():
    check_matches_cpu(layers(), DataProvider(X, Y, 16), SGD(0.1, 0.9))


def test_it_survives_save_pickle_and_deepcopy_and_trains_on(device, tmp_path):
    model = fit(layers(), X, Y, device=device)
    assert model.layers[0].gain.value.shape == (4,)
    assert (model.layers[0].gain.value != 1).all()
    model.save(tmp_path / "model.h5")
    copies = hn.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    expected = model.predict_proba(X)
    train(model, DataProvider(X, Y, 16), device=device)
    for other in copies:
        np.testing.assert_array_equal(other.predict_proba(X), expected)
        train(other, DataProvider(X, Y, 16), device=device)
        assert_same_weights(other, model)


def test_it_trains_in_a_stack():
    stack = [hn.NeuralNet(layers(), seed) for seed in (5, 0)]
    train(stack, DataProvider(X, Y, 16))
    assert_same_weights(stack[1], fit(layers(), X, Y), 1e-6)


@pytest.mark.parametrize(
    ("method", "mistake", "message"),
    [
        ("build", lambda self, n_in: None, "must return its output's width"),
        ("feed_forward", lambda self, x, ctx: x, r"must return \(output, cache\)"),
        ("feed_forward", lambda self, x, ctx: (x[0], x), r"shape \(models, rows, columns\)"),
        ("backprop", lambda self, df, x, ctx: df, r"must return \(df_input, "),
        ("backprop", lambda self, df, x, ctx: (df, {}), "no gradient for .*0.gain"),
        ("backprop", lambda self, df, x, ctx: (df, {self.gain: df.sum(0)}), "ctx.ops.sum_rows"),
    ],
)
def test_a_mistake_in_it_is_explained(method, mistake, message, monkeypatch):
    monkeypatch.setattr(Scale, method, mistake)
    with pytest.raises(InputError, match=message):
        fit(layers(), X, Y)


def test_a_stray_argument_is_refused():
    with pytest.raises(TypeError):
        Scale(3)
    with pytest.raises(InputError, match="l2 must be"):
        Parameter(np.ones(2), l2=-1)


def test_two_modules_may_use_one_name(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_PLUGINS", {})
    fit(layers(), X, Y).save(tmp_path / "model.h5")
    type("Scale", (Scale,), {"__module__": "another_plugin"})
    assert type(hn.load(tmp_path / "model.h5").layers[0]) is Scale


class Centred(Layer):
    fitted = ("centre",)

    def initialize(self, rng, sample):
        self.centre = float(sample().mean())

    def feed_forward(self, x, ctx):
        return x - self.centre, None

    def backprop(self, df_output, cache, ctx):
        return df_output, {}


def centred():
    return hn.NeuralNet([Centred(), SoftmaxLayer()])


def test_models_of_a_list_train_with_their_own_fitted_attributes():
    data = [DataProvider(X, Y, 8), DataProvider(X + 3, Y, 8)]
    train(models := [centred(), centred()], data)
    train(alone := centred(), data[1])
    assert_same_weights(models[1], alone, 1e-5)


def test_an_ensemble_does_too_or_in_a_folder_shares_them_or_warns(caplog, tmp_path):
    data = [DataProvider(X, Y, 8), DataProvider(X + 3, Y, 8)]
    train(ensemble := hn.Ensemble([centred(), centred()]), data)
    train(alone := centred(), data[1])
    assert_same_weights(ensemble.members[1], alone, 1e-5)
    assert "fitted" not in caplog.text
    train(new := hn.Ensemble([centred(), centred()]), data, out=tmp_path / "new")
    assert [m.layers[0].centre for m in new.members] == [ensemble.layers[0].centre] * 2
    assert "fitted" not in caplog.text
    train(ensemble, data, out=tmp_path / "trained")
    assert ensemble.members[1].layers[0].centre == alone.layers[0].centre
    assert "all train with the first one's" in caplog.text


def test_folds_are_scored_with_each_members_fitted_attributes():
    class Drawn(Centred):
        def initialize(self, rng, sample):
            self.centre = 3 * rng.normal()

    ensemble = hn.Ensemble(hn.NeuralNet([Drawn(), SoftmaxLayer()]), 3)
    result = hn.cross_validate(ensemble, DataProvider(X, Y), SGD(0.1), folds=2, epochs=2)
    rows = result.folds == 0
    assert result.probabilities[rows] == pytest.approx(
        result.models[0].predict_proba(X[rows]), 1e-4
    )


def test_what_initialize_sets_and_fitted_does_not_name_draws_a_warning(caplog):
    class Forgetful(Centred):
        fitted = ()

    centred().build(DataProvider(X, Y))
    assert "fitted" not in caplog.text
    hn.NeuralNet([Forgetful(), SoftmaxLayer()]).build(DataProvider(X, Y))
    assert "initialize sets Forgetful.centre" in caplog.text


def test_a_frozen_parameter_can_hold_a_running_statistic(device):
    class Counting(Layer):
        def build(self, n_in):
            self.steps = Parameter(np.zeros(1), frozen=True)
            return n_in

        def feed_forward(self, x, ctx):
            if ctx.training:
                self.steps.value[...] = self.steps.value + 1
            return x, None

        def backprop(self, df_output, cache, ctx):
            return df_output, {}

    model = hn.NeuralNet([Counting(), SoftmaxLayer()])
    train(model, DataProvider(X, Y, 8), epochs=2, device=device)
    assert model.layers[0].steps.value.tolist() == [model.steps_trained]


def test_an_option_that_no_longer_reaches_a_subclasss_weights_draws_a_warning(caplog):
    class Plain(HiddenLayer):
        pass

    (model := hn.NeuralNet([Plain(4), SoftmaxLayer()])).build(DataProvider(X, Y))
    model.layers[0].l2 = 0.5
    assert "set l2 on the parameters" in caplog.text


def test_a_class_that_is_pickled_by_value_keeps_its_name(monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")

    class Travelling(Scale):
        pass

    class Renamed(Scale, name="far_travelled"):
        pass

    content = cloudpickle.dumps([Travelling, Renamed])
    for table in registry._PLUGINS["layer"], registry._BY_MODULE:  # as in a new process
        for key in [key for key, cls in table.items() if cls is Renamed]:
            monkeypatch.delitem(table, key)
    cloudpickle.loads(content)
    for cls in Travelling, Renamed:
        assert type(registry.create(registry.describe(cls()))) is cls
