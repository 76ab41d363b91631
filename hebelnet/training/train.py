"""`train`: the arguments of a run, and their checks."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from hebelnet.backends import choose_device, make_ops
from hebelnet.core.errors import require, require_flag
from hebelnet.core.files import PathLike
from hebelnet.data import Provider, old_splits
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet
from hebelnet.optimizers import Optimizer
from hebelnet.training.checkpointing.first_release import has_old_splits
from hebelnet.training.checkpointing.folder import RunFolder
from hebelnet.training.distributed.mpi import MpiRanks
from hebelnet.training.distributed.ranks import ALONE
from hebelnet.training.finishing import finish_on_validation, require_validation_for_tuning
from hebelnet.training.fit_loop import fit, renumbering
from hebelnet.training.in_turns import fit_in_turns
from hebelnet.training.logging.history import Callback, History, mean_history
from hebelnet.training.members import Members
from hebelnet.training.settings import TrainSettings, check_settings

Precision = Literal["fp64", "fp32", "tf32", "bf16"]
EngineName = Literal["auto", "graph", "resident"]


class Options(TypedDict, total=False):
    """The keywords of `train`, for its overloads."""

    validation: Provider | Sequence[Provider] | None
    device: str
    precision: Precision
    engine: EngineName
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
    tensorboard: bool
    average: float | None
    time_limit: float | None
    comm: Any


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
    engine: EngineName = "auto",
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
    tensorboard: bool = False,
    average: float | None = None,
    time_limit: float | None = None,
    comm: Any = None,
) -> History | list[History]:
    """Train a model or an ensemble in place, or a list of models of one shape together.

    With a list, `data`, `optimizer` and `validation` may be lists too, and the result is a list.

    `precision` is the lowest allowed in matrix products; fp64 needs the CPU. `validation` is scored
    every `validate_every` epochs and after the last. The epoch with the best `monitor` metric
    gives the model its final weights, unless `restore_best` is off, and training stops `patience`
    epochs after it. Each callback gets an `Epoch` after each epoch. The folder `out` receives
    best.h5, last.h5 and history.csv, and epoch-<n>.h5 every `save_every` epochs; `resume` goes on
    from its last.h5, if there is one. `calibrate_batches` first runs `calibrate_rates`.
    `engine` forces one of a GPU's ways to run the steps. `tensorboard` also logs each epoch to
    `out`/tensorboard. With `average`, a decay such as 0.999, the weights that are validated and
    kept are a moving average over the steps. After `time_limit` seconds, the epoch under way is cut
    short and is the last. With `comm`, a communicator of mpi4py, its ranks share out each batch;
    all of them make this same call.
    """
    ranks = ALONE if comm is None else MpiRanks(comm)
    is_old = ranks.from_first(lambda: resume and has_old_splits(out))
    with old_splits.used_if(is_old):
        members = Members.of(model, data, optimizer, validation, ranks)
    settings = TrainSettings(
        epochs,
        monitor,
        patience,
        restore_best,
        validate_every,
        callbacks,
        save_every,
        calibrate_batches,
        average,
        time_limit,
    )
    check_settings(settings, validation is not None)
    settings = renumbering(settings, members.places)
    require_flag("progress", progress)
    require_flag("resume", resume)
    require_flag("tensorboard", tensorboard)
    ok = out is not None or not (resume or save_every or tensorboard)
    require(ok, "out", out, "the run's folder for resume, save_every or tensorboard")
    folder = None if out is None else RunFolder(out, resume, members, settings)
    require_validation_for_tuning(members)
    device = choose_device(ranks.own_device(device, precision), precision)
    ops = make_ops(device, precision, engine)
    first, members = not ranks.rank, members.for_device(ops)

    def run(members: Members, settings: TrainSettings, folder: RunFolder | None) -> list[History]:
        with old_splits.used_if(is_old):
            return fit(members, settings, ops, folder, progress and first, tensorboard and first)

    if folder and folder.model.member_weights and len(members.by_shape()) > 1:
        histories = fit_in_turns(members, settings, folder, resume, run)
    else:
        histories = run(members, settings, folder)
    finish_on_validation(members, histories, device, folder, restore_best)
    if isinstance(model, Ensemble):
        return mean_history(histories)
    if isinstance(model, NeuralNet):
        return histories[0]
    groups = itertools.groupby(zip(members.places, histories, strict=True), lambda pair: pair[0])
    each = ([history for _, history in group] for _, group in groups)
    return [mean_history(own) if own[1:] else own[0] for own in each]
