"""Scaling and whitening."""

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, Preprocessing, hold_out
from hebelnet.layers import HiddenLayer, LinearRegressionLayer
from tests.tables import customers, fitted, without
from tests.toys import inputs, train

MIXED = inputs(9000, 4) @ inputs(4, 4, seed=1) * [1, 10, 0.5, 3] + [0, 1000, -5, 7]


def test_standard_scaling_over_many_blocks_keeps_the_digits_of_large_numbers():
    x = MIXED + np.array([1e9, 0, 0, 0])
    expected = (x - x.mean(axis=0)) / x.std(axis=0)
    np.testing.assert_allclose(fitted(x, "standard").encode(x), expected, atol=1e-4)


def test_robust_scaling_and_its_smooth_clip():
    preprocessing = fitted(np.array([[1.0], [2], [3], [4], [1e6]]), "robust")
    rows = preprocessing.encode(np.array([[3.0], [11], [1e30], [-1e38]]))
    assert rows[:, 0] == pytest.approx([0, 2.4, 3, -3])


@pytest.mark.parametrize("scale", ["standard", "robust"])
def test_gaps_are_filled_and_flagged_and_a_constant_counts_for_nothing(scale):
    preprocessing = fitted(np.array([[1, 0.1], [3, 0.1], [np.nan, 0.1]]), scale)
    assert preprocessing.encode([[np.nan, 50], [2, np.nan]]).tolist() == [[0, 0, 1], [0, 0, 0]]


def test_only_the_training_rows_are_fitted():
    table = {"n": [1, 3] * 4 + [1e6] * 2, "c": ["a", "b"] * 4 + ["late"] * 2}
    training, _ = hold_out(DataProvider(table), 0.2, "ordered")
    assert fitted(training).encode({"n": [3], "c": ["late"]}).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("keep", [None, 2])
def test_pca_equals_scikit_learns(keep):
    decomposition = pytest.importorskip("sklearn.decomposition")
    ours = fitted(MIXED, whiten="pca", whiten_components=keep, whiten_eps=0).encode(MIXED)
    theirs = decomposition.PCA(keep, whiten=True).fit_transform(MIXED)
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("eps", [0, 0.1])
def test_zca_is_the_inverse_square_root_of_the_covariance(eps):
    preprocessing = fitted(MIXED, whiten="zca", whiten_eps=eps)
    matrix = preprocessing.encode(MIXED.mean(axis=0) + np.eye(4)).astype(float)
    covariance = np.cov(MIXED.T, bias=True)
    covariance += eps * np.trace(covariance) / 4 * np.eye(4)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-5)
    np.testing.assert_allclose(matrix @ covariance @ matrix, np.eye(4), atol=1e-3)


def test_whitening_does_not_blow_up_an_axis_without_variance():
    x = np.c_[MIXED[:, :2], MIXED[:, 0], np.ones(len(MIXED))]
    rows = fitted(x, whiten="pca", whiten_eps=0).encode(x + np.array([0, 0, 1, 1]))
    assert not rows[:, 2:].any()


@pytest.mark.gpu
@pytest.mark.parametrize("scale", ["standard", "robust"])
def test_gpu_arrays_are_encoded_where_they_are(scale):
    import cupy

    x = np.where(inputs(9000, 4, seed=2) > 2, np.nan, MIXED).astype(np.float32)
    rows = fitted(cupy.asarray(x), scale, whiten="zca").encode(cupy.asarray(x))
    assert isinstance(rows, cupy.ndarray)
    np.testing.assert_allclose(rows.get(), fitted(x, scale, whiten="zca").encode(x), atol=1e-2)


@pytest.mark.parametrize(
    ("scale", "whiten"), [("robust", None), ("max_abs", None), ("standard", "zca")]
)
def test_a_saved_model_takes_raw_rows_and_gives_their_gradients(tmp_path, device, scale, whiten):
    table = without(customers(), "churn") | {"shop": [f"s{i % 20}" for i in range(120)]}
    table["age"][0] = None
    layers = [HiddenLayer(8, "tanh"), LinearRegressionLayer()]
    model = hn.NeuralNet(layers, preprocessing=Preprocessing(scale, whiten=whiten))
    train(model, DataProvider(table, batch_size=30, target="spend"), device=device)
    model.save(tmp_path / "model.h5")
    loaded = hn.load(tmp_path / "model.h5")
    assert np.array_equal(loaded.predict(without(table, "spend")), model.predict(table))
    assert loaded.evaluate(table) == model.evaluate(without(table, "spend"), table["spend"])

    gradients = loaded.input_gradients(table, output=0, device=device)
    assert list(gradients) == ["age", "income"]
    assert gradients["age"][0] == 0
    up, down = (table | {"income": np.add(table["income"], step)} for step in (100, -100))
    slopes = (loaded.predict(up) - loaded.predict(down)) / 200
    np.testing.assert_allclose(gradients["income"], slopes, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scale": "minmax"}, "scale must be one of"),
        ({"whiten": "zca", "whiten_components": 2}, "unless whiten is pca"),
        ({"whiten": "pca", "whiten_components": 5}, "at most the 4 inputs"),
        ({"whiten_eps": 0.1}, "unless whiten is set"),
        ({"drop": ["a"]}, "left out for an array"),
        ({"scale": "pixels"}, "floats from 0 to 1"),
    ],
)
def test_a_bad_or_idle_setting_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        fitted(MIXED, **options).encode(MIXED)
