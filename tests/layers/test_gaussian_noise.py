import numpy as np
import pytest

from hebelnet import InputError
from hebelnet.backends import make_ops
from hebelnet.data import DataProvider
from hebelnet.layers import Context, GaussianNoise, HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, Linear
from tests.gradients import check_gradients, check_matches_cpu

X, Y = np.random.default_rng(0).standard_normal((12, 5)), np.arange(12) % 3


def layers():
    return [HiddenLayer(7, "tanh"), GaussianNoise(Linear(0.5, 0.1)), SoftmaxLayer()]


def test_the_noise_is_normal_and_only_in_training():
    x, layer, ops = np.ones((1, 400, 500), np.float32), GaussianNoise(0.5), make_ops("cpu")
    e = (layer.feed_forward(x, Context(ops, training=True))[0] - x) / 0.5
    moments = [np.mean(e**k) for k in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.06)
    assert layer.feed_forward(x, Context(ops))[0] is x


def test_gradients_pass_through():
    check_gradients([HiddenLayer(7, "tanh"), GaussianNoise(0.5), SoftmaxLayer()], X, Y)


def test_a_negative_deviation_is_refused():
    with pytest.raises(InputError, match="deviation"):
        GaussianNoise(-1)


@pytest.mark.gpu
def test_the_gpu_matches_the_cpu():
    check_matches_cpu(layers(), DataProvider(X, Y, 4), SGD(0.1))
