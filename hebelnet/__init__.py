"""Fast feed-forward neural networks, on the GPU and the CPU."""

from hebelnet import linalg
from hebelnet.core import old_names as _old_names
from hebelnet.core.errors import DivergedError, InputError, RunError
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.gradient_check import check_gradients
from hebelnet.model.loading import load
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.pytorch.from_torch import from_torch
from hebelnet.model.pytorch.to_torch import to_torch
from hebelnet.selection import Range, cross_validate, search
from hebelnet.training import calibrate_rates, train
from hebelnet.training.online.trainer import Trainer

_old_names.install()

__version__ = "0.2.0"
__all__ = [
    "DivergedError",
    "Ensemble",
    "InputError",
    "NeuralNet",
    "Range",
    "RunError",
    "Trainer",
    "calibrate_rates",
    "check_gradients",
    "cross_validate",
    "from_torch",
    "linalg",
    "load",
    "search",
    "to_torch",
    "train",
]
