"""Running a job on one device, in stacks as large as its memory allows."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

from hebelnet.backends import Ops, choose_device, make_ops
from hebelnet.backends.cpu.fast import cores
from hebelnet.core.errors import DivergedError, InputError, RunError
from hebelnet.core.notices import quiet
from hebelnet.data import Provider
from hebelnet.model.ensemble import Ensemble, untrained
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.sharing import copy_fitted
from hebelnet.selection.cross_fitting import CrossFitting
from hebelnet.selection.fits import Fit, Job, Key, Outcome
from hebelnet.selection.prepared import Fold
from hebelnet.selection.scoring import held_out_scores
from hebelnet.training import train

CPU_STACK_BYTES = 1 << 23  # for each core; a larger stack is no faster, and a kill would lose more


class ThisProcess:
    """Runs jobs one after another, without a cluster."""

    count = 1

    def run(self, jobs: Sequence[tuple[Job, list[Fold]]]) -> Iterator[tuple[Key, Outcome]]:
        for job, folds in jobs:
            yield from run_job(job, folds)


def run_job(job: Job, folds: Sequence[Fold]) -> Iterator[tuple[Key, Outcome]]:
    options = {"device": "auto", "precision": "tf32"} | job.options
    device = choose_device(options["device"], options["precision"])
    job, ops = job._replace(options=options | {"device": device}), make_ops(device)
    budget = ops.free_bytes() // 2
    used = [folds[i] for i in {fit.fold for fit in job.fits}]
    # Rows that must be streamed serve one stack at a time.
    together = all(f.in_memory for f in used) and sum(f.bytes for f in used) < budget // 2
    groups: dict[int, list[Fit]] = {}
    for fit in job.fits:
        groups.setdefault(0 if together else fit.fold, []).append(fit)
    stacks: list[list[Fit]] = []
    for fits in groups.values():
        most = _max_stack_size(job._replace(fits=fits), folds, ops, budget // 2)
        size = math.ceil(len(fits) / math.ceil(sum(len(fit.members) for fit in fits) / most))
        stacks += [fits[start : start + size] for start in range(0, len(fits), size)]
    for i, fits in enumerate(stacks):
        # The first candidate always trains. A candidate's folds share the time that is left.
        if (candidate := fits[0].key[0]) and job.deadline.passed:
            yield from ((fit.key, Outcome()) for fit in fits)
            continue
        deadline = job.deadline.share(sum(later[0].key[0] == candidate for later in stacks[i:]))
        yield from _train_or_bisect(job._replace(fits=fits, deadline=deadline), folds)


def _max_stack_size(job: Job, folds: Sequence[Fold], ops: Ops, budget: int) -> int:
    """How many models fit in `budget` bytes, estimated from their weights, state and outputs."""
    fit = job.fits[0]
    if len(job.fits) == 1:
        return 1
    model, parts = _fresh(fit.members[0], folds[fit.fold]), folds[fit.fold].parts
    try:
        model.build(parts.train)
    except InputError:
        return 1  # each fit then reports its own error
    arrays = [parameter.value for parameter in model.parameters().values()]
    widths = [array.shape[1] for array in arrays if array.ndim == 2] or [1]
    weights = sum(array.size for array in arrays) * (4 + len(fit.optimizer.slots))
    batch = 4 * min(job.batch_size, len(parts.train)) * (model.preprocessing.width + sum(widths))
    outputs = (len(parts.held_out) + len(parts.validation or ())) * (1 + widths[-1])
    on_host = make_ops("cpu").free_bytes() // (16 * (weights + outputs))
    limit = (
        min(budget, CPU_STACK_BYTES * max(2, cores.available())) if ops.device == "cpu" else budget
    )
    return max(1, min(on_host, limit // (4 * (weights + batch + outputs))))


def _train_or_bisect(job: Job, folds: Sequence[Fold]) -> Iterator[tuple[Key, Outcome]]:
    """Train a stack. If it fails, train its halves, until the fits at fault stand alone."""
    try:
        # A trial's place in its stack would mean nothing in a notice.
        with quiet(logging.WARNING if job.only else logging.NOTSET):
            outcomes = _train(job, folds)
    except Exception as error:
        if len(job.fits) == 1 or isinstance(error, DivergedError):
            # A new error, since the old one's traceback holds on to the stack's memory.
            outcomes = [Outcome(error=without_traceback(error))] * len(job.fits)
        else:
            outcomes = []
    yield from zip((fit.key for fit in job.fits), outcomes, strict=False)
    if not outcomes:
        half = len(job.fits) // 2
        yield from _train_or_bisect(job._replace(fits=job.fits[:half]), folds)
        yield from _train_or_bisect(job._replace(fits=job.fits[half:]), folds)


def without_traceback(error: BaseException) -> Exception:
    """One of our errors with the same message, and nothing else attached."""
    for kind in InputError, DivergedError, RunError:
        if isinstance(error, kind):
            return kind(str(error))
    return RunError(f"{type(error).__name__}: {error}")


def _train(job: Job, folds: Sequence[Fold]) -> list[Outcome]:
    providers: dict[tuple[int, bool], Provider] = {}
    for fold, shuffle in {(fit.fold, fit.shuffle) for fit in job.fits}:
        providers[fold, shuffle] = rows = copy.copy(folds[fold].parts.train)
        rows.batch_size, rows.shuffle = job.batch_size, shuffle
    members_by_fit = [
        [_fresh(member, folds[fit.fold]) for member in fit.members] for fit in job.fits
    ]
    fits = [fit for fit in job.fits for _ in fit.members]
    validation: list[Any] = [folds[fit.fold].parts.validation for fit in fits]
    followers = {
        i: CrossFitting(folds[f.fold])
        for i, f in enumerate(fits)
        if folds[f.fold].halves is not None and job.options.get("restore_best", True)
    }
    options: dict[str, Any] = job.options | {"time_limit": job.deadline.left}
    if followers:
        options["callbacks"] = [lambda epoch: followers[epoch.member](epoch)]
    histories = iter(
        train(
            [model for members in members_by_fit for model in members],
            [providers[fit.fold, fit.shuffle] for fit in fits],
            [fit.optimizer for fit in fits],
            validation=None if validation[0] is None else validation,
            **options,
        )
    )
    held_out = [folds[fit.fold].parts.held_out for fit in job.fits]
    results: Sequence[tuple[Any, Any]] = [(None, None)] * len(job.fits)
    if not (followers and all(follower.has_all_rows for follower in followers.values())):
        results = held_out_scores(members_by_fit, held_out, job.options["device"], job.only)
    outcomes = []
    for i, (fit, members, (scores, outputs)) in enumerate(
        zip(job.fits, members_by_fit, results, strict=True)
    ):
        outputs = followers[i].outputs(outputs) if followers else outputs
        member_histories = [next(histories) for _ in members]
        if lost := [len(history) + 1 for history in member_histories if history.diverged]:
            message = (
                f"training diverged in epoch {lost[0]}; try a lower learning_rate or clip_norm"
            )
            outcomes.append(Outcome(error=DivergedError(message)))
        elif job.only:
            outcomes.append(Outcome(scores))
        else:
            for model in members:
                model.preprocessing = folds[fit.fold].preprocessing.fitted
            model = Ensemble(members) if fit.is_ensemble else members[0]
            outcomes.append(Outcome(scores, None, model, outputs, member_histories))
    return outcomes


def _fresh(template: NeuralNet, fold: Fold) -> NeuralNet:
    model = untrained(template, template.seed)
    model.preprocessing = fold.preprocessing
    copy_fitted(template.head, model.head)  # the classes of all folds
    return model
