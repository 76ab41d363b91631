"""The files that a run keeps up to date, and resuming from them."""

import csv
import io
import logging
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hebelnet import checkpoint
from hebelnet.backends import Array
from hebelnet.errors import InputError
from hebelnet.files import PathLike, replacing
from hebelnet.model import NeuralNet
from hebelnet.training.history import History
from hebelnet.training.run import Run
from hebelnet.training.streaming import StreamedFeed

SAVE_SECONDS = 3.0
log = logging.getLogger("hebelnet")


class RunFolder:
    """last.h5 alone is enough to resume: best.h5 and history.csv are rewritten from it.

    `recipe` holds whatever a resumed run must have in common with the first.
    """

    def __init__(self, path: PathLike, resume: bool, recipe: dict[str, Any]) -> None:
        self.path, self.recipe = Path(path), recipe
        self.last, self.best = self.path / "last.h5", self.path / "best.h5"
        if not resume and (self.last.exists() or self.best.exists()):
            raise InputError(f"{path} already holds a run; resume it, or choose another folder")
        self.resuming = resume and self.last.exists()
        if resume and not self.resuming and self.best.exists():
            raise InputError(f"{path} has a best.h5 but no last.h5 to resume from")
        self.saved: dict[str, Any] = {}
        self.next_save = 0.0
        self.saved_best = -1

    def restore_model(self, model: NeuralNet) -> None:
        with checkpoint.reading(self.last, "model", "training") as tree:
            self.saved = tree["training"]
            for key, value in self.recipe.items():
                if self.saved["recipe"].get(key, value) != value:
                    raise InputError(f"the run was begun with other {key}; resume it as it was")
            metadata = model.metadata
            model._restore(tree["model"])
            model.metadata |= metadata
            model.steps_trained = self.saved["steps_before"]

    def restore_run(self, run: Run) -> None:
        saved = self.saved
        if saved["epoch"] + (saved["step"] > 0) > run.policy.epochs:
            raise InputError(f"epochs is {run.policy.epochs}, but the run is past that already")
        run.epoch, run.step, run.sums = saved["epoch"], saved["step"], saved["sums"]
        run.loss_limits = saved["loss_limits"]
        place = {"device": run.ops.device, "engine": run.ops.engine}
        run.histories = [History(**saved["history"] | place)]
        for name, array in _arrays(run).items():
            run.ops.assign(array, saved["arrays"][name][None])
        log.info("resuming after epoch %d", run.epoch)

    def save_if_due(self, run: Run, steps_before: int) -> None:
        first = run.epoch == 1 and run.step == 0
        if not self.next_save:
            self.next_save = time.monotonic() + SAVE_SECONDS
        if first or time.monotonic() > self.next_save:
            self.save(run, steps_before)

    def save(self, run: Run, steps_before: int) -> None:
        began, model, history = time.monotonic(), run.models[0], run.histories[0]
        self.path.mkdir(parents=True, exist_ok=True)
        run.pull([0])
        training = {
            "recipe": self.recipe,
            "steps_before": steps_before,
            "streamed": isinstance(run.engine.feed, StreamedFeed),
            "epoch": run.epoch,
            "step": run.step,
            "sums": run.sums,
            "loss_limits": run.loss_limits,
            "history": asdict(history),
            "arrays": {name: run.ops.to_host(array)[0] for name, array in _arrays(run).items()},
        }
        checkpoint.write(self.last, {"model": model._state(), "training": training})
        if history.best_epoch not in (0, self.saved_best) or run.finished:
            run.pull([0], best=run.policy.restore_best)
            model.save(self.best)
            self.saved_best = history.best_epoch
        with replacing(self.path / "history.csv") as file:
            file.write(_as_csv(history).encode())
        # A large model is saved less often, so that saving takes a tenth of the time at most.
        self.next_save = time.monotonic() + max(SAVE_SECONDS, 10 * (time.monotonic() - began))


def _arrays(run: Run) -> dict[str, Array]:
    """All that the device holds of a run, other than the model's own weights."""
    updater = run.engine.updater
    arrays = {f"best.{name}": values for name, values in run.best.items()}
    for name, state in updater.state.items():
        arrays |= {
            f"{slot}.{name}": a for slot, a in zip(updater.optimizer.slots, state, strict=True)
        }
        if updater.model_values[name] is not run.stack.values[name]:
            arrays[f"trained.{name}"] = run.stack.values[name]
    return arrays


def _as_csv(history: History) -> str:
    text = io.StringIO()
    columns = list({name: None for row in history.rows for name in row}) or ["epoch"]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(history.rows)
    return text.getvalue()
