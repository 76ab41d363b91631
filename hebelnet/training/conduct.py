"""Setting a run up on a device, and seeing it through."""

import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hebelnet.backends import Ops
from hebelnet.errors import DivergedError, require
from hebelnet.model import NeuralNet
from hebelnet.sharing import build_together
from hebelnet.stack import Stack
from hebelnet.training.calibration import calibrate_rates
from hebelnet.training.divergence import LossLimit
from hebelnet.training.engine import Engine
from hebelnet.training.feed import Feed, ResidentFeed, should_stream
from hebelnet.training.folder import RunFolder
from hebelnet.training.history import Epoch, History, mean_history, mean_row, require_none_diverged
from hebelnet.training.members import Members
from hebelnet.training.policy import Policy
from hebelnet.training.progress import Progress
from hebelnet.training.ranks import Ranks
from hebelnet.training.run import Run
from hebelnet.training.signals import HeldSignals, Interrupted
from hebelnet.training.streaming import StreamedFeed
from hebelnet.training.tensorboard import tensorboard_log
from hebelnet.training.validation import Validator

log = logging.getLogger("hebelnet")


def carry_out(
    members: Members,
    policy: Policy,
    ops: Ops,
    folder: RunFolder | None,
    progress: bool,
    tensorboard: bool,
) -> list[History]:
    """One stack for each layout of inputs; as a rule there is just one."""
    histories: dict[int, History] = {}
    with ops.active(), members.ranks.connected(ops), ExitStack() as cleanup:
        with ExitStack() as undo:  # a request that is refused leaves no model half built
            for member in members.models:
                undo.enter_context(member._undone_on_error())
            _build(members, policy, folder)
            groups = members.by_inputs()
            ok = not folder or len(groups) == 1
            require(ok, "out", folder and str(folder.path), "left out if members' inputs differ")
            runs = {
                places: _set_up(group, _renumbering(policy, places), ops, folder, cleanup)
                for places, group in groups.items()
            }
            if folder and tensorboard:
                _log_to_tensorboard(next(iter(runs.values())), folder.path / "tensorboard", cleanup)
        for places, run in runs.items():
            histories |= dict(zip(places, run.histories, strict=True))
        for run in runs.values():
            try:
                _see_through(run, folder, progress, as_one=members.whole is not None)
            except DivergedError as error:
                if members.whole or all(history.diverged for history in histories.values()):
                    raise
                log.warning("for %d of the models, %s", len(run.models), error)
    return [histories[place] for place in sorted(histories)]


def _build(members: Members, policy: Policy, folder: RunFolder | None) -> None:
    """The first rank builds the models, or restores them, and the others take its copies."""
    models, ranks = members.models, members.ranks

    def build() -> None:
        build_together(models, members.data)
        if policy.calibrate_batches:
            for model, provider in zip(models, members.data, strict=True):
                calibrate_rates(model, provider, policy.calibrate_batches)
        if members.whole:
            members.whole._require_built()

    if folder and folder.resuming:
        folder.restore_model()
    else:
        ranks.from_first(build)
    for model in models if ranks.size > 1 else ():
        state = ranks.from_first(model._state)
        if ranks.rank:
            model._restore(state)


def _renumbering(policy: Policy, places: Sequence[int]) -> Policy:
    """So that callbacks learn a model's place in the caller's list, not that in its stack."""

    def renumber(epoch: Epoch) -> None:
        epoch.member = places[epoch.member]

    needed = policy.callbacks and places[-1] >= len(places)
    return replace(policy, callbacks=[renumber, *policy.callbacks]) if needed else policy


def _set_up(
    members: Members, policy: Policy, ops: Ops, folder: RunFolder | None, cleanup: ExitStack
) -> Run:
    models, resumed = members.models, folder if folder and folder.resuming else None
    members.check_memory(ops)
    data, ranks = list(map(NeuralNet._encoded, models, members.own_data())), members.ranks
    networks = [model._network() for model in models]
    stack = Stack(networks, ops)
    limits = [LossLimit(*own, ops.device) for own in zip(networks, data, strict=True)]

    feed: Feed
    if resumed.streamed if resumed else ranks.most([should_stream(data, ops)])[0]:
        log.info("streaming the training rows in chunks")
        feed = StreamedFeed(data, ops, [models[0].seed, models[0].steps_trained], policy.epochs)
    else:
        feed = ResidentFeed(data, ops)
    cleanup.callback(feed.close)
    feed.nominal_batch_size = members.data[0].batch_size  # that of all ranks together
    engine = Engine(stack, feed, models, members.optimizers, policy.epochs, ranks)
    validator: Any = None
    if held_out := list(map(NeuralNet._encoded, models, members.validation)):
        weights = engine.updater.model_values
        validator = None if ranks.rank else Validator(stack, weights, held_out, policy.monitor)
        if ranks.size > 1:
            validator = _FirstRanksScores(validator, ranks)
    run = Run(models, engine, validator, policy, limits)
    # Their recordings point back at them. Cut that, or device memory waits for the collector.
    for owner in filter(None, (engine, validator, run)):
        cleanup.callback(vars(owner).clear)
    if folder:
        folder.begin(run)
    return run


@dataclass
class _FirstRanksScores:
    """Only the first rank reads the validation rows, and all decide by its scores."""

    validator: Any
    ranks: Ranks

    def scores(self, members: Sequence[int]) -> Any:
        return self.ranks.from_first(lambda: self.validator.scores(members))


def _log_to_tensorboard(run: Run, path: Path, cleanup: ExitStack) -> None:
    write = cleanup.enter_context(tensorboard_log(path, mean_history(run.histories)))
    histories, logged = run.histories, set()

    def once(epoch: Epoch) -> None:  # for all members, as in history.csv
        if epoch.number not in logged:
            logged.add(epoch.number)
            write(replace(epoch, metrics=mean_row(histories, epoch.number)))

    run.policy = replace(run.policy, callbacks=[once, *run.policy.callbacks])


def _see_through(run: Run, folder: RunFolder | None, shown: bool, as_one: bool) -> None:
    """With `as_one`, the members are an ensemble's, and all must succeed."""

    def keep() -> None:
        try:
            if folder:
                folder.save(run)
        finally:
            run.pull(range(len(run.models)), best=run.finished and run.policy.restore_best)
        require_none_diverged(run.histories if as_one else ())

    def called_off() -> bool:
        """A signal, or a callback's stop, may have reached just one rank."""
        own = [signals.received, *(history.stopped_early for history in run.histories)]
        number, *stopped = ranks.most(own)
        if number:
            signals.received = number
        for history, flag in zip(run.histories, stopped, strict=True):
            history.stopped_early = bool(flag)
        return bool(number)

    ranks = run.engine.ranks
    held = [signal.SIGINT, signal.SIGTERM] if folder else [signal.SIGINT]
    with HeldSignals(*held) as signals, Progress(run.done, run.policy.epochs, shown) as progress:
        try:
            while not called_off() and not run.finished:
                run.advance(progress)
                require_none_diverged(run.histories if as_one else ())
                if folder and not run.finished:
                    folder.save_if_due(run)
        except DivergedError:
            with suppress(DivergedError):
                run.pull(range(len(run.models)), best=True)
            raise
        except BaseException:  # a failed callback or provider does not cost the steps before it
            if run.between_legs and run.done and not signals.received:
                with suppress(DivergedError, OSError):
                    keep()
            raise
        keep()
        called_off()  # which no rank leaves before the first has saved
    if signals.received:
        saved = f"; resume from {folder.path}" if folder else ""
        raise Interrupted(f"interrupted after {run.epoch} epochs{saved}", signals.received)
