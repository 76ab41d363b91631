"""Fast feed-forward neural networks, on the GPU and the CPU."""

from hebelnet import linalg
from hebelnet.ensemble import Ensemble
from hebelnet.errors import DivergedError, InputError, RunError
from hebelnet.loading import load
from hebelnet.model import NeuralNet
from hebelnet.selection import Range, cross_validate, search
from hebelnet.training import calibrate_rates, train

__version__ = "0.1.0"
__all__ = [
    "DivergedError",
    "Ensemble",
    "InputError",
    "NeuralNet",
    "Range",
    "RunError",
    "calibrate_rates",
    "cross_validate",
    "linalg",
    "load",
    "search",
    "train",
]
