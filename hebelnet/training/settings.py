"""How a run begins, when it validates and stops, and which weights it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

from hebelnet.core.errors import require, require_count, require_flag, require_range
from hebelnet.metrics import metric_of, require_metric
from hebelnet.training.logging.history import Callback


@dataclass(frozen=True)
class TrainSettings:
    """See `train`."""

    epochs: int
    monitor: str
    patience: int | None
    restore_best: bool
    validate_every: int
    callbacks: Sequence[Callback]
    save_every: int | None
    calibrate_batches: int
    average: float | None = None
    time_limit: float | None = None


def check_settings(settings: TrainSettings, validated: bool) -> None:
    require_count("epochs", settings.epochs)
    require_count("validate_every", settings.validate_every)
    require_count("calibrate_batches", settings.calibrate_batches, least=0)
    for key in "patience", "save_every":
        if (value := getattr(settings, key)) is not None:
            require_count(key, value)
    if settings.average is not None:
        require_range("average", settings.average, below=1)
    if settings.time_limit is not None:
        require_range("time_limit", settings.time_limit)
    require_flag("restore_best", settings.restore_best)
    ok = isinstance(settings.callbacks, Sequence) and all(map(callable, settings.callbacks))
    require(ok, "callbacks", settings.callbacks, "a list of functions")
    metric = metric_of(str(settings.monitor))
    require(not metric.startswith("val_"), "monitor", settings.monitor, 'a name without "val_"')
    require_metric("monitor", metric)
    for key, default in ("patience", None), ("monitor", "loss"), ("validate_every", 1):
        value = getattr(settings, key)
        require(validated or value == default, key, value, "left out when there is no validation")
