"""Every kernel variant compiles. NVRTC needs no GPU, so this runs anywhere."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.backends import devices
from hebelnet.backends.cuda import tiles
from hebelnet.backends.cuda.ops import CudaOps
from hebelnet.data import DataProvider
from hebelnet.layers import (
    Dropout,
    HiddenLayer,
    LinearRegressionLayer,
    LogisticLayer,
    MultitaskTopLayer,
    SoftmaxLayer,
)
from hebelnet.layers.activations import ACTIVATIONS
from hebelnet.optimizers import SGD, AdamW

PRECISIONS = ("fp32", "tf32", "bf16")


class PaperGpu:
    """Stands in for a GPU, and only writes down what is launched."""

    index, processors, shared_bytes, cache_bytes = 0, 132, 115_712, 50 << 20
    most_shared_bytes = 232_448
    active = contextlib.nullcontext
    empty, array = staticmethod(np.zeros), staticmethod(np.ascontiguousarray)

    def __init__(self, capability):
        self.capability, self.launches = capability, []
        self.cublas = SimpleNamespace(multiply=lambda *_: None)
        self.is_hopper = self.has_clusters = capability == 90

    def tensor_map(self, *_):
        return bytes(128)

    def address(self, x):
        return x.ctypes.data

    def clear(self, x):
        x[...] = 0

    def copy(self, out, values):
        out[...] = values

    def to_host(self, x):
        return x + 1e-6  # as if some rows had been counted

    def launch(self, launches):
        self.launches += launches

    def free_bytes(self):
        return 1 << 36

    def blocks_at_once(self, launch):
        return {2: 132, 4: 120, 8: 120}[launch.cluster]

    def recorded(self):
        return len(self.launches)

    def record(self, work):
        return work


def train_on_paper(gpu, monkeypatch, layers, y, optimizer, precision, batch_size=8, **options):
    cuda = SimpleNamespace(CudaOps=CudaOps, Gpu=lambda _: gpu, device_name=str)
    monkeypatch.setattr(devices, "load_cuda", lambda: cuda)
    monkeypatch.setattr(devices, "driver", lambda: devices.Driver(1, 13))
    data = DataProvider(np.ones((8, 5)), y, batch_size)
    hn.train(
        hn.NeuralNet(layers), data, optimizer, 1, device="cuda", precision=precision, **options
    )


def compile_all(gpu):
    pytest.importorskip("cuda.bindings.nvrtc")
    from hebelnet.backends.cuda.compiler import compile_source

    sources = {launch.source for launch in gpu.launches}
    assert sources
    with ThreadPoolExecutor(2) as pool:
        for cubin in pool.map(compile_source, sources, itertools.repeat(gpu.capability)):
            assert cubin.startswith(b"\x7fELF")


def test_a_step_is_two_launches_for_each_layer(monkeypatch):
    def launches(batch_size):
        gpu = PaperGpu(90)
        layers = [HiddenLayer(9, dropout=0.1), HiddenLayer(7), SoftmaxLayer()]
        train_on_paper(
            gpu, monkeypatch, layers, np.arange(8) % 3, AdamW(), "bf16", batch_size, engine="graph"
        )
        return len(gpu.launches)

    assert launches(batch_size=2) - launches(batch_size=4) == 2 * 6


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_every_tile_precision_and_layout_compiles(capability, monkeypatch):
    gpu = PaperGpu(capability)
    shallow_and_deep = [np.zeros((1, 16, n), np.float32) for n in (16, 8192)]
    variants = list(itertools.product(tiles.WARP_TILES, PRECISIONS))
    if capability == 90:
        variants += [(tile, "bf16") for tile in tiles.GROUP_TILES]
        splits = itertools.cycle(tiles.SPLITS)
        variants += [(tile._replace(split=next(splits)), own) for tile, own in variants]
    for (tile, precision), x in itertools.product(variants, shallow_and_deep):
        monkeypatch.setattr(tiles, "choose", lambda *_, tile=tile: tile)
        ops = CudaOps(gpu, precision)
        with ops.deferred():
            for a, b in itertools.product((x, x.mT.copy().mT), (x.mT, x.mT.copy())):
                ops.dot(a, b)
    compile_all(gpu)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [75, 80, 90])
def test_every_formula_and_job_compiles(capability, monkeypatch):
    gpu, y = PaperGpu(capability), np.arange(8) % 2
    losses = "squared", "absolute", "huber", "quantile", "poisson", "gaussian"
    heads = [SoftmaxLayer(), LogisticLayer(), *map(LinearRegressionLayer, losses)]
    hidden = [HiddenLayer(8, activation, dropout=0.1) for activation in ACTIVATIONS]
    penalised = HiddenLayer(8, l1=0.1, l2=0.1, max_norm=1, rate_multiplier=2)
    for layers, targets, optimizer, precision in [
        ([Dropout(0.1), *hidden, SoftmaxLayer()], y, SGD(0.1, 0.9, nesterov=True), "bf16"),
        ([MultitaskTopLayer(heads)], (y,) * len(heads), SGD(0.1), "tf32"),
        ([penalised, LogisticLayer()], y, AdamW(), "fp32"),
        ([SoftmaxLayer(classes=range(200))], y, SGD(0.1, 0.9, clip_norm=1), "bf16"),
    ]:
        train_on_paper(gpu, monkeypatch, layers, targets, optimizer, precision)
    ops = CudaOps(gpu, "fp32")
    ops.add_rows(ops.empty((1, 4, 8)), ops.empty((1, 4, 1)), 3)
    ops.map(np.tanh, ops.empty((1, 2048, 1024)))
    compile_all(gpu)
