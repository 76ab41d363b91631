"""Every kernel variant compiles. NVRTC needs no GPU, so this runs anywhere."""

import itertools
import struct

import numpy as np
import pytest
from scipy import sparse

import hebelnet as hn
from hebelnet.activations import ACTIVATIONS
from hebelnet.backends import Product
from hebelnet.backends.cuda.codegen.launches import Launch, on_streams
from hebelnet.backends.cuda.ops import CudaOps
from hebelnet.backends.cuda.schedule import tiles
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import (
    BatchNorm,
    Dropout,
    HiddenLayer,
    LinearRegressionLayer,
    LogisticLayer,
    MultitaskTopLayer,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD, AdamW
from tests.backends.cuda.paper import PaperGpu, compile_all, prefer, train_on_paper, use_paper

PRECISIONS = ("fp32", "tf32", "bf16")


def test_a_step_is_two_launches_for_each_layer(monkeypatch):
    def launches(batch_size):
        gpu = PaperGpu(90)
        layers = [HiddenLayer(9, dropout=0.1), HiddenLayer(7), SoftmaxLayer()]
        train_on_paper(
            gpu, monkeypatch, layers, np.arange(8) % 3, AdamW(), "tf32", batch_size, engine="graph"
        )
        return len(gpu.launches)

    assert launches(batch_size=2) - launches(batch_size=4) == 2 * 6


@pytest.mark.parametrize(("size", "shares"), [(1, [1]), (3, [3]), (131, [65, 66])])
def test_a_large_stack_runs_as_two_halves(size, shares):
    launch = Launch("", bytes(64), blocks=4 * size, shared_bytes=0, models=size)
    streams = on_streams([launch], steps=2, size=size, processors=132)
    assert [[own.blocks // 4 for own in stream] for stream in streams] == [[n, n] for n in shares]
    assert struct.unpack_from("ii", streams[-1][1].data) == (1, size - shares[-1])


@pytest.mark.parametrize(
    ("tile", "precision", "layouts"),
    [
        *((tile, "bf16", 4) for tile in tiles.WGMMA_TILES),
        *((tile, "tf32", 2) for tile in tiles.WGMMA_TILES),
        *((tile, "tf32", 1) for tile in tiles.TRANSPOSED_TILES),
    ],
    ids=str,
)
def test_a_wgmma_tile_is_on_offer_in_its_layouts(tile, precision, layouts, monkeypatch):
    """Otherwise `prefer` would fall back on another, and the tile's tests would pass without it."""
    prefer(tile, monkeypatch)
    gpu, x = PaperGpu(90), np.zeros((1, 16, 1024), np.float32)
    for a, b in itertools.product((x, x.mT.copy().mT), (x.mT, x.mT.copy())):
        CudaOps(gpu, precision).dot(a, b)
    wanted = f"Tile<{', '.join(str(int(n)) for n in tile[:4])}, "
    sources = [own.source for own in gpu.launches if "Wgmma" in own.source]
    assert sum(wanted in s and f", {tile.transposed:d}>, Layout" in s for s in sources) == layouts


def test_a_formula_writes_over_the_product_that_cublas_stored():
    gpu, stored = PaperGpu(90), []
    gpu.multiply = lambda a, b, z, precision: stored.append(z.address)
    x = np.zeros((1, 1024, 2048), np.float32)
    assert [gpu.address(CudaOps(gpu, "tf32").map(np.tanh, Product(x, x.mT)))] == stored


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_every_tile_precision_and_layout_compiles(capability, monkeypatch):
    gpu = PaperGpu(capability)
    shallow_and_deep = [np.zeros((1, 16, n), np.float32) for n in (16, 8192)]
    variants = list(itertools.product(tiles.MMA_SYNC_TILES, PRECISIONS))
    if capability == 90:
        variants += itertools.product(tiles.WGMMA_TILES, ("tf32", "bf16"))
        variants += [(tile, "tf32") for tile in tiles.TRANSPOSED_TILES]
        splits = itertools.cycle(tiles.SPLIT_KS)
        variants += [(tile._replace(split_k=next(splits)), own) for tile, own in variants]
    for (tile, precision), x in itertools.product(variants, shallow_and_deep):
        prefer(tile, monkeypatch)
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


@pytest.mark.slow
@pytest.mark.parametrize("capability", [75, 90])
def test_a_trainer_s_and_a_predictor_s_kernels_compile(capability, monkeypatch):
    gpu, x, y = PaperGpu(capability), np.ones((8, 5), "f"), np.arange(8) % 3
    use_paper(gpu, monkeypatch)
    monkeypatch.setattr(gpu, "holds", lambda array: array is x or array is y)
    model = hn.NeuralNet([BatchNorm("relu"), SoftmaxLayer()])
    model.build(DataProvider(x, y))  # or the first step would read its loss, which paper has not
    trainer = hn.Trainer(model, AdamW(), "cuda")
    trainer.step(x, y)
    trainer.step(x, gradient=trainer.outputs(x))
    trainer.predict_proba(x)
    gpu.launches.append(Launch('#include "ptx.cuh"\n#include "copy.cuh"', b"", 1, 0))
    compile_all(gpu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "precision", "engine"), [(90, "bf16", "resident"), (75, "fp32", "graph")]
)
def test_sparse_rows_ids_and_words(capability, precision, engine, monkeypatch):
    use_paper(gpu := PaperGpu(capability), monkeypatch)
    y, options = np.arange(8) % 3, {"device": "cuda", "precision": precision, "engine": engine}
    table = {"user": np.arange(8), "review": ["good", "bad"] * 4}
    for x, columns in (sparse.eye_array(8), None), (table, {"user": "id", "review": "text"}):
        layers = [Dropout(0.1), HiddenLayer(9), SoftmaxLayer()]
        model = hn.NeuralNet(layers, preprocessing=Preprocessing(columns=columns))
        hn.train(model, DataProvider(x, y, 4), AdamW(), 1, **options)
    compile_all(gpu)
