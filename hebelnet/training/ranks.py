"""The processes that train one model together, each on its own part of every batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hebelnet.backends import Ops

T = TypeVar("T")


class Ranks:
    """A process on its own; mpi.py has the class for several. All ranks make the same calls."""

    rank, size = 0, 1

    alone = True
    """Whether no sum leaves this process, so that one kernel may hold whole steps."""

    def sum(self, ops: Ops, arrays: Sequence[Any]) -> Sequence[Any]:
        """Each array, lazy or not, added up over the ranks. It may be part of a recording."""
        return arrays

    def sum_on_host(self, values: np.ndarray) -> np.ndarray:
        return values

    def from_first(self, work: Callable[[], T]) -> T:
        """What `work` gives on rank 0, which alone does it."""
        return work()


ALONE = Ranks()
