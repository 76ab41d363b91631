"""The record of a search, which is also all that resuming it takes."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hebelnet.core.errors import InputError
from hebelnet.core.files import latest, save_or_divert, write_or_divert
from hebelnet.data import old_splits
from hebelnet.metrics import cost_sign
from hebelnet.selection.space import Point, Space, values_at

log = logging.getLogger("hebelnet")


@dataclass
class Trial:
    """One setting that a search tried.

    `score` and `std` are the mean and deviation of `scores`, the metric on each fold.
    """

    number: int
    values: dict[str, Any]
    point: Point = field(repr=False)
    state: Literal["pending", "complete", "failed"] = "pending"
    score: float | None = None
    std: float | None = None
    scores: list[float | None] = field(default_factory=list, repr=False)
    error: str | None = None


class Trials:
    """A search's trials, kept in `folder`/trials.json. To resume, `setup` must be the same."""

    def __init__(
        self, space: Space, metric: str, folder: Path | None, setup: dict[str, Any]
    ) -> None:
        self.space, self.metric, self.folder = space, metric, folder
        self.setup = json.loads(_as_json({"metric": metric, "space": dict(space), **setup}))
        self.all: list[Trial] = []
        self.rows: tuple[int, list[float]] | None = None  # a trial, and its first fold's checksums
        if folder and (folder / "trials.json").exists():
            self._read(latest(folder / "trials.json"))

    def add(self, points: Sequence[Point]) -> None:
        for point in points:
            self.all.append(Trial(len(self.all), values_at(self.space, point), point))

    def cost(self, trial: Trial) -> float:
        """The score, signed so that lower is better. A failure is worst, to steer the sampler."""
        return math.inf if trial.score is None else cost_sign(self.metric) * trial.score

    def ranked(self) -> list[Trial]:
        return sorted(self.all, key=self.cost)

    def save(self) -> None:
        if self.folder:
            record = {"metric": self.metric, "setup": self.setup, "rows": self.rows}
            record |= {"old_splits": old_splits.in_force(), "trials": [*map(vars, self.all)]}
            write_or_divert(self.folder / "trials.json", _as_json(record).encode())

    def save_table(self) -> None:
        from hebelnet.data.writers.destination import save_columns  # Arrow is slow to import

        if self.folder:
            rows = [
                [rank, t.number, t.state, t.score, t.std, *map(_shown, t.values.values()), t.error]
                for rank, t in enumerate(self.ranked(), 1)
            ]
            names = ["rank", "trial", "state", "score", "std", "error"]
            names[-1:-1] = [f"values.{key}" if key in names else key for key in self.space]
            columns = dict(zip(names, np.array(rows, object).T, strict=True))
            save_or_divert(self.folder / "trials.csv", lambda path: save_columns(path, columns))

    def _read(self, path: Path) -> None:
        try:
            record = json.loads(path.read_bytes())
            then, self.rows = self.setup | record["setup"], record.get("rows")
            changed = [key for key, value in self.setup.items() if then[key] != value]
            if changed == ["options"]:
                log.warning("the trials so far were trained with %s", then[changed.pop()])
            for saved in [] if changed else record["trials"]:
                self.all.append(Trial(**saved | {"values": values_at(self.space, saved["point"])}))
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error})") from error
        if changed:
            raise InputError(
                f"cannot resume {self.folder}: the search was begun with another {changed[0]}; "
                "set it back, or begin a new search"
            )


def _shown(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else _as_json(value)


def _as_json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False)


def _plain(value: Any) -> Any:
    """A value as plain data. What JSON has no form for becomes its name or repr."""
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "__name__"):
        return value.__name__
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return _plain(value.tolist()) if hasattr(value, "tolist") else repr(value)
