"""Trying many settings, a round at a time, and ranking them."""

import logging
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from hebelnet.core.errors import InputError, RunError, require_choice, require_count
from hebelnet.metrics import require_metric
from hebelnet.selection.cross_validation import summary
from hebelnet.selection.fits import Candidate, Outcome, Workers, fit_all
from hebelnet.selection.prepared import checksums_of
from hebelnet.selection.space import Sampler, propose
from hebelnet.selection.trials import Trial, Trials
from hebelnet.training.checkpointing.resume_checks import same_rows

log = logging.getLogger("hebelnet")


@dataclass(frozen=True)
class SearchSettings:
    """How many trials to run, and how to propose and rank them. See `search`."""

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
        require_metric("metric", self.metric)


def run_trials(
    record: Trials,
    settings: SearchSettings,
    candidate: Callable[[dict[str, Any]], Candidate],
    workers: Workers,
) -> list[Trial]:
    """Run the trials and return them, best first. Those left pending by a kill run first."""
    errors: list[Exception] = []
    if record.rows:
        number, sums = record.rows
        if not same_rows(sums, _checksums(candidate(record.all[number].values)), 1e-6):
            raise InputError(f"cannot resume {record.folder}: it was begun with other rows")

    def finish(trial: Trial, outcomes: Sequence[Outcome]) -> None:
        if error := _record_scores(trial, outcomes, settings.metric):
            trial.state, trial.error = "failed", str(error)
            errors.append(error)
        verdict = f"failed: {error}" if error else f"{settings.metric} {trial.score:.5g}"
        log.info("trial %d: %s", trial.number, verdict)
        record.save()

    while True:
        if not any(trial.state == "pending" for trial in record.all):
            known = [(trial.point, record.cost(trial)) for trial in record.all]
            count = min(settings.parallel, settings.trials - len(known))
            record.add(propose(record.space, known, count, settings.sampler, settings.seed))
        if not (pending := [trial for trial in record.all if trial.state == "pending"]):
            break
        candidates = {}
        for trial in pending:
            try:
                candidates[trial.number] = made = candidate(trial.values)
                shown = made.options.get("progress", True) and sys.stderr.isatty()
                made.options = made.options | {"progress": shown}
                if record.folder and not record.rows:
                    record.rows = trial.number, _checksums(made)
            except InputError as error:
                finish(trial, [Outcome(error=error)])
        record.save()
        try:
            for number, outcomes in fit_all(candidates, workers, [settings.metric]):
                finish(record.all[number], outcomes)
        except KeyboardInterrupt as stop:
            done = sum(trial.state != "pending" for trial in record.all)
            saved = f"; resume from {record.folder}" if record.folder else ""
            stop.args = (f"interrupted after {done} trials{saved}",)
            raise
        record.save_table()
        # A whole round that cannot even begin points at the setup, not at the settings.
        refused = len(errors) == len(record.all) > 3 and len({str(e) for e in errors}) == 1
        if refused and isinstance(errors[0], InputError):
            break
    if (best := record.ranked()[0]).state == "failed":
        kind = InputError if errors and isinstance(errors[0], InputError) else RunError
        raise kind(f"all {len(record.all)} trials failed; the first: {best.error}")
    return record.ranked()


def _checksums(candidate: Candidate) -> list[float]:
    train, _, held_out = candidate.folds[0].parts
    return [*checksums_of(train), *checksums_of(held_out)]


def _record_scores(trial: Trial, outcomes: Sequence[Outcome], metric: str) -> Exception | None:
    """Store the folds' scores in the trial, or return the error that left it without any."""
    if error := next((outcome.error for outcome in outcomes if outcome.error), None):
        return error
    scores = [outcome.scores or {} for outcome in outcomes]
    if metric not in scores[0]:
        return InputError(f"metric is {metric!r}, which this model's output layer does not give")
    mean, std = (statistic[metric] for statistic in summary(scores))
    if mean is None or not math.isfinite(mean):
        return RunError(f"its {metric} is {'undefined' if mean is None else mean}")
    trial.state, trial.score, trial.std = "complete", mean, std
    trial.scores = [fold[metric] for fold in scores]
    return None
