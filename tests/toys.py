"""Small problems and short ways to train on them."""

import numpy as np

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.layers import HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import SGD
from tests.gradients import weights_of


def inputs(rows=40, width=4, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width))


def blobs(rows=40, width=4, classes=3, seed=0):
    """Classes that a linear model can tell apart."""
    x = inputs(rows, width, seed)
    y = np.arange(rows) % classes
    x[np.arange(rows), y] += 3
    return x, y


def classifier(seed=0, dropout=0.0, **options):
    return hn.NeuralNet([HiddenLayer(6, "tanh", dropout, **options), SoftmaxLayer()], seed)


def train(model, data, optimizer=None, epochs=2, **options):
    options = {"device": "cpu", "precision": "fp32", "progress": False} | options
    return hn.train(model, data, optimizer or SGD(0.1), epochs, **options)


def fit(layers, x, y, optimizer=None, epochs=2, batch_size=16, weights=None, **options):
    model = hn.NeuralNet(layers)
    train(model, DataProvider(x, y, batch_size, weights=weights), optimizer, epochs, **options)
    return model


def built(layers, x, y, values=None):
    """An untrained model, with some parameters set by name."""
    model = hn.NeuralNet(layers)
    model.build(DataProvider(x, y))
    for name, value in (values or {}).items():
        model.parameters()[name].value[...] = value
    return model


def assert_same_weights(a, b, tolerance=0.0):
    """Models, or what `weights_of` gave for them."""
    a, b = (weights_of(m) if isinstance(m, hn.NeuralNet) else m for m in (a, b))
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_allclose(a[name], b[name], tolerance, tolerance, False, name)
