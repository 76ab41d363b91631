"""The estimators' arguments, and the network and training that they stand for."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from hebelnet.activations import ACTIVATIONS
from hebelnet.config.sections.portfolio import Preset
from hebelnet.core.errors import (
    is_number,
    require,
    require_choice,
    require_count,
    require_flag,
    require_positive,
    require_range,
)
from hebelnet.core.registry import is_built_in
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.preprocessing.bypass import Direction
from hebelnet.data.preprocessing.sparse import default_scale
from hebelnet.experiment.recipe import UNITS, Recipe, head
from hebelnet.layers import HiddenLayer, Layer
from hebelnet.layers.activation import registered_activations
from hebelnet.model.neural_net import NeuralNet

SYNONYMS = {"identity": "linear", "logistic": "sigmoid"}
ONE_NET = [
    *("hidden_layer_sizes", "activation", "alpha", "batch_size", "learning_rate_init"),
    *("max_iter", "early_stopping", "validation_fraction", "n_iter_no_change"),
]

OF_TRAINING = [
    *("batch_size", "learning_rate_init", "max_iter", "early_stopping", "validation_fraction"),
    *("n_iter_no_change", "random_state", "verbose", "device", "preset", "time_limit", "time"),
]


class Settings(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] | int | None = None,
        activation: str | None = None,
        *,
        alpha: float = 0.0,
        batch_size: int | Literal["auto"] = "auto",
        learning_rate_init: float | None = None,
        max_iter: int | None = None,
        early_stopping: bool | Literal["auto"] = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
        device: str = "auto",
        preset: Preset = "auto",
        time_limit: float | None = None,
        time: str | int | None = None,
        monotone: Mapping[Any, Direction] | None = None,
    ) -> None:
        self.hidden_layer_sizes, self.activation, self.alpha = hidden_layer_sizes, activation, alpha
        self.batch_size, self.learning_rate_init = batch_size, learning_rate_init
        self.max_iter, self.early_stopping = max_iter, early_stopping
        self.validation_fraction, self.n_iter_no_change = validation_fraction, n_iter_no_change
        self.random_state, self.verbose, self.device = random_state, verbose, device
        self.preset, self.time_limit = preset, time_limit
        self.time, self.monotone = time, monotone

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """hebelnet's own: a user's subclass may take fewer arguments, and fix the others."""
        base = next(filter(is_built_in, cls.__mro__))
        return {k: p.default for k, p in inspect.signature(base).parameters.items()}

    @property
    def _one_net_setting(self) -> str | None:
        """The first argument that is given, and is about the training of a single net."""
        defaults = self._defaults()
        return next(
            (key for key in ONE_NET if repr(getattr(self, key)) != repr(defaults[key])), None
        )

    def _model_settings(self) -> dict[str, str]:
        """The arguments that are built into the model, as text."""
        return {key: repr(getattr(self, key)) for key in self._defaults() if key not in OF_TRAINING}

    @property
    def _is_plain(self) -> bool:
        """As with a config's `model:`, nothing is added to a network that the user describes."""
        return self.hidden_layer_sizes is not None or self.activation is not None

    def _check_settings(self) -> None:
        for units in self._sizes():
            require_count("hidden_layer_sizes", units)
        if self.activation is not None:
            known = [*SYNONYMS, *ACTIVATIONS, *registered_activations()]
            require_choice("activation", self.activation, known)
        require_range("alpha", self.alpha)
        if self.batch_size != "auto":
            require_count("batch_size", self.batch_size)
        if self.learning_rate_init is not None:
            require_positive("learning_rate_init", self.learning_rate_init)
        if self.max_iter is not None:
            require_count("max_iter", self.max_iter)
        if self.early_stopping != "auto":
            require_flag("early_stopping", self.early_stopping)
        part = self.validation_fraction
        require(is_number(part) and 0 < part < 1, "validation_fraction", part, "between 0 and 1")
        require_count("n_iter_no_change", self.n_iter_no_change)
        require_choice("preset", self.preset, get_args(Preset))
        ok = self.preset in ("auto", "fast") or not self._is_plain
        require(ok, "preset", self.preset, "left out with hidden_layer_sizes or activation")
        if self.time_limit is not None:
            require_positive("time_limit", self.time_limit)

    def _sizes(self) -> list[Any]:
        sizes = UNITS if self.hidden_layer_sizes is None else self.hidden_layer_sizes
        return [sizes] if isinstance(sizes, numbers.Number) else list(sizes)  # type: ignore[arg-type]

    def _new_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _l2(self, recipe: Recipe, weight: float) -> float:
        """`weight` is the rows' mean: scikit-learn divides alpha by the weight of a batch."""
        return float(self.alpha / (weight * min(recipe.batch_size, recipe.rows)))

    def _new_model(
        self, recipe: Recipe, data: Provider, seed: int, weight: float, **options: Any
    ) -> NeuralNet:
        l2 = self._l2(recipe, weight)
        layers: list[Layer]
        if self._is_plain:
            name: Any = SYNONYMS.get(self.activation or "", self.activation or "relu")
            layers = [HiddenLayer(units, name, init="data", l2=l2) for units in self._sizes()]
            layers.append(head(recipe.task, refit_bias=False, l2=l2, **options))
        else:
            layers = [*recipe.trunk(l2), head(recipe.task, l2=l2, **options)]
        # Without a hidden layer, nothing could straighten out the robust scaling's smooth clip.
        scale: Any = "robust" if len(layers) > 1 else "standard"
        scale = default_scale(data) if recipe.is_sparse else scale
        scaling = Preprocessing(
            scale,
            columns=dict.fromkeys(recipe.texts, "text"),
            offset=getattr(self, "offset", None),
            monotone=self.monotone,
        )
        return NeuralNet(layers, seed, preprocessing=scaling)
