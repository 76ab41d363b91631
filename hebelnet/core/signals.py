"""Taking over a signal that would otherwise end the process at once."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def is_main_thread() -> bool:
    """No other may set a handler."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def handled_if_fatal(
    numbers: Iterable[int], handler: Callable[[int, object], None]
) -> Iterator[None]:
    """A program that handles a signal itself either goes on, or unwinds through the block."""
    fatal = [n for n in numbers if is_main_thread() and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, handler)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
