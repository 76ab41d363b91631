"""Progress on stderr: a bar on a terminal, and elsewhere a line for each epoch."""

import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self


class Progress:
    """Positions are in epochs, with fractions."""

    def __init__(self, start: float, epochs: int, shown: bool) -> None:
        self.start, self.epochs, self.shown = start, epochs, shown
        self.figures: dict[str, float | None] = {}
        self.began = time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> Self:
        if self.shown and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self.bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=None),
                progress.TextColumn("{task.fields[figures]}", markup=False),
                console=Console(stderr=True),
                redirect_stdout=sys.stdout.isatty(),
            )
            self.task = self.bar.add_task("", total=self.epochs, completed=self.start, figures="")
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def update(self, done: float, epoch: int, figures: Mapping[str, float | None]) -> None:
        self.figures |= figures
        if self.bar:
            label, text = self._text(done, epoch)
            self.bar.update(self.task, completed=done, description=label, figures=text)

    def end_epoch(self, epoch: int, figures: Mapping[str, float | None]) -> None:
        self.figures = {}
        self.update(epoch, epoch, figures)
        if self.shown and not self.bar:
            print(*self._text(epoch, epoch), sep="  ", file=sys.stderr, flush=True)

    def _text(self, done: float, epoch: int) -> tuple[str, str]:
        pace = (time.monotonic() - self.began) / max(done - self.start, 1e-9)
        left = timedelta(seconds=round(pace * (self.epochs - done)))
        figures = [
            f"{name} {value:.4g}" for name, value in self.figures.items() if value is not None
        ]
        label = f"epoch {epoch:>{len(str(self.epochs))}}/{self.epochs}"
        return label, "  ".join([*figures, f"{left} left"])
