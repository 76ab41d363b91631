"""Files of sparse rows: svmlight's (also called LIBSVM's), and SciPy's NPZ. They are read whole."""

import codecs
import io
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, load_npz

from hebelnet.core.errors import InputError
from hebelnet.data.readers.files import blaming, unpacking


class OpenEndedRows(csr_array):  # type: ignore[misc]
    """Its width is only that of its last column that is not all zeros."""

    has_open_width = True


def read_svmlight(path: Path) -> tuple[OpenEndedRows, np.ndarray]:
    """The rows and their targets. A column's number is as written, so that all files agree."""
    from sklearn.datasets import load_svmlight_file

    with blaming(path, "an svmlight file, with one target a row"), unpacking(path) as stream:
        lines = io.BytesIO(stream.read().removeprefix(codecs.BOM_UTF8))
        x, y = load_svmlight_file(lines, dtype=np.float32, zero_based=True)
    if not len(y):
        raise InputError(f"{path} has no rows")
    are_whole = (abs(y) < 2**53).all() and (y == np.floor(y)).all()
    return OpenEndedRows(x), y.astype(np.int64) if are_whole else y


def read_scipy_npz(path: Path) -> csr_array:
    with blaming(path, "a sparse matrix of SciPy's"):
        if hasattr(x := load_npz(path), "check_format"):
            x.check_format()
        return csr_array(x)
