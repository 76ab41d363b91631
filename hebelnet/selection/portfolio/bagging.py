"""From candidates and folds to a blend."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from hebelnet.core.deadline import NO_DEADLINE, Deadline
from hebelnet.model.blend import Blend
from hebelnet.model.held_out import learn_from_out_of_fold
from hebelnet.model.inference.evaluation import Scored
from hebelnet.model.neural_net import NeuralNet
from hebelnet.selection.fits import Candidate, Key, Outcome, Workers, jobs_of
from hebelnet.selection.folds import Folds
from hebelnet.selection.out_of_fold import common_outputs, with_targets
from hebelnet.selection.portfolio.blending import cross_fitted, greedy_weights
from hebelnet.selection.portfolio.candidates import for_epochs
from hebelnet.selection.portfolio.saved_fits import SavedFits
from hebelnet.selection.prepared import Parts
from hebelnet.training.bias_refit import match_totals
from hebelnet.training.logging.history import History, mean_history

SHORTEST = 0.2  # of a candidate's epochs, for its run on all rows; less would skip the warm-up
log = logging.getLogger("hebelnet")


@dataclass
class Bagged:
    """A portfolio's result. `history` is the mean of the folds of the heaviest candidate.

    No output in `out_of_fold` is from an epoch or from weights that its row helped to choose.
    `candidates` has each one's weight and its own out-of-fold `metric`, None if it has no bag.
    `witness` is the net of the last fold, which can still be asked about rows that it has not seen.
    """

    model: Blend
    history: History
    folds: Folds
    out_of_fold: Scored
    metric: str
    candidates: list[dict[str, Any]]
    witness: NeuralNet


def bag_and_blend(
    candidates: Sequence[Candidate],
    folds: Folds,
    workers: Workers,
    device: str,
    deadline: Deadline = NO_DEADLINE,
    folder: Path | None = None,
) -> Bagged:
    """Train each candidate on each fold, and blend their bags. `folder` keeps the finished fits.

    `device` is one of this machine's, which the workers' need not be.
    """
    began, numbered = time.perf_counter(), dict(enumerate(candidates))
    saved = [SavedFits(folder, numbered) if folder else None]
    outcomes = _trained(numbered, workers, deadline.share(1 + folds.by_time), saved[-1])
    bags, fits = _whole_bags(outcomes, len(folds.parts)), list(outcomes.values())
    metric = candidates[0].options.get("monitor", "loss")
    reference = _models(next(iter(bags.values())))[0]
    weights, outputs, z = _weighed(bags, reference, folds, metric)
    used = sorted((n for n in bags if weights[n]), key=lambda n: -weights[n])
    kept = {n: bags[n] for n in used}
    if folds.by_time:
        again = _on_all_rows({n: candidates[n] for n in used}, kept, folds)
        saved.append(SavedFits(folder, again, "all-") if folder else None)
        found = _trained(again, workers, deadline, saved[-1])
        kept = _retrained(found, kept)
        fits += found.values()

    history = mean_history([fit.histories[0] for fit in bags[used[0]]])
    history.seconds, history.out_of_time = time.perf_counter() - began, any(map(_is_cut, fits))
    for each_saved in filter(None, saved):
        history.seconds += each_saved.seconds_before
        history.out_of_time |= bool(each_saved.outdated)
    members = [model for bag in kept.values() for model in _models(bag)]
    blend = Blend(members, [weights[n] / len(bag) for n, bag in kept.items() for _ in bag])
    z, *each = (
        blend.head.pool_outputs([reference.head], z[None], None) for z in (z, *outputs.values())
    )
    out_of_fold = with_targets(blend, folds, z)
    scores = {
        n: blend.head.score(own, *out_of_fold[2:], only=[metric])[metric]
        for n, own in zip(outputs, each, strict=True)
    }
    learn_from_out_of_fold(blend, out_of_fold)
    match_totals(blend, folds.data, device)
    summary = [{"weight": weights.get(n, 0.0), "score": scores.get(n)} for n in numbered]
    return Bagged(blend, history, folds, out_of_fold, metric, summary, _models(bags[used[0]])[-1])


def _weighed(
    bags: dict[int, list[Outcome]], reference: NeuralNet, folds: Folds, metric: str
) -> tuple[dict[int, float], dict[int, np.ndarray], np.ndarray]:
    """Each bag's weight and out-of-fold z, and the blend's z, in the terms of `reference`."""
    outputs = {
        n: common_outputs(_models(bag), [fit.outputs for fit in bag], folds, reference.head)
        for n, bag in bags.items()
    }
    scored = with_targets(reference, folds, (each := list(outputs.values()))[0])
    weights = greedy_weights(scored, each, np.ones(len(scored.z), bool), metric)
    halves = np.arange(len(scored.z)) % 2 > 0
    halves = halves if folds.half_of_row is None else folds.half_of_row[folds.held_out]
    z = cross_fitted(scored, each, halves, metric)
    return dict(zip(bags, weights.tolist(), strict=True)), outputs, z


def _on_all_rows(
    candidates: dict[int, Candidate], bags: dict[int, list[Outcome]], folds: Folds
) -> dict[int, Candidate]:
    """Folds by time lack the latest rows, which a forecast needs most. They tell the epochs."""
    log.info("training the chosen nets again, on all rows")
    latest = folds.parts[-1].held_out
    whole = Folds(folds.data, [Parts(folds.data, latest, latest)] * len(folds.parts), None)
    epochs = {n: np.mean([fit.histories[0].best_epoch for fit in bag]) for n, bag in bags.items()}
    return {
        n: c.on(whole, for_epochs(c.options, max(SHORTEST, epochs[n] / c.options["epochs"])))
        for n, c in candidates.items()
    }


def _retrained(
    found: dict[Key, Outcome], bags: dict[int, list[Outcome]]
) -> dict[int, list[Outcome]]:
    """Each bag as it was trained on all rows, or if that did not finish, on the folds."""
    again = {n: [found[n, fold] for fold in range(len(bag))] for n, bag in bags.items()}
    whole = {n: bag for n, bag in again.items() if all(f.model and not _is_cut(f) for f in bag)}
    if len(whole) < len(bags):
        log.warning(
            "training on all rows did not finish, so some nets have not seen the latest ones; %s",
            next((fit.error for fit in found.values() if fit.error), "raise time_limit"),
        )
    return bags | whole


def _trained(
    candidates: dict[int, Candidate],
    workers: Workers,
    deadline: Deadline,
    saved: SavedFits | None,
) -> dict[Key, Outcome]:
    """A saved fit that is cut or outdated is trained anew, and stays unless that gets further."""
    earlier = saved.read() if saved else {}
    outdated = saved.outdated if saved else ()
    outcomes = {key: fit for key, fit in earlier.items() if not (_is_cut(fit) or key in outdated)}
    total = sum(len(candidate.folds) for candidate in candidates.values())
    if outcomes:
        log.info("resuming after %d of %d nets", len(outcomes), total)
    jobs = list(jobs_of(candidates, workers.count, None, outcomes, deadline))
    try:
        for key, fit in workers.run(jobs):
            is_behind = key in earlier and _is_cut(fit) and _reach(fit) <= _reach(earlier[key])
            outcomes[key] = earlier[key] if is_behind else fit
            if saved and not is_behind:
                saved.save(key, fit)
            if fit.model and len(candidates) > 1 and not len(outcomes) % (total // len(candidates)):
                log.info("trained %d of %d nets", len(outcomes), total)
    except KeyboardInterrupt as stop:
        advice = f"; resume from {saved.folder.parent}" if saved else ""
        stop.args = (f"interrupted after {len(outcomes)} of {total} nets{advice}",)
        raise
    return outcomes


def _whole_bags(outcomes: dict[Key, Outcome], folds: int) -> dict[int, list[Outcome]]:
    """The fits of each candidate that has a model for all its folds."""
    numbers = sorted({number for number, _ in outcomes})
    bags = {number: [outcomes[number, fold] for fold in range(folds)] for number in numbers}
    errors = {n: error for n, bag in bags.items() for fit in bag[::-1] if (error := fit.error)}
    whole = {number: bag for number, bag in bags.items() if all(fit.model for fit in bag)}
    if not whole:
        raise errors[min(errors)]
    for number, error in errors.items():
        log.warning("candidate %d is left out: %s", number, error)
    if late := len(bags) - len(whole) - len(errors):
        log.info("the time limit leaves out %d of the %d candidates", late, len(bags))
    return whole


def _models(bag: Sequence[Outcome]) -> list[NeuralNet]:
    return [cast(NeuralNet, fit.model) for fit in bag]


def _is_cut(fit: Outcome) -> bool:
    """Whether the time limit stopped it, or kept it from beginning."""
    return fit.histories[0].out_of_time if fit.model else not fit.error


def _reach(fit: Outcome) -> tuple[bool, int]:
    """A finished fit has got further than any that is cut, whose rate has not fallen yet."""
    return not _is_cut(fit), fit.model.steps_trained if fit.model else 0
