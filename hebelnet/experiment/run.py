"""Running a config: open the data, train, and score the test rows."""

import copy
import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hebelnet.backends.devices import choose_device, start_device
from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.core.deadline import Deadline
from hebelnet.core.errors import InputError
from hebelnet.core.notices import quiet
from hebelnet.data import Provider, old_splits
from hebelnet.data.time_split import warn_of_dates
from hebelnet.experiment.data import Splits, open_splits, with_text_columns, without_hold_out
from hebelnet.experiment.folder import in_progress, run_folder
from hebelnet.experiment.presets.running import portfolio_metrics, run_portfolio, with_preset_chosen
from hebelnet.experiment.resolve import make_model, resolve
from hebelnet.experiment.results import RunResult, evaluate_run
from hebelnet.experiment.resuming import require_same_run, with_recipe_as_begun
from hebelnet.experiment.search_space import SearchSpace
from hebelnet.experiment.selection import Selection
from hebelnet.experiment.warm_start import read_as_before, stored_scale
from hebelnet.layers.heads.output import OutputLayer
from hebelnet.model.neural_net import NeuralNet
from hebelnet.selection.cluster import workers_at
from hebelnet.training import train
from hebelnet.training.checkpointing.first_release import has_old_splits
from hebelnet.training.distributed.ranks import ALONE, Ranks
from hebelnet.training.logging.history import History

log = logging.getLogger("hebelnet")


def run_config(
    raw: RawConfig,
    out: Path | None = None,
    device: str | None = None,
    resume: bool = False,
    ranks: Ranks = ALONE,
    on_finish: Callable[[RunResult], None] | None = None,
) -> tuple[Path, dict[str, Any]]:
    """Run a config, and return its folder and what its metrics.json holds.

    `device` outranks the config's. `on_finish` is called while the folder is still locked.
    Of several `ranks`, the first does all but the training itself, and the others get no metrics.
    """
    config = resolve(raw)
    deadline, stated_validation = Deadline.after(config.time_limit), config.data.validation
    if ranks.size > 1 and (config.search or config.cross_validation or config.portfolio):
        raise InputError("mpiexec trains one model; for trials or folds, set cluster instead")
    if config.search:
        SearchSpace(raw)
    requested = ranks.own_device(device or config.training["device"], config.training["precision"])
    prefix = raw.runs / f"{config.name}_" if raw.runs else Path("runs", f"{config.name}-")
    with ExitStack() as cleanup:
        claim = run_folder(out or raw.out, prefix, resume)
        folder = ranks.from_first(lambda: cleanup.enter_context(claim))
        texts = None
        if resume:
            raw, texts = ranks.from_first(functools.partial(with_recipe_as_begun, raw, folder))
            is_old = ranks.from_first(functools.partial(has_old_splits, folder))
            cleanup.enter_context(old_splits.used_if(is_old))
        # With a cluster, this machine need not have a GPU.
        local_device = "auto" if config.cluster and requested == "cuda" else requested
        device, splits = _device_and_data(raw, config, local_device, texts)
        worker_device = requested if config.cluster else device
        raw = with_preset_chosen(raw, config, splits, device, ranks.size)
        config = resolve(raw, splits)
        if config.portfolio:  # whose folds need no rows held out for them
            config.data.validation = stated_validation
            splits = splits if stated_validation is not None else without_hold_out(splits)
        _log_data(splits, folder)
        model, history, bagged = _model_with_metadata(config, splits), None, None
        extra_metrics: dict[str, Any] = {} if config.preset == "auto" else {"preset": config.preset}
        ranks.from_first(
            lambda: _build_and_check(model, raw, config, splits, folder if resume else None)
        )
        with nullcontext() if ranks.rank else in_progress(folder, config.text()):
            if config.search or config.cross_validation:
                with workers_at(config.cluster, worker_device) as workers:
                    selection = Selection(config, splits, folder, worker_device, workers)
                    config, splits, model, history = _selected(
                        selection, raw, config, splits, model
                    )
                extra_metrics |= selection.metrics
            if config.portfolio:
                bagged = run_portfolio(
                    config, splits, model, folder, (device, worker_device), deadline
                )
                model, history = bagged.model, bagged.history
                extra_metrics |= portfolio_metrics(bagged)
            if history is None:
                options: Any = {
                    "device": device,
                    "out": folder,
                    "resume": resume,
                    "time_limit": deadline.left,
                    "comm": ranks.comm,
                }
                options = config.training | options | {"validation": splits.validation}
                history = train(model, splits.train, config.optimizer, **options)
        if ranks.rank:
            return folder, {}
        extra_metrics |= {"ranks": ranks.size} if ranks.size > 1 else {}
        history.device = device if config.cluster else history.device
        result = evaluate_run(folder, config, splits, model, history, extra_metrics)
        result.bagged = bagged
        if on_finish:
            on_finish(result)
        return folder, result.metrics


def _model_with_metadata(config: Config, splits: Splits) -> NeuralNet:
    model = make_model(config, splits)
    model.metadata = {"config": config.text(), "dataset": splits.name}
    return model


def _build_and_check(
    model: NeuralNet, raw: RawConfig, config: Config, splits: Splits, resumed: Path | None
) -> None:
    """Build the model, and raise any error that can be found before training."""
    if resumed:
        require_same_run(resumed, config, splits)
    model.build(splits.train)
    _check_widths(model, raw)
    if not config.data.time and (config.data.split or config.cross_validation or config.portfolio):
        warn_of_dates(model.preprocessing)
    if splits.test is not None:
        _check_test_rows(model, splits.test)


def _selected(
    selection: Selection, raw: RawConfig, config: Config, splits: Splits, model: NeuralNet
) -> tuple[Config, Splits, NeuralNet, History | None]:
    """What is left to train after a search and a cross-validation. With a history, nothing is."""
    if config.search:
        config, splits = selection.search(raw, config, splits)
        model = _best_trial_model(config, splits)
    if config.cross_validation:
        return config, splits, *selection.cross_validate(config, splits, model)
    return config, splits, model, None


def _best_trial_model(config: Config, splits: Splits) -> NeuralNet:
    """The best trial's model, built without repeating the notices about its columns."""
    model = _model_with_metadata(config, splits)
    with quiet(logging.WARNING):
        model.build(splits.train)
    return model


def _device_and_data(
    raw: RawConfig, config: Config, device: str, texts: list[str] | None
) -> tuple[str, Splits]:
    """Choose the device and open the data, in parallel: starting a GPU takes a second."""
    choose = choose_device if config.cluster else start_device  # a worker may need this GPU
    with ThreadPoolExecutor(1) as pool:
        chosen = pool.submit(choose, device, config.training["precision"])
        if wait([chosen], timeout=0.05).done:
            chosen.result()  # with no GPU to start, a refusal comes before any data is read
        output = cast(OutputLayer, config.model.layers[-1]) if raw.has_model else None
        data, trained = config.data, None
        if config.init:
            data, trained = read_as_before(data, config.init, raw.has_model)
        splits = open_splits(data, config.seed, output, raw.implied_task, trained)
        if not (raw.has_model or config.init):  # others take words only where they are told to
            texts = splits.preprocessing.text_columns(splits.train) if texts is None else texts
            splits = with_text_columns(splits, texts)
        if config.init and config.data.scale == "auto":
            splits.config.scale = stored_scale(config.init)
        return chosen.result(), splits


def _log_data(splits: Splits, folder: Path) -> None:
    parts = {"training": splits.train, "validation": splits.validation, "test": splits.test}
    counts = [f"{len(rows):,} {name}" for name, rows in parts.items() if rows is not None]
    log.info("data: %s (%s rows)", splits.name, ", ".join(counts))
    log.info("folder: %s", folder)


def _check_widths(model: NeuralNet, raw: RawConfig) -> None:
    if raw.widths:
        n_in, n_out = model.preprocessing.width, model.head.n_out()
        if (n_in, n_out) != raw.widths:
            raise InputError(
                f"{raw.source}: the model has {raw.widths[0]} inputs and {raw.widths[1]} "
                f"outputs, but the data gives {n_in} and {n_out}; set its n_in and n_out to those"
            )


def _check_test_rows(model: NeuralNet, test: Provider) -> None:
    """Find a bad row or a new label now, and not after hours of training."""
    # A copy, so that missing and unknown values are not counted twice in the notices.
    data = replace(model.encoded(test), preprocessing=copy.deepcopy(model.preprocessing))
    if not len(test):
        raise InputError("there are no test rows")
    try:
        for block in data.blocks(1 << 22):
            data.read(*block)
    except InputError as error:
        raise InputError(f"in the test rows: {error}") from error
