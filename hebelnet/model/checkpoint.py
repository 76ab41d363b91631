"""The checkpoint file: a tree of plain values and arrays in HDF5 (see docs/checkpoints.md)."""

import io
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from hebelnet.core.errors import InputError, function_hint
from hebelnet.core.files import PathLike, replacing

FORMAT_VERSION = 2  # 2 only adds to 1, so trees of either are read alike
MAX_MANIFEST_BYTES = 256 << 20
Tree = dict[str, Any]


def write(path: PathLike, tree: Tree) -> None:
    content = as_bytes(tree)
    with replacing(path) as file:
        file.write(content)


def as_bytes(tree: Tree) -> bytes:
    """Arrays become data sets named by their place in the tree; the rest is one JSON manifest."""
    import h5py

    def store(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            file.create_dataset(place, data=value, track_times=False)
            return {"$array": place, "crc32": _checksum(value)}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            # A key may be a user's column name, which could mean something else in an HDF5 path.
            return {
                key: item  # a wide table's state has tens of thousands of these
                if type(item) in (str, float)
                else store(item, f"{place}/{key if _is_plain(key) else f'#{i}'}")
                for i, (key, item) in enumerate(value.items())
            }
        if isinstance(value, list | tuple):
            return [store(item, f"{place}/{i}") for i, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, str | int | float):
            return value
        problem = f"cannot save {place}: {value!r} is not a number, text, list or array"
        raise InputError(problem + function_hint(value))

    # Built in memory, because the HDF5 library does not survive a full disk well.
    # From format 1.8 on, HDF5 checksums its own structures.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v108", "v108")) as file:
        manifest = np.frombuffer(json.dumps(store(tree, "")).encode(), np.uint8)
        file.create_dataset("manifest", data=manifest, track_times=False)
        file.attrs["manifest_crc32"] = _checksum(manifest)
        file.attrs["format"] = np.bytes_("hebelnet")
        file.attrs["format_version"] = FORMAT_VERSION
    return image.getvalue()


def from_bytes(content: bytes, *sections: str) -> Tree:
    return _read(io.BytesIO(content), len(content), sections)


@contextmanager
def reading(path: PathLike, *sections: str) -> Iterator[Tree]:
    """The named sections of a checkpoint, leaving out those it lacks.

    Whatever goes wrong while the caller makes sense of them is reported as damage to the file.
    """
    if not os.path.isfile(path):
        cause = "is a folder; name its best.h5" if os.path.isdir(path) else "does not exist"
        raise InputError(f"checkpoint {path} {cause}")
    try:
        # Given a path, HDF5 would take a lock, which some file systems and handles do not allow.
        with open(path, "rb") as stream:
            tree = _read(stream, os.path.getsize(path), sections)
        yield tree
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error
    except PermissionError as error:
        raise InputError(f"cannot load {path}: permission denied") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{path} is damaged or not a hebelnet checkpoint ({cause})") from error


def _read(stream: BinaryIO, unread: int, sections: tuple[str, ...]) -> Tree:
    import h5py

    def array(place: str, checksum: int, limit: float = np.inf) -> np.ndarray:
        nonlocal unread
        node = file
        for part in place.strip("/").split("/"):
            if not isinstance(node.get(part, getlink=True), h5py.HardLink):
                raise InputError(f"{place} is missing or is a link, which is never followed")
            node = node[part]
        if node.external or node.is_virtual or node.chunks or node.dtype.kind not in "biuf":
            raise InputError(f"{place} is not a plain array of numbers inside the file")
        if node.nbytes > min(unread, limit):
            raise InputError(f"{place} declares {node.nbytes:,} bytes, more than there can be")
        unread -= node.nbytes
        values = np.asarray(node[...])
        if _checksum(values) != checksum:
            raise InputError(f"the file is damaged: {place} fails its checksum")
        return values

    def fetch(value: Any) -> Any:
        if isinstance(value, dict):
            if value.keys() == {"$array", "crc32"}:
                return array(value["$array"], value["crc32"])
            return {key: fetch(item) for key, item in value.items()}
        return [fetch(item) for item in value] if isinstance(value, list) else value

    with h5py.File(stream, "r") as file:
        if file.attrs.get("format") != b"hebelnet":
            raise InputError("it is an HDF5 file, but not a hebelnet checkpoint")
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"it has format version {version}, newer than this hebelnet reads "
                f"({FORMAT_VERSION}); upgrade hebelnet"
            )
        text = array("manifest", file.attrs["manifest_crc32"], MAX_MANIFEST_BYTES).tobytes()
        tree = json.loads(text) | {"format_version": version}
        return {key: fetch(item) for key, item in tree.items() if key in sections}


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def _is_plain(key: str) -> bool:
    return key.isascii() and key.replace(".", "").replace("_", "").isalnum()
