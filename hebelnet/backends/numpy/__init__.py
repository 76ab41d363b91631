"""The CPU back end, and the reference for every kernel."""

from hebelnet.backends.numpy.ops import NumpyOps

__all__ = ["NumpyOps"]
