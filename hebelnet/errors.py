"""The errors that users are meant to see, and the checks that raise them."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """A setting, a file or some data cannot be used. The commands exit with 2."""


class SettingError(InputError):
    """One argument has a bad value. `key` lets a config point at the line that set it."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class RunError(RuntimeError):
    """A run that began could not finish. The commands exit with 1."""


class DivergedError(RunError):
    """The loss or the weights blew up."""


def require(ok: object, key: str, value: object, expected: str) -> None:
    if not ok:
        raise SettingError(f"{key} must be {expected}, not {value!r}", key)


def require_count(key: str, value: object, least: int = 1) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    require(whole and value >= least, key, value, f"a whole number, at least {least}")  # type: ignore[operator]


def require_range(key: str, value: object, low: float = 0, below: float = math.inf) -> None:
    """low <= value < below, which also rules out NaN and infinity."""
    expected = f"a number, at least {low:g}" + (f" and below {below:g}" * (below < math.inf))
    require(isinstance(value, numbers.Real) and low <= float(value) < below, key, value, expected)


def require_positive(key: str, value: object) -> None:
    ok = isinstance(value, numbers.Real) and 0 < float(value) < math.inf
    require(ok, key, value, "a number above 0")


def require_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        message = f"{key} must be one of {', '.join(choices)}, not {value!r}"
        raise SettingError(message + suggestion(str(value), choices), key)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt `word`; empty if nothing known is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def listing(items: Iterable[object], most: int = 5) -> str:
    """A few of the items, for a message."""
    shown = [repr(item) for item in items]
    return ", ".join(shown[:most]) + f" and {len(shown) - most} more" * (len(shown) > most)
