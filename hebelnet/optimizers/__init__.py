"""Update rules, and schedules for their settings."""

from hebelnet.optimizers.adamw import AdamW
from hebelnet.optimizers.base import Optimizer
from hebelnet.optimizers.hebel import HebelSGD
from hebelnet.optimizers.schedules import (
    Clock,
    Constant,
    Cosine,
    Exponential,
    Linear,
    PiecewiseLinear,
    Schedule,
)
from hebelnet.optimizers.sgd import SGD

__all__ = [
    "SGD",
    "AdamW",
    "Clock",
    "Constant",
    "Cosine",
    "Exponential",
    "HebelSGD",
    "Linear",
    "Optimizer",
    "PiecewiseLinear",
    "Schedule",
]
