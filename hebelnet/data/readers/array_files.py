"""NPY, NPZ, HDF5 and IDX files as arrays that are read by ranges of rows.

A memory map would be shorter, but every page that it touches counts as the process's own memory.
"""

import math
import os
import threading
import weakref
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.data.readers.files import Stamp, blaming, spooled, unpacking
from hebelnet.data.readers.idx import MAX_GZIP_RATIO, read_idx

MAX_ROW_BYTES = 1 << 28
MAX_CHUNK_BYTES = 1 << 28
Openers = dict[str, Callable[[], Any]]


class NpyArray:
    """An NPY file's array. Without a `stamp`, the file is a private copy, which cannot change."""

    chunks = None

    def __init__(self, file: IO[bytes], name: str, stamp: Stamp | None = None) -> None:
        self.file, self.name, self.stamp, self.lock = file, name, stamp, threading.Lock()
        weakref.finalize(self, file.close)
        with blaming(name, "an NPY file"):
            npy = np.lib.format
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
        self.shape, self.by_column, self.dtype = header
        _check(name, self.shape, self.dtype, self.dtype.kind in "biufUS")
        self.offset = file.tell()
        declared = math.prod(self.shape) * self.dtype.itemsize
        if declared != (held := file.seek(0, os.SEEK_END) - self.offset):
            raise InputError(
                f"{name} is cut short or damaged: it declares {declared:,} bytes of values, but "
                f"holds {held:,}"
            )

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        width = math.prod(self.shape[1:])
        runs, step = (width, 1) if self.by_column else (1, width)
        values = np.empty((runs, (stop - start) * step), self.dtype)
        with self.lock, self.stamp.unchanged(self.file.fileno()) if self.stamp else nullcontext():
            for i, run in enumerate(values.view(np.uint8)):
                self.file.seek(self.offset + (i * self.shape[0] + start * step) * values.itemsize)
                self.file.readinto(run)  # type: ignore[attr-defined]
        shape = stop - start, *self.shape[1:]
        return _native(values.reshape(shape[::-1]).T if self.by_column else values.reshape(shape))


class Hdf5Array:
    """The array at `place` in an open HDF5 file."""

    def __init__(self, file: Any, place: str, path: Path) -> None:
        import h5py

        self.file, self.name = file, f"{place!r} in {path}"
        with blaming(path, "an HDF5 file"):
            data = file[place]
            if data.is_virtual or data.external:
                raise InputError(f"{self.name} is stored in other files, which are never opened")
            text = h5py.check_string_dtype(data.dtype) is not None
            self.shape, self.dtype, self.chunks = data.shape or (), data.dtype, data.chunks
            _check(self.name, self.shape, self.dtype, text or self.dtype.kind in "biuf")
            if data.nbytes > (1 << 20) + MAX_GZIP_RATIO * os.path.getsize(path):
                raise InputError(
                    f"{self.name} declares {data.nbytes:,} bytes, more than it can hold"
                )
            if math.prod(self.chunks or ()) * self.dtype.itemsize > MAX_CHUNK_BYTES:
                raise InputError(f"{self.name} has chunks of over {MAX_CHUNK_BYTES:,} bytes")
            self.data = data.asstr("utf-8") if text else data
            self.stamp = Stamp(path)

    def __getitem__(self, rows: slice) -> np.ndarray:
        unchanged = self.stamp.unchanged(self.file.id.get_vfd_handle())
        with unchanged, blaming(self.name, "an HDF5 array"):  # it gives zeros past a file's end
            values = self.data[rows]
        return _native(values)


def open_npy(path: Path) -> Openers:
    def opened() -> NpyArray:
        if path.suffix.lower() == ".npy":
            return NpyArray(path.open("rb"), str(path), Stamp(path))
        with blaming(path, "an NPY file"), unpacking(path) as stream:
            return NpyArray(spooled(stream), str(path))

    return {"": opened}


def open_idx(path: Path) -> Openers:
    return {"": lambda: read_idx(path)}


def open_svmlight(path: Path) -> Openers:
    from hebelnet.data.readers.sparse_files import read_svmlight  # SciPy is slow to import

    x, y = read_svmlight(path)
    return {"x": lambda: x, "y": lambda: y}


def open_npz(path: Path) -> Openers:
    def unpacked(member: str) -> NpyArray:
        with blaming(path, "an NPZ file"), zipfile.ZipFile(path) as archive:
            if archive.getinfo(member).file_size > MAX_GZIP_RATIO * os.path.getsize(path):
                raise InputError(f"{member} in {path} declares more bytes than it can hold")
            with archive.open(member) as packed:
                return NpyArray(spooled(packed), f"{member} in {path}")

    with blaming(path, "an NPZ file"), zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
    if {"format.npy", "shape.npy", "data.npy"} <= set(members):
        from hebelnet.data.readers.sparse_files import read_scipy_npz  # SciPy is slow to import

        return {"": partial(read_scipy_npz, path)}
    return {name.removesuffix(".npy"): partial(unpacked, name) for name in members}


def open_hdf5(path: Path) -> Openers:
    """Only the arrays that the file itself holds: `visititems` follows no soft or external link."""
    import h5py

    openers: Openers = {}

    def note(place: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            openers[place] = partial(Hdf5Array, file, place, path)

    with blaming(path, "an HDF5 file"):
        file = h5py.File(path, "r")
        file.visititems(note)
    return openers


def _check(name: str, shape: tuple[int, ...], dtype: np.dtype, usable: bool) -> None:
    if not usable:
        raise InputError(
            f"{name} holds values of type {dtype}, but only plain numbers and text are read, and "
            "nothing is unpickled; save it with astype(float), or as a Parquet table"
        )
    if not shape or min(shape) < 1 or not dtype.itemsize:
        raise InputError(f"{name} has no rows of values: its shape is {shape}")
    if math.prod(shape[1:]) * dtype.itemsize > MAX_ROW_BYTES:
        raise InputError(f"{name} has shape {shape}: a row takes over {MAX_ROW_BYTES:,} bytes")


def _native(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
