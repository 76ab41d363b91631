"""Splitting rows as the first release did, so that its runs resume on the rows that they had.

It kept rows of weight 0 with their targets, and could leave a class out of the training rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_in_force = ContextVar("old_splits", default=False)


def in_force() -> bool:
    return _in_force.get()


@contextmanager
def used_if(wanted: bool) -> Iterator[None]:
    token = _in_force.set(wanted or in_force())
    try:
        yield
    finally:
        _in_force.reset(token)
