"""Training the one net, or the bags, that an estimator's preset comes to."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

from hebelnet.config.sections.portfolio import FOLDS
from hebelnet.core.deadline import Deadline
from hebelnet.core.errors import require
from hebelnet.data import Provider, hold_out
from hebelnet.experiment.presets.variants import VARIANTS
from hebelnet.experiment.recipe import Recipe
from hebelnet.model.neural_net import NeuralNet
from hebelnet.selection.folds import BAGS_PAST, Folds
from hebelnet.selection.portfolio.bagging import bag_and_blend
from hebelnet.selection.portfolio.candidates import Design, candidates_of
from hebelnet.selection.stacks import ThisProcess
from hebelnet.sklearn.settings import Settings
from hebelnet.training import History, train

FEW_ROWS = 1_000  # a tenth of so few is of more use in training than in telling the best epoch
log = logging.getLogger("hebelnet")


class Job(NamedTuple):
    """`weight` is the rows' mean, and `head` has the output layer's arguments."""

    recipe: Recipe
    data: Provider
    validation: Provider | None
    weight: float
    head: dict[str, Any]
    seed: int
    device: str
    deadline: Deadline


class Fitted(NamedTuple):
    model: NeuralNet
    history: History
    rows: int  # that it has trained on


class Fitting(Settings):
    def _fit_one(self, job: Job) -> Fitted:
        data, validation = job.data, job.validation
        if validation is not None:
            require(self.time is None, "time", self.time, "left out when one net has an eval_set")
        elif self._holds_out(len(data), job.head):
            data, validation = hold_out(
                data, self.validation_fraction, seed=job.seed, time=self.time
            )
        else:
            self._warn_if_given("validation_fraction")
        recipe = replace(job.recipe, rows=len(data))
        model = self._new_model(recipe, job.data, job.seed, job.weight, **job.head)
        optimizer = recipe.optimizer(self.learning_rate_init, decay=not self._is_plain)
        options = self._options(recipe, job.device)
        options |= {"validation": validation, "time_limit": job.deadline.left}
        history = train(model, data, optimizer, **options)
        return Fitted(model, history, len(data))

    def _fit_bags(self, job: Job, preset: str) -> Fitted:
        recipe = replace(job.recipe, rows=round(0.9 * len(job.data)))  # as a config's would be
        model = self._new_model(recipe, job.data, job.seed, job.weight, **job.head)
        folds = self._folds(job.data, job.seed, job.validation)
        designs, options = (
            self._designs(preset, recipe, job.weight),
            self._options(recipe, job.device),
        )
        candidates = candidates_of(designs, model, options, folds, job.data)
        bagged = bag_and_blend(candidates, folds, ThisProcess(), job.device, job.deadline)
        return Fitted(bagged.model, bagged.history, len(job.data))

    def _options(self, recipe: Recipe, device: str) -> dict[str, Any]:
        """Keywords of `train`."""
        if not (stops := self.early_stopping not in ("auto", False)):
            self._warn_if_given("n_iter_no_change")
        return {
            "epochs": (epochs := self.max_iter or recipe.epochs),
            "average": None if self._is_plain else recipe.average(epochs),
            "patience": self.n_iter_no_change if stops else None,
            "device": device,
            "progress": bool(self.verbose),
        }

    def _warn_if_given(self, key: str) -> None:
        if getattr(self, key) != self._defaults()[key]:
            log.warning("%s has no effect on this fit without early_stopping=True", key)

    def _holds_out(self, rows: int, options: dict[str, Any]) -> bool:
        if self.early_stopping != "auto":
            ok = self.early_stopping or self.time is None
            require(ok, "time", self.time, "left out when no rows are held out")
            return bool(self.early_stopping)
        return rows > FEW_ROWS or self.time is not None or options.get("threshold") == "f1"

    def _designs(self, preset: str, recipe: Recipe, weight: float) -> list[Design]:
        l2, rate = self._l2(recipe, weight), self.learning_rate_init
        recipes = (replace(recipe, variant=variant) for variant in VARIANTS[preset])
        return [
            Design(each.trunk(l2), each.optimizer(rate), each.variant.length) for each in recipes
        ]

    def _folds(self, data: Provider, seed: int, validation: Provider | None) -> Folds:
        """The held-out rows choose the epoch, unless the arguments say otherwise."""
        if not self.early_stopping:
            self._warn_if_given("validation_fraction")
        fraction = self.validation_fraction if self.early_stopping else None
        if validation is None and fraction == self._defaults()["validation_fraction"]:
            return Folds.for_bagging(data, FOLDS, "stratified", seed, self.time)
        held_out = validation or fraction
        return Folds.of(data, FOLDS, held_out, "stratified", seed, self.time, BAGS_PAST)
