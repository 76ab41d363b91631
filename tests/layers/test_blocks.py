"""What every one of the layers beyond the basic ones must do."""

import copy

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.layers import (
    BatchEnsemble,
    BatchNorm,
    Columns,
    HiddenLayer,
    InputScale,
    KOfNLayer,
    LayerNorm,
    MaxoutLayer,
    ParametricLayer,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    Residual,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD, Linear
from tests.backends.cuda.paper import PaperGpu, compile_all, train_on_paper
from tests.gradients import check_gradients, check_matches_cpu, weights_of

X = np.random.default_rng(0).standard_normal((13, 5))
Y = np.arange(13) % 4


def tanh(units):
    return HiddenLayer(units, "tanh")


BLOCKS = {
    "maxout": MaxoutLayer(4, 3, dropout=0.25, l2=0.1),
    "many pieces": MaxoutLayer(2, 11),
    "batch norm": BatchNorm("tanh", 0.25),
    "layer norm": LayerNorm("gelu", Linear(0.25, 0.1)),
    "residual": Residual([LayerNorm(), tanh(4), HiddenLayer(6, "linear")]),
    "columns": Columns([[tanh(3)], [], [tanh(2), tanh(4)]]),
    "shared columns": Columns([[tanh(3), BatchNorm()], 0, 1], [(0, 3), (2, 5), (1, 4)], "max"),
    "summed columns": Columns([[tanh(6)], []], "whole", "sum"),
    "periodic": PeriodicEmbedding(5, 2, sigma=0.5, columns=4),
    "piecewise linear": PiecewiseLinearEmbedding(3, 2),
    "input scale": InputScale(rate_multiplier=2),
    "parametric": ParametricLayer(4, "mish", 0.25),
    "ensemble": BatchEnsemble([ParametricLayer(4, "selu", 0.25), tanh(3)], members=3),
    "k of n": KOfNLayer(2),
}


@pytest.fixture(params=BLOCKS)
def layers(request):
    block = copy.deepcopy(BLOCKS[request.param])
    return [tanh(6), block] + [SoftmaxLayer()] * (not isinstance(block, KOfNLayer))


def test_gradients(layers):
    check_gradients(layers, X, Y, weights=np.arange(13.0), probes=1)


def test_input_gradients_are_those_of_prediction(layers):
    model = hn.NeuralNet(layers)
    hn.train(model, DataProvider(X, Y, 4), SGD(0.1), 1, precision="fp64", progress=False)
    d = 1e-6 * np.random.default_rng(1).standard_normal(X.shape)
    change = (model.evaluate(X + d, Y)["loss"] - model.evaluate(X - d, Y)["loss"]) / 2
    assert (model.input_gradients(X, Y) * d).sum() / len(X) == pytest.approx(change, rel=1e-5)


def test_a_loaded_model_predicts_and_trains_on_alike(layers, tmp_path):
    data, model = DataProvider(X, Y, 4), hn.NeuralNet(layers)
    hn.train(model, data, SGD(0.1), 1, device="cpu", progress=False)
    model.save(tmp_path / "model.h5")
    loaded = hn.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    for each in model, loaded:
        hn.train(each, data, SGD(0.1), 1, device="cpu", progress=False)
    np.testing.assert_equal(weights_of(loaded), weights_of(model))


def test_members_of_a_stack_train_as_they_do_alone(layers):
    data = [DataProvider(X, Y, 4), DataProvider(X[:6], Y[:6], 4)]  # the second is idle at times
    together = [hn.NeuralNet(copy.deepcopy(layers), seed) for seed in (1, 2)]
    alone = copy.deepcopy(together)
    options = {"epochs": 2, "precision": "fp64", "progress": False}
    hn.train(together, data, SGD(0.1, 0.5), **options)
    for member, model, rows in zip(together, alone, data, strict=True):
        hn.train(model, rows, SGD(0.1, 0.5), **options)
        for name, w in weights_of(model).items():
            np.testing.assert_allclose(weights_of(member)[name], w, atol=1e-12, err_msg=name)


@pytest.mark.gpu
def test_the_gpu_matches_the_cpu(layers):
    cpu, gpu = check_matches_cpu(layers, DataProvider(X, Y, 4), SGD(0.1))
    np.testing.assert_allclose(gpu.predict_proba(X, device="cuda"), cpu.predict_proba(X), atol=2e-3)


@pytest.mark.slow
def test_the_kernels_compile(layers, monkeypatch):
    gpu = PaperGpu(90)
    train_on_paper(gpu, monkeypatch, layers, Y[:8], SGD(0.1), "bf16")
    compile_all(gpu)


def built(*layers, x=X):
    model = hn.NeuralNet([*layers, SoftmaxLayer()])
    model.build(DataProvider(x, Y))
    return model


@pytest.mark.parametrize("pieces", [2, 19])
def test_maxout_takes_the_largest_piece(pieces):
    model = built(MaxoutLayer(3, pieces, dropout=0.5))
    z = X @ model.layers[0].weights.value
    expected = z.reshape(13, pieces, 3).max(axis=1)
    np.testing.assert_allclose(model.activations(X, 0), expected, atol=1e-5)


def test_a_residual_block_adds_its_input():
    model = built(Residual([tanh(5)]))
    w = model.parameters()["0.body.layers.0.weights"].value
    np.testing.assert_allclose(model.activations(X, 0), X + np.tanh(X @ w), atol=1e-5)


@pytest.mark.parametrize(
    ("combine", "join"),
    [("concatenate", np.hstack), ("max", np.maximum.reduce), ("sum", np.add.reduce)],
)
def test_shared_columns_read_the_rows_of_an_image(combine, join):
    images = np.random.default_rng(0).standard_normal((13, 3, 4))
    model = built(Columns([[tanh(2)], 0, 0], combine=combine), x=images)
    weights, _ = model.layers[0].parameters().values()
    expected = join([np.tanh(images[:, row] @ weights.value) for row in range(3)])
    np.testing.assert_allclose(model.activations(images, 0), expected, atol=1e-5)


def test_the_maximum_of_one_column_is_that_column():
    check_gradients([tanh(3), Columns([[tanh(2)]], combine="max"), SoftmaxLayer()], X, Y, probes=1)


@pytest.mark.parametrize("units", [3, 8])
def test_orthogonal_weights(units):
    w = built(HiddenLayer(units, init="orthogonal", init_scale=2)).layers[0].weights.value
    np.testing.assert_allclose(np.linalg.svd(w, compute_uv=False), 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MaxoutLayer(3, pieces=1), "pieces must be a whole number, at least 2"),
        (lambda: BatchNorm(momentum=0), "momentum must be a number above 0"),
        (lambda: LayerNorm(eps=0), "eps must be a number above 0"),
        (lambda: Residual([tanh(4)]), "end the block with 5 units"),
        (lambda: Residual([SoftmaxLayer()]), "none an output layer"),
        (lambda: Columns([]), "one or more columns"),
        (lambda: Columns([tanh(2)]), "lists of layers"),
        (lambda: Columns([[tanh(2)]] * 2), "to share weights, give an earlier column's number"),
        (lambda: Columns([[], 1]), "an earlier column's number, not 1"),
        (lambda: Columns([[], []]), "5 inputs do not make 2 equal columns"),
        (lambda: Columns([[], []], [2, 3]), "a pair .* for each of the 2 columns"),
        (lambda: Columns([[]], [(2, 2)]), "at least 3"),
        (lambda: Columns([[]], [(2, 6)]), "stops at 6, but the input is 5 wide"),
        (lambda: Columns([[], 0], [(0, 2), (2, 5)]), r"slices of one width, not \[2, 3\]"),
        (lambda: Columns([[], [tanh(2)]], "whole", "max"), r"one width, not \[5, 2\]"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(hn.InputError, match=message):
        built(make())


def test_one_layer_in_two_blocks_is_refused():
    inner = tanh(5)
    for layers in [Residual([inner]), Residual([inner])], [inner, Residual([inner])]:
        with pytest.raises(hn.InputError, match=r"one HiddenLayer\(5, 'tanh'\) stands in two"):
            hn.NeuralNet([*layers, SoftmaxLayer()])
