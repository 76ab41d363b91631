"""Building the models of a run, and putting them and their rows on a device."""

import functools
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from hebelnet.backends import Ops
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.sharing import build_together
from hebelnet.model.stack import Stack
from hebelnet.training.calibration import calibrate_rates
from hebelnet.training.checkpointing.folder import RunFolder
from hebelnet.training.distributed.ranks import Ranks
from hebelnet.training.divergence import LossLimit
from hebelnet.training.epochs import EpochRunner
from hebelnet.training.feed.resident import Feed, ResidentFeed, should_stream
from hebelnet.training.feed.streaming import StreamedFeed
from hebelnet.training.members import Members
from hebelnet.training.random_keys import run_seeds
from hebelnet.training.run import Run
from hebelnet.training.settings import TrainSettings
from hebelnet.training.train_step import TrainStep
from hebelnet.training.validation import Validator

SHORT_RUN_STEPS, SMALL_STEP_FLOPS = 30_000, 2e9
log = logging.getLogger("hebelnet")


def build_members(members: Members, settings: TrainSettings, folder: RunFolder | None) -> None:
    """The first rank builds the models, or restores them, and the others take its copies."""
    models, ranks = members.models, members.ranks

    def build() -> None:
        build_together(models, members.data)
        if settings.calibrate_batches:
            for model, provider in zip(models, members.data, strict=True):
                calibrate_rates(model, provider, settings.calibrate_batches)
        if members.whole:
            members.whole.require_built()

    if folder and folder.resuming:
        folder.restore_model()
    else:
        ranks.from_first(build)
    for model in models if ranks.size > 1 else ():
        state = ranks.from_first(functools.partial(_learned_state, model))
        if ranks.rank:
            model.restore(state)


def _learned_state(model: NeuralNet) -> dict[str, Any]:
    """The state without the layers' arguments, which each rank has, and which may hold a lambda."""
    return model.state() | {"layers": None}


def set_up(
    members: Members,
    settings: TrainSettings,
    ops: Ops,
    folder: RunFolder | None,
    cleanup: ExitStack,
) -> Run:
    models, resumed = members.models, folder if folder and folder.resuming else None
    members.check_memory(ops)
    data, ranks = list(map(NeuralNet.encoded, models, members.own_data())), members.ranks
    networks = [model.network() for model in models]
    step = TrainStep(models, members.optimizers, ops, ranks, average=settings.average)
    limits = [LossLimit(*pair, ops.device) for pair in zip(networks, data, strict=True)]

    feed: Feed
    if resumed.streamed if resumed else ranks.most([should_stream(data, ops)])[0]:
        log.info("streaming the training rows in chunks")
        feed = StreamedFeed(data, ops, [models[0].seed, models[0].steps_trained], settings.epochs)
    else:
        feed = ResidentFeed(data, ops)
    cleanup.callback(feed.close)
    feed.nominal_batch_size = members.data[0].batch_size  # that of all ranks together
    ops.quick_start = _is_short_run_on_table(models[0], step, feed, settings.epochs)
    runner = EpochRunner(step, feed, run_seeds(models, ranks.rank), settings.epochs)
    validator: Any = None
    if held_out := list(map(NeuralNet.encoded, models, members.validation)):
        forward = ForwardPass(
            step.stack, data[0].preprocessing.width, ops, step.updater.model_values
        )
        validator = None if ranks.rank else Validator(forward, held_out, settings.monitor)
        if ranks.size > 1:
            validator = _FirstRanksScores(validator, ranks)
    run = Run(
        models,
        runner,
        validator,
        settings,
        limits,
        list(map(NeuralNet.encoded, models, members.data)),
    )
    cleanup.callback(run.close)
    if ops.quick_start and ops.is_compiling() and not feed.batch_entries:
        predicting = ops.for_prediction()  # which each of a stack's models will do by itself
        one = step.stack if len(models) == 1 else Stack(networks[:1], predicting)
        ForwardPass(one, data[0].preprocessing.width, predicting).compile_ahead()
    if folder:
        folder.begin(run)
    return run


def _is_short_run_on_table(model: NeuralNet, step: TrainStep, feed: Feed, epochs: int) -> bool:
    """Each table has other sizes. Compiling for them would cost such a run more than it saves."""
    steps, flops = (
        epochs * feed.steps_per_epoch.max(),
        step.flops(feed.batch_size, feed.batch_entries),
    )
    has_columns = model.preprocessing.table or model.preprocessing.scaler
    return bool(has_columns and steps <= SHORT_RUN_STEPS and flops <= SMALL_STEP_FLOPS)


@dataclass
class _FirstRanksScores:
    """Only the first rank reads the validation rows, and all decide by its scores."""

    validator: Any
    ranks: Ranks
    latest: dict[int, Any] = field(default_factory=dict)

    def scores(self, members: Sequence[int]) -> Any:
        return self.ranks.from_first(lambda: self.validator.scores(members))
