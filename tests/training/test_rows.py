"""Which rows reach the network, from each kind of source, resident or streamed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hebelnet as hn
from hebelnet.backends.cpu import NumpyOps
from hebelnet.data import DataProvider, Provider, hold_out
from hebelnet.data.provider import read_rows
from hebelnet.layers import Layer, LinearRegressionLayer
from hebelnet.optimizers import SGD
from hebelnet.training import epochs as epoch_runner
from hebelnet.training.feed import resident as feed
from hebelnet.training.feed import streaming
from tests.toys import assert_same_weights, blobs, classifier, train

X, Y = blobs(50)


class Counting(Provider):
    """Row i is the number i. Its storage has blocks of seven rows."""

    def __init__(self, rows, batch_size, shuffle=True, stream=None):
        self.rows, self.batch_size, self.shuffle, self.stream = rows, batch_size, shuffle, stream

    def __len__(self):
        return self.rows

    def read(self, start, stop):
        return np.arange(start, stop)[:, None], np.zeros(stop - start)

    def blocks(self, rows):
        return super().blocks(7)


def rows_seen(data, epochs=2):
    seen = []

    class Spy(Layer, name=""):
        def feed_forward(self, x, ctx):
            if ctx.training:
                seen.extend(x[ctx.row_shares > 0].tolist())
            return x, None

        def backprop(self, df_output, cache, ctx):
            return df_output, {}

    train(hn.NeuralNet([Spy(), LinearRegressionLayer()]), data, SGD(0.0), epochs)
    return np.reshape(seen, (epochs, -1)).tolist()


@settings(max_examples=40)
@given(st.integers(1, 70), st.integers(1, 20), st.integers(1, 500), st.booleans(), st.booleans())
def test_each_row_comes_exactly_once_an_epoch(rows, batch_size, chunk_bytes, shuffle, stream):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NumpyOps, "loaders", 3)
        patch.setattr(streaming, "CHUNK_BYTES", chunk_bytes)
        patch.setattr(epoch_runner, "MAX_SYNC_INTERVAL", 5)
        patch.setattr(epoch_runner, "MAX_GRAPH_STEPS", 2)
        for epoch in rows_seen(Counting(rows, batch_size, shuffle, stream)):
            assert (sorted(epoch) if shuffle else epoch) == list(range(rows))


@pytest.mark.parametrize("stream", [False, True])
def test_each_epoch_has_a_new_order_that_mixes_far_rows(stream, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 600)
    first, second = rows_seen(Counting(300, 10, stream=stream))
    assert first != second
    assert np.ptp(first[:50]) > 100


def test_in_order_a_streamed_run_equals_a_resident_one(device, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 400)
    models, losses = [classifier(dropout=0.2), classifier(dropout=0.2)], []
    for model, stream in zip(models, (False, True), strict=True):
        data = DataProvider(X, Y, 8, shuffle=False, stream=stream)
        losses.append(train(model, data, validation=data, device=device)["val_loss"])
    assert_same_weights(*models, 1e-6)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_several_loaders_give_the_same_model_as_one(device, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 4000)
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 200)
    monkeypatch.setattr(NumpyOps, "loaders", 4)
    several, one = classifier(), classifier()
    data = DataProvider(*blobs(500), 8, stream=True)
    train(several, data, device=device)
    monkeypatch.setattr(streaming, "LOADING_BYTES", 1)
    train(one, data, device=device)
    assert_same_weights(several, one)


@pytest.mark.parametrize("split", [False, True])
def test_a_provider_is_never_read_by_two_threads_at_once(split, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 400)
    monkeypatch.setattr(NumpyOps, "loaders", 4)
    inside, company, threads = [], set(), set()

    class Slow(Counting):
        def read(self, start, stop):
            inside.append(start)
            threads.add(threading.get_ident())
            time.sleep(0.001)
            company.add(len(inside))
            inside.pop()
            return super().read(start, stop)

    data = Slow(100, 10, stream=True)
    data, held_out = hold_out(data, 0.3) if split else (data, data)
    train(hn.NeuralNet([LinearRegressionLayer()]), data, SGD(0.0), validation=held_out)
    assert len(threads) > 2
    assert company == {1}


def test_a_provider_may_read_others_from_threads_of_its_own():
    inner = DataProvider(X, Y)
    pool = ThreadPoolExecutor(1)

    class Outer(Counting):
        def read(self, start, stop):
            return pool.submit(read_rows, inner, start, stop).result(timeout=30)[1:]

    model, expected = classifier(), classifier()
    with pool:
        train(model, Outer(len(X), 8))
    train(expected, DataProvider(X, Y, 8))
    assert_same_weights(model, expected)


@pytest.mark.parametrize("stream", [False, True])
def test_what_is_odd_in_the_validation_rows_is_reported_once(stream, caplog):
    held_out = DataProvider({"size": 1000 + X[:, 0]}, Y, stream=stream)
    train(classifier(), DataProvider({"size": X[:, 0]}, Y, stream=stream), validation=held_out)
    assert caplog.text.count("far outside training's range") == 1


def test_rows_that_do_not_fit_are_streamed_unasked(monkeypatch, caplog):
    caplog.set_level("INFO", "hebelnet")
    monkeypatch.setattr(feed, "ALWAYS_RESIDENT_BYTES", 400)
    monkeypatch.setattr(NumpyOps, "free_bytes", lambda self: 1000)
    assert sorted(rows_seen(Counting(100, 10), 1)[0]) == list(range(100))
    assert "streaming" in caplog.text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["sparse", "h5py", "memmap"])
def test_other_kinds_of_array_give_the_same_model(kind, stream, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        if kind == "sparse":
            x, y = pytest.importorskip("scipy.sparse").coo_matrix(X), Y
        elif kind == "h5py":
            x, y = file.create_dataset("x", data=X), file.create_dataset("y", data=Y)
        else:
            np.save(tmp_path / "x.npy", X)
            x, y = np.load(tmp_path / "x.npy", mmap_mode="r"), Y
        model, expected = classifier(), classifier()
        train(model, DataProvider(x, y, 8, stream=stream))
        train(expected, DataProvider(X, Y, 8, stream=stream))
        assert_same_weights(model, expected, 1e-6 * (kind == "sparse"))
        assert model.evaluate(x, y)["confusion"] == expected.evaluate(X, Y)["confusion"]


def test_an_error_in_a_loader_reaches_the_caller_and_ends_all_loaders(device, monkeypatch):
    monkeypatch.setattr(NumpyOps, "loaders", 4)
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 100)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 400)
    x, y = blobs(200)
    x[150, 2] = np.inf
    with pytest.raises(hn.InputError, match=r"x\[150, 2\] is inf"):
        train(classifier(), DataProvider(x, y, 8, stream=True), device=device)
    assert not [t for t in threading.enumerate() if t.name.startswith("hebelnet-loader")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"read": lambda a, b: (X[a : b - 1], X[a:b, 0])}, "gave .* rows when asked for"),
        ({"read": lambda a, b: (X[a:b], X[:, 0][a:b][:-1])}, "has shape"),
        ({"blocks": lambda _: [(0, 9), (9, 18)]}, "cover its 20 rows .* from row 18"),
        ({"blocks": lambda _: [(0, 11), (10, 20)]}, "cover its 20 rows .* from row 11"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"shuffle": "no"}, "shuffle must be"),
    ],
)
def test_a_mistake_in_a_users_provider_is_explained(change, message):
    data = Counting(20, 5)
    vars(data).update(change)
    with pytest.raises(hn.InputError, match=message):
        train(hn.NeuralNet([LinearRegressionLayer()]), data)
