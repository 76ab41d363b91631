"""The loop over epochs: validation, the best weights, early stopping and divergence."""

import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hebelnet import metrics
from hebelnet.backends import Array
from hebelnet.core.deadline import Deadline
from hebelnet.core.errors import DivergedError, InputError
from hebelnet.core.remedies import remedy
from hebelnet.model.encoded import EncodedData
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.stack import Weights
from hebelnet.training.bias_refit import Corrections, bias_corrections
from hebelnet.training.callback_edits import OptimizerEdits
from hebelnet.training.divergence import LossLimit
from hebelnet.training.epochs import EpochRunner
from hebelnet.training.logging.history import Epoch, History, Row, call_back, improves
from hebelnet.training.logging.progress import Progress
from hebelnet.training.settings import TrainSettings
from hebelnet.training.validation import Validator

log = logging.getLogger("hebelnet")


class Run:
    """A run that can be advanced a sync interval at a time, and saved or restored between two."""

    def __init__(
        self,
        models: Sequence[NeuralNet],
        runner: EpochRunner,
        validator: Validator | None,
        settings: TrainSettings,
        limits: Sequence[LossLimit],
        data: Sequence[EncodedData],
    ) -> None:
        self.models, self.runner, self.validator, self.settings = (
            models,
            runner,
            validator,
            settings,
        )
        self.train_step, self.ops, self.stack = runner.step, runner.ops, runner.step.stack
        self.limits, self.data, self.deadline = limits, data, Deadline()
        self.optimizer_edits = OptimizerEdits(runner.tables)
        self.corrections: dict[bool, dict[int, Corrections]] = {}  # for the best weights, or not
        self.before_cut: Callable[[Run], None] = lambda run: None  # an epoch is to end early
        self.steps_left_out = 0  # of an epoch that the deadline cut short
        self.steps_before = [model.steps_trained for model in models]
        self.in_sync = True
        self.histories = [History(device=self.ops.device, engine=self.ops.engine) for _ in models]
        self.epoch = self.step = 0  # those completed; steps count within the epoch
        self.sums = np.zeros((2, len(models), len(self.train_step.head.task_weights)))
        self.best: Weights = {}
        if validator:
            self.best = {name: self.ops.zeros(w.shape) for name, w in self.stack.values.items()}
            self.improved = self.ops.array(np.zeros((len(models), 1, 1)))
            self.keep_improved = self.ops.record(self._keep_improved)

    @property
    def active(self) -> list[int]:
        return [m for m, h in enumerate(self.histories) if not (h.stopped_early or h.diverged)]

    @property
    def finished(self) -> bool:
        return self.epoch >= self.settings.epochs or not self.active

    @property
    def done(self) -> float:
        """Epochs so far, with the fraction of this one."""
        return self.epoch + self.step / int(self.runner.feed.steps_per_epoch.max())

    def out_of_patience(self, member: int, patience: int | None) -> bool:
        return self.epoch - self.histories[member].best_epoch >= (patience or math.inf)

    def advance(self, progress: Progress) -> None:
        """Run one sync interval, and if that ends the epoch, close it."""
        began, feed = time.perf_counter(), self.runner.feed
        active = np.zeros(len(self.models), bool)
        active[self.active] = True
        span = feed.span(self.epoch, self.step)
        self.in_sync = False
        n_steps, sums = self.runner.run(self.epoch, span, self.step, active)
        self.step, self.sums = self.step + n_steps, self.sums + sums
        losses = self._mean_losses(sums)
        for m in self.active:
            if not self.limits[m].allows(losses[m]):
                self._diverge(m, self.epoch + 1, f"the loss is {losses[m]:.3g}")
        losses = self._mean_losses(self.sums)
        figures = _averaged([{"train_loss": losses[m]} for m in self.active])
        progress.update(self.done, self.epoch + 1, figures)
        late = self._is_late()
        self.steps_left_out = int(feed.steps_per_epoch.max()) - self.step if late else 0
        if self.steps_left_out:
            self.before_cut(self)
        rows = self._end_epoch(late) if late or self.step == feed.steps_per_epoch.max() else {}
        self.in_sync = True
        for history in self.histories:
            history.seconds += time.perf_counter() - began
        if rows:
            progress.end_epoch(self.epoch, _averaged(list(rows.values())))
        if rows and self.settings.callbacks:
            with self.optimizer_edits.followed():
                self._call_back(rows)

    def _is_late(self) -> bool:
        """Whether the deadline has passed on any rank."""
        ranks = self.train_step.ranks
        return self.deadline.left is not None and bool(ranks.most([self.deadline.passed])[0])

    def close(self) -> None:
        """Drop the callbacks: some point back at the run, which would keep its device memory."""
        self.settings = replace(self.settings, callbacks=())

    def pull(self, members: Sequence[int], best: bool = False) -> None:
        """Give these models their present weights, or their best ones where they have any.

        A model never gets weights that have blown up; it keeps those that it had.
        """
        lost = [m for m in members if self.histories[m].diverged]
        judged = [m for m in members if self.best and self.histories[m].best_epoch]
        with_best = [m for m in judged if best or m in lost]
        if others := [m for m in members if m not in with_best and m not in lost]:
            self._pull_unless_diverged(
                self.train_step.updater.model_weights(), others, best and self.finished
            )
        if with_best:
            self._pull_unless_diverged(self.best, with_best, best and self.finished)
        if best:
            self.refit_biases(members, best)

    def refit_biases(self, members: Sequence[int], best: bool) -> None:
        """At the run's end, for models that have just been given their best or last weights."""
        # A run of one step is a plain update, from which a caller may read the gradient.
        if not self.finished or self.epoch * self.runner.feed.steps_per_epoch.max() <= 1:
            return
        members = [m for m in members if not self.histories[m].diverged]
        if (best := best and bool(self.best)) not in self.corrections:
            weights = self.best if best else self.train_step.updater.model_weights()
            forward = ForwardPass(self.stack, self.data[0].preprocessing.width, self.ops, weights)
            self.corrections[best] = bias_corrections(forward, self.data, members)
        for bias, shift in (pair for m in members for pair in self.corrections[best][m]):
            bias.value = (bias.value + shift).astype(bias.value.dtype)

    def _pull_unless_diverged(
        self, weights: Weights, members: Sequence[int], is_last: bool
    ) -> None:
        had = {m: [(p, p.value) for p in self.models[m].parameters().values()] for m in members}
        not_finite = self.stack.pull(weights, members, is_last)
        for m in members:
            loss = math.nan if m in not_finite else self.limits[m].probe_loss()
            if self.limits[m].allows(loss):
                per_epoch = int(self.runner.feed.steps_per_epoch[m])
                steps = per_epoch * len(self.histories[m]) + min(self.step, per_epoch)
                left_out = min(self.steps_left_out, per_epoch - 1) * (
                    len(self.histories[m]) == self.epoch
                )
                self.models[m].steps_trained = self.steps_before[m] + steps - left_out
                continue
            for parameter, value in had[m]:
                parameter.value = value
            if not self.histories[m].diverged:
                self._diverge(m, math.ceil(self.done), f"the loss is {loss:.3g}")

    def _end_epoch(self, late: bool) -> dict[int, Row]:
        if not self.sums[1, self.active].any(axis=1).all():
            raise InputError("no training row has both a target and a weight above 0")
        losses, rates = (
            self._mean_losses(self.sums),
            self.runner.tables.rates(self.epoch, self.step),
        )
        rows: dict[int, Row] = {
            m: {"epoch": self.epoch + 1, "learning_rate": rates[m], "train_loss": losses[m]}
            for m in self.active
        }
        self.epoch, self.step, self.sums = self.epoch + 1, 0, np.zeros_like(self.sums)

        is_last = late or self.epoch == self.settings.epochs
        due = is_last or self.epoch % self.settings.validate_every == 0
        if self.validator and due:
            self.train_step.updater.model_weights()
            for m, scores in self.validator.scores(self.active).items():
                rows[m] |= {f"val_{name}": value for name, value in scores.items()}
                if not math.isfinite(scores["loss"]):
                    self._diverge(m, self.epoch, f"the validation loss is {scores['loss']}")
        for m in self.active:
            self.histories[m].rows.append(rows[m])
            if not self.validator:
                self.histories[m].best_epoch = self.epoch
        rows = {m: rows[m] for m in self.active}
        if self.validator and due:
            self._note_best_epochs()
        if late and (self.steps_left_out or not self.finished):
            log.info("the time limit ends training in epoch %d", self.epoch)
            for m in self.active:
                self.histories[m].stopped_early = self.histories[m].out_of_time = True
        return rows

    def _note_best_epochs(self) -> None:
        improved = np.zeros(self.improved.shape)
        unjudged = [self.histories[m] for m in self.active if not self.histories[m].best_epoch]
        if any(history.rows[-1][f"val_{self.settings.monitor}"] is None for history in unjudged):
            message = "%s is undefined on the validation rows; the latest epoch counts as best"
            log.warning(message, self.settings.monitor)
        for m in self.active:
            history = self.histories[m]
            if improves(history, self.settings.monitor):
                history.best_epoch, improved[m] = self.epoch, 1
            elif self.out_of_patience(m, self.settings.patience):
                history.stopped_early = True
        if improved.any():
            self.ops.assign(self.improved, improved)
            self.keep_improved()

    def _keep_improved(self) -> None:
        for name, w in self.train_step.updater.model_values.items():
            self.ops.map(_choose, self.improved, w, self.best[name], out=[self.best[name]])

    def _call_back(self, rows: dict[int, Row]) -> None:
        latest = self.validator.latest if self.validator else {}
        for m, row in rows.items():
            fetch = functools.partial(self._fetch, m)
            epoch = Epoch(
                self.epoch, dict(row), m, fetch, latest.get(m) if "val_loss" in row else None
            )
            stop = call_back(self.settings.callbacks, epoch, self.models[m])
            self.histories[m].stopped_early |= stop

    def _fetch(self, member: int) -> NeuralNet:
        self.pull([member])
        return self.models[member]

    def _mean_losses(self, sums: np.ndarray) -> list[float]:
        means = sums[0] / np.where(sums[1] > 0, sums[1], 1)
        return [float(loss) for loss in means @ self.train_step.head.task_weights]

    def _diverge(self, member: int, epoch: int, symptom: str) -> None:
        self.histories[member].diverged = True
        advice = remedy("divergence", "try a lower learning_rate or clip_norm")
        message = f"diverged in epoch {epoch} ({symptom}); {advice}"
        if all(history.diverged for history in self.histories):
            raise DivergedError(f"training {message}")
        log.warning("model %d %s", member, message)


def _choose(flag: Array, new: Array, old: Array) -> Array:
    return np.where(flag > 0, new, old)


def _averaged(rows: Sequence[dict[str, Any]]) -> Row:
    """The figures to show: for a stack, the means over its members."""
    names = [name for row in rows[:1] for name in row if name not in ("epoch", "learning_rate")]
    return {name: metrics.average(row[name] for row in rows) for name in names}
