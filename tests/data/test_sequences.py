import h5py
import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider, Preprocessing, hold_out
from hebelnet.layers import LSTMLayer, SoftmaxLayer
from tests.toys import train

LENGTHS = np.array([4, 1, 2, 0, 3, 4])
X = np.random.default_rng(0).normal([5, -3], [2, 0.1], (6, 4, 2))
Y = np.arange(6) % 2
REAL = np.arange(4) < LENGTHS[:, None]
PADDED = np.where(REAL[:, :, None], X, np.nan)


def fitted(x, scale="none", **options):
    preprocessing = Preprocessing(scale, sequences=True, **options)
    preprocessing.fit(DataProvider(x))
    return preprocessing


@pytest.mark.parametrize("kind", ["memory", "npz", "npz without x", "hdf5", "hdf5 group"])
def test_lengths_mark_the_padding(kind, tmp_path):
    if kind == "memory":
        data = DataProvider(X, Y, lengths=list(LENGTHS))
    elif "npz" in kind:
        np.savez(tmp_path / "a.npz", y=Y, lengths=LENGTHS, **{"x" if kind == "npz" else "reads": X})
        data = FileProvider(tmp_path / "a.npz")
    else:
        place = "train/" * (kind != "hdf5")
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.update({f"{place}x": X, f"{place}y": Y, f"{place}lengths": 1.0 * LENGTHS[:, None]})
        data = FileProvider(tmp_path / "a.h5", f"{place}y", inputs=f"{place}x")
    np.testing.assert_array_equal(data.read(1, 5)[0], PADDED[1:5])
    np.testing.assert_array_equal(hold_out(data, 0.5, "ordered")[1].read(0, 3)[0], PADDED[3:])


def test_one_hot_bytes_take_lengths():
    letters = np.eye(4, dtype=np.uint8)[[[0, 1, 2], [3, 3, 3]]]
    x = DataProvider(letters, lengths=[3, 1]).read(0, 2)[0]
    assert fitted(x).encode(x)[1].tolist() == [0, 0, 0, 1, *[0] * 8, 1, 0, 0]


@pytest.mark.parametrize(
    ("x", "lengths", "message"),
    [
        (X, [4, 1, 5, 0, 3, 4], "row 2 has 5"),
        (X, [4, -1, 2, 0, 3, 4], "row 1 has -1"),
        (X, [4, 1.5, 2, 0, 3, 4], "row 1 has 1.5"),
        (X, [np.nan, 1, 2, 0, 3, 4], "row 0 has nan"),
        (X, LENGTHS[1:], "each of the 6 rows"),
        (X, LENGTHS.astype(str), "each of the 6 rows"),
        (X[:, 0], LENGTHS, r"\(rows, steps, features\), not \(6, 2\)"),
    ],
)
def test_bad_lengths_are_named(x, lengths, message):
    with pytest.raises(InputError, match=message):
        DataProvider(x, lengths=lengths)


def test_a_feature_is_scaled_over_the_real_steps_of_all_rows():
    encoded = fitted(PADDED, "standard").encode(PADDED)
    values, real = encoded[:, :8].reshape(X.shape), X[REAL]
    np.testing.assert_allclose(values[REAL], (real - real.mean(0)) / real.std(0), atol=1e-5)
    assert not values[~REAL].any()
    assert (encoded[:, 8:] == REAL).all()


def test_a_gap_in_a_real_step_is_filled_and_flagged_or_refused():
    x = PADDED.copy()
    x[0, 1, 0] = np.nan
    flags = fitted(x, "standard").encode(x)[:, :12].reshape(6, 4, 3)[:, :, 2]
    assert np.argwhere(flags).tolist() == [[0, 1]]
    with pytest.raises(InputError, match="must be finite"):
        fitted(x)


def test_later_rows_may_have_more_or_less_padding():
    model = hn.NeuralNet([LSTMLayer(3), SoftmaxLayer()])
    model.build(DataProvider(PADDED, Y))
    longer = np.concatenate([PADDED, np.full((6, 3, 2), np.nan)], axis=1)
    for x, rows in (longer, slice(None)), (PADDED[1:4, :2], slice(1, 4)):
        np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(PADDED)[rows], 1e-6)
        assert model.input_gradients(x, output=0).shape == x.shape
    assert model.predict(X[:0]).shape == (0,)
    longer[2, 5] = 1
    with pytest.raises(InputError, match="row 2 is longer than the model's 4 steps"):
        model.predict(longer)
    with pytest.raises(InputError, match="1 features, but the model takes 2"):
        model.predict(X[:, :, :1])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[:, 0], {}, "not one with ndim 2"),
        ({"a": [1, 2]}, {}, "not a table"),
        (X, {"reset_feature": 2}, "reset_feature"),
        (X, {"reset_feature": -1}, r"from 0 to 1, but x\[0, 0, 1\]"),
        (X, {"whiten": "pca"}, "left out for sequences"),
        (X * np.nan, {"scale": "standard"}, "nothing but padding"),
    ],
)
def test_what_cannot_be_read_as_sequences_is_named(x, options, message):
    with pytest.raises(InputError, match=message):
        fitted(x, **options)


ZEROED = np.nan_to_num(PADDED)


@pytest.mark.parametrize(
    ("then", "now", "warned"),
    [
        (PADDED, ZEROED, True),
        (PADDED, ZEROED[:, :3], True),
        (PADDED, PADDED, False),
        (PADDED, X[:, :2], False),
        (ZEROED, ZEROED, False),
    ],
)
def test_forgotten_lengths_draw_a_warning(then, now, warned, caplog):
    preprocessing = Preprocessing.from_state(fitted(then).state())
    preprocessing.encode(now)
    preprocessing.report()
    assert ("give lengths" in caplog.text) == warned


def test_lengths_without_a_model_of_sequences_are_named_as_the_cause():
    with pytest.raises(InputError, match="only a model of sequences takes lengths"):
        train(hn.NeuralNet([SoftmaxLayer()]), DataProvider(X, Y, lengths=LENGTHS))
