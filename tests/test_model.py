import subprocess
import sys

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import (
    Dropout,
    HiddenLayer,
    LinearRegressionLayer,
    LogisticLayer,
    MultitaskTopLayer,
    SoftmaxLayer,
)
from hebelnet.model.inference import forward
from hebelnet.optimizers import SGD
from tests.gradients import weights_of
from tests.toys import assert_same_weights, blobs, classifier, fit, train

X, Y = blobs()


@pytest.fixture(scope="module")
def model():
    return fit([Dropout(0.1), HiddenLayer(5, "tanh"), SoftmaxLayer()], X, Y, precision="fp64")


def test_importing_loads_nothing_heavy():
    code = "import sys, hebelnet; hebelnet.linalg.dot; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cupy", "h5py", "pandas", "pyarrow", "rich", "scipy", "sklearn"} & set(loaded)


def test_activations_and_probabilities_follow_from_the_weights(model):
    w = weights_of(model)
    hidden = np.tanh(X @ w["1.weights"] + w["1.bias"])
    z = hidden @ w["2.weights"] + w["2.bias"]
    np.testing.assert_allclose(model.activations(X, 1), hidden)
    np.testing.assert_allclose(model.activations(X, -1), z)
    np.testing.assert_allclose(model.predict_proba(X), np.exp(z) / np.exp(z).sum(1, keepdims=True))


def test_results_do_not_depend_on_blocks_or_device(model, device, monkeypatch):
    expected = model.predict_proba(X), model.input_gradients(X, Y), model.evaluate(X, Y)["loss"]
    monkeypatch.setattr(forward, "BLOCK_ELEMENTS", 35)
    np.testing.assert_allclose(model.predict_proba(X, device=device), expected[0], atol=1e-5)
    np.testing.assert_allclose(model.input_gradients(X, Y, device=device), expected[1], atol=1e-5)
    assert model.evaluate(X, Y, device=device)["loss"] == pytest.approx(expected[2], rel=1e-5)


@pytest.mark.parametrize(
    "x",
    [
        X.round().tolist(),
        X.round().astype(np.int8),
        X.round().astype(np.float16),
        np.asfortranarray(X.round()),
        X.round().reshape(40, 2, 2),
    ],
    ids=["list", "int8", "float16", "fortran", "images"],
)
def test_any_form_of_the_same_numbers_gives_the_same_model(x):
    found, expected = fit([SoftmaxLayer()], x, Y.tolist()), fit([SoftmaxLayer()], X.round(), Y)
    assert_same_weights(found, expected)
    np.testing.assert_array_equal(found.predict_proba(x), expected.predict_proba(X.round()))
    assert found.input_gradients(x, output=0).shape == np.shape(x)


def test_a_vector_is_one_column():
    found = fit([SoftmaxLayer()], X[:, 0], Y)
    assert_same_weights(found, fit([SoftmaxLayer()], X[:, :1], Y))
    assert found.predict(X[:3, 0]).shape == (3,)


def test_no_rows_give_no_predictions(model):
    assert model.predict(X[:0]).shape == (0,)
    assert model.predict_proba(X[:0]).shape == (0, 3)
    assert model.activations(X[:0], 1).shape == (0, 5)
    assert model.input_gradients(X[:0], Y[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict(X[:, :3]), "3 columns, but the model takes 4"),
        (lambda m: m.predict(X[0]), r"for a single row, pass x\[None\]"),
        (lambda m: m.predict([[1, 2, np.nan, 4]]), r"x\[0, 2\] is nan"),
        (lambda m: m.predict([[1, 2, 3, 4], [1]]), "not all of one length"),
        (lambda m: fit([SoftmaxLayer(init_scale=9)], X, Y).predict([[0] * 4, [3e38] * 4]), "row 1"),
        (lambda m: m.predict(X, device="gpu"), "device must be"),
        (lambda m: m.evaluate(X), "no targets"),
        (lambda m: m.evaluate(X, Y[:5]), "40 rows"),
        (lambda m: m.evaluate(X[:0], Y[:0]), "no rows"),
        (lambda m: m.evaluate(X, Y, weights=-np.ones(40)), "row weights"),
        (lambda m: m.evaluate(X, np.full(40, np.nan)), "no row to evaluate"),
        (lambda m: m.evaluate(DataProvider(X, Y), Y), "pass it alone"),
        (lambda m: m.activations(X, 3), "layer must be"),
        (lambda m: m.activations(X, 1.0), "layer must be"),
        (lambda m: m.input_gradients(X), "pass targets y, or an output"),
        (lambda m: m.input_gradients(X, output=3), "output must be .* from 0 to 2"),
        (lambda m: m.input_gradients(X, Y, output=0), "left out when y is given"),
        (lambda m: classifier().predict(X), "train it first"),
        (lambda m: classifier().save("unused.h5"), "train it first"),
        (lambda m: classifier().build(X), "data must be a provider"),
        (lambda m: classifier(seed=None), "seed must be"),
        (lambda m: hn.NeuralNet([]), "ends in its one output layer"),
        (lambda m: hn.NeuralNet([SoftmaxLayer(), Dropout()]), "ends in its one output layer"),
        (lambda m: hn.NeuralNet([SoftmaxLayer]), "a list of layers"),
        (lambda m: hn.NeuralNet([SoftmaxLayer()], preprocessing="pixels"), "a Preprocessing"),
    ],
)
def test_a_bad_call_is_explained(model, call, message):
    with pytest.raises(hn.InputError, match=message):
        call(model)


def slopes(f):
    """Of a function with one value for each row, by finite differences."""
    return np.column_stack([(f(X + d) - f(X - d)) / 2e-6 for d in 1e-6 * np.eye(4)])


def test_input_gradients_of_the_loss_and_of_a_logit(model):
    of_loss = slopes(lambda x: -np.log(model.predict_proba(x)[np.arange(40), Y]))
    np.testing.assert_allclose(model.input_gradients(X, Y), of_loss, atol=1e-8)
    of_logit = slopes(lambda x: model.activations(x, -1)[:, 2])
    np.testing.assert_allclose(model.input_gradients(X, output=2), of_logit, atol=1e-8)


def test_input_gradients_of_a_regression_are_in_the_targets_units():
    top = MultitaskTopLayer([LogisticLayer(), LinearRegressionLayer()])
    y = {"kind": Y > 0, "size": 50 * X[:, 0]}
    model = fit([HiddenLayer(5, "tanh"), top], X, y, precision="fp64")
    expected = slopes(lambda x: model.predict(x)["size"])
    np.testing.assert_allclose(model.input_gradients(X, output=1), expected, atol=1e-6)


def test_models_made_from_one_list_of_layers_are_separate(caplog):
    layers, preprocessing = [HiddenLayer(6, "tanh"), SoftmaxLayer()], Preprocessing()
    first = hn.NeuralNet(layers, preprocessing=preprocessing)
    train(first, DataProvider(X, Y))
    assert first.layers == layers
    before = first.predict_proba(X)
    second, expected = hn.NeuralNet(layers, 1, preprocessing=preprocessing), classifier(1)
    assert "layer 0 belongs to another model" in caplog.text
    for other in second, expected:
        train(other, DataProvider(X[:, :3], Y + 5))
    assert_same_weights(second, expected)
    np.testing.assert_array_equal(first.predict_proba(X), before)


def test_parameters_can_be_set_by_hand_but_not_to_what_could_not_be_loaded(tmp_path):
    model = fit([SoftmaxLayer()], X, Y)
    bias = model.parameters()["0.bias"]
    bias.value = [0, 0, 99]
    model.save(tmp_path / "model.h5")
    assert set(hn.load(tmp_path / "model.h5").predict(X)) == {2}
    with pytest.raises(hn.InputError, match="did you mean 'frozen'"):
        bias.froze = True
    bias.value = np.zeros(1)
    with pytest.raises(hn.InputError, match=r"'0\.bias' came, went or changed shape"):
        model.save(tmp_path / "model.h5")
    model.layers[0] = SoftmaxLayer()
    with pytest.raises(hn.InputError, match="make a new NeuralNet"):
        train(model, DataProvider(X, Y))


def test_a_layer_repeated_in_the_list_is_several_layers():
    repeated = fit([HiddenLayer(6)] * 3 + [SoftmaxLayer()], X, Y)
    assert_same_weights(repeated, fit([*(HiddenLayer(6) for _ in "abc"), SoftmaxLayer()], X, Y))


def test_evaluate_names_a_row_whose_output_overflows():
    model, x = fit([HiddenLayer(8, init_scale=100), SoftmaxLayer()], X, Y, SGD(0.0)), X.copy()
    x[3] = 3e38
    with pytest.raises(hn.InputError, match="output for row 3 is not finite"):
        model.evaluate(x, Y)


@pytest.mark.parametrize("labels", [["a", "b"], [b"a", b"b"]])
@pytest.mark.parametrize("form", [list, tuple, lambda y: {"y": y}, lambda y: [[v] for v in y]])
def test_nan_in_a_list_of_text_labels_is_a_missing_label(labels, form):
    model = hn.NeuralNet([SoftmaxLayer()])
    model.build(DataProvider(np.eye(6), form([*labels, np.nan] * 2)))
    assert model.layers[-1].classes == ["a", "b"]
