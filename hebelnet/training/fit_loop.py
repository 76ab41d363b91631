"""The fit loop: from a run's setup to its end, with its saves and signals."""

import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from hebelnet.backends import Ops
from hebelnet.core.deadline import Deadline
from hebelnet.core.errors import DivergedError, require
from hebelnet.training.callback_edits import warning_of_layer_edits
from hebelnet.training.checkpointing.folder import RunFolder
from hebelnet.training.checkpointing.signals import HeldSignals, Interrupted
from hebelnet.training.logging.history import (
    Epoch,
    History,
    mean_history,
    mean_row,
    require_none_diverged,
)
from hebelnet.training.logging.progress import Progress
from hebelnet.training.logging.tensorboard import tensorboard_log
from hebelnet.training.members import Members
from hebelnet.training.run import Run
from hebelnet.training.settings import TrainSettings
from hebelnet.training.setup import build_members, set_up

log = logging.getLogger("hebelnet")


def fit(
    members: Members,
    settings: TrainSettings,
    ops: Ops,
    folder: RunFolder | None,
    progress: bool,
    tensorboard: bool,
) -> list[History]:
    """Train the members: one stack for each layout of inputs; as a rule just one."""
    histories: dict[int, History] = {}
    deadline = Deadline.after(settings.time_limit)
    with ops.active(), members.ranks.connected(ops), ExitStack() as cleanup:
        with ExitStack() as undo:  # a request that is refused leaves no model half built
            for member in members.models:
                undo.enter_context(member.undone_on_error())
            build_members(members, settings, folder)
            groups = members.by_shape(has_folder=bool(folder))
            ok = not folder or len(groups) == 1
            require(ok, "out", folder and str(folder.path), "left out if members' inputs differ")
            runs = {
                places: set_up(group, renumbering(settings, places), ops, folder, cleanup)
                for places, group in groups.items()
            }
            ops.finish_recordings()  # so that the epochs' time is that of training
            if folder and tensorboard:
                _log_to_tensorboard(next(iter(runs.values())), folder.path / "tensorboard", cleanup)
        for places, run in runs.items():
            histories |= dict(zip(places, run.histories, strict=True))
        for i, run in enumerate(runs.values()):
            run.deadline = deadline.share(len(runs) - i)
            try:
                with warning_of_layer_edits(run.models if settings.callbacks else ()):
                    _run_to_end(run, folder, progress, as_one=members.whole is not None)
            except DivergedError as error:
                if members.whole or all(history.diverged for history in histories.values()):
                    raise
                log.warning("for %d of the models, %s", len(run.models), error)
    return [histories[place] for place in sorted(histories)]


def renumbering(settings: TrainSettings, places: Sequence[int]) -> TrainSettings:
    """So that callbacks learn a model's place in the caller's list, not that in its stack."""

    def renumber(epoch: Epoch) -> None:
        epoch.member = places[epoch.member]

    needed = settings.callbacks and list(places) != [*range(len(places))]
    return replace(settings, callbacks=[renumber, *settings.callbacks]) if needed else settings


def _log_to_tensorboard(run: Run, path: Path, cleanup: ExitStack) -> None:
    write = cleanup.enter_context(tensorboard_log(path, mean_history(run.histories)))
    histories, logged = run.histories, set()

    def once(epoch: Epoch) -> None:  # for all members, as in history.csv
        if epoch.number not in logged:
            logged.add(epoch.number)
            write(replace(epoch, metrics=mean_row(histories, epoch.number)))

    run.settings = replace(run.settings, callbacks=[once, *run.settings.callbacks])


def _run_to_end(run: Run, folder: RunFolder | None, shown: bool, as_one: bool) -> None:
    """With `as_one`, the members are an ensemble's, and all must succeed."""

    def keep() -> None:
        try:
            if folder:
                folder.save(run)
        finally:
            run.pull(everyone := range(len(run.models)), best=run.finished and restore_best)
            if not restore_best:
                run.refit_biases(everyone, best=False)
        require_none_diverged(run.histories if as_one else ())

    def interrupted() -> bool:
        """Whether any rank has had a signal. It also shares the callbacks' stops."""
        flags = [signals.received, *(history.stopped_early for history in run.histories)]
        number, *stopped = ranks.most(flags)
        if number:
            signals.received = number
        for history, flag in zip(run.histories, stopped, strict=True):
            history.stopped_early = bool(flag)
        return bool(number)

    ranks, restore_best = run.train_step.ranks, run.settings.restore_best
    held = [signal.SIGINT, signal.SIGTERM] if folder else [signal.SIGINT]
    with HeldSignals(*held) as signals, Progress(run.done, run.settings.epochs, shown) as progress:
        try:
            while not interrupted() and not run.finished:
                run.advance(progress)
                require_none_diverged(run.histories if as_one else ())
                if folder and not run.finished:
                    folder.save_if_due(run)
        except DivergedError:
            with suppress(DivergedError):
                run.pull(range(len(run.models)), best=True)
            raise
        except BaseException:  # a failed callback or provider does not cost the steps before it
            if run.in_sync and run.done and not signals.received:
                with suppress(DivergedError, OSError):
                    keep()
            raise
        keep()
        interrupted()  # which no rank leaves before the first has saved
    if signals.received:
        saved = f"; resume from {folder.path}" if folder else ""
        raise Interrupted(f"interrupted after {run.epoch} epochs{saved}", signals.received)
