"""How many cores a run may use."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_limiting = threading.RLock()  # or one thread might restore the limit that another had set


def available() -> int:
    """The least that affinity, a container's quota, OMP_NUM_THREADS and BLAS's own limit allow.

    BLAS's limit is read each time, so `threadpoolctl.threadpool_limits` holds for us too.
    """
    limits = [int(library["num_threads"]) for library in _blas().info()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if not limits and asked.isdecimal() and int(asked):  # with a BLAS that cannot be asked
        limits = [int(asked)]
    if min(limits, default=sys.maxsize) == 1:
        return 1
    import joblib

    return min([int(joblib.cpu_count()), *limits])


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS rounds a product differently for each number of threads."""
    with _limiting, _blas().limit(limits=1):
        yield


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
