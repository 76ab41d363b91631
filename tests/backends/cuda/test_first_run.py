"""A first run waits for the compiler once, and starts the GPU while it prepares its rows."""

import json
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from hebelnet.backends import devices, make_ops
from hebelnet.backends.cuda.ops import CudaOps
from hebelnet.config.raw import RawConfig
from hebelnet.experiment.run import run_config
from hebelnet.report.run import write_run_report
from tests.backends.cuda.paper import PaperGpu, use_paper


class ColdGpu(PaperGpu):
    """Notes the kernels that are asked for at any other time than while a run is recorded."""

    unfinished, is_recording = (True,), False

    def __init__(self):
        super().__init__(90)
        self.ahead, self.waited_for = set(), set()

    def launch(self, launches, beside=()):
        sources = {launch.source for launch in [*launches, *beside]}
        if self.is_recording and self.unfinished:
            self.ahead |= sources
        self.waited_for |= sources - self.ahead

    def record(self, work):
        self.is_recording = True
        result = work()
        self.is_recording = False
        return lambda: result

    def finish_recordings(self):
        self.unfinished = ()


@pytest.mark.parametrize("preset", ["fast", "balanced"])
@pytest.mark.parametrize("target", ["price", "sold"])
def test_all_kernels_of_a_run_on_a_table_compile_together(preset, target, tmp_path, monkeypatch):
    use_paper(gpu := ColdGpu(), monkeypatch)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 4)), columns=["a", "b", "c", "price"])
    frame["sold"] = rng.choice(["yes", "no"], len(frame))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    data = {"train": "rows.csv", "test": "rows.csv", "target": target}
    tree = {"data": data, "preset": preset, "training": {"epochs": 2}}
    (tmp_path / "config.yaml").write_text(json.dumps(tree))
    raw = RawConfig.read(tmp_path / "config.yaml", ())
    run_config(raw, tmp_path / "run", "cuda", on_finish=write_run_report)
    assert gpu.ahead
    assert len(gpu.waited_for) == 0


@pytest.fixture(params=["paper", pytest.param("cuda", marks=pytest.mark.gpu)])
def ops(request):
    ops = CudaOps(PaperGpu(90), "tf32") if request.param == "paper" else make_ops("cuda", "tf32")
    with ops.active():
        yield ops


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 7, 13), (3, 5, 257), (2, 4, 1)])
def test_padded_arrays_are_filled_and_read_with_no_kernel(ops, shape, monkeypatch):
    monkeypatch.setattr(ops.gpu, "launch", lambda *_: pytest.fail("a kernel was launched"))
    x, values = ops.zeros(shape, operand=True), np.random.default_rng(0).normal(size=shape)
    ops.assign(x, values)
    found = ops.to_host(x)
    assert found.flags.c_contiguous
    np.testing.assert_allclose(found, values, atol=1e-5)


def test_filling_some_columns_leaves_the_others(ops):
    x = ops.zeros((1, 3, 8))
    ops.assign(x, np.ones((1, 3, 8)))
    ops.assign(x[:, :, :5], np.zeros((1, 3, 5)))  # laid out just as a padded array of 5 columns
    np.testing.assert_allclose(ops.to_host(x)[:, :, 5:], 1, atol=1e-5)


def test_the_chosen_gpu_s_context_is_made_in_the_background(monkeypatch):
    may_finish, finished, retained = threading.Event(), threading.Event(), []

    def get(handle, index):
        handle._obj.value = 70 + index
        return 0

    def retain(context, handle):
        retained.append((may_finish.wait(30), handle.value))
        finished.set()

    use_paper(PaperGpu(90), monkeypatch)
    cuda = SimpleNamespace(cuDeviceGet=get, cuDevicePrimaryCtxRetain=retain)
    monkeypatch.setattr(devices, "_libcuda", lambda: cuda)
    monkeypatch.setattr(devices, "driver", lambda: devices.Driver(2, 13))
    assert devices.start_device("cpu", "tf32") == "cpu"
    assert devices.start_device("cuda:1", "tf32") == "cuda:1"
    may_finish.set()
    assert finished.wait(30)
    assert retained == [(True, 71)]
