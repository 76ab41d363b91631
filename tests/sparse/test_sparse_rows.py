"""SciPy's matrices and svmlight files: the results of dense rows, from the non-zeros alone."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import hebelnet as hn
from hebelnet.cli import predict
from hebelnet.cli import train as train_command
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider, Preprocessing, hold_out
from hebelnet.layers import (
    BatchNorm,
    Dropout,
    HiddenLayer,
    LinearRegressionLayer,
    MaxoutLayer,
    MultitaskTopLayer,
    ParametricLayer,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD, AdamW, Muon
from hebelnet.sklearn import MLPClassifier
from hebelnet.training import calibrate_rates
from tests.gradients import weights_of
from tests.toys import assert_same_weights, train


def rows(count=70, width=45, seed=0):
    """Of very different lengths: an empty one, a full one, and a column that all others have."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, width)) * (rng.random((count, width)) < 0.1)
    x[:, 1], x[5], x[9] = rng.normal(size=count), 0, rng.normal(size=width) / 3
    return sparse.csr_array(x.astype(np.float32)), (x[:, 1] > 0) + (x[:, 2] > 0).astype(int)


def wide(count=400, width=300_000, seed=0):
    """Ten non-zeros a row, the first of which tells the class."""
    rng = np.random.default_rng(seed)
    y, columns = rng.integers(2, size=count), rng.integers(8, width, (count, 10))
    columns[:, 0] = 4 * y + rng.integers(4, size=count)
    entries = np.ones(columns.size), columns.ravel(), 10 * np.arange(count + 1)
    return sparse.coo_matrix(sparse.csr_matrix(entries, (count, width))).tocsr(), y


X, Y = rows()
FIRST_LAYERS = {
    "hidden": lambda: [HiddenLayer(37, "tanh"), SoftmaxLayer()],
    "wide": lambda: [HiddenLayer(300, dropout=0.2), HiddenLayer(5), SoftmaxLayer()],
    "parametric": lambda: [ParametricLayer(8), SoftmaxLayer()],
    "maxout": lambda: [MaxoutLayer(4), SoftmaxLayer()],
    "softmax": lambda: [SoftmaxLayer()],
    "one output": lambda: [LinearRegressionLayer()],
    "multitask": lambda: [MultitaskTopLayer([SoftmaxLayer(), LinearRegressionLayer()])],
    "needs dense rows": lambda: [BatchNorm(), HiddenLayer(4), SoftmaxLayer()],
}


def trained(x, kind="hidden", optimizer=None, stream=None, **options):
    model = hn.NeuralNet(FIRST_LAYERS[kind]())
    data = DataProvider(x, (Y, Y) if kind == "multitask" else Y, 16, stream=stream)
    train(model, data, optimizer, validation=data, **options)
    return model


@pytest.mark.parametrize("kind", FIRST_LAYERS)
def test_plain_sgd_gives_what_dense_rows_give(kind, device):
    model, dense = trained(X, kind, device=device), trained(X.toarray(), kind)
    assert_same_weights(model, dense, 2e-5)
    expected = dense.activations(X.toarray(), -1)
    for x in X, X.toarray():
        np.testing.assert_allclose(model.activations(x, -1, device=device), expected, atol=1e-4)
    assert model.activations(X[:0], -1, device=device).shape == (0, expected.shape[1])


@pytest.mark.parametrize("optimizer", [SGD(0.1, clip_norm=0.3), Muon(0.01)], ids=["clip", "muon"])
def test_rules_that_take_the_whole_gradient(optimizer, device):
    model = trained(X, "hidden", optimizer, device=device)
    assert_same_weights(model, trained(X.toarray(), "hidden", optimizer), 1e-3)


@pytest.mark.parametrize("kind", ["hidden", "wide", "one output"])
@pytest.mark.parametrize("average", [None, 0.9])
def test_each_back_end_follows_the_reference(kind, average, device):
    options = {"optimizer": AdamW(0.01, weight_decay=0.5, clip_norm=1), "average": average}
    reference = trained(X, kind, precision="fp64", **options)
    assert_same_weights(trained(X, kind, device=device, **options), reference, 2e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "engine"), [("bf16", "graph"), ("tf32", "resident")])
def test_low_precisions_and_both_engines(precision, engine):
    options = {"device": "cuda", "precision": precision, "engine": engine}
    assert_same_weights(model := trained(X, **options), trained(X), 2e-2)
    assert_same_weights(model, trained(X, **options))


def test_a_large_batch_with_a_column_in_every_row(device):
    x, y = rows(6_000, 500)

    def fitted(**options):
        model = hn.NeuralNet([Dropout(0.2), HiddenLayer(20, "tanh"), SoftmaxLayer()])
        train(model, DataProvider(x, y, 5_000), SGD(0.5, 0.9), **options)
        return model

    assert_same_weights(model := fitted(device=device), fitted(precision="fp64"), 1e-4)
    assert_same_weights(model, fitted(device=device))


def test_adam_moves_only_the_rows_of_the_batch_and_by_its_usual_rule(device):
    x = sparse.csr_array(np.array([[1.0, 0, 0], [0, 2, 0], [0, 1, 0]]))
    model = hn.NeuralNet([LinearRegressionLayer(init="zeros")])
    model.build(DataProvider(x, [1.0, -1.0, 0.0]))
    model.layers[0].weights.value[:] = 1
    trainer = hn.Trainer(model, AdamW(0.1, weight_decay=0.5), device, "fp32")
    trainer.step(x[:2], [9.0, -9.0])
    after = model.layers[0].weights.value[:, 0].copy()
    np.testing.assert_allclose(after, [1.05, 0.85, 1], 1e-5)
    trainer.step(x[2:], [-9.0])
    assert (model.layers[0].weights.value[:, 0] != after).tolist() == [False, True, False]


def test_rows_that_only_fill_a_batch_up_move_nothing(device):
    x, y = sparse.eye_array(5, format="csr"), np.arange(5.0)
    model, stepped = (hn.NeuralNet([LinearRegressionLayer()]) for _ in range(2))
    train(model, DataProvider(x, y, 4, shuffle=False), AdamW(0.1), 1, device=device)
    stepped.build(DataProvider(x, y))
    trainer = hn.Trainer(stepped, AdamW(0.1), device, "fp32")
    for part in np.s_[:4], np.s_[4:]:
        trainer.step(x[part], y[part])
    assert_same_weights(model, stepped, 1e-6)


def test_streamed_in_chunks(device, monkeypatch):
    monkeypatch.setattr("hebelnet.training.feed.streaming.CHUNK_BYTES", 2_000)
    monkeypatch.setattr("hebelnet.training.feed.streaming.BLOCK_BYTES", 500)
    models = [hn.NeuralNet(FIRST_LAYERS["hidden"]()) for _ in range(2)]
    for model, stream in zip(models, (True, False), strict=True):
        train(model, DataProvider(X, Y, 16, shuffle=False, stream=stream), epochs=3, device=device)
    assert_same_weights(*models, 1e-6)


def test_a_stack_on_other_rows_for_each_model(device):
    parts = [DataProvider(X[a:b], Y[a:b], 16) for a, b in ((0, 70), (20, 55), (3, 60))]
    stack, alone = ([hn.NeuralNet(FIRST_LAYERS["hidden"](), s) for s in range(3)] for _ in range(2))
    train(stack, parts, AdamW(0.01), device=device)
    for together, model, data in zip(stack, alone, parts, strict=True):
        train(model, data, AdamW(0.01))
        assert_same_weights(together, model, 2e-4)


def test_a_resumed_run_is_exact(device, tmp_path):
    options = {"optimizer": AdamW(0.01), "device": device, "average": 0.9}
    trained(X, epochs=1, out=tmp_path, **options)
    resumed = trained(X, epochs=3, out=tmp_path, resume=True, **options)
    assert_same_weights(resumed, trained(X, epochs=3, **options))


def test_a_trainer_takes_sparse_and_dense_batches_and_goes_on_from_its_file(device, tmp_path):
    def new():
        return hn.Trainer(hn.NeuralNet(FIRST_LAYERS["hidden"]()), SGD(0.1), device, "fp32")

    trainer, dense = new(), new()
    for part in np.s_[:20], np.s_[5:6], np.s_[:70]:
        loss = dense.step(X[part].toarray(), Y[part])
        assert float(trainer.step(X[part], Y[part])) == pytest.approx(float(loss), 1e-4)
    found, expected = trainer.gradients(X, Y), dense.gradients(X.toarray(), Y)
    assert_same_weights(found, expected, 1e-5)
    np.testing.assert_allclose(trainer.outputs(X), dense.outputs(X.toarray()), atol=1e-5)
    trainer.save(tmp_path / "t.h5")
    loaded = hn.Trainer.load(tmp_path / "t.h5", device)
    for each in trainer, loaded:
        each.step(X.toarray(), Y)
        each.step(X, Y)
    assert_same_weights(trainer.model, loaded.model)
    np.testing.assert_array_equal(loaded.predict(X), trainer.model.predict(X))


def test_an_ensemble_in_a_trainer(device):
    models = [hn.Ensemble(hn.NeuralNet(FIRST_LAYERS["hidden"]()), 2) for _ in range(2)]
    for model, x in zip(models, (X, X.toarray()), strict=True):
        hn.Trainer(model, SGD(0.1), device, "fp32").step(x, Y)
    assert_same_weights(*models, 1e-5)


def test_the_tools_for_gradients():
    model = hn.NeuralNet([Dropout(0.3), HiddenLayer(5, "tanh", init="data"), SoftmaxLayer()])
    assert max(hn.check_gradients(model, X, Y).values()) < 1e-5
    model, dense = trained(X), X.toarray()
    np.testing.assert_allclose(
        model.input_gradients(X, Y), model.input_gradients(dense, Y), 0, 1e-6
    )
    rates = [calibrate_rates(model, DataProvider(x, Y)) for x in (X, dense)]
    assert rates[0] == pytest.approx(rates[1])


@pytest.mark.parametrize("form", ["coo", "csc", "lil", "dok", "bsr", "ints", "twice"])
def test_any_form_of_matrix(form):
    x = sparse.csr_matrix(np.round(X.toarray() * 2))
    if form == "twice":  # each cell as two entries, from the last column to the first
        halves = np.repeat(x.data / 2, 2), np.repeat(x.indices, 2), 2 * x.indptr
        given = sparse.csr_matrix(halves, x.shape)
    else:
        given = x.astype(np.int8) if form == "ints" else x.asformat(form)
    assert_same_weights(trained(given, optimizer=AdamW()), trained(x, optimizer=AdamW()))
    assert form != "twice" or given.nnz == 2 * x.nnz


def test_bad_matrices_are_refused_by_name():
    model, gap, stray = trained(X), X.copy(), X.copy()
    gap.data[gap.indptr[7]], stray.indices[0] = np.nan, 45
    for x, message in (
        (gap, r"finite, but x\[7, \d+\] is nan"),
        (stray, "entries outside its 45 columns"),
        (X[:, :9], "has 9 columns, but the model takes 45"),
        (X.astype(complex), "real numbers"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(x)


def test_scaled_rows_are_made_dense_in_blocks():
    models = [
        hn.NeuralNet([SoftmaxLayer()], preprocessing=Preprocessing("standard")) for _ in range(2)
    ]
    for model, x in zip(models, (X, X.toarray()), strict=True):
        train(model, DataProvider(x, Y), AdamW())
    assert_same_weights(*models)
    assert models[0].importances(X, Y) == models[1].importances(X.toarray(), Y)


def test_no_batch_of_wide_rows_is_ever_dense():
    x, y = wide()
    model = hn.NeuralNet([Dropout(0.1), HiddenLayer(4), SoftmaxLayer()])
    data, validation = hold_out(DataProvider(x, y, 64), 0.2)
    tracemalloc.start()
    train(model, data, AdamW(0.05), 10, validation=validation)
    scores, peak = model.evaluate(*wide(seed=1)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["error"] < 0.02
    assert peak < 64 * 4 * x.shape[1]
    with pytest.raises(InputError, match="sparse rows of over 2,048 columns"):
        model.importances(x, y)


def test_the_estimators_on_wide_rows():
    x, y = wide(width=5_000)
    for options in {}, {"preset": "balanced", "max_iter": 10}, {"hidden_layer_sizes": 8}:
        assert MLPClassifier(random_state=0, **options).fit(x, y).score(*wide(400, 5_000, 1)) > 0.9
    online = MLPClassifier(random_state=0).partial_fit(x, y, classes=[0, 1])
    before = weights_of(online.model_)["0.weights"].copy()
    moved = (weights_of(online.partial_fit(x[:1], y[:1]).model_)["0.weights"] != before).any(axis=1)
    assert set(np.flatnonzero(moved)) == set(x[0].indices)


@pytest.mark.parametrize("name", ["a.svm", "a.libsvm", "a.npz"])
def test_files_give_what_the_matrix_gives(name, tmp_path):
    if name == "a.npz":
        sparse.save_npz(tmp_path / name, X)
        np.save(tmp_path / "y.npy", Y)
        data = FileProvider((tmp_path / name, tmp_path / "y.npy"), batch_size=16)
    else:
        dump_svmlight_file(X, Y, str(tmp_path / name), comment="with a comment")
        data = FileProvider(tmp_path / name, batch_size=16)
    train(model := hn.NeuralNet(FIRST_LAYERS["hidden"]()), data, validation=data)
    assert_same_weights(model, trained(X), 1e-6)


def test_a_later_file_may_end_at_another_column(tmp_path):
    model = trained(X)
    for line, row in ("1 2:3\n", {2: 3}), ("\ufeff1 2:3 44:1 45:7 900:2\r\n", {2: 3, 44: 1}):
        (path := tmp_path / "new.svm").write_bytes(line.encode())
        expected = model.predict_proba([[row.get(i, 0) for i in range(45)]])
        np.testing.assert_allclose(model.predict_proba(FileProvider(path)), expected, 1e-5)


@pytest.mark.parametrize("text", ["1 2:x\n", "1 5:1 2:1\n", "1,2 3:1\n", "# nothing\n"])
def test_a_bad_svmlight_file_is_named(text, tmp_path):
    (path := tmp_path / "bad.svm").write_text(text)
    with pytest.raises(InputError, match=r"bad\.svm"):
        FileProvider(path)


def test_from_a_config_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in ("train", 0), ("test", 1):
        dump_svmlight_file(*wide(600, 20_000, seed), f"{name}.svm", zero_based=False)
    (tmp_path / "c.yaml").write_text("data: {train: train.svm, test: test.svm}")
    assert train_command.main(["c.yaml", "--out", "run", "--device", "cpu"]) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["error"] < 0.05
    assert (tmp_path / "run/report.html").exists()
    assert predict.main(["run/best.h5", "test.svm", "-o", "out.csv"]) == 0
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 601


def test_wide_rows_that_a_layer_needs_dense_draw_a_warning(caplog):
    x, y = wide(40, 3_000)
    hn.NeuralNet([HiddenLayer(4), SoftmaxLayer()]).build(DataProvider(x, y))
    assert not caplog.text
    train(hn.NeuralNet([BatchNorm(), SoftmaxLayer()]), DataProvider(x, y))
    assert "the sparse rows are made dense" in caplog.text


def test_the_activations_of_a_first_dropout_layer():
    train(model := hn.NeuralNet([Dropout(0.2), SoftmaxLayer()]), DataProvider(X, Y))
    np.testing.assert_array_equal(model.activations(X, 0), X.toarray())


def test_a_streamed_provider_whose_rows_change_is_refused():
    class Thinning(DataProvider):
        def read(self, start, stop):
            x, *rest = super().read(start, stop)
            return sparse.csr_array(x.toarray() * (rng.random(x.shape) < 0.5)), *rest

    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="must give the same on every call"):
        train(hn.NeuralNet([SoftmaxLayer()]), Thinning(X, Y, stream=True))


def test_a_column_of_sparse_rows_can_be_the_time():
    x = np.column_stack([np.arange(50) % 2, np.random.default_rng(0).permutation(50)])
    _, latest = hold_out(DataProvider(sparse.csr_array(x), x[:, 1]), 0.2, time=1)
    (times,) = latest.read_targets(0, len(latest)).values()
    assert sorted(times) == [*range(40, 50)]


def test_a_truth_value_that_is_stored_twice_counts_once():
    x = sparse.csr_array(([True, True, True], [0, 0, 1], [0, 2, 3]), (2, 2))
    model = hn.NeuralNet([SoftmaxLayer(init="he")])
    model.build(DataProvider(np.eye(2), [0, 1]))
    np.testing.assert_allclose(model.predict_proba(x), model.predict_proba(np.eye(2)), rtol=1e-5)


def test_max_abs_keeps_rows_sparse_and_gives_what_dense_rows_would(tmp_path):
    x, y = rows()
    x = sparse.csr_array(x.multiply(np.logspace(-6, 6, 45) * (np.arange(45) != 7)))
    layers = [HiddenLayer(5), SoftmaxLayer()]
    models = [hn.NeuralNet(layers, preprocessing=Preprocessing("max_abs")) for _ in range(2)]
    for model, given in zip(models, (x, x.toarray()), strict=True):
        train(model, DataProvider(given, y, 16), SGD(0.1))
    assert_same_weights(*models, 1e-4)
    models[0].save(tmp_path / "model.h5")
    encoded = hn.load(tmp_path / "model.h5").preprocessing.encode(x).matrix
    assert abs(encoded.toarray()).max(axis=0) == pytest.approx(1.0 * (np.arange(45) != 7))
    assert models[0].predict_proba(x) == pytest.approx(models[0].predict_proba(x.toarray()), 1e-4)


@pytest.mark.parametrize(("factor", "amount"), [(1, 5e4), (1e-3, 0), (1, 0)])
def test_the_estimators_scale_wide_rows_that_need_it(factor, amount):
    x, y = wide(1500, 3000)
    amounts = amount * np.random.default_rng(0).random((1500, 1))
    x = sparse.hstack([x * factor, amounts]).tocsr()
    estimator = MLPClassifier((8,), max_iter=10, random_state=0).fit(x[:1000], y[:1000])
    assert estimator.score(x[1000:], y[1000:]) > 0.9
    assert (estimator.model_.preprocessing.scale == "none") == (factor == 1 and not amount)


def test_one_long_text_does_not_change_the_scale_of_counts():
    x, y = wide(200, 3000)
    x.data[:10] *= 500
    assert MLPClassifier((), max_iter=1).fit(x, y).model_.preprocessing.scale == "none"


def test_columns_that_the_first_rows_lack_are_scaled_like_the_others():
    x, y = wide(200, 3000)
    x.data[:] = 1000
    model = MLPClassifier(()).partial_fit(x[:50], y[:50], classes=[0, 1]).model_
    assert model.preprocessing.encode(x[50:]).matrix.data.mean() == pytest.approx(1, abs=0.05)
