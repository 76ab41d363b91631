"""`train`: checks the request, sets the run up on a device and sees it through."""

import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Literal, TypedDict, Unpack, overload

from hebelnet.backends import Ops, make_ops
from hebelnet.data import Provider
from hebelnet.errors import DivergedError, require, require_flag
from hebelnet.files import PathLike
from hebelnet.model import NeuralNet
from hebelnet.optimizers import Optimizer
from hebelnet.stack import Stack
from hebelnet.training.calibration import calibrate_rates
from hebelnet.training.divergence import LossLimit
from hebelnet.training.engine import Engine
from hebelnet.training.feed import Feed, ResidentFeed, should_stream
from hebelnet.training.folder import RunFolder
from hebelnet.training.history import Callback, History
from hebelnet.training.members import Members
from hebelnet.training.policy import Policy, check_policy
from hebelnet.training.progress import Progress
from hebelnet.training.run import Run
from hebelnet.training.signals import HeldSignals, Interrupted
from hebelnet.training.streaming import StreamedFeed
from hebelnet.training.validation import Validator

Precision = Literal["fp64", "fp32", "tf32", "bf16"]
log = logging.getLogger("hebelnet")


class Options(TypedDict, total=False):
    """The keywords of `train`, for its overloads."""

    validation: Provider | Sequence[Provider] | None
    device: str
    precision: Precision
    monitor: str
    patience: int | None
    restore_best: bool
    validate_every: int
    callbacks: Sequence[Callback]
    progress: bool
    out: PathLike | None
    resume: bool
    save_every: int | None
    calibrate_batches: int


@overload
def train(
    model: NeuralNet,
    data: Provider,
    optimizer: Optimizer,
    epochs: int = ...,
    **options: Unpack[Options],
) -> History: ...


@overload
def train(
    model: Sequence[NeuralNet],
    data: Provider | Sequence[Provider],
    optimizer: Optimizer | Sequence[Optimizer],
    epochs: int = ...,
    **options: Unpack[Options],
) -> list[History]: ...


def train(
    model: NeuralNet | Sequence[NeuralNet],
    data: Provider | Sequence[Provider],
    optimizer: Optimizer | Sequence[Optimizer],
    epochs: int = 10,
    *,
    validation: Provider | Sequence[Provider] | None = None,
    device: str = "auto",
    precision: Precision = "tf32",
    monitor: str = "loss",
    patience: int | None = None,
    restore_best: bool = True,
    validate_every: int = 1,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    out: PathLike | None = None,
    resume: bool = False,
    save_every: int | None = None,
    calibrate_batches: int = 0,
) -> History | list[History]:
    """Train a model in place, or a list of models of one shape together.

    With a list, `data`, `optimizer` and `validation` may be lists too, and the result is a list.

    `precision` is the lowest allowed in matrix products; fp64 needs the CPU. `validation` is scored
    every `validate_every` epochs and after the last. The epoch with the best `monitor` metric
    gives the model its final weights, unless `restore_best` is off, and training stops `patience`
    epochs after it. Each callback gets an `Epoch` after each epoch. The folder `out` receives
    best.h5, last.h5 and history.csv, and epoch-<n>.h5 every `save_every` epochs; `resume` goes on
    from its last.h5, if there is one. `calibrate_batches` first runs `calibrate_rates`.
    """
    members = Members.of(model, data, optimizer, validation)
    policy = Policy(
        epochs,
        monitor,
        patience,
        restore_best,
        validate_every,
        callbacks,
        save_every,
        calibrate_batches,
    )
    check_policy(policy, validation is not None)
    require_flag("progress", progress)
    require_flag("resume", resume)
    needed = resume or save_every
    require(out is not None or not needed, "out", out, "the run's folder for resume or save_every")
    folder = None if out is None else RunFolder(out, resume, members, policy)
    ops = make_ops(device, precision)
    with ops.active(), ExitStack() as cleanup:
        with ExitStack() as undo:  # a request that is refused leaves no model half built
            for member in members.models:
                undo.enter_context(member._undone_on_error())
            run = _set_up(members, policy, ops, folder, cleanup)
        histories = run.histories
        _see_through(run, folder, progress)
    return histories[0] if isinstance(model, NeuralNet) else histories


def _set_up(
    members: Members, policy: Policy, ops: Ops, folder: RunFolder | None, cleanup: ExitStack
) -> Run:
    models, resumed = members.models, folder if folder and folder.resuming else None
    if resumed:
        resumed.restore_model(models[0])
    for model, provider in zip(models, members.data, strict=True):
        model.build(provider)
        if policy.calibrate_batches and not resumed:
            calibrate_rates(model, provider, policy.calibrate_batches)
    members.check_memory(ops)
    data = list(map(NeuralNet._encoded, models, members.data))
    networks = [model._network() for model in models]
    stack = Stack(networks, ops)
    limits = [LossLimit(*own, ops.device) for own in zip(networks, data, strict=True)]

    feed: Feed
    if resumed.streamed if resumed else should_stream(data, ops):
        log.info("streaming the training rows in chunks")
        feed = StreamedFeed(data, ops, [models[0].seed, models[0].steps_trained], policy.epochs)
    else:
        feed = ResidentFeed(data, ops)
    cleanup.callback(feed.close)
    engine = Engine(stack, feed, models, members.optimizers, policy.epochs)
    validator = None
    if held_out := list(map(NeuralNet._encoded, models, members.validation)):
        validator = Validator(stack, engine.updater.model_values, held_out, policy.monitor)
    run = Run(models, engine, validator, policy, limits)
    # Their recordings point back at them. Cut that, or device memory waits for the collector.
    for owner in filter(None, (engine, validator, run)):
        cleanup.callback(vars(owner).clear)
    if folder:
        folder.begin(run)
    return run


def _see_through(run: Run, folder: RunFolder | None, shown: bool) -> None:
    def keep() -> None:
        try:
            if folder:
                folder.save(run)
        finally:
            run.pull(range(len(run.models)), best=run.finished and run.policy.restore_best)

    held = [signal.SIGINT, signal.SIGTERM] if folder else [signal.SIGINT]
    with HeldSignals(*held) as signals, Progress(run.done, run.policy.epochs, shown) as progress:
        try:
            while not run.finished and not signals.received:
                run.advance(progress)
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
    if signals.received:
        saved = f"; resume from {folder.path}" if folder else ""
        raise Interrupted(f"interrupted after {run.epoch} epochs{saved}", signals.received)
