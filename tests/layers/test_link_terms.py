"""Offsets and monotone constraints hold whatever the weights, also when saved or exported."""

import copy

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import (
    HiddenLayer,
    LinearRegressionLayer,
    LogisticLayer,
    PiecewiseLinearEmbedding,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD, AdamW, Cosine
from tests.backends.cuda.paper import PaperGpu, compile_all, train_on_paper
from tests.gradients import check_matches_cpu
from tests.toys import train

RNG = np.random.default_rng(0)
TABLE = {
    "age": np.where(RNG.random(400) < 0.1, np.nan, RNG.uniform(18, 80, 400)),
    "power": RNG.lognormal(0, 3, 400),  # whose tail gets a second copy
    "free": RNG.normal(size=400),
    "town": [f"town {i % 20}" for i in range(400)],
    "years": RNG.uniform(0.1, 1, 400),
}
COUNTS = RNG.poisson(TABLE["years"] * 2)
BOTH = {"offset": "years", "monotone": {"age": "increasing", "power": "decreasing"}}


def wild(head, y=COUNTS, x=TABLE, **options):
    layers = [PiecewiseLinearEmbedding(4), HiddenLayer(6, "tanh"), head]
    model = hn.NeuralNet(layers, preprocessing=Preprocessing(**{"scale": "robust"} | options))
    model.build(DataProvider(x, y))
    for p in (p for p in model.parameters().values() if not p.frozen):
        p.value = (p.value + RNG.normal(0, 0.3, p.value.shape)).astype(np.float32)
    return model


def answer(model, x):
    return model.predict_proba(x)[:, 1] if model.head.class_labels() else model.predict(x)


@pytest.mark.parametrize(
    ("head", "y"),
    [
        (SoftmaxLayer, COUNTS > 0),
        (LogisticLayer, COUNTS > 0),
        (lambda: LinearRegressionLayer("gaussian"), COUNTS),
        (lambda: LinearRegressionLayer("tweedie"), COUNTS),
        (lambda: LinearRegressionLayer("quantile", quantile=[0.1, 0.9]), COUNTS),
    ],
)
def test_any_weights_are_monotone_far_beyond_the_training_rows(head, y):
    model = hn.Ensemble([wild(head(), y, monotone=BOTH["monotone"]) for _ in range(2)])
    for column, sign in ("age", 1), ("power", -1):
        grid = [-1e9, 0, 0.1, 1, 20, 35, 50, 65, 79, 1e3, 1e9]
        steps = sign * np.diff(
            [answer(model, TABLE | {column: np.full(400, v)}) for v in grid], axis=0
        )
        assert steps.min() >= 0
        assert steps.max() > 0


def test_the_prediction_is_the_offset_times_a_rate_and_survives_saving_and_export(tmp_path):
    model = wild(LinearRegressionLayer("poisson"), **BOTH)
    rate = model.predict(TABLE | {"years": np.ones(400)})
    np.testing.assert_allclose(expected := model.predict(TABLE), rate * TABLE["years"], 1e-5)
    assert model.predict(TABLE | {"years": np.zeros(400)}).max() < 1e-9
    assert model.activations(TABLE, 1).shape == (400, 6)
    assert "link.heights" in str(model)
    model.save(tmp_path / "m.h5")
    np.testing.assert_array_equal(hn.load(tmp_path / "m.h5").predict(TABLE), expected)

    runtime = pytest.importorskip("onnxruntime")
    from hebelnet.export import write_onnx

    x = np.column_stack([TABLE["free"], TABLE["years"], TABLE["power"]])
    plain = wild(
        LinearRegressionLayer("gamma"),
        COUNTS + 1,
        x,
        scale="none",
        offset=1,
        monotone={0: "increasing"},
    )
    for each, rows, named in (model, TABLE, TABLE), (plain, x, {"x": x}):
        takes, _ = write_onnx(tmp_path / "m.onnx", each)
        feed = {name: np.array(named[name], dtype) for name, (dtype, _) in takes.items()}
        (found,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, feed)
        np.testing.assert_allclose(found, each.predict(rows), 2e-4)


def test_the_gradients_by_the_weights_and_by_the_inputs():
    model = wild(LinearRegressionLayer("tweedie"), **BOTH)
    assert max(hn.check_gradients(model, TABLE, COUNTS).values()) < 1e-5
    found = model.input_gradients(TABLE, output=0)
    for column, step in ("age", 0.02), ("years", 1e-3), ("free", 1e-3):
        up, down = (
            np.log(model.predict(TABLE | {column: TABLE[column] + s})) for s in (step, -step)
        )
        assert np.mean(np.isclose(found[column], (up - down) / (2 * step), 0.02, 1e-3)) > 0.95


def test_it_learns_an_interaction_of_constrained_and_free_columns():
    x = RNG.uniform(size=(2000, 3))
    y = x[:, 0] * x[:, 1] + 2 * x[:, 0] * (x[:, 2] > 0.5)
    rising = Preprocessing("standard", monotone={0: "increasing", 1: "increasing"})
    model = hn.NeuralNet([HiddenLayer(32), LinearRegressionLayer()], preprocessing=rising)
    train(model, DataProvider(x, y), AdamW(Cosine(0.05)), 30)
    assert model.evaluate(x, y)["r2"] > 0.97


def test_a_trainer_steps_as_train_does():
    one, data = (
        wild(LinearRegressionLayer("poisson"), **BOTH),
        DataProvider(TABLE, COUNTS, 400, shuffle=False),
    )
    other = copy.deepcopy(one)
    train(one, data, SGD(0.01), 1)
    hn.Trainer(other, SGD(0.01), "cpu", "fp32").step(TABLE, COUNTS)
    np.testing.assert_allclose(one.predict(TABLE), other.predict(TABLE), 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("loss", ["tweedie", "gamma"])
def test_the_gpu_agrees(loss):
    layers = [HiddenLayer(8, "tanh"), LinearRegressionLayer(loss)]
    check_matches_cpu(
        layers,
        DataProvider(TABLE, COUNTS + 1, 64),
        SGD(0.01),
        preprocessing=Preprocessing("robust", **BOTH),
    )


@pytest.mark.parametrize(
    ("head", "changes", "options", "message"),
    [
        (LinearRegressionLayer(), {}, {"offset": "years"}, "log link"),
        (SoftmaxLayer(), {}, {"offset": "years"}, "log link"),
        (SoftmaxLayer(), {}, {"monotone": {"age": "increasing"}}, "has two classes"),
        (LinearRegressionLayer(), {}, {"monotone": {"town": "increasing"}}, "column of numbers"),
        (LinearRegressionLayer(), {}, {"monotone": {"aeg": "increasing"}}, "did you mean 'age'"),
        (LinearRegressionLayer(), {}, {"monotone": {"age": 1}}, "increasing"),
        (LinearRegressionLayer("poisson"), {}, {"offset": "age"}, "row .* is missing"),
        (LinearRegressionLayer("poisson"), {}, {"offset": "free"}, "must be 0 or more"),
        (
            LinearRegressionLayer("poisson"),
            {"years": np.arange(400) % 2},
            BOTH,
            "offset 'years' is 0",
        ),
    ],
)
def test_what_cannot_hold_is_refused(head, changes, options, message):
    with pytest.raises(InputError, match=message):
        wild(head, x=TABLE | changes, **options)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_the_kernels_of_the_terms_and_of_three_losses_compile(monkeypatch, precision):
    gpu, both = PaperGpu(90), Preprocessing(offset=0, monotone={1: "increasing", 2: "decreasing"})
    for loss, options, encoder in [
        ("tweedie", {}, both),
        ("gamma", {}, None),
        ("quantile", {"quantile": [0.1, 0.9]}, None),
    ]:
        layers = [HiddenLayer(8), LinearRegressionLayer(loss, **options)]
        train_on_paper(
            gpu, monkeypatch, layers, 1 + np.arange(8), AdamW(), precision, preprocessing=encoder
        )
    compile_all(gpu)


def test_the_offset_cannot_be_the_weights_too():
    x = {"age": np.arange(20.0), "years": np.linspace(1, 2, 20)}
    model = hn.NeuralNet(
        [LinearRegressionLayer("poisson")], preprocessing=Preprocessing(offset="years")
    )
    with pytest.raises(hn.InputError, match="not dropped, a target, the weights"):
        model.build(DataProvider(x, np.arange(20) % 3, weights="years"))
