"""Carrying out a config: open the data, train, and score the test rows."""

import copy
import json
import logging
import math
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hebelnet.backends.devices import choose_device
from hebelnet.config.data import Splits, open_splits
from hebelnet.config.folder import claiming, require_same_run, under_way, write
from hebelnet.config.report import report_run
from hebelnet.config.schema import Config, Draft
from hebelnet.config.selection import Selection
from hebelnet.config.variants import Variants
from hebelnet.data import Provider
from hebelnet.data.provider import each_block
from hebelnet.ensemble import Ensemble
from hebelnet.errors import InputError
from hebelnet.layers.output import Head, OutputLayer
from hebelnet.model import NeuralNet, load
from hebelnet.selection.cluster import workers_at
from hebelnet.selection.prepared import quiet
from hebelnet.training import History, train

log = logging.getLogger("hebelnet")


def run_config(
    draft: Draft, out: Path | None = None, device: str | None = None, resume: bool = False
) -> tuple[Path, dict[str, Any]]:
    """The run's folder, and what its metrics.json holds. `device` outranks the config's."""
    config = draft.resolve()
    if config.search:
        Variants(draft)
    asked = device or config.training["device"]
    prefix = draft.runs / f"{config.name}_" if draft.runs else Path("runs", f"{config.name}-")
    with claiming(out or draft.out, prefix, resume) as folder:
        # With a cluster, this machine need not have a GPU.
        here = "auto" if config.cluster and asked == "cuda" else asked
        device, splits = _open(config, draft.has_model, here)
        config = draft.resolve(splits)
        if resume:
            require_same_run(folder, config, splits)
        _announce(splits, folder)
        model, history, found = _checked_model(draft, config, splits), None, {}
        with under_way(folder, config.text()):
            if config.search or config.cross_validation:
                there = asked if config.cluster else device
                with workers_at(config.cluster, there) as workers:
                    selection = Selection(config, splits, folder, there, workers)
                    if config.search:
                        config, splits = selection.search(draft, config, splits)
                        model = _rebuilt(config, splits)
                    if config.cross_validation:
                        model, history = selection.cross_validate(config, splits, model)
                found = selection.found
            if history is None:
                options: Any = config.training | {"device": device, "out": folder, "resume": resume}
                history = train(
                    model, splits.train, config.optimizer, validation=splits.validation, **options
                )
        history.device = device if config.cluster else history.device
        return folder, _conclude(folder, config, splits, model, history, found)


def _checked_model(draft: Draft, config: Config, splits: Splits) -> NeuralNet:
    model = config.untrained(splits)
    model.metadata = {"config": config.text(), "dataset": splits.name}
    model.build(splits.train)
    _check_widths(model, draft)
    if splits.test is not None:
        _check_test_rows(model, splits.test)
    return model


def _rebuilt(config: Config, splits: Splits) -> NeuralNet:
    """The best trial's model. What its columns are has been shown already."""
    model = config.untrained(splits)
    model.metadata = {"config": config.text(), "dataset": splits.name}
    with quiet(logging.WARNING):
        model.build(splits.train)
    return model


def _conclude(
    folder: Path,
    config: Config,
    splits: Splits,
    model: NeuralNet,
    history: History,
    found: dict[str, Any],
) -> dict[str, Any]:
    """Scores the test rows, and writes metrics.json and the report."""
    device, test = history.device, splits.test
    tested = None if test is None else model._runner(test, device).scored()
    metrics = {
        "device": device,
        "engine": history.engine,
        "dataset": splits.name,
        "epochs": len(history),
        "best_epoch": history.best_epoch,
        "seconds": round(history.seconds, 4),
        "test": tested and tested.metrics(),
    }
    has_last = config.data.validated and (folder / "last.h5").exists()
    if tested and has_last and not config.training["restore_best"]:
        metrics["test_best"] = load(folder / "best.h5").evaluate(test, device=device)
    if isinstance(model, Ensemble):
        metrics["members"] = len(model.members)
    write(folder / "metrics.json", (as_json(metrics := metrics | found) + "\n").encode())
    report_run(folder, config, splits, model, history, metrics, tested)
    return metrics


def as_json(metrics: dict[str, Any]) -> str:
    """Strict JSON, which has null in place of a number that is not finite."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(metrics))


def _open(config: Config, has_model: bool, device: str) -> tuple[str, Splits]:
    """Waking a GPU takes a second, in which the data is read."""
    with ThreadPoolExecutor(1) as pool:
        chosen = pool.submit(choose_device, device, config.training["precision"])
        if wait([chosen], timeout=0.05).done:
            chosen.result()  # with no GPU to wake, a refusal comes before any data is read
        output = cast(OutputLayer, config.model.layers[-1]) if has_model else None
        splits = open_splits(config.data, config.seed, output)
        return chosen.result(), splits


def _announce(splits: Splits, folder: Path) -> None:
    parts = {"training": splits.train, "validation": splits.validation, "test": splits.test}
    counts = [f"{len(rows):,} {name}" for name, rows in parts.items() if rows is not None]
    log.info("data: %s (%s rows)", splits.name, ", ".join(counts))
    log.info("folder: %s", folder)


def _check_widths(model: NeuralNet, draft: Draft) -> None:
    if draft.widths and isinstance(output := model.layers[-1], Head):
        n_in, n_out = model.preprocessing.width, output.n_out()
        if (n_in, n_out) != draft.widths:
            raise InputError(
                f"{draft.source}: the model has {draft.widths[0]} inputs and {draft.widths[1]} "
                f"outputs, but the data gives {n_in} and {n_out}; set its n_in and n_out to those"
            )


def _check_test_rows(model: NeuralNet, test: Provider) -> None:
    """Find a bad row or a new label now, and not after hours of training."""
    # A copy, so that what it makes up for is not counted twice in the notices.
    data = replace(model._encoded(test), preprocessing=copy.deepcopy(model.preprocessing))
    if not len(test):
        raise InputError("there are no test rows")
    try:
        for rows in each_block(test, 1024):
            data.encode(rows)
    except InputError as error:
        raise InputError(f"in the test rows: {error}") from error
