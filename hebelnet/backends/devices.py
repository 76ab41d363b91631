"""Choosing a device, without touching a GPU until one is wanted."""

import ctypes
import functools
import importlib
import logging
import re
import sys
import threading
from types import ModuleType
from typing import NamedTuple

import numpy as np

from hebelnet.backends.cpu import NumpyOps
from hebelnet.backends.cpu.fast.ops import FastOps
from hebelnet.backends.cuda.runtime import cupy_cache
from hebelnet.backends.interface import Ops
from hebelnet.core.errors import InputError, require, require_choice

PRECISIONS = ("fp64", "fp32", "tf32", "bf16")
ENGINES = ("auto", "graph", "resident")
log = logging.getLogger("hebelnet")


class Driver(NamedTuple):
    gpus: int
    cuda_major: int


def require_device(device: str) -> None:
    valid = isinstance(device, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", device)
    require(valid, "device", device, "auto, cpu, cuda or cuda:N")


def choose_device(device: str, precision: str = "fp32") -> str:
    """ "cpu" or "cuda:N" for a user's request. The choice that "auto" makes is logged."""
    require_device(device)
    require_choice("precision", precision, PRECISIONS)
    if device == "cpu":
        return device
    index = _index(device)
    try:
        if precision == "fp64":
            raise InputError("precision fp64 runs only on the CPU")
        gpus = driver().gpus
        if index >= gpus:
            found = f"GPUs are cuda:0 to cuda:{gpus - 1}" if gpus else "no NVIDIA GPU was found"
            raise InputError(found)
        name = _gpu_name(index)
    except InputError as error:
        if device != "auto":
            raise InputError(f"cannot use device {device}: {error}") from error
        gpu_goes_unused = precision != "fp64" and driver().gpus
        log.log(logging.WARNING if gpu_goes_unused else logging.INFO, "device: cpu (%s)", error)
        return "cpu"
    if device == "auto":
        log.info("device: cuda:%d (%s)", index, name)
    return f"cuda:{index}"


def start_device(device: str, precision: str) -> str:
    """`choose_device`. A GPU's context is then made in the background, while the host goes on."""
    if (device := choose_device(device, precision)) != "cpu":
        threading.Thread(target=_retain_context, args=[_index(device)]).start()
    return device


def make_ops(
    device: str, precision: str = "fp32", engine: str = "auto", for_training: bool = True
) -> Ops:
    """Only `for_training` does the CPU compile loops, since that takes a while to start."""
    require_choice("engine", engine, ENGINES)
    device = choose_device(device, precision)
    if device == "cpu":
        require(engine == "auto", "engine", engine, "auto on the CPU, which has just one")
        return NumpyOps(np.float64) if precision == "fp64" else FastOps(jit=for_training)
    cuda = load_cuda()
    ops: Ops = cuda.CudaOps(cuda.Gpu(_index(device)), precision, engine)
    return ops


def _index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _gpu_name(index: int) -> str:
    try:
        return str(load_cuda().device_name(index))
    except (RuntimeError, OSError) as error:  # CuPy's errors, and those of a missing library
        raise InputError(
            f"CuPy does not work with this driver, which is for CUDA {driver().cuda_major}: {error}"
        ) from error


def load_cuda() -> ModuleType:
    cupy_cache.avoid_a_bad_folder()
    try:
        return importlib.import_module("hebelnet.backends.cuda.api")
    except ImportError as error:
        extra = "cuda13" if driver().cuda_major >= 13 else "cuda12"
        cause = f"{error.name} is not installed" if error.name else str(error).strip()
        raise InputError(
            f"there is a GPU, but {cause}; in hebelnet's folder, run: pip install '.[{extra}]'"
        ) from error


@functools.cache
def driver() -> Driver:
    """What NVIDIA's driver reports. Asked directly, since CuPy may be missing."""
    if not (cuda := _libcuda()):
        return Driver(0, 0)
    gpus, version = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    if cuda.cuInit(0) == 0:
        cuda.cuDeviceGetCount(ctypes.byref(gpus))
    return Driver(gpus.value, version.value // 1000)


def _retain_context(index: int) -> None:
    """The primary one, which CuPy will use. ctypes lets other threads run meanwhile.

    What fails here fails again on first use, and is reported there.
    """
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    if (cuda := _libcuda()) and cuda.cuDeviceGet(ctypes.byref(handle), index) == 0:
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle)


def _libcuda() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
