"""The files that a run keeps up to date, and resuming from them."""

import csv
import functools
import io
import logging
import math
import os
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hebelnet.backends import Array
from hebelnet.core.errors import InputError, require
from hebelnet.core.files import PathLike, latest, remove_partials, save_or_divert, write_or_divert
from hebelnet.data import old_splits
from hebelnet.model import checkpoint
from hebelnet.model.neural_net import members_of
from hebelnet.training.checkpointing.resume_checks import (
    checksums,
    require_same_preprocessing,
    require_same_settings,
    run_settings,
    same_rows,
)
from hebelnet.training.feed.streaming import StreamedFeed
from hebelnet.training.logging.history import (
    Callback,
    Epoch,
    History,
    mean_history,
    require_none_diverged,
)
from hebelnet.training.members import Members
from hebelnet.training.run import Run
from hebelnet.training.settings import TrainSettings

SAVE_SECONDS = 3.0
log = logging.getLogger("hebelnet")


class RunFolder:
    """last.h5 alone is enough to resume: best.h5 and history.csv are rewritten from it.

    Of several ranks, only the first touches the files.
    """

    def __init__(
        self, path: PathLike, resume: bool, members: Members, settings: TrainSettings
    ) -> None:
        require(isinstance(path, str | os.PathLike), "out", path, "the path of a folder")
        require(members.whole, "out", path, "left out for a list of models; an Ensemble takes one")
        assert members.whole
        self.path, self.model = Path(path), members.whole
        self.terms = run_settings(members, settings)
        self.last, self.best = self.path / "last.h5", self.path / "best.h5"
        self.ranks = members.ranks
        self.resuming = self.ranks.from_first(lambda: self._holds_a_run(resume))
        self.saved: dict[str, Any] = {}
        self.at_cut: dict[str, Any] = {}
        self.streamed = False
        self.next_save = 0.0
        self.saved_epoch = 0
        self.saved_best: list[int] = []

    def _holds_a_run(self, resume: bool) -> bool:
        if not resume and (self.last.exists() or self.best.exists()):
            raise InputError(
                f"{self.path} already holds a run; resume it, or choose another folder"
            )
        if self.best.exists() and not self.last.exists():
            raise InputError(f"{self.path} has a best.h5 but no last.h5 to resume from")
        return self.last.exists()

    def restore_model(self) -> None:
        """On the first rank; the others only learn where the run stands."""
        self.saved = self.ranks.from_first(self._read)
        self.streamed = self.saved["streamed"]

    def _read(self) -> dict[str, Any]:
        model = self.model
        with checkpoint.reading(latest(self.last), "model", "training") as tree:
            if "training" not in tree:
                raise InputError("it holds a model, but no run to resume")
            saved: dict[str, Any] = tree["training"]
            require_same_settings(saved["terms"], self.terms)
            require_same_preprocessing(tree["model"], model)
            metadata = model.metadata
            model.restore(tree["model"])
            model.metadata |= metadata
            for name, value in saved.get("before_refit", {}).items():
                model.parameters()[name].value = value
            for member, steps in zip(members_of(model), saved["steps_before"], strict=True):
                member.steps_trained = steps
        return saved

    def begin(self, run: Run) -> None:
        """Make the folder, and put the run where last.h5 left it."""
        if self.resuming:
            self._restore_run(run)
        if self.ranks.rank:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {self.path}: {error.strerror}") from error
        remove_partials(self.path, ("last.h5", "best.h5", "history.csv", "epoch-"))
        run.before_cut = self._note_cut
        if every := run.settings.save_every:
            save: Callback = functools.partial(self._save_epoch, run, every)
            run.settings = replace(run.settings, callbacks=[save, *run.settings.callbacks])
        self.next_save = time.monotonic() + SAVE_SECONDS

    def _save_epoch(self, run: Run, every: int, epoch: Epoch) -> None:
        if epoch.number % every == 0 and epoch.number != self.saved_epoch:  # once for all members
            run.pull(range(len(run.models)))
            save_or_divert(self.path / f"epoch-{epoch.number}.h5", self.model.save)
            self.saved_epoch = epoch.number

    def _restore_run(self, run: Run) -> None:
        saved = self.saved
        first_rows = checksums(run.limits[0].probe[:3])
        if not self.ranks.rank and not same_rows(saved["first_rows"], first_rows):
            raise InputError(f"the run in {self.path} was begun with other training rows")
        if saved["epoch"] + (saved["step"] > 0) > run.settings.epochs:
            raise InputError(f"epochs is {run.settings.epochs}, but the run is past that already")
        run.epoch, run.step, run.sums = saved["epoch"], saved["step"], saved["sums"]
        run.runner.tables.noise_by_epoch[:] = saved.get("noise_by_epoch", True)
        place = {"device": run.ops.device, "engine": run.ops.engine}
        for m, limit in enumerate(run.limits):
            limit.limit = saved["loss_limits"][m]
            run.histories[m] = history = History(**saved["histories"][m] | place)
            waited = len(history) - history.best_epoch
            if history.out_of_time:  # it gets the time limit anew
                history.out_of_time = history.stopped_early = False
            # A run may go on with more patience, but not a member that others have left behind.
            if len(history) == run.epoch and waited >= (saved["patience"] or math.inf):
                history.stopped_early &= run.out_of_patience(m, run.settings.patience)
        for name, array in _arrays(run).items():
            if name in saved["arrays"]:  # not for a parameter that a callback has unfrozen
                run.ops.assign(array, saved["arrays"][name])
        log.info("resuming after epoch %d", run.epoch)

    def save_again(self, is_best: bool) -> None:
        """Put the finished model, which has learnt more since, in the file that has its weights."""
        if not self.ranks.rank:
            path = self.best if is_best else self.last
            with checkpoint.reading(latest(path), "training", "old_splits") as kept:
                tree = {"model": self.model.state(), **kept}
            save_or_divert(path, lambda path: checkpoint.write(path, tree))

    def save_if_due(self, run: Run) -> None:
        if run.done == 1 or time.monotonic() > self.next_save:
            self.save(run)

    def save(self, run: Run) -> None:
        if self.ranks.rank:
            return
        began, model, everyone = time.monotonic(), self.model, range(len(run.models))
        run.pull(everyone)
        require_none_diverged(run.histories)
        training = self.at_cut or self._training(run)
        if not run.settings.restore_best:  # so last.h5 has the model that the run ends with
            before = {name: p.value for name, p in model.parameters().items()}
            run.refit_biases(everyone, best=False)
            changed = [n for n, p in model.parameters().items() if p.value is not before[n]]
            training = training | {"before_refit": {name: before[name] for name in changed}}
        mark = {"old_splits": True} if old_splits.in_force() else {}
        tree = {"model": model.state(), "training": training, **mark}
        save_or_divert(self.last, lambda path: checkpoint.write(path, tree))
        best_epochs = [history.best_epoch for history in run.histories]
        if (all(best_epochs) and best_epochs != self.saved_best) or run.finished:
            run.pull(everyone, best=True)
            save_or_divert(self.best, model.save)
            self.saved_best = best_epochs
        write_history(self.path, mean_history(run.histories))
        # A large model is saved less often, so that saving takes a tenth of the time at most.
        self.next_save = time.monotonic() + max(SAVE_SECONDS, 10 * (time.monotonic() - began))

    def _note_cut(self, run: Run) -> None:
        """The time limit ends the epoch here, but a resumed run is to finish it."""
        self.at_cut = self._training(run)

    def _training(self, run: Run) -> dict[str, Any]:
        return {
            "terms": self.terms,
            "first_rows": checksums(run.limits[0].probe[:3]),
            "steps_before": run.steps_before,
            "streamed": isinstance(run.runner.feed, StreamedFeed),
            "noise_by_epoch": run.runner.tables.noise_by_epoch,
            "patience": run.settings.patience,
            "epoch": run.epoch,
            "step": run.step,
            "sums": run.sums,
            "loss_limits": [limit.limit for limit in run.limits],
            "histories": [asdict(history) for history in run.histories],
            "arrays": {name: run.ops.to_host(array) for name, array in _arrays(run).items()},
        }


def _arrays(run: Run) -> dict[str, Array]:
    """All that the device holds of a run, other than the model's own weights."""
    return {f"best.{name}": x for name, x in run.best.items()} | run.train_step.updater.arrays()


def write_history(folder: Path, history: History) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(history) or ["epoch"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(history.rows)
    write_or_divert(folder / "history.csv", text.getvalue().encode())
