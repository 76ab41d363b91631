"""The weights and bias that hidden and output layers share."""

from typing import Any, ClassVar, TypedDict, Unpack, get_args

import numpy as np

from hebelnet.backends import Array, Product, RowSum
from hebelnet.core.errors import (
    SettingError,
    is_number,
    require_choice,
    require_flag,
    require_list,
    require_positive,
    require_range,
    suggestion,
)
from hebelnet.core.registry import is_built_in
from hebelnet.layers.base import Gradients, Layer, Sample
from hebelnet.layers.initializers import InitName, starting_values
from hebelnet.layers.parameter import Parameter, blank


class WeightOptions(TypedDict, total=False):
    """The keywords of every layer with a weight matrix. See `Parameter` for their meaning.

    Penalties and `max_norm` reach the weights, not the bias. `rate_multiplier` is one number for
    both, or the pair (weights, bias). The starting weights are those of `init` times `init_scale`.
    """

    l1: float
    l2: float
    max_norm: float | None
    rate_multiplier: float | tuple[float, float]
    frozen: bool
    init: InitName
    init_scale: float


DEFAULTS: WeightOptions = {
    "l1": 0.0,
    "l2": 0.0,
    "max_norm": None,
    "rate_multiplier": 1.0,
    "frozen": False,
    "init": "lecun",
    "init_scale": 1.0,
}


class Dense(Layer, name=""):
    """The base of layers with a weight matrix: z = x W + b, with W of shape (n_in, n_out)."""

    per_model: ClassVar[tuple[str, ...]] = tuple(DEFAULTS)
    options = DEFAULTS  # for a subclass whose constructor does not call this one
    weights: Parameter
    bias: Parameter

    def __init__(self, **options: Unpack[WeightOptions]) -> None:
        for key in options.keys() - DEFAULTS.keys():
            hint = suggestion(key, {**self.arguments(), **DEFAULTS}.keys() - {key})
            raise SettingError(f"{type(self).__name__} has no argument {key!r}{hint}", key)
        self.options = options = DEFAULTS | options
        require_range("l1", options["l1"])
        require_range("l2", options["l2"])
        if options["max_norm"] is not None:
            require_positive("max_norm", options["max_norm"])
        rates = options["rate_multiplier"]
        pair: Any = [rates] * 2 if is_number(rates) else rates
        require_list("rate_multiplier", pair, "a number or a pair", length=2)
        for rate in pair:
            require_range("rate_multiplier", rate)
        require_flag("frozen", options["frozen"])
        require_choice("init", options["init"], get_args(InitName))
        require_range("init_scale", options["init_scale"])

    def arguments(self) -> dict[str, object]:
        """With the options' defaults, except for a user's constructor, which may set some."""
        given = super().arguments()
        built_in = is_built_in(type(self).__init__)
        return given | {k: given.get(k, v) for k, v in DEFAULTS.items() if built_in}

    def build_weights(self, n_in: int, n_out: int) -> None:
        o = self.options
        weights_rate, bias_rate = np.broadcast_to(o["rate_multiplier"], 2).tolist()
        self.weights = Parameter(
            blank(n_in, n_out),
            rate_multiplier=weights_rate,
            l1=o["l1"],
            l2=o["l2"],
            max_norm=o["max_norm"],
            frozen=o["frozen"],
        )
        self.bias = Parameter(
            blank(n_out), rate_multiplier=bias_rate, decay_multiplier=0.0, frozen=o["frozen"]
        )

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        drawn = starting_values(self.options["init"], rng, self.weights.value.shape, sample)
        scale = self.options["init_scale"]
        self.weights.value, self.bias.value = (a if scale == 1 else a * scale for a in drawn)

    def buffers(self) -> list[Parameter]:
        return [p for p in super().buffers() if p is not self.weights and p is not self.bias]

    def hidden_matrices(self) -> list[Parameter]:
        return [self.weights] if hasattr(self, "weights") else []

    def first_step_mixer(self, earlier: Layer | None) -> Layer | None:
        return earlier or self

    def takes_sparse(self) -> bool | None:
        return True

    def affine(self, x: Array) -> Product:
        return Product(x, self.weights.value, self.bias.value)

    def affine_gradients(self, df_z: Array, x: Array) -> tuple[Product, Gradients]:
        """The gradients of `affine`: df/dx = df/dz W^T, df/dW = x^T df/dz, df/db = sum df/dz."""
        df_x = Product(df_z, self.weights.value.mT)
        return df_x, {self.weights: Product(x.mT, df_z), self.bias: RowSum(df_z)}
