"""Splitting rows as the first release did, so that its runs resume on the rows that they had.

It kept rows of weight 0 with their targets, and could leave a class out of the training rows.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from hebelnet.data.provider import Provider

log = logging.getLogger("hebelnet")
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


def note_origin(parts: Sequence[Provider], split: Callable[..., object], *args: object) -> None:
    """A program splits its rows before `train` can tell whose run it resumes."""
    for i, part in enumerate(() if in_force() else parts):
        vars(part)["_origin"] = i, split, *args


def split_again(part: Provider) -> Provider:
    """The rows that the first release gave in place of these, if its splits are in force."""
    if not (in_force() and hasattr(part, "_origin")):
        return part
    i, split, whole, *args = vars(part)["_origin"]
    old: Provider = split(old_whole := split_again(whole), *args)[i]
    if old_whole is whole and np.array_equal(vars(old)["chosen"], vars(part)["chosen"]):
        return part
    if not i:
        log.warning("the run goes on with its own split; `hold_out` now holds out other rows")
    old.batch_size, old.shuffle, old.stream = part.batch_size, part.shuffle, part.stream
    return old
