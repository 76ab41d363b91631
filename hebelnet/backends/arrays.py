"""Taking arrays from other libraries, on either device, without copying them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends.devices import load_cuda
from hebelnet.backends.lazy import Array
from hebelnet.backends.sparse import SparseRows

_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


def on_gpu(x: Any) -> bool:
    if hasattr(x, "__dlpack_device__"):
        return x.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(x, "__cuda_array_interface__")


def device_of(x: Any) -> str:
    if not on_gpu(x):
        return "cpu"
    return f"cuda:{x.__dlpack_device__()[1] if hasattr(x, '__dlpack__') else as_array(x).device.id}"


def as_array(x: Any) -> Array:
    """A CuPy array for any array on a GPU, else a NumPy array."""
    if on_gpu(x):
        return load_cuda().adopt(x)
    if hasattr(x, "bfloat16") and str(x.dtype) == "torch.bfloat16":  # which NumPy lacks
        x = x.float()
    return np.asarray(x.detach() if getattr(x, "requires_grad", False) is True else x)


def as_host_array(x: Any) -> np.ndarray:
    return np.asarray(as_array(x).get() if on_gpu(x) else as_array(x))


def wait_for_device(x: Array) -> None:
    """Until all streams of the GPU that the CuPy array x is on are idle."""
    load_cuda().wait_for_device(x)


def like(result: Array, original: Any) -> Any:
    """A result on the GPU as the kind of array that `original` is."""
    return load_cuda().hand_back(result, original) if on_gpu(result) else result


def joined_rows(parts: Sequence[Any]) -> Any:
    """Blocks of rows, dense or sparse, as one on the host."""
    if isinstance(parts[0], SparseRows):
        return SparseRows.joined(parts)
    return np.concatenate(list(map(as_host_array, parts)))
