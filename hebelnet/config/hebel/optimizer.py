"""Hebel's updaters and schedulers as an ordinary `optimizer:` section."""

import logging
from itertools import pairwise
from typing import Any

from hebelnet.config.hebel import names

log = logging.getLogger("hebelnet")


def optimizer_section(sgd: names.SGD, epochs: int) -> dict[str, Any]:
    updater = sgd.parameter_updater.rpartition(".")[2]
    rate, momentum = sgd.learning_rate_schedule, sgd.momentum_schedule
    if updater == "SimpleSGDUpdate" and momentum:
        log.warning("%s: SimpleSGDUpdate has no use for momentum, as in Hebel", momentum.place)
        momentum = None
    elif updater != "SimpleSGDUpdate" and not momentum:
        raise sgd.error(f"{updater} needs a momentum_schedule")
    return {
        "type": "hebel",
        "learning_rate": _schedule(rate, epochs) if rate else 0.1,
        "momentum": _schedule(momentum, epochs) if momentum else 0.0,
        "nesterov": updater == "NesterovMomentumUpdate",
    }


def _schedule(s: names.Scheduler, epochs: int) -> Any:
    if isinstance(s, names.Constant):
        return s.value
    if isinstance(s, names.Exponential):
        return {"type": "exponential", "start": s.init_value, "decay": s.decay, "per": "epoch"}
    if isinstance(s, names.LinearUp):
        points = [(0, s.init_value), (s.duration, s.target_value)]
    else:
        assert isinstance(s, names.LinearUpDown)
        if s.t_decrease < s.duration_up or not s.duration_down:
            raise s.error("t_decrease must be at least duration_up, and duration_down above 0")
        end = s.t_decrease + s.duration_down
        points = [(0, s.init_value), (s.duration_up, s.target_value)]
        points += [(s.t_decrease, s.target_value), (end, s.final_value)]
        if epochs - 1 > end:
            log.warning("%s: this schedule stops at final_value, which Hebel's overshot", s.place)
    if any(_rounded_down(v1 - v0, t1 - t0) for (t0, v0), (t1, v1) in pairwise(points)):
        log.warning("%s: this schedule is exact, where Hebel's rounded to whole numbers", s.place)
    distinct = [list(point) for point in dict(points).items()]  # a stretch may last no time
    return {"type": "piecewise_linear", "points": distinct, "per": "epoch"}


def _rounded_down(change: float, time: float) -> bool:
    return isinstance(change, int) and isinstance(time, int) and time > 0 and change % time != 0
