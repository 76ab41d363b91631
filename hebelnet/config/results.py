"""What a run leaves once it has trained: the test scores, metrics.json and the report."""

import json
import math
from pathlib import Path
from typing import Any

from hebelnet.config.data_keys import Splits
from hebelnet.config.folder import write
from hebelnet.config.report import report_run
from hebelnet.config.schema import Config
from hebelnet.ensemble import Ensemble
from hebelnet.loading import load
from hebelnet.model import NeuralNet
from hebelnet.training import History


def conclude(
    folder: Path,
    config: Config,
    splits: Splits,
    model: NeuralNet,
    history: History,
    found: dict[str, Any],
) -> dict[str, Any]:
    """`found` holds further entries for metrics.json, whose content is returned."""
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
