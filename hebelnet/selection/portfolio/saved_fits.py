"""The finished fits of a portfolio, each in a file, from which a killed run goes on."""

import time
from pathlib import Path
from typing import Any

from hebelnet.core.errors import InputError
from hebelnet.core.files import latest, save_or_divert
from hebelnet.core.registry import describe
from hebelnet.model import checkpoint
from hebelnet.model.loading import from_state
from hebelnet.selection.fits import WITHOUT_EFFECT, Candidate, Key, Outcome
from hebelnet.selection.prepared import checksums_of
from hebelnet.training import History
from hebelnet.training.checkpointing.resume_checks import comparable, same_rows


class SavedFits:
    """The files <candidate>-<fold>.h5 in `folder`. Each is a checkpoint of that one model."""

    def __init__(self, folder: Path, candidates: dict[int, Candidate], prefix: str = "") -> None:
        self.folder, self.candidates, self.prefix = folder, candidates, prefix
        self.seconds_before, self._began = 0.0, time.perf_counter()  # of the runs that left fits
        self.outdated: set[Key] = set()  # until they are saved anew
        self._checksums: dict[int, list[float]] = {}

    def read(self) -> dict[Key, Outcome]:
        """All that there are. Those with other settings, such as fewer epochs, are `outdated`."""
        found = {}
        for key in ((n, i) for n, c in self.candidates.items() for i in range(len(c.folds))):
            if not (path := latest(self._path(key))).exists():
                continue
            with checkpoint.reading(path, "model", "fit") as tree:
                fit = tree["fit"]
                if not same_rows(fit["rows"], self._rows(key), 1e-6):
                    raise InputError("its run was begun with other training rows")
                model, history = from_state(tree["model"]), History(**fit["history"])
                if comparable(fit["settings"]) != comparable(self._settings(key)):
                    self.outdated.add(key)
                elif not history.out_of_time:
                    self.seconds_before = max(self.seconds_before, fit.get("seconds", 0.0))
                found[key] = Outcome(fit["scores"], None, model, fit["outputs"], [history])
            epochs = self.candidates[key[0]].options["epochs"]
            if len(history) > epochs and not self.prefix:  # the folds choose the others' epochs
                raise InputError(
                    f"epochs is {epochs} for {path}, which has had {len(history)} already"
                )
        return found

    def save(self, key: Key, outcome: Outcome) -> None:
        if outcome.model is None:
            return
        fit = {
            "settings": self._settings(key),
            "rows": self._rows(key),
            "scores": outcome.scores,
            "outputs": outcome.outputs,
            "history": vars(outcome.histories[0]),
            "seconds": self.seconds_before + time.perf_counter() - self._began,
        }
        tree = {"model": outcome.model.state(), "fit": fit}
        self.folder.mkdir(exist_ok=True)
        save_or_divert(self._path(key), lambda path: checkpoint.write(path, tree))
        self.outdated.discard(key)

    def _path(self, key: Key) -> Path:
        return self.folder / f"{self.prefix}{key[0]}-{key[1]}.h5"

    def _settings(self, key: Key) -> Any:
        candidate = self.candidates[key[0]]
        options = {k: v for k, v in candidate.options.items() if k not in WITHOUT_EFFECT}
        return [describe([candidate.members[0].layers, candidate.optimizer]), options]

    def _rows(self, key: Key) -> list[float]:
        fold = self.candidates[key[0]].folds[key[1]]
        if id(fold) not in self._checksums:
            self._checksums[id(fold)] = checksums_of(fold.parts.held_out)
        return self._checksums[id(fold)]
