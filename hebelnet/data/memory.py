"""The provider for data that the program already holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hebelnet.backends.arrays import as_array, as_host_array, on_gpu
from hebelnet.data.provider import UNNAMED_TARGET, Provider
from hebelnet.errors import InputError, require_count


class DataProvider(Provider):
    """Rows of inputs `x` with their targets `y`.

    x is an array on either device, a memory map, an h5py data set or a SciPy sparse matrix. y is
    one array, or for several tasks a tuple or dict of them. `weights` has a number for each row.
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 100,
        *,
        weights: Any = None,
        shuffle: bool = True,
        stream: bool | None = None,
    ) -> None:
        require_count("batch_size", batch_size)
        self.batch_size, self.shuffle, self.stream = batch_size, shuffle, stream
        self.x = x.tocsr() if hasattr(x, "tocsr") else _sliceable(x)
        self.in_memory = on_gpu(self.x) or type(self.x) is np.ndarray
        self.y = {name: _sliceable(values) for name, values in _named(y, len(self)).items()}
        self.weights = None if weights is None else as_host_array(weights)
        for name, values in {**self.y, "weights": self.weights}.items():
            if values is not None and len(values) != len(self):
                raise InputError(f"x has {len(self)} rows, but {name} has {len(values)}")

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        x = self.x[start:stop]
        y = {name: values[start:stop] for name, values in self.y.items()}
        weights = None if self.weights is None else self.weights[start:stop]
        return x.toarray() if hasattr(x, "toarray") else x, y, weights


def _sliceable(values: Any) -> Any:
    """An array, unless it is on disk and should stay there."""
    if isinstance(values, np.memmap) or type(values).__module__.startswith("h5py"):
        return values
    try:
        array = as_array(values)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"the rows are not all of one length ({error})") from error
    if array.ndim == 0:
        raise InputError(f"expected an array of rows, not {values!r}")
    return array


def _named(y: Any, rows: int) -> Mapping[Any, Any]:
    if y is None or isinstance(y, Mapping):
        return y or {}
    several = isinstance(y, tuple | list) and len(y) > 0 and np.ndim(y[0]) > 0
    if several and (len(y) != rows or (isinstance(y, tuple) and len(y[0]) == rows)):
        return {str(i): values for i, values in enumerate(y)}
    return {UNNAMED_TARGET: y}
