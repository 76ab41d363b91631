"""Carrying out a config: open the data, train, and score the test rows."""

import copy
import json
import logging
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hebelnet.backends.devices import choose_device
from hebelnet.config.data import Splits, open_splits
from hebelnet.config.folder import claiming, require_same_run
from hebelnet.config.schema import Config, Draft
from hebelnet.data import Provider
from hebelnet.data.provider import each_block
from hebelnet.errors import InputError
from hebelnet.files import replacing
from hebelnet.layers.output import Head, OutputLayer
from hebelnet.model import NeuralNet, load
from hebelnet.training import train

log = logging.getLogger("hebelnet")


def run_config(
    draft: Draft, out: Path | None = None, device: str | None = None, resume: bool = False
) -> tuple[Path, dict[str, Any]]:
    """The run's folder, and what its metrics.json holds. `device` outranks the config's."""
    config = draft.resolve()
    prefix = draft.runs / f"{config.name}_" if draft.runs else Path("runs", f"{config.name}-")
    with claiming(out or draft.out, prefix, resume) as folder:
        device, splits = _open(config, draft.has_model, device or config.training["device"])
        config = draft.resolve(splits)
        if resume:
            require_same_run(folder, config, splits)
        model = config.untrained(splits)
        model.metadata = {"config": config.text(), "dataset": splits.name}
        _announce(splits, folder)
        model.build(splits.train)
        _check_widths(model, draft)
        if splits.test is not None:
            _check_test_rows(model, splits.test)

        options: Any = config.training | {"device": device, "out": folder, "resume": resume}
        with _under_way(folder, model.metadata["config"]):
            history = train(
                model, splits.train, config.optimizer, validation=splits.validation, **options
            )
        metrics = {
            "device": history.device,
            "engine": history.engine,
            "dataset": splits.name,
            "epochs": len(history),
            "best_epoch": history.best_epoch,
            "seconds": round(history.seconds, 4),
            "test": None if splits.test is None else model.evaluate(splits.test, device=device),
        }
        if config.ensemble:
            metrics["members"] = config.ensemble.members
        if metrics["test"] and config.data.validated and not config.training["restore_best"]:
            metrics["test_best"] = load(folder / "best.h5").evaluate(splits.test, device=device)
        _write(folder / "metrics.json", (as_json(metrics) + "\n").encode())
    return folder, metrics


def as_json(metrics: dict[str, Any]) -> str:
    """Strict JSON, which has null in place of a number that is not finite."""

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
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


@contextmanager
def _under_way(folder: Path, config: str) -> Iterator[None]:
    """While training, a folder has its config and no metrics, which would be out of date.

    A run that fails before it saves anything leaves the folder as it was, ready for another try.
    """

    def saved() -> int | None:
        last = folder / "last.h5"
        return last.stat().st_mtime_ns if last.exists() else None

    paths = written, metrics = folder / "config.yaml", folder / "metrics.json"
    before, saved_before = {path: path.read_bytes() for path in paths if path.exists()}, saved()
    _write(written, config.encode())
    metrics.unlink(missing_ok=True)
    try:
        yield
    except Exception:
        if saved() == saved_before:
            with suppress(OSError):
                for path, content in before.items():
                    _write(path, content)
                if written not in before:
                    written.unlink()
        raise


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
