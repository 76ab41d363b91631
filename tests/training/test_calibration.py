import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.layers import BatchNorm, HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import Linear
from tests.gradients import one_step, weights_of

X = 10 * np.random.default_rng(0).standard_normal((30, 4))
Y = np.arange(30) % 3


def test_all_parameters_then_move_equally_far():
    data = DataProvider(X, Y, 30, weights=np.arange(30))
    model = hn.NeuralNet([HiddenLayer(5, "sigmoid"), SoftmaxLayer()])
    multipliers = hn.calibrate_rates(model, data)
    assert multipliers == {name: p.rate_multiplier for name, p in model.parameters().items()}
    assert min(multipliers.values()) < 0.5 < max(multipliers.values()) == 1
    after = weights_of(one_step(model, data, 1.0)[1])
    moves = [abs(after[name] - w).mean() for name, w in weights_of(model).items()]
    np.testing.assert_allclose(moves, moves[0])


def test_a_parameter_without_a_gradient_does_not_stall_the_others(caplog):
    data = DataProvider(X, Y, 10)
    layers = [HiddenLayer(5, "linear"), BatchNorm("relu", Linear(0.2, 0)), SoftmaxLayer()]
    model = hn.NeuralNet(layers)
    model.build(data)
    before = weights_of(model)
    assert min(hn.calibrate_rates(model, data, 2).values()) > 0.01
    assert "no gradient for '0.bias'" in caplog.text
    np.testing.assert_equal(weights_of(model), before)


def test_a_frozen_model_cannot_be_calibrated():
    with pytest.raises(hn.InputError, match="gradients are all 0"):
        hn.calibrate_rates(hn.NeuralNet([SoftmaxLayer(frozen=True)]), DataProvider(X, Y))


def test_a_list_of_models_is_refused():
    with pytest.raises(hn.InputError, match="model must be a NeuralNet"):
        hn.calibrate_rates([hn.NeuralNet([SoftmaxLayer()])], DataProvider(X, Y))
