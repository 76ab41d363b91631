"""Starting values for a weight matrix of shape (n_in, n_out)."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from hebelnet import linalg
from hebelnet.backends import Array
from hebelnet.backends.cpu.fast.cores import one_blas_thread
from hebelnet.backends.lazy import Shape
from hebelnet.backends.sparse import SparseRows

InitName = Literal["lecun", "he", "glorot", "orthogonal", "uniform", "zeros", "data"]
ANCHOR_ROWS = 5


def lecun(rng: np.random.Generator, n_in: int, n_out: int) -> Array:
    """Normal with variance 1 / n_in, which keeps the scale of the input."""
    weights = rng.standard_normal((n_in, n_out), np.float32)
    weights /= math.sqrt(n_in)
    return weights


def he(rng: np.random.Generator, n_in: int, n_out: int) -> Array:
    """Normal with variance 2 / n_in, which makes up for the half that a ReLU cuts off."""
    return lecun(rng, n_in, n_out) * math.sqrt(2)


def uniform(rng: np.random.Generator, n_in: int, n_out: int) -> Array:
    """Uniform on (-1, 1), so that `init_scale` is the bound."""
    return 2 * rng.random((n_in, n_out), np.float32) - 1


def glorot(rng: np.random.Generator, n_in: int, n_out: int) -> Array:
    """Uniform with variance 2 / (n_in + n_out)."""
    return uniform(rng, n_in, n_out) * math.sqrt(6 / (n_in + n_out))


def orthogonal(rng: np.random.Generator, n_in: int, n_out: int) -> Array:
    """Orthonormal columns, or rows if those are fewer (Saxe et al. 2014).

    U Vh is the nearest such matrix to a normal one, U diag(s) Vh, and so is uniform among them.
    """
    u, _, vh = linalg.svd(rng.standard_normal((n_in, n_out)), "S", "S")
    return linalg.dot(u, vh).astype(np.float32)


def zeros(rng: np.random.Generator, n_in: int, n_out: int) -> Array:
    return np.zeros((n_in, n_out), np.float32)


INITIALIZERS: dict[str, Callable[[np.random.Generator, int, int], Array]] = {
    f.__name__: f for f in (lecun, he, glorot, orthogonal, uniform, zeros)
}


def from_data(rng: np.random.Generator, x: Any, n_out: int) -> tuple[Array, Array]:
    """Weights and biases that suit the input rows x (Holzmüller et al. 2024).

    Over these rows each unit's x W + b has the deviation 1, and it is 0 at a random mix of five of
    them. So every unit bends where the data is, whatever the input's scale and offset.
    """
    weights = lecun(rng, x.shape[1], n_out)
    is_sparse = isinstance(x, SparseRows)
    z = (x.matrix if is_sparse else x.astype(float)) @ weights
    spread = z.std(axis=0)
    spread[spread <= 1e-6 * abs(z).max(axis=0)] = 1  # the rows are all alike
    # With few columns that vary, a unit's spread can be tiny by chance. Dividing by it would give
    # huge weights to those that do not vary yet, such as an embedding's.
    if not is_sparse:
        still = np.ptp(x, axis=0) == 0
        weights[still] *= np.minimum(1, 4 * spread / np.median(spread))
        z = x.astype(float) @ weights if x[0, still].any() else z
    rows = rng.integers(len(x), size=(ANCHOR_ROWS, n_out))
    anchors = np.take_along_axis(z, rows, axis=0) * rng.dirichlet([1] * ANCHOR_ROWS, n_out).T
    return weights / spread, -anchors.sum(axis=0) / spread


def starting_values(
    init: InitName, rng: np.random.Generator, shape: Shape, sample: Callable[[], np.ndarray]
) -> tuple[Array, Array]:
    """The weights, of that shape, and the biases."""
    if init == "data":
        with one_blas_thread():  # so that a run repeats with any number of cores
            return from_data(rng, sample(), shape[1])
    return INITIALIZERS[init](rng, *shape), np.zeros(shape[1], np.float32)
