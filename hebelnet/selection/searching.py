"""Trying many settings, a round at a time, and ranking them."""

import copy
import logging
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from hebelnet.data import Provider
from hebelnet.data.split import Split
from hebelnet.errors import InputError, RunError, require, require_choice, require_count
from hebelnet.files import PathLike
from hebelnet.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from hebelnet.model import NeuralNet
from hebelnet.selection.cluster import workers_at
from hebelnet.selection.cross_validation import summary
from hebelnet.selection.fits import Candidate, Outcome, Workers, check_options, fit_all
from hebelnet.selection.folds import Folds
from hebelnet.selection.space import Sampler, Space, check_space, propose
from hebelnet.selection.trials import Trial, Trials
from hebelnet.training import History, train

TRIALS, PARALLEL = 32, 16
log = logging.getLogger("hebelnet")


@dataclass
class Search:
    """The `trials`, best first, and the `model` that the best one's settings gave."""

    trials: list[Trial]
    model: NeuralNet
    history: History

    @property
    def best(self) -> Trial:
        return self.trials[0]


@dataclass(frozen=True)
class Plan:
    """See `search`."""

    trials: int
    parallel: int
    sampler: Sampler
    metric: str
    seed: int

    def __post_init__(self) -> None:
        require_count("trials", self.trials)
        require_count("parallel", self.parallel)
        require_count("seed", self.seed, least=0, below=2**32)
        require_choice("sampler", self.sampler, get_args(Sampler))
        metrics = *LOWER_IS_BETTER, *HIGHER_IS_BETTER
        require_choice("metric", str(self.metric).rpartition(".")[2], metrics)


def search(
    make: Callable[[dict[str, Any]], Sequence[Any]],
    data: Provider,
    space: Space,
    trials: int = TRIALS,
    *,
    folds: int | None = None,
    split: Split = "stratified",
    validation: float | Provider | None = 0.1,
    metric: str | None = None,
    parallel: int = PARALLEL,
    sampler: Sampler = "tpe",
    seed: int = 0,
    cluster: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    **options: Any,
) -> Search:
    """Find the values in `space` that give the best `metric`, and train a model with them.

    `make(values)` returns a model and an optimizer, and perhaps a dict that changes `options`, the
    keywords of `train`, or the `batch_size`. A trial is scored by `cross_validate`, or without
    `folds` on the validation rows. The sampler proposes `parallel` trials at a time, and those of
    one shape train as a stack. The folder `out` receives the trials and best.h5.
    """
    check_space(space)
    check_options(options)
    require(callable(make), "make", make, "a function that returns a model and an optimizer")
    require(out is not None or not resume, "out", out, "the search's folder, to resume")
    plan = Plan(trials, parallel, sampler, metric or options.get("monitor", "loss"), seed)
    division = Folds.of(data, folds, validation, split, seed)
    folder = None if out is None else Path(out)
    if folder and not resume and any((folder / n).exists() for n in ("trials.json", "best.h5")):
        raise InputError(f"{out} already holds a run; resume it, or choose another folder")
    setup = {"number of rows": division.sizes, "seed or split": [seed, split]}
    record = Trials(space, plan.metric, folder, setup)

    def made(values: dict[str, Any], rows: Provider) -> tuple[Any, Any, dict[str, Any], Provider]:
        parts = make(dict(values))
        ok = isinstance(parts, tuple | list) and len(parts) in (2, 3)
        require(ok, "make", parts, "a function that returns a model and an optimizer")
        own, rows = options | dict(*parts[2:]), copy.copy(rows)
        rows.batch_size = own.pop("batch_size", data.batch_size)
        return parts[0], parts[1], own, rows

    def candidate(values: dict[str, Any]) -> Candidate:
        model, optimizer, own, rows = made(values, data)
        return Candidate(model, optimizer, own, division, rows)

    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with workers_at(cluster, options.get("device", "auto")) as workers:
        ranked = run_trials(record, plan, candidate, workers)
    parts = Folds.of(data, None, validation, split, seed).parts[0] if validation else (data, None)
    model, optimizer, own, rows = made(ranked[0].values, parts[0])
    history = train(model, rows, optimizer, validation=parts[1], **own)
    if folder:
        model.save(folder / "best.h5")
    return Search(ranked, model, history)


def run_trials(
    record: Trials, plan: Plan, candidate: Callable[[dict[str, Any]], Candidate], workers: Workers
) -> list[Trial]:
    """All trials, best first. Those that were pending when a search was killed come first."""
    errors: list[Exception] = []

    def finish(trial: Trial, outcomes: Sequence[Outcome]) -> None:
        if error := _judge(trial, outcomes, plan.metric):
            trial.state, trial.error = "failed", str(error)
            errors.append(error)
        verdict = f"failed: {error}" if error else f"{plan.metric} {trial.score:.5g}"
        log.info("trial %d: %s", trial.number, verdict)
        record.save()

    while True:
        if not any(trial.state == "pending" for trial in record.all):
            known = [(trial.point, record.cost(trial)) for trial in record.all]
            count = min(plan.parallel, plan.trials - len(known))
            record.add(propose(record.space, known, count, plan.sampler, plan.seed))
        if not (pending := [trial for trial in record.all if trial.state == "pending"]):
            break
        candidates = {}
        for trial in pending:
            try:
                candidates[trial.number] = own = candidate(trial.values)
                shown = own.options.get("progress", True) and sys.stderr.isatty()
                own.options = own.options | {"progress": shown}
            except InputError as error:
                finish(trial, [Outcome(error=error)])
        record.save()
        try:
            for number, outcomes in fit_all(candidates, workers, [plan.metric]):
                finish(record.all[number], outcomes)
        except KeyboardInterrupt as stop:
            done = sum(trial.state != "pending" for trial in record.all)
            saved = f"; resume from {record.folder}" if record.folder else ""
            raise KeyboardInterrupt(f"interrupted after {done} trials{saved}") from stop
        record.save_table()
        # A whole round that cannot even begin points at the setup, not at the settings.
        refused = len(errors) == len(record.all) > 3 and len({str(e) for e in errors}) == 1
        if refused and isinstance(errors[0], InputError):
            break
    if (best := record.ranked()[0]).state == "failed":
        kind = InputError if errors and isinstance(errors[0], InputError) else RunError
        raise kind(f"all {len(record.all)} trials failed; the first: {best.error}")
    return record.ranked()


def _judge(trial: Trial, outcomes: Sequence[Outcome], metric: str) -> Exception | None:
    """Gives the trial its scores, or returns why it has none."""
    if error := next((outcome.error for outcome in outcomes if outcome.error), None):
        return error
    scores = [outcome.scores or {} for outcome in outcomes]
    if metric not in scores[0]:
        return InputError(f"metric is {metric!r}, which this model's output layer does not give")
    mean, std = (own[metric] for own in summary(scores))
    if mean is None or not math.isfinite(mean):
        return RunError(f"its {metric} is {'undefined' if mean is None else mean}")
    trial.state, trial.score, trial.std = "complete", mean, std
    trial.scores = [own[metric] for own in scores]
    return None
