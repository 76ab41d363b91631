"""The layer interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from hebelnet.backends import Array, Noise, Ops
from hebelnet.backends.lazy import Shape
from hebelnet.core.fingerprint import SCALARS
from hebelnet.core.registry import Registered, is_built_in
from hebelnet.layers.editable import Editable
from hebelnet.layers.parameter import Parameter

Gradients = dict[Parameter, Any]
Sample = Callable[[], np.ndarray]
T = TypeVar("T")


@dataclass
class Context:
    """What a layer may know about the pass that it is part of.

    In training, a short batch is filled up with other rows, whose gradient is zero. `row_shares`
    (models, rows, 1) is 0 for those and 1 / n for the n real ones, for statistics over the batch.

    For sequences, `mask` (models, rows, steps) is 0 at the steps that are padding, and `reset` is
    the signal that makes a layer forget. They travel here so that dropout cannot touch them.
    """

    ops: Ops
    training: bool = False
    row_shares: Array = None
    key: Array = None
    mask: Array = None
    reset: Array = None
    is_sample: bool = False  # whether the rows are those from which first weights are drawn
    _streams: int = field(default=0, init=False)

    def noise(self, shape: Shape) -> Noise:
        """Random numbers like those of `uniform`, but lazy, as an argument of `ops.map`."""
        self._streams += 1
        key = np.zeros((1, 1, 1), np.int32) if self.key is None else self.key
        return Noise(key, self._streams, shape)

    def uniform(self, shape: Shape) -> Array:
        """Random numbers in [0, 1), set by the seed, the step and the draws before this one."""
        return self.ops.evaluate(self.noise(shape))


class InputLayout(NamedTuple):
    """What the rows hold that a model's preprocessing makes."""

    numbers: int  # so many leading columns are numbers, and not flags or categories
    embedding_sizes: Sequence[int]  # of the categories whose codes end the row
    embedding_width: int
    steps: int  # of a sequence; 0 if the rows are none
    resets: bool  # whether a sequence has a reset signal
    id_sizes: Sequence[int] = ()  # of the ids, whose codes come after the categories'
    buckets: int = 0  # the sparse columns for words
    width: int = 0  # all the dense ones

    @property
    def lookup_width(self) -> int:
        """Of the vector for an id, and of that for a row's words."""
        return 2 * self.embedding_width

    @property
    def words(self) -> range:
        """Where that for the words stands in the first layer's input."""
        start = self.width + len(self.embedding_sizes) * (self.embedding_width - 1)
        start += len(self.id_sizes) * (self.lookup_width - 1)
        return range(start, start + self.lookup_width * bool(self.buckets))


class Layer(Editable, ABC, name=""):
    """A function from rows to rows, with its derivative. Arrays are (models, rows, columns).

    Parameters and inner layers are found among the attributes, also in lists and dicts.
    """

    registry_family = "layer"

    lazy: ClassVar[bool] = False
    """A promise to touch arrays only through `ctx.ops`, `Product`, `RowSum`, slices and `.mT`.

    Such a layer may be given low-precision arrays, and a lazy `df_output`; its work is fused with
    its neighbours'. Other layers get ordinary arrays and may use any array code. Not inherited.
    """

    settings: ClassVar[tuple[str, ...]] = ()
    """Attributes that may hold a schedule, or differ within a stack. While the layer trains, each
    is a float or an array (models, 1, 1)."""

    per_model: ClassVar[tuple[str, ...]] = ()
    """Further arguments that may differ within a stack, since the passes do not read them."""

    fitted: ClassVar[tuple[str, ...]] = ()
    """Attributes, other than parameters, that are learned from data and go into checkpoints."""

    needs_sequences: ClassVar[bool] = False
    """Whether a model with this layer reads its rows as sequences, unless told otherwise."""

    step_mixing_remedy: ClassVar[str] = "put it after the LSTM layers"
    """What to do about this layer if it is the `first_step_mixer` before a recurrent one."""

    _in_a_model = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__(name)
        cls.lazy = vars(cls).get("lazy", False)

    def build(self, n_in: int) -> int:
        """Make the parameters for inputs `n_in` wide, and return the width of the output."""
        return n_in

    def initialize(self, rng: np.random.Generator, sample: Sample) -> None:
        """Draw starting values. `sample()` is this layer's input (rows, n_in) for training rows."""
        for _, layer in inner_layers(self):
            layer.initialize(rng, sample)

    @abstractmethod
    def feed_forward(self, x: Array, ctx: Context) -> tuple[Array, Any]:
        """The output, and a cache of whatever `backprop` will need."""

    @abstractmethod
    def backprop(self, df_output: Array, cache: Any, ctx: Context) -> tuple[Array, Gradients]:
        """From the loss's gradient by the output, those by the input and by each parameter."""

    def walk(self, name: str = "") -> Iterator[tuple[str, "Layer"]]:
        """This layer and all inside it, each with a dotted name that starts with `name`."""
        yield name, self
        for key, layer in inner_layers(self):
            yield from layer.walk(f"{name}.{key}".lstrip("."))

    def parameters(self) -> dict[str, Parameter]:
        """The parameters by dotted name, also of inner layers. A tied one has several names."""
        return {
            f"{name}.{key}".lstrip("."): parameter
            for name, layer in self.walk()
            for key, parameter in own_parameters(layer)
        }

    def hidden_matrices(self) -> list[Parameter]:
        """Own parameters that map features to features, unlike an embedding or an output layer."""
        return []

    def buffers(self) -> list[Parameter]:
        """The layer's own frozen parameters that its forward pass may write to in training.

        A user's layer may write to any. A built-in one names those that it does write to.
        """
        return [] if is_built_in(self) else [p for _, p in own_parameters(self) if p.frozen]

    def takes_sparse(self) -> bool | None:
        """Whether a built-in layer's input may be `Sparse`; None if it would only pass that on."""
        return False

    def note_input_layout(self, layout: InputLayout, first: bool) -> None:
        """Called before `build` with what the model's rows hold. A `first` layer reads those."""

    def widest_row(self) -> int:
        """The most numbers that one of its arrays holds for a row, which sizes blocks of rows."""
        return max((p.value.shape[-1] for _, p in own_parameters(self) if p.value.ndim), default=0)

    def stack_signature(self) -> list[Any]:
        """All that must be equal in this layer, inner ones aside, in a stack of models."""
        free = {*self.settings, *self.per_model}
        fixed = {key: _outline(v) for key, v in self.arguments().items() if key not in free}
        shapes = [(name, p.value.shape, p.frozen) for name, p in own_parameters(self)]
        return [type(self), fixed, shapes]

    def first_step_mixer(self, earlier: "Layer | None") -> "Layer | None":
        """The first layer up to this one that mixes a sequence's steps, given that before it.

        A layer that needs the steps apart raises an error here if there is an `earlier` one.
        """
        found = [layer.first_step_mixer(earlier) for _, layer in inner_layers(self)]
        # A user's layer may apply its inner ones step by step.
        return next(filter(None, found), earlier) if is_built_in(self) else earlier


def inner_layers(layer: Layer) -> Iterator[tuple[str, Layer]]:
    """The layers among a layer's attributes, by name, without the ones inside them."""
    return _attributes(layer, Layer)  # type: ignore[type-abstract]


def own_parameters(layer: Layer) -> Iterator[tuple[str, Parameter]]:
    """A layer's parameters by name, without those of inner layers."""
    return _attributes(layer, Parameter)


def buffers_of(layer: Layer) -> list[Parameter]:
    """`layer.buffers()`, also for a user's layer that has an attribute of that name."""
    return type(layer).buffers(layer)


def is_claimed(layer: Layer) -> bool:
    """Whether a model holds the layer, or one inside it."""
    return any(inner._in_a_model for _, inner in layer.walk())


def mark_claimed(layer: Layer) -> None:
    for _, inner in layer.walk():
        inner._in_a_model = True


def _attributes(layer: Layer, kind: type[T]) -> Iterator[tuple[str, T]]:
    for key, value in vars(layer).items():
        if type(value) not in SCALARS and key != "_call" and key not in layer.fitted:
            yield from _search(key, value, kind)


def _outline(argument: Any) -> Any:
    """An argument as data that can be compared, without layers, which are compared on their own."""
    if isinstance(argument, Layer):
        return None
    if isinstance(argument, Registered):
        return type(argument), _outline(argument.arguments())
    if isinstance(argument, Mapping):
        return [(key, _outline(item)) for key, item in argument.items()]
    if isinstance(argument, list | tuple | range):
        return [_outline(item) for item in argument]
    return argument.tolist() if hasattr(argument, "tolist") else argument


def _search(name: str, value: object, kind: type[T]) -> Iterator[tuple[str, T]]:
    if isinstance(value, kind):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(item) not in SCALARS:
                yield from _search(f"{name}.{key}", item, kind)


def is_off(setting: object) -> bool:
    """Whether a setting is 0 for all models and steps, so that its work can be skipped."""
    return isinstance(setting, int | float) and setting == 0
