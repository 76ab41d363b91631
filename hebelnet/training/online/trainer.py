"""`Trainer`: a training loop of your own."""

import functools
import operator
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from hebelnet.backends import Array, choose_device
from hebelnet.core import edits
from hebelnet.core.errors import InputError, require, require_count
from hebelnet.core.files import PathLike
from hebelnet.core.registry import remember_assignments
from hebelnet.layers.parameter import Parameter, give_back, lend
from hebelnet.model import checkpoint
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.model.inference.predictor import Member, Predictor
from hebelnet.model.loading import from_state
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.optimizers import Optimizer
from hebelnet.training.online import saving
from hebelnet.training.online.arguments import (
    building,
    checked_gradients,
    is_built,
    require_no_tuning,
    require_single,
)
from hebelnet.training.online.batches import Given
from hebelnet.training.online.clock import StepClock, check_schedules, schedules_of
from hebelnet.training.online.learner import Learner
from hebelnet.training.online.programs import Action
from hebelnet.training.online.status import StepLoss
from hebelnet.training.random_keys import run_seeds


class Trainer:
    """Trains a model one batch at a time. The weights and the optimizer's state stay on the device.

    `steps` is the length of the run, for schedules that need it. An unbuilt model is built from
    the first batch. `model` always has the present weights, and may be edited between steps.
    """

    def __init__(
        self,
        model: NeuralNet,
        optimizer: Optimizer,
        device: str = "auto",
        precision: str = "tf32",
        steps: int | None = None,
    ) -> None:
        require(isinstance(model, NeuralNet), "model", model, "a NeuralNet")
        require(isinstance(optimizer, Optimizer), "optimizer", optimizer, "one such as AdamW()")
        if steps is not None:
            require_count("steps", steps)
        check_schedules(members_of(model), optimizer, steps)
        require_no_tuning(model)
        self._model, self._optimizer = model, optimizer
        self._device = choose_device(device, precision)
        self._progress = saving.Progress(precision, steps)
        self._lock = threading.RLock()
        self._learner: Learner | None = None
        self._settings: list[object] = []  # the optimizer's attributes, when last looked at
        self._edit = edits.latest  # likewise
        self._forward: Predictor | None = None
        self._lent = False  # whether the device is ahead of the model's parameters
        self._has_buffers = False  # whether `gradients` has left any for `apply`
        self._members: list[Trainer] = []  # a blend's nets differ, so each has a trainer
        if isinstance(model, Ensemble):
            model.ready_for_training()
        if model.member_weights:
            self._members = [
                Trainer(m, optimizer, self._device, precision, steps) for m in members_of(model)
            ]

    @property
    def model(self) -> NeuralNet:
        return self._model

    @property
    def optimizer(self) -> Optimizer:
        """Its settings, such as `learning_rate`, may be changed between steps."""
        return self._optimizer

    def step(self, x: Any, y: Any = None, weights: Any = None, *, gradient: Any = None) -> StepLoss:
        """One update, towards the targets y or by the `gradient` of your loss by `outputs(x)`.

        The result is the batch's loss before the update; with `gradient`, the sum of that times the
        outputs. On a GPU only `float(loss)` waits, and a bad batch may not be an error until then.
        """
        with self._lock:
            if self._members:
                return self._step_members(x, y, weights, gradient)
            if not self._learner and not is_built(self._model):
                with self._building(x, y, weights, gradient):
                    float(loss := self.step(x, y, weights, gradient=gradient))
                return loss
            learner = self._ready()
            with learner.ops.ordered(x):
                self._run("step", learner.reader.read(x, y, weights, gradient))
                row = learner.programs.status.kept()
            self._advance(1)
            loss = StepLoss(functools.partial(self._read_loss, learner), row)
            if learner.ops.device == "cpu":
                float(loss)
            return loss

    def outputs(self, x: Any) -> Any:
        """The last layer's z, before any softmax, with the dropout masks of the next step."""
        with self._lock:
            require_single(self._model, "outputs")
            if not is_built(self._model):
                with self._building(x):
                    return self.outputs(x)
            learner = self._ready()
            with learner.ops.ordered(x):
                inputs = learner.reader.inputs(x)
                return learner.ops.to_caller(self._run("outputs", Given(inputs))[: len(inputs)], x)

    def gradients(
        self, x: Any, y: Any = None, weights: Any = None, *, gradient: Any = None
    ) -> dict[str, Any]:
        """The loss's gradient by each parameter that is trained, by name, without any penalty."""
        with self._lock:
            require_single(self._model, "gradients")
            if not is_built(self._model):
                with self._building(x, y, weights, gradient):
                    return self.gradients(x, y, weights, gradient=gradient)
            learner = self._ready()
            ops, status = learner.ops, learner.programs.status
            self._read_loss(learner, status.latest)  # an earlier step's error is not this batch's
            with ops.ordered(x):
                found = self._run("gradients", learner.reader.read(x, y, weights, gradient))
                found = {name: ops.to_caller(g, x) for name, g in found.items()}
            if error := learner.read_status(status.latest)[2]:
                self._has_buffers = False
                raise error
            self._has_buffers = True
            return {
                self._names[n]: g.reshape(learner.step.stack.shapes[n]) for n, g in found.items()
            }

    def apply(self, gradients: Mapping[str, Any]) -> None:
        """One update by such gradients. Clipping, penalties and weight decay are applied here."""
        with self._lock:
            require_single(self._model, "apply")
            learner = self._ready()
            stack = learner.step.stack
            shapes = {self._names[n]: stack.shapes[n] for n in learner.step.updater.state}
            given = gradients.values() if isinstance(gradients, Mapping) else ()
            with learner.ops.ordered(next(iter(given), None)):
                matrices = checked_gradients(gradients, shapes)
                _, numbers = self._clock.at(self._progress.count)
                by_name = {n: matrices[self._names[n]] for n in learner.step.updater.state}
                learner.programs.apply(by_name, numbers, self._has_buffers)
            self._advance(1)

    def predict(self, x: Any) -> Any:
        """As `NeuralNet.predict`, from the weights on the device."""
        with self._lock:
            return self._predictor(x).predict(x)

    def predict_proba(self, x: Any) -> Any:
        """As `Predictor.predict_proba`, from the weights on the device."""
        with self._lock:
            return self._predictor(x).predict_proba(x)

    def save(self, path: PathLike) -> None:
        """A checkpoint from which `Trainer.load` goes on exactly, and which `load` reads too."""
        with self._lock:
            for schedule in schedules_of(members_of(self._model), self._optimizer):
                remember_assignments(schedule)
            model, trainer = self._model.state(), self._state()
            trainer |= (
                {"members": [each._state() for each in self._members]} if self._members else {}
            )
            checkpoint.write(path, {"model": model, "trainer": trainer})

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> Self:
        with checkpoint.reading(path, "model", "trainer") as tree:
            if "trainer" not in tree:
                raise InputError("it holds a model, but no Trainer; use hebelnet.load")
            members = [saving.from_tree(each)[0] for each in tree["trainer"].pop("members", ())]
            model, (progress, optimizer) = (
                from_state(tree["model"]),
                saving.from_tree(tree["trainer"]),
            )
        trainer = cls(model, optimizer, device, progress.precision, progress.steps)
        trainer._progress = progress
        for each, own in zip(trainer._members, members, strict=True):
            each._progress = own
        return trainer

    def _state(self) -> checkpoint.Tree:
        arrays = self._learner.state() if self._learner else self._progress.arrays
        return saving.as_tree(self._progress, self._optimizer, arrays)

    def _step_members(self, x: Any, y: Any, weights: Any, gradient: Any) -> StepLoss:
        if gradient is not None:
            require_single(self._model, "gradient=")
        losses, shares = (
            [each.step(x, y, weights) for each in self._members],
            self._model.member_weights,
        )
        return StepLoss(lambda _: float(np.average(list(map(float, losses)), weights=shares)), None)

    @contextmanager
    def _building(self, *batch: Any) -> Iterator[None]:
        """Build the model from its first batch, unless that is refused inside this context."""
        progress = replace(self._progress)
        try:
            with building(self._model, *batch):
                yield
        except BaseException:
            self._learner, self._progress, self._lent = None, progress, False
            raise

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Trainer cannot be pickled or copied; use its save and Trainer.load")

    def _run(self, action: Action, batch: Given) -> Any:
        assert self._learner
        if batch.kind == "gradient":
            require_single(self._model, "gradient=")
        programs, progress = self._learner.programs, self._progress
        if action != "outputs":
            progress.batch_size = programs.batch_size = progress.batch_size or len(batch.x)
        return programs.run(action, batch, *self._clock.at(progress.count))

    def _ready(self) -> Learner:
        """The learner for the model and the optimizer as they are now."""
        learner, settings = self._learner, vars(self._optimizer).values()
        known, unedited = self._settings, self._edit is edits.latest
        same = unedited and len(settings) == len(known) and all(map(operator.is_, settings, known))
        if not same:
            check_schedules(members_of(self._model), self._optimizer, self._progress.steps)
            self._settings, self._edit = list(settings), edits.latest
        if not learner:
            return self._set_up(self._progress.arrays)
        if not same:
            self._clock.forget()
        # Parameters that are lent cannot have been edited, which spares a look at the model.
        if (self._lent and unedited and (same or learner.has_same_rule())) or learner.is_current():
            return learner
        return self._set_up(learner.state(), edited=True)

    def _set_up(self, arrays: Mapping[str, np.ndarray], edited: bool = False) -> Learner:
        progress = self._progress
        learner = Learner(
            self._model, self._optimizer, self._device, progress.precision, progress.batch_size
        )
        # Weights that a rule trains in place of the model's own would undo any edit.
        learner.restore(
            {n: x for n, x in arrays.items() if not (edited and n.startswith("trained."))}
        )
        if progress.seeds is None:
            progress.seeds = run_seeds(learner.members)
        with learner.ops.ordered():
            self._clock = StepClock(learner.step, progress.seeds, progress.steps)
        names = {p: name for name, p in reversed(self._model.parameters().items())}
        self._names = {name: names[each[0]] for name, each in learner.step.stack.sources.items()}
        self._learner, self._forward, progress.arrays = learner, None, {}
        self._has_buffers = False
        return learner

    def _predictor(self, x: Any) -> Predictor:
        if self._learner is None or len(self._learner.members) > 1:
            return self._model.live_predictor(x, self._device)
        learner = self._ready()
        with learner.ops.ordered(x):
            weights = learner.step.updater.model_weights()
        if self._forward is None:
            (model,), ops = learner.members, learner.ops.for_prediction()
            forward = ForwardPass(learner.step.stack, model.preprocessing.width, ops, weights)
            member = Member(model.preprocessing, forward, model.head, model.target_names)
            self._forward = Predictor([member], self._lock)
        return self._forward

    def _advance(self, steps: int) -> None:
        assert self._learner
        self._progress.count += steps
        self._has_buffers = False
        for member in self._learner.members:
            member.steps_trained += steps
        if steps > 0 and not self._lent:
            self._lent = True
            for parameters in self._learner.step.stack.sources.values():
                for parameter in parameters:
                    lend(parameter, self._fetch)

    def _read_loss(self, learner: Learner, row: Array) -> float:
        with self._lock:
            loss, skipped, error = learner.read_status(row)
            if error:
                self._advance(-skipped)
                raise error
            return loss

    def _fetch(self) -> dict[Parameter, np.ndarray]:
        """Give the model the device's weights."""
        with self._lock:
            assert self._learner
            if not self._lent:  # another thread was first
                return {}
            values = self._learner.weights()
            for parameter, value in values.items():
                give_back(parameter, value)
            self._lent = False
            self._learner.warn_of_skipped()
            return values
