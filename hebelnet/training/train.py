"""`train`: checks the request, sets the run up on a device and sees it through."""

import json
import logging
import signal
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, Literal, TypeVar, overload

import numpy as np

from hebelnet.backends import Ops, make_ops
from hebelnet.data import Provider
from hebelnet.encoded import EncodedData
from hebelnet.errors import DivergedError, InputError, require, require_choice, require_count
from hebelnet.files import PathLike
from hebelnet.inference import Runner
from hebelnet.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER
from hebelnet.model import NeuralNet
from hebelnet.optimizers import Optimizer
from hebelnet.registry import describe
from hebelnet.stack import Stack
from hebelnet.training.engine import Engine
from hebelnet.training.feed import Feed, ResidentFeed, should_stream
from hebelnet.training.folder import RunFolder
from hebelnet.training.history import Callback, History
from hebelnet.training.progress import Progress
from hebelnet.training.run import Policy, Run
from hebelnet.training.signals import HeldSignals, Interrupted
from hebelnet.training.streaming import StreamedFeed
from hebelnet.training.validation import Validator

DIVERGENCE_FACTOR = 1e3  # a loss this many times the first one, or 1, counts as diverged
Precision = Literal["fp64", "fp32", "tf32", "bf16"]
T = TypeVar("T")
log = logging.getLogger("hebelnet")


@overload
def train(
    model: NeuralNet, data: Provider, optimizer: Optimizer, epochs: int = ..., **options: Any
) -> History: ...


@overload
def train(
    model: Sequence[NeuralNet],
    data: Provider | Sequence[Provider],
    optimizer: Optimizer | Sequence[Optimizer],
    epochs: int = ...,
    **options: Any,
) -> list[History]: ...


def train(  # type: ignore[misc]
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
) -> History | list[History]:
    """Train a model in place, or a list of models of one shape together.

    With a list, `data`, `optimizer` and `validation` may be lists too, and the result is a list.

    `precision` is the lowest allowed in matrix products; fp64 needs the CPU. `validation` is scored
    every `validate_every` epochs and after the last. The epoch with the best `monitor` metric
    gives the model its final weights, unless `restore_best` is off, and training stops `patience`
    epochs after it. Each callback gets an `Epoch` after each epoch. The folder `out` receives
    best.h5, last.h5 and history.csv; `resume` goes on from its last.h5, if there is one.
    """
    policy = Policy(epochs, monitor, patience, restore_best, validate_every, callbacks)
    check_policy(policy, validation is not None)
    models = _each("model", model, NeuralNet, len(model) if isinstance(model, Sequence) else 1)
    providers = _each("data", data, Provider, len(models))  # type: ignore[type-abstract]
    optimizers = _each("optimizer", optimizer, Optimizer, len(models))  # type: ignore[type-abstract]
    held_out = [] if validation is None else _each("validation", validation, Provider, len(models))  # type: ignore[type-abstract]
    sizes = {provider.batch_size for provider in providers}
    require(len(sizes) == 1, "batch_size", sizes, "the same for models trained together")
    require(
        len({id(m.layers[-1]) for m in models}) == len(models),
        "model",
        model,
        "separate models, each with its own layers",
    )
    require(out is None or len(models) == 1, "out", out, "left out for a list of models")
    require(out is not None or not resume, "out", out, "the run's folder, in order to resume")

    ops = make_ops(device, precision)
    folder = None
    if out is not None:
        folder = RunFolder(
            out, resume, _recipe(models[0], optimizers[0], policy, providers, held_out)
        )
        if folder.resuming:
            folder.restore_model(models[0])
    for member, provider in zip(models, providers, strict=True):
        member.build(provider)
        if not len(provider):
            raise InputError("there are no training rows")
    encoded = [m._encoded(provider) for m, provider in zip(models, providers, strict=True)]
    _check_memory(models, optimizers[0], providers[0], ops)

    with ops.active(), ExitStack() as cleanup:
        limits = _loss_limits(models, encoded)
        stack = Stack([member._network() for member in models], ops)
        streamed = (
            folder.saved["streamed"] if folder and folder.resuming else should_stream(encoded, ops)
        )
        feed: Feed
        if streamed:
            log.info("streaming the training rows in chunks")
            feed = StreamedFeed(encoded, ops, [models[0].seed, models[0].steps_trained], epochs)
        else:
            feed = ResidentFeed(encoded, ops)
        cleanup.callback(feed.close)
        engine = Engine(stack, feed, models, optimizers, epochs)
        validator = None
        if held_out:
            rows = [m._encoded(provider) for m, provider in zip(models, held_out, strict=True)]
            validator = Validator(stack, engine.updater.model_values, rows, monitor)
        run = Run(models, engine, validator, policy, limits)
        if folder and folder.resuming:
            folder.restore_run(run)
        _see_through(run, folder, progress)
    return run.histories if isinstance(model, Sequence) else run.histories[0]


def check_policy(policy: Policy, validated: bool) -> None:
    require_count("epochs", policy.epochs)
    require_count("validate_every", policy.validate_every)
    if policy.patience is not None:
        require_count("patience", policy.patience)
    metric = str(policy.monitor).rpartition(".")[2]
    require_choice("monitor", metric, (*LOWER_IS_BETTER, *HIGHER_IS_BETTER))
    for key, default in ("patience", None), ("monitor", "loss"), ("validate_every", 1):
        value = getattr(policy, key)
        require(validated or value == default, key, value, "left out when there is no validation")


def _see_through(run: Run, folder: RunFolder | None, shown: bool) -> None:
    members, steps = range(len(run.models)), run.engine.feed.steps_per_epoch
    before = [model.steps_trained for model in run.models]
    held = [signal.SIGINT, signal.SIGTERM] if folder else [signal.SIGINT]
    done = run.epoch + run.step / steps.max()
    with HeldSignals(*held) as signals, Progress(done, run.policy.epochs, shown) as progress:
        try:
            while not run.finished and not signals.received:
                run.advance(progress)
                for model, history, start, n in zip(
                    run.models, run.histories, before, steps, strict=True
                ):
                    model.steps_trained = start + int(n) * len(history) + run.step
                if folder and not run.finished:
                    folder.save_if_due(run, before[0])
        except DivergedError:
            with suppress(DivergedError):
                run.pull(members, best=True)
            raise
        if folder:
            folder.save(run, before[0])
        run.pull(members, best=run.finished and run.policy.restore_best)
    if not run.finished:
        saved = f"; resume from {folder.path}" if folder else ""
        raise Interrupted(f"interrupted after {run.epoch} epochs{saved}", signals.received)


def _each(key: str, given: object, kind: type[T], count: int) -> list[T]:
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [given] * count
    if not (0 < count == len(items) and all(isinstance(item, kind) for item in items)):
        found = f"{type(given).__name__}" + f" of {len(items)}" * isinstance(given, list | tuple)
        raise InputError(
            f"{key} must be a {kind.__name__}, or a list of one per model, not {found}"
        )
    return items


def _recipe(
    model: NeuralNet,
    optimizer: Optimizer,
    policy: Policy,
    data: Sequence[Provider],
    validation: Sequence[Provider],
) -> dict[str, Any]:
    def digest(value: object) -> int:
        return zlib.crc32(json.dumps(describe(value), default=np.ndarray.tolist).encode())

    return {
        "layers": digest(model.layers),
        "optimizer settings": digest(optimizer),
        "seed": model.seed,
        "monitor": policy.monitor,
        "batches": [len(data[0]), data[0].batch_size, data[0].shuffle],
        "validation rows": sum(map(len, validation)),
    }


def _loss_limits(models: Sequence[NeuralNet], data: Sequence[EncodedData]) -> np.ndarray:
    limits = []
    for model, own in zip(models, data, strict=True):
        x, targets, weights, _ = own.read(0, min(len(own), 64))
        z = Runner(model._network(), own, "cpu").outputs(x)
        limits.append(DIVERGENCE_FACTOR * max(1.0, own.output.mean_loss(z, targets, weights)))
    return np.array(limits)


def _check_memory(
    models: Sequence[NeuralNet], optimizer: Optimizer, data: Provider, ops: Ops
) -> None:
    """Refuse at once what surely cannot fit: the weights, their state and a batch's outputs."""
    arrays = [parameter.value for parameter in models[0].parameters().values()]
    weights = sum(array.size for array in arrays) * (1 + len(optimizer.slots))
    activations = sum(array.shape[1] for array in arrays if array.ndim == 2)
    needed = 4 * len(models) * (weights + activations * min(data.batch_size, len(data)))
    if needed > 1 << 26 and needed > (free := ops.free_bytes()):
        raise InputError(
            f"the model is too large for {ops.device}: training needs over {needed / 1e9:,.1f} GB, "
            f"and {free / 1e9:,.1f} GB are free; use fewer units or a smaller batch_size"
        )
