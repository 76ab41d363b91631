"""Fitting and predicting: what the classifier and the regressor share."""

import logging
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hebelnet.backends import choose_device
from hebelnet.core.deadline import Deadline
from hebelnet.core.errors import InputError, listing, require
from hebelnet.core.notices import quiet
from hebelnet.data import DataProvider, Preprocessing, Provider
from hebelnet.data.preprocessing.sparse import is_wide
from hebelnet.data.provider import UNNAMED_TARGET
from hebelnet.data.row_forms import check_row_labels
from hebelnet.data.tasks import Task
from hebelnet.data.time_split import warn_of_dates
from hebelnet.experiment.presets.choice import choose_preset
from hebelnet.experiment.presets.variants import VARIANTS
from hebelnet.experiment.recipe import Recipe, batch_size
from hebelnet.model import checkpoint
from hebelnet.model.loading import from_state
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.sklearn.explaining import Explaining
from hebelnet.sklearn.fitting import Fitting, Job
from hebelnet.sklearn.partial_fit import PartialFit
from hebelnet.sklearn.remedies import in_estimator_terms
from hebelnet.sklearn.rows import Rows, checked_inputs, merged, weighted_rows

MERGED_ROWS = 100
STEADY_RATE = 1e-3  # for partial_fit, which cannot know when to anneal
log = logging.getLogger("hebelnet")


class BaseMLP(Fitting, Explaining):
    model_: NeuralNet
    _columns: list[str] | None

    @abstractmethod
    def _targets(self, y: Any, reset: bool, classes: Any = None) -> np.ndarray:
        """y, checked, as the network takes it. With `reset`, learn its form."""

    @abstractmethod
    def _task(self) -> tuple[Task, dict[str, Any]]:
        """The task, and the output layer's arguments."""

    @in_estimator_terms
    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Self:
        """Train a new model. X is a matrix or a frame, and may have missing values.

        `eval_set` is (X, y) or (X, y, sample_weight): the rows that choose the best epoch.
        """
        if self.__sklearn_is_fitted__():
            del self.model_  # or a failed fit would leave it beside the new classes
        self._check_settings()
        deadline = Deadline.after(self.time_limit)
        rows = self._rows(X, y, sample_weight, reset=True)
        rows = merged(*rows) if len(rows[1]) <= MERGED_ROWS and not is_wide(rows[0]) else rows
        data, (task, options) = self._provider(*rows), self._task()
        recipe = Recipe.of(task, data, options.get("loss"), Preprocessing().text_columns(data))
        validation = self._eval_rows(eval_set)
        device = choose_device(self.device)
        with quiet(logging.NOTSET if self.verbose else logging.INFO):
            preset = choose_preset(
                self.preset, recipe, data, device, self._one_net_setting, self.time
            )
        job = Job(
            recipe, data, validation, rows[2].mean(), options, self._new_seed(), device, deadline
        )
        model, history, trained = (
            self._fit_one(job) if preset == "fast" else self._fit_bags(job, preset)
        )
        if self.time is None and (preset != "fast" or trained < len(data)):
            warn_of_dates(model.preprocessing)
        self._ongoing: list[PartialFit] = []
        self._rows_seen, self.preset_, self._built_with = trained, preset, self._model_settings()
        return self._keep(model, history["train_loss"])

    def _eval_rows(self, eval_set: Any) -> Provider | None:
        if eval_set is None:
            return None
        if isinstance(eval_set, list) and len(eval_set) == 1:  # as LightGBM has it
            (eval_set,) = eval_set
        ok = isinstance(eval_set, tuple | list) and len(eval_set) in (2, 3)
        ok = ok and not isinstance(eval_set[0], tuple)
        require(ok, "eval_set", type(eval_set), "one pair (X, y), perhaps with sample_weight")
        require(self.early_stopping, "early_stopping", False, "left out when eval_set is given")
        fraction = self.validation_fraction
        ok = fraction == self._defaults()["validation_fraction"]
        require(ok, "validation_fraction", fraction, "left out when eval_set is given")
        try:
            return self._labeled(*eval_set)
        except ValueError as error:
            raise InputError(f"in eval_set: {error}") from error

    def _labeled(self, X: Any, y: Any, sample_weight: Any = None) -> Provider:
        return self._provider(*self._rows(X, y, sample_weight, reset=False))

    @in_estimator_terms
    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        self._check_settings()
        first = not self.__sklearn_is_fitted__()
        rows = self._rows(X, y, sample_weight, first, classes)
        data = self._provider(*rows)
        task, options = self._task()
        texts = Preprocessing().text_columns(data) if first else ()
        recipe = Recipe.of(task, data, options.get("loss"), texts)
        if first:
            require(self.time is None, "time", self.time, "left out for partial_fit")
            ok = options.get("threshold") != "f1"
            require(ok, "threshold", "f1", "a number for partial_fit, which holds no rows out")
            if self.preset in VARIANTS:
                log.warning("partial_fit begins with one net; preset %s needs fit", self.preset)
            for key in ("early_stopping", "time_limit"):
                if getattr(self, key) not in (None, False, "auto"):
                    log.warning("partial_fit runs one whole epoch; %s needs fit", key)
            self._ongoing, self.preset_, self._built_with = [], "fast", self._model_settings()
            model = self._new_model(recipe, data, self._new_seed(), rows[2].mean(), **options)
            model.build(data)
            model.preprocessing.expect_more_rows()
        else:
            model = self.model_
            self._warn_of_changed_settings()
        self._rows_seen = len(data) + (0 if first else self._rows_seen)
        # The decay suits all rows so far: that for one small chunk would hold a long stream back.
        usual = replace(recipe, rows=self._rows_seen).optimizer(decay=not self._is_plain)
        members, before = members_of(model), self._rows_seen - len(data)
        self._ongoing = self._ongoing or [
            PartialFit(usual.betas, usual.eps, fit_rows=before) for _ in members
        ]
        losses: list[float] = []
        for member, ongoing in zip(members, self._ongoing, strict=True):
            share = ongoing.share(self._rows_seen)
            ongoing.optimizer.weight_decay = usual.weight_decay
            ongoing.optimizer.learning_rate = (self.learning_rate_init or STEADY_RATE) * share
            with quiet(logging.WARNING if losses else logging.NOTSET):  # the first speaks for all
                losses.append(ongoing.run_epoch(member, data, self.device))
        loss = float(np.average(losses, weights=model.member_weights))
        return self._keep(model, [loss] if first else [*self.loss_curve_, loss])

    def _warn_of_changed_settings(self) -> None:
        """Once for each change. The first release's pickles do not know how they were built."""
        now = self._model_settings()
        before, self._built_with = getattr(self, "_built_with", now), now
        if changed := [key for key in before if before[key] != now[key]]:
            log.warning(
                "partial_fit keeps the model as built; a new %s needs fit", listing(changed)
            )

    def _rows(self, X: Any, y: Any, weights: Any, reset: bool, classes: Any = None) -> Rows:
        if y is None:
            kind = type(self).__name__
            raise InputError(f"{kind} requires y to be passed, but the target y is None")
        check_row_labels(X, y=y, sample_weight=weights)
        x = checked_inputs(self, X, reset, None if reset else self._columns)
        if reset:
            self._columns = getattr(x, "column_names", None)
            name = getattr(y, "name", None)  # a series', by which hebelnet-eval finds the target
            usable = isinstance(name, str) and name and name not in (self._columns or ())
            self._target = name if usable else UNNAMED_TARGET
        return weighted_rows(x, self._targets(y, reset, classes), weights)

    def _provider(self, x: Any, y: np.ndarray, weights: np.ndarray) -> DataProvider:
        size = batch_size(len(y)) if self.batch_size == "auto" else self.batch_size
        return DataProvider(x, {self._target: y}, size, weights=weights)

    def _keep(self, model: NeuralNet, losses: list[Any]) -> Self:
        # It then predicts in float64, so that a row's result does not depend on those around it.
        for parameter in model.parameters().values():
            parameter.value = parameter.value.astype(float)
        self.model_, self.loss_curve_, self.loss_ = model, losses, losses[-1]
        self.n_iter_ = len(losses)
        return self

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        return checked_inputs(self, X, False, self._columns)

    def __getstate__(self) -> dict[str, Any]:
        """The network is pickled as its checkpoint's bytes, which every later release reads."""
        state = dict(super().__getstate__())
        ongoing = [each.arguments() for each in state.pop("_ongoing", ())]
        if model := state.pop("model_", None):
            tree = {"model": model.state(), "partial_fit": ongoing}
            state["checkpoint"] = checkpoint.as_bytes(tree)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = self._defaults() | state  # an earlier release had fewer arguments
        if not isinstance(ongoing := state.get("_ongoing", []), list):  # and a single net
            state["_ongoing"] = [ongoing] if ongoing else []
        if content := state.pop("checkpoint", None):
            tree = checkpoint.from_bytes(content, "model", "partial_fit")
            ongoing = [PartialFit(**each) for each in tree["partial_fit"]]
            state |= {"model_": from_state(tree["model"]), "_ongoing": ongoing}
        super().__setstate__({"preset_": "fast"} | state if "model_" in state else state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
