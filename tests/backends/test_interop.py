"""Other libraries' GPU arrays. PyCUDA and JAX run in processes of their own: they claim the GPU."""

import gc
import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import hebelnet as hn
from hebelnet import linalg
from hebelnet.backends.arrays import as_array
from hebelnet.data import DataProvider
from hebelnet.layers import SoftmaxLayer
from hebelnet.optimizers import SGD

pytestmark = pytest.mark.gpu

PRELUDE = """
import gc, sys
import numpy as np
import hebelnet as hn
from hebelnet import linalg
from hebelnet.backends.arrays import as_array
from hebelnet.data import DataProvider
from hebelnet.layers import SoftmaxLayer
from hebelnet.optimizers import SGD
x = np.random.default_rng(0).standard_normal((40, 6), np.float32)
y = (x[:, 0] > 0).astype(np.int32)
"""
NO_GPU_BUILD = 77


def run(package, program):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(program)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == NO_GPU_BUILD:
        pytest.skip(f"needs {package} for CUDA")
    assert done.returncode == 0, done.stderr


def test_pycuda_arrays_go_in_and_come_back():
    run(
        "pycuda",
        """
        import pycuda.autoprimaryctx
        from pycuda.gpuarray import GPUArray, to_gpu

        linalg.init()
        a = to_gpu(x)
        assert as_array(a).data.ptr == a.ptr
        product = linalg.dot(a, a, "t")
        assert isinstance(product, GPUArray)
        view = product.T
        del product
        gc.collect()
        others = [linalg.dot(a, a, "t", alpha=0) for _ in range(4)]  # would reuse freed memory
        np.testing.assert_allclose(view.get(), x.T @ x, atol=1e-4)
        assert linalg.dot(a, a, "t", out=others[0]) is others[0]
        np.testing.assert_allclose(others[0].get(), x.T @ x, atol=1e-4)
        w, v = linalg.eig_sym(others[0])
        np.testing.assert_allclose(v.get() * w.get() @ v.get().T, x.T @ x, atol=1e-3)

        model = hn.NeuralNet([SoftmaxLayer()])
        hn.train(model, DataProvider(a, to_gpu(y), 10), SGD(0.5), 2, device="cuda", progress=False)
        assert isinstance(model.predict(a), GPUArray)
        np.testing.assert_array_equal(model.predict(a).get(), model.predict(x))
        np.testing.assert_allclose(model.predict_proba(a).get(), model.predict_proba(x), atol=1e-5)
        """,
    )


def test_work_on_a_pycuda_stream_is_awaited():
    run(
        "pycuda",
        """
        import pycuda.autoprimaryctx
        import pycuda.driver as cuda
        from pycuda.gpuarray import to_gpu

        a = to_gpu(np.zeros((1 << 22, 16), np.float32))
        linalg.dot(a[-4:], a[-4:], "t")  # so that loading cuBLAS does not hide a race
        ones = cuda.pagelocked_empty(a.shape, a.dtype)
        ones[:] = 1
        stream = cuda.Stream(flags=1)  # does not wait for the default stream, nor that for it
        a.set_async(ones, stream)
        product = linalg.dot(a[-4:], a[-4:], "t").get_async(stream)
        stream.synchronize()
        np.testing.assert_array_equal(product, np.full((16, 16), 4))
        """,
    )


def test_a_context_of_pycudas_own_is_refused_and_left_intact():
    run(
        "pycuda",
        """
        import pycuda.autoinit
        import pytest
        from pycuda.gpuarray import to_gpu

        a, model = to_gpu(x), hn.NeuralNet([SoftmaxLayer()])
        for call in (
            lambda: linalg.dot(a, a, "t"),
            lambda: DataProvider(a, y),
            lambda: hn.train(model, DataProvider(x, y), SGD(), device="cuda"),
        ):
            with pytest.raises(hn.InputError, match="pycuda.autoprimaryctx"):
                call()
        np.testing.assert_array_equal(a.get(), x)
        """,
    )


def test_jax_arrays_go_in_and_come_back():
    run(
        "jax",
        f"""
        import jax

        if jax.default_backend() != "gpu":
            sys.exit({NO_GPU_BUILD})
        a = jax.numpy.asarray(x)
        assert as_array(a).data.ptr == a.unsafe_buffer_pointer()
        w, v = linalg.eig_sym(linalg.dot(a, a, "t"))
        assert isinstance(v, jax.Array)
        w, v = np.asarray(w), np.asarray(v)
        np.testing.assert_allclose(v * w @ v.T, x.T @ x, atol=1e-3)
        """,
    )


def test_tensors_go_in_and_come_back():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    x = torch.randn(40, 6, device="cuda", requires_grad=True)
    assert as_array(x).data.ptr == x.data_ptr()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        doubled = 2 * x
    torch.testing.assert_close(linalg.dot(doubled, x, "t"), 2 * x.T @ x, atol=1e-3, rtol=0)

    model = hn.NeuralNet([SoftmaxLayer()])
    hn.train(model, DataProvider(x, x[:, 0] > 0), SGD(0.5), 2, device="cuda", progress=False)
    expected = model.predict_proba(x.detach().cpu().numpy())
    np.testing.assert_allclose(model.predict_proba(x).cpu().numpy(), expected, atol=1e-5)


def test_any_array_interface_is_adopted_and_kept_alive():
    import cupy

    class Foreign:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    view = as_array(Foreign(cupy.ones((3, 3))))
    gc.collect()
    cupy.zeros((3, 3))  # would reuse freed memory
    np.testing.assert_array_equal(linalg.dot(Foreign(view), view).get(), np.full((3, 3), 3))
