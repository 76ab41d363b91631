"""Putting off Ctrl-C and SIGTERM until the run is at a point where it can be saved."""

import signal
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, Self

from hebelnet.core.signals import handled_if_fatal, is_main_thread


class Interrupted(KeyboardInterrupt):
    """A run stopped by a signal, after it was saved if it has a folder."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class HeldSignals:
    """Notes the first signal in `received`. A second one acts at once."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self.numbers = numbers if is_main_thread() else ()
        self.received = 0
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in self.numbers:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self.handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _note(self, number: int, _: FrameType | None) -> None:
        self.received = number
        self.__exit__()


def terminated_as_by_ctrl_c() -> AbstractContextManager[None]:
    """So that SIGTERM, where it is not held, also says where the run stands, and cleans up."""

    def interrupt(number: int, _: object) -> None:
        raise Interrupted("interrupted", number)

    return handled_if_fatal([signal.SIGTERM], interrupt)
