"""Threads that share a step give what one thread gives, bit for bit."""

import multiprocessing
import os
import warnings

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import hebelnet as hn
from hebelnet.backends import Product
from hebelnet.backends.cpu.fast import cores, native, recording, schedule, target, threads, ufuncs
from hebelnet.backends.cpu.fast.ops import FastOps
from hebelnet.backends.cpu.fast.partition import Grid
from hebelnet.data import DataProvider
from hebelnet.layers import (
    BatchNorm,
    HiddenLayer,
    PiecewiseLinearEmbedding,
    SoftmaxLayer,
)
from hebelnet.optimizers import AdamW
from tests.gradients import weights_of
from tests.toys import assert_same_weights, inputs

pytestmark = pytest.mark.skipif(not target.current().tile_width, reason="BLAS has the threads")


def sine(z):
    return np.sin(z)


NETS = {
    "dense": lambda: [HiddenLayer(61, dropout=0.2), HiddenLayer(130, "tanh")],
    "mixed": lambda: [PiecewiseLinearEmbedding(8), HiddenLayer(40), BatchNorm()],
    "partly NumPy": lambda: [HiddenLayer(40, sine), HiddenLayer(33)],
}


@pytest.fixture
def programs(monkeypatch):
    """Those that are made during the test, in which even tiny work is compiled and shared."""
    made, make = [], native.program
    monkeypatch.setattr(native, "program", lambda blocks: made.append(make(blocks)) or made[-1])
    monkeypatch.setattr(recording, "LARGE_MAP", 1)
    monkeypatch.setattr(native, "THREAD_COST", 1)
    monkeypatch.setattr(cores, "available", lambda: 8)
    return made


def trained(net="dense", models=1):
    rng = np.random.default_rng(0)
    data = DataProvider(rng.standard_normal((300, 7)), np.arange(300) % 3, 70)
    nets = [hn.NeuralNet([*NETS[net](), SoftmaxLayer()], seed) for seed in range(models)]
    histories = hn.train(nets, data, AdamW(0.01), 3, validation=data, device="cpu", progress=False)
    return [*map(weights_of, nets), *(history.rows for history in histories)]


@pytest.mark.parametrize("models", [1, 3, 8])
@pytest.mark.parametrize("net", NETS)
def test_any_number_of_threads_gives_the_same_bits(net, models, programs, monkeypatch):
    results = []
    for count, barrier_cost in (1, 0), (3, 0), (8, 0), (8, schedule.BARRIER_COST):
        monkeypatch.setattr(cores, "available", lambda count=count: count)
        monkeypatch.setattr(schedule, "BARRIER_COST", barrier_cost)
        results.append(trained(net, models))
        assert programs[-1].threads == count
        np.testing.assert_equal(results[-1], results[0])


def two_layers(ops, x, w):
    h = ops.map(np.tanh, Product(ops.map(np.tanh, Product(x, w)), w))
    ops.map(np.subtract, w, Product(x.mT, h), out=[w])


@pytest.mark.parametrize(("models", "phases"), [(1, 2 * 5), (8, 1)])
def test_a_step_waits_between_rows_and_weights_but_a_stack_never(models, phases, programs):
    ops, x, w = FastOps(), np.ones((models, 5 * 512, 96), "f"), np.ones((models, 96, 96), "f")
    ops.record(lambda: ops.repeat(lambda rows: two_layers(ops, rows, w), [x], 5))
    assert (programs[0].threads, programs[0].phases) == (8, phases)


@pytest.mark.parametrize("models", [1, 3, 8, 9, 100])
@pytest.mark.parametrize("count", [1, 2, 6, 8, 16])
def test_the_tasks_keep_all_threads_busy(models, count):
    grid = Grid.of(models, count, 1)
    assert grid.tasks / count >= 0.85 * -(-grid.tasks // count)
    assert grid.bands == 1 or models % count


@pytest.mark.parametrize("models", [9, 12, 15])
def test_more_models_than_threads_take_turns(models):
    turns = Grid.of(models, 8, 27).turns(27)
    assert {len(turn) for turn in turns} == {8}
    for model in range(models):
        assert [step for turn in turns for step in turn.get(model, ())] == list(range(27))


def test_little_work_takes_one_thread(programs, monkeypatch):
    monkeypatch.setattr(native, "THREAD_COST", 10**9)
    trained()
    assert {program.threads for program in programs} == {1}


def test_the_caller_finishes_alone_if_no_thread_can_start(programs, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    expected = trained()
    monkeypatch.setattr(threads.ThreadPoolExecutor, "submit", refuse)
    np.testing.assert_equal(trained(), expected)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_failure_in_python_sends_the_helpers_home(error, programs, monkeypatch):
    def fail():
        raise error

    ops, x = FastOps(), np.zeros((1, 256, 256), "f")
    monkeypatch.setattr(ufuncs, "calls", lambda _: [fail])
    replay = ops.record(lambda: [ops.map(f, x, out=[x]) for f in (np.exp, np.sin, np.negative)])
    with threads.ThreadPoolExecutor(7) as pool:  # leaving this waits for them
        monkeypatch.setattr(threads, "_pool", lambda _: pool)
        with pytest.raises(error):
            replay()
    assert (x == 1).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_trains_too(programs):
    expected = trained()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(trained(), expected), daemon=True
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(("quota", "limit", "expected"), [(2, 4, 2), (16, 1, 1)])
def test_the_strictest_limit_on_cores_holds(quota, limit, expected, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: quota)
    with threadpool_limits(limit, "blas"):
        assert cores.available() == expected


def test_weights_that_are_drawn_from_data_do_not_follow_the_threads():
    def drawn(threads):
        layers = [HiddenLayer(192, init="data") for _ in range(3)]
        model, x = hn.NeuralNet([*layers, SoftmaxLayer()]), inputs(893, 777)
        with threadpool_limits(threads, "blas"):
            model.build(DataProvider(x, x[:, 0] > 0))
        return model

    assert_same_weights(drawn(1), drawn(2))
