import numpy as np
import pytest
from numpy.testing import assert_allclose

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.layers import BatchNorm, HiddenLayer, LayerNorm, SoftmaxLayer
from hebelnet.optimizers import SGD
from tests.gradients import check_gradients, weights_of

X = 3 + 2 * np.random.default_rng(0).standard_normal((11, 3))
Y = np.arange(11) % 2


def fit(model, rows, batch_size, epochs=2):
    data = DataProvider(X[:rows], Y[:rows], batch_size, shuffle=False)
    return hn.train(model, data, SGD(0.1), epochs, precision="fp64", progress=False)


@pytest.mark.parametrize(("ours", "theirs"), [(BatchNorm, "BatchNorm1d"), (LayerNorm, "LayerNorm")])
def test_training_matches_pytorch_with_a_short_batch(ours, theirs):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    model = hn.NeuralNet([HiddenLayer(5, "linear"), ours("tanh"), SoftmaxLayer()])
    model.build(DataProvider(X, Y))
    peer = nn.Sequential(nn.Linear(3, 5), getattr(nn, theirs)(5), nn.Tanh(), nn.Linear(5, 2))
    names = {"0.weights": "0.weight", "1.gain": "1.weight", "2.weights": "3.weight"}
    names |= {"2.bias": "3.bias", "1.mean": "1.running_mean", "1.variance": "1.running_var"}
    start = {names.get(name, name): torch.tensor(w.T) for name, w in weights_of(model).items()}
    peer.double().load_state_dict(start)

    fit(model, 11, 4)
    optimizer = torch.optim.SGD(peer.parameters(), 0.1)
    for x, y in 2 * list(zip(torch.tensor(X).split(4), torch.tensor(Y).split(4), strict=True)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(peer(x), y).backward()
        optimizer.step()
    for name, w in weights_of(model).items():
        assert_allclose(w.T, peer.state_dict()[names.get(name, name)], atol=1e-10, err_msg=name)
    assert_allclose(model.activations(X, -1), peer.eval()(torch.tensor(X)).detach(), atol=1e-10)


def test_five_rows_at_batch_size_four_train(device):
    model = hn.NeuralNet([HiddenLayer(8, "linear"), BatchNorm("relu"), SoftmaxLayer()])
    x, y = X[:5], X[:5, 0] > 3
    hn.train(model, DataProvider(x, y, 4), SGD(0.05), 50, device=device, progress=False)
    assert model.evaluate(x, y)["loss"] < 0.2


def test_a_batch_of_one_leaves_the_running_statistics_alone():
    model = hn.NeuralNet([BatchNorm(momentum=1), SoftmaxLayer()])
    fit(model, 5, 4, epochs=1)
    assert_allclose(model.layers[0].mean.value, X[:4].mean(axis=0))
    assert_allclose(model.layers[0].variance.value, X[:4].var(axis=0, ddof=1))


def test_a_batch_of_one_has_a_true_gradient():
    layers = [HiddenLayer(4), BatchNorm(), SoftmaxLayer(classes=[0, 1])]
    check_gradients(layers, X[:1], Y[:1], probes=1)


def test_a_frozen_layer_keeps_the_statistics_that_it_started_with():
    model = hn.NeuralNet([BatchNorm(frozen=True), SoftmaxLayer()])
    fit(model, 11, 4)
    assert_allclose(model.activations(X, 0), (X - X.mean(0)) / X.std(0, ddof=1), atol=1e-4)
