"""The fits of a search or a cross-validation, grouped into jobs whose models have one shape."""

import copy
import functools
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from hebelnet.core.deadline import NO_DEADLINE, Deadline
from hebelnet.core.errors import require, require_choice
from hebelnet.data import Provider
from hebelnet.model.ensemble import Ensemble, untrained
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.model.sharing import copy_fitted
from hebelnet.model.stack import form
from hebelnet.optimizers import Optimizer
from hebelnet.selection.folds import Folds
from hebelnet.selection.prepared import Fold
from hebelnet.training import History
from hebelnet.training.train import Options

Key = tuple[int, int]  # candidate, fold
WITHOUT_EFFECT = "device", "engine", "progress"  # of the options of `train`


class Candidate:
    """A model with its optimizer and settings, to be trained on each fold.

    `options` are keywords of `train`, and `rows` gives the batch size and shuffling.
    With `reseeds`, each fold's model has the seed after that of the fold before.
    """

    def __init__(
        self,
        model: NeuralNet,
        optimizer: Optimizer,
        options: dict[str, Any],
        folds: Folds,
        rows: Provider,
        reseeds: bool = False,
    ) -> None:
        require(isinstance(model, NeuralNet), "model", model, "a NeuralNet or an Ensemble")
        require(isinstance(optimizer, Optimizer), "optimizer", optimizer, "such as SGD(0.1)")
        check_options(options)
        self.members = [untrained(member, member.seed) for member in members_of(model)]
        for member in self.members:
            folds.set_classes(member.head)
        self.is_ensemble = isinstance(model, Ensemble)
        self.optimizer, self.options, self.reseeds = optimizer, options, reseeds
        self.batch_size, self.shuffle = rows.batch_size, rows.shuffle
        self.folds = folds.prepared(self.members[0].preprocessing)
        alike = all(folds.prepared(m.preprocessing) is self.folds for m in self.members)
        require(alike, "model", model, "an ensemble whose members have equal preprocessing")

    def on(self, folds: Folds, options: dict[str, Any]) -> "Candidate":
        other = copy.copy(self)
        other.folds, other.options = folds.prepared(self.members[0].preprocessing), options
        return other

    def members_for(self, fold: int) -> list[NeuralNet]:
        if not self.reseeds:
            return self.members
        members = [untrained(member, (member.seed + fold) % 2**32) for member in self.members]
        for template, member in zip(self.members, members, strict=True):
            copy_fitted(template.head, member.head)
        return members

    @property
    def shape(self) -> list[Any]:
        """What must be equal for candidates to train as one stack."""
        return [self._form, self.batch_size, self.options]

    @functools.cached_property
    def _form(self) -> list[Any]:
        network = self.members[0].network()
        frozen = [layer.arguments().get("frozen") for _, layer in network.walk()]
        return [form(network), frozen, self.optimizer.form()]


class Fit(NamedTuple):
    """One candidate on one fold. The `members` are templates, and stay untrained."""

    key: Key
    members: list[NeuralNet]
    is_ensemble: bool
    optimizer: Optimizer
    shuffle: bool
    fold: int  # its place among the job's folds


class Job(NamedTuple):
    """Fits of one shape, for one worker. With `only`, those metrics are all that comes back."""

    fits: list[Fit]
    batch_size: int
    options: dict[str, Any]
    only: Collection[str] | None
    deadline: Deadline = NO_DEADLINE


@dataclass
class Outcome:
    """A fit's `scores` or `outputs` on its held-out rows, or its `error`; none if not begun."""

    scores: dict[str, Any] | None = None
    error: Exception | None = None
    model: NeuralNet | None = None
    outputs: np.ndarray | None = None
    histories: Sequence[History] = ()


class Workers(Protocol):
    """Where jobs run: in this process, or on a cluster."""

    @property
    def count(self) -> int:
        """How many jobs can run at once."""

    def run(self, jobs: Sequence[tuple[Job, list[Fold]]]) -> Iterator[tuple[Key, Outcome]]:
        """Run the jobs, and yield each fit's outcome, in any order."""


def check_options(options: dict[str, Any]) -> None:
    for key, value in options.items():
        require_choice("an option", key, ["epochs", *Options.__annotations__])
        for_one_run = key in ("out", "resume", "save_every", "tensorboard", "comm", "time_limit")
        require(not (for_one_run and value), key, value, "left out for folds and trials")


def fit_all(
    candidates: dict[int, Candidate], workers: Workers, only: Collection[str] | None = None
) -> Iterator[tuple[int, list[Outcome]]]:
    """Train all candidates. Yields each one's number and outcomes once its folds are done."""
    done: dict[int, dict[int, Outcome]] = {number: {} for number in candidates}
    for (number, fold), outcome in workers.run(list(jobs_of(candidates, workers.count, only))):
        done[number][fold] = outcome
        if len(done[number]) == len(candidates[number].folds):
            yield number, [each for _, each in sorted(done.pop(number).items())]


def jobs_of(
    candidates: dict[int, Candidate],
    workers: int,
    only: Collection[str] | None,
    done: Collection[Key] = (),
    deadline: Deadline = NO_DEADLINE,
) -> Iterator[tuple[Job, list[Fold]]]:
    """A job for each shape, split further if a worker would otherwise be idle."""
    groups: list[list[int]] = []
    for number, candidate in candidates.items():
        alike = (group for group in groups if candidates[group[0]].shape == candidate.shape)
        if group := next(alike, None):
            group.append(number)
        else:
            groups.append([number])
    for group in groups:
        folds = functools.reduce(operator.or_, (_by_id(candidates[n].folds) for n in group))
        fits = [
            Fit(
                (n, i),
                c.members_for(i),
                c.is_ensemble,
                c.optimizer,
                c.shuffle,
                [*folds].index(id(fold)),
            )
            for n, c in ((n, candidates[n]) for n in group)
            for i, fold in enumerate(c.folds)
            if (n, i) not in done
        ]
        first, share = candidates[group[0]], -(-workers * len(group) // len(candidates))
        size = -(-len(fits) // share) or 1
        for start in range(0, len(fits), size):
            job = Job(fits[start : start + size], first.batch_size, first.options, only, deadline)
            yield job, list(folds.values())


def _by_id(folds: Sequence[Fold]) -> dict[int, Fold]:
    return {id(fold): fold for fold in folds}
