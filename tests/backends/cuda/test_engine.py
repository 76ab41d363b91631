"""Whole runs on the GPU against NumPy."""

import gc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import hebelnet as hn
from hebelnet.activations import ACTIVATIONS
from hebelnet.backends.devices import load_cuda
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import (
    Dropout,
    HiddenLayer,
    Layer,
    LinearRegressionLayer,
    LogisticLayer,
    Parameter,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD, AdamW, Cosine, Linear
from tests.gradients import check_matches_cpu, weights_of

pytestmark = pytest.mark.gpu
TOLERANCE = {"fp32": 2e-4, "tf32": 1e-2, "bf16": 6e-2}
awkward = st.sampled_from([1, 2, 3, 7, 16, 31, 32, 67, 131, 257])


@pytest.fixture(params=["graph", "resident"], scope="module")
def engine(request):
    if request.param == "resident" and not load_cuda().Gpu(0).has_clusters:
        pytest.skip("needs a GPU with clusters")
    return request.param


def rows(count, width, batch_size, head="softmax", outputs=3):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, width))
    z = x @ rng.standard_normal((width, outputs))
    y = {"softmax": z.argmax(axis=1), "logistic": z > 0, "regression": z}[head]
    return DataProvider(x, y, batch_size, weights=rng.uniform(0.5, 2, count))


def output_layer(head, outputs):
    if head == "softmax":
        return SoftmaxLayer(classes=range(outputs), label_smoothing=0.1)
    return LogisticLayer(classes=[False, True]) if head == "logistic" else LinearRegressionLayer()


@settings(max_examples=12)
@given(
    widths=st.lists(awkward, min_size=1, max_size=3),
    outputs=awkward,
    batch_size=awkward,
    head=st.sampled_from(["softmax", "logistic", "regression"]),
    precision=st.sampled_from(list(TOLERANCE)),
    optimizer=st.sampled_from([SGD(0.01), SGD(0.003, 0.9, True), AdamW(1e-3, eps=1e-2)]),
)
@example([32, 32, 32], 32, 32, "softmax", "bf16", SGD(0.003, 0.9, True))
@example([1, 1], 1, 1, "regression", "fp32", SGD(0.01))
def test_any_shape_trains_as_on_the_cpu(
    engine, widths, outputs, batch_size, head, precision, optimizer
):
    outputs = max(outputs, 2 * (head == "softmax"))
    layers = [HiddenLayer(width, "tanh", dropout=0.25) for width in widths[1:]]
    data = rows(2 * batch_size + 3, widths[0], batch_size, head, outputs)
    layers.append(output_layer(head, outputs))
    check_matches_cpu(layers, data, optimizer, 2, precision, TOLERANCE[precision], engine)


def everything():
    hidden = HiddenLayer(19, "gelu", Linear(0.3, 0), l1=1e-3, l2=1e-2, max_norm=0.9)
    frozen = HiddenLayer(11, "silu", frozen=True)
    return [Dropout(0.1), hidden, frozen, SoftmaxLayer(rate_multiplier=(0.5, 2))]


@pytest.mark.parametrize("precision", TOLERANCE)
def test_every_option_of_the_update(precision, engine):
    optimizer = SGD(Cosine(0.1, 0.2), Linear(0.5, 0.9), weight_decay=0.01, clip_norm=0.5)
    data = rows(150, 9, 4)  # more steps than one graph holds
    check_matches_cpu(everything(), data, optimizer, 2, precision, TOLERANCE[precision], engine)


@pytest.mark.parametrize(
    ("widths", "batch_size"), [((54, 256, 256), 256), ((784, 2000), 100), ((300, 700, 90), 1000)]
)
@pytest.mark.parametrize("precision", TOLERANCE)
def test_nets_that_fill_the_card(widths, batch_size, precision, engine):
    layers = [*(HiddenLayer(width, "tanh", 0.1) for width in widths[1:]), SoftmaxLayer()]
    data = rows(5 * batch_size + 7, widths[0], batch_size)
    check_matches_cpu(layers, data, SGD(0.01, 0.9), 2, precision, TOLERANCE[precision], engine)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("batch_size", [67, 2053])
def test_a_net_larger_than_the_cache(batch_size, precision):
    layers = [HiddenLayer(2111, "tanh", 0.1), HiddenLayer(2203, "tanh"), SoftmaxLayer()]
    data = rows(2 * batch_size, 1009, batch_size)
    check_matches_cpu(layers, data, SGD(0.01, 0.9), 1, precision, TOLERANCE[precision])


def test_every_activation_in_one_net(engine):
    layers = [*(HiddenLayer(21, name, 0.1) for name in ACTIVATIONS), LinearRegressionLayer("huber")]
    check_matches_cpu(layers, rows(90, 5, 40, "regression"), SGD(0.01, 0.9), engine=engine)


@pytest.mark.parametrize("size", [3, 40, 131])
def test_a_stack_trains_as_its_members_do_on_the_cpu(size, engine):
    def trained(members, **options):
        nets = [
            hn.NeuralNet([HiddenLayer(70, "tanh", m % 40 / 99), SoftmaxLayer()], m) for m in members
        ]
        data = [rows(150 + 9 * m, 11, 48) for m in members]
        hn.train(nets, data, [SGD(0.01 * (1 + m % 3), 0.9) for m in members], 2, **options)
        return map(weights_of, nets)

    on_gpu = list(trained(range(size), device="cuda", precision="fp32", engine=engine))
    for m in 0, size - 1:
        for name, expected in next(trained([m], device="cpu")).items():
            np.testing.assert_allclose(on_gpu[m][name], expected, atol=1e-5)


def test_older_cards_use_cublas(monkeypatch):
    class Older(load_cuda().CudaOps):
        def __init__(self, gpu, precision, engine="auto"):
            super().__init__(gpu, "fp32")
            self.products.has_mma = gpu.overlaps = gpu.has_clusters = False

    monkeypatch.setattr(load_cuda(), "CudaOps", Older)
    for head, outputs in ("softmax", 3), ("regression", 1):
        layers = [HiddenLayer(13, "tanh", 0.2), output_layer(head, outputs)]
        check_matches_cpu(layers, rows(33, 5, 8, head, outputs), SGD(0.05, 0.9), tolerance=2e-4)


def fit(layers=None, engine="auto"):
    model = hn.NeuralNet(layers or [HiddenLayer(300, dropout=0.2), SoftmaxLayer()])
    data = rows(3000, 50, 64)
    hn.train(
        model, data, AdamW(), 2, validation=data, device="cuda", precision="bf16", engine=engine
    )
    return model


def test_runs_repeat_bit_for_bit(engine):
    np.testing.assert_equal(weights_of(fit(engine=engine)), weights_of(fit(engine=engine)))


def test_memory_stays_flat():
    import cupy

    sizes = []
    gc.disable()
    try:
        for _ in range(20):
            fit()
            sizes.append(cupy.get_default_memory_pool().total_bytes())
    finally:
        gc.enable()
    assert sizes[-1] == sizes[4]


class Mixer(Layer):
    """y = tanh(x) W, in ordinary array code."""

    def build(self, n_in):
        self.w = Parameter(np.eye(n_in))
        return n_in

    def feed_forward(self, x, ctx):
        t = np.tanh(x) * (ctx.uniform(x.shape) < 0.9)
        return ctx.ops.dot(t, self.w.value), t

    def backprop(self, df_output, t, ctx):
        df_t = ctx.ops.dot(df_output, self.w.value.mT)
        return df_t * (1 - t * t) * (t != 0), {self.w: ctx.ops.dot(t.mT, df_output)}


class Uncapturable(Mixer):
    def feed_forward(self, x, ctx):
        return x @ self.w.value, x


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_array_code_runs_inside_the_graph(precision):
    layers = [HiddenLayer(13, "tanh"), Mixer(), SoftmaxLayer()]
    check_matches_cpu(layers, rows(90, 5, 8), SGD(0.05, 0.9), 2, precision, TOLERANCE[precision])


def test_array_code_cannot_be_forced_to_be_resident():
    with pytest.raises(hn.InputError, match="its own array code"):
        fit([Mixer(), SoftmaxLayer()], engine="resident")


def test_what_a_graph_cannot_hold_is_named():
    with pytest.raises(hn.InputError, match=r"ctx\.ops\.dot"):
        fit(layers=[Uncapturable(), SoftmaxLayer()])
    assert fit().steps_trained > 0


def test_a_model_too_large_for_the_card_is_refused():
    model = hn.NeuralNet([HiddenLayer(1 << 19), SoftmaxLayer()])
    with pytest.raises(hn.InputError, match="too large for cuda:0"):
        hn.train(model, rows(1 << 19, 1, 1 << 19), SGD(), device="cuda")


@pytest.mark.parametrize(("size", "average"), [(1, None), (1, 0.9), (3, 0.9)])
def test_recordings_whose_kernels_are_missing_give_the_same_run(size, average, monkeypatch):
    def table_run():
        layers = [HiddenLayer(40, "tanh", 0.2), SoftmaxLayer()]
        model, data = (
            hn.NeuralNet(layers, preprocessing=Preprocessing("standard")),
            rows(700, 9, 16),
        )
        model = model if size == 1 else hn.Ensemble(model, size)
        hn.train(model, data, AdamW(), 2, validation=data, average=average, device="cuda")
        return weights_of(model), model.predict_proba(np.ones((3, 9)), device="cuda")

    table_run()
    expected = table_run()
    monkeypatch.setattr("hebelnet.backends.cuda.runtime.launching.are_ready", lambda *_: False)
    np.testing.assert_equal(table_run(), expected)


@pytest.mark.parametrize("precision", TOLERANCE)
def test_kernels_for_any_size(precision, monkeypatch):
    monkeypatch.setattr("hebelnet.training.setup._is_short_run_on_table", lambda *_: True)
    data = rows(1500, 700, 40)
    check_matches_cpu(everything(), data, SGD(0.01), 1, precision, TOLERANCE[precision], "graph")
