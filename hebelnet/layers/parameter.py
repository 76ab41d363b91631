"""A learned array, and how it is to be updated."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.arrays import as_host_array
from hebelnet.core.errors import (
    InputError,
    require_choice,
    require_flag,
    require_positive,
    require_range,
)

_largest: ContextVar[float] = ContextVar("largest", default=math.inf)


@dataclass(eq=False)
class Parameter:
    """In a model, `value` is a NumPy array of the shape it was given.

    While layers run it is on the device and has the models axis in front: a matrix is
    (models, rows, columns) and a vector (models, 1, columns), so both broadcast over a batch.

    The loss is penalised by l1 sum|w| + l2/2 sum w^2. `max_norm` bounds the length of each column
    after each update. The multipliers scale the optimizer's rate and weight decay. The optimizer
    leaves a `frozen` parameter alone; its layer may still write to it.
    """

    value: Array
    _: KW_ONLY
    rate_multiplier: float = 1.0
    decay_multiplier: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    max_norm: float | None = None
    frozen: bool = False

    def __setattr__(self, key: str, given: Any) -> None:
        """Checked here and not just at the start, since users change parameters between runs."""
        if fetch := vars(self).get("_fetch"):
            fetch()  # so that whoever has the value learns of the change
        if key == "value":
            whole = isinstance(given, np.ndarray) and given.dtype.kind in "biu"
            if whole or isinstance(given, int | float | list | tuple | np.generic):
                given = np.asarray(given, np.float32)
            elif hasattr(given, "__array__") and not hasattr(given, "__array_function__"):
                given = as_host_array(given).astype(np.float32)  # such as PyTorch's
        elif key == "frozen":
            require_flag(key, given)
        elif key != "max_norm":
            require_choice("a parameter's attribute", key, self.__dataclass_fields__)
            require_range(key, given)
        elif given is not None:
            require_positive(key, given)
        super().__setattr__(key, given)

    def __getstate__(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.__dataclass_fields__}

    if not TYPE_CHECKING:  # or no misspelt attribute would be found

        def __getattr__(self, key: str) -> Any:
            """Python asks here for what is missing, as `value` is while it is lent."""
            if key == "value" and self.__dict__.keys() & {"value", "_fetch"}:
                return present_values([self])[self]
            raise AttributeError(f"a Parameter has no {key!r}")


Fetch = Callable[[], Mapping[Parameter, np.ndarray]]


def lend(parameter: Parameter, fetch: Fetch) -> None:
    """Say that the value is being trained on a device. Its next use calls `fetch` first.

    That must `give_back` all the values that it has, and return them.
    """
    vars(parameter)["_fetch"] = fetch
    vars(parameter).pop("value", None)


def give_back(parameter: Parameter, value: np.ndarray) -> None:
    vars(parameter)["value"] = value
    vars(parameter).pop("_fetch", None)


def present_values(parameters: Iterable[Parameter]) -> dict[Parameter, np.ndarray]:
    """Their values, all from one step even while another thread trains them."""
    values: dict[Parameter, np.ndarray] = {}
    for parameter in parameters:
        while parameter not in values:
            state = dict(vars(parameter))
            values |= state["_fetch"]() if "_fetch" in state else {parameter: state["value"]}
    return values


def blank(*shape: int) -> np.ndarray:
    """Zeros for `build`. They take no memory until written, so a model can be sized up first."""
    require_within_limit(*shape)
    try:
        return np.zeros(shape, np.float32)
    except (MemoryError, ValueError) as error:
        raise InputError(f"the model is too large: a layer has {_times(shape)} weights") from error


@contextmanager
def size_limit(elements: int) -> Iterator[None]:
    """In this context no layer may be wider, or ask `blank` for more: a file could say anything."""
    token = _largest.set(elements)
    try:
        yield
    finally:
        _largest.reset(token)


def require_within_limit(*shape: int) -> None:
    if math.prod(map(int, shape)) > _largest.get():
        raise InputError(f"a layer declares a size of {_times(shape)}, more than the file holds")


def _times(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{n:,}" for n in shape)
