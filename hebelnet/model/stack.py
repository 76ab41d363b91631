"""Networks of one shape, on a device, as one network whose arrays have a leading models axis."""

import copy
import logging
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.backends.lazy import Shape
from hebelnet.core.errors import InputError
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import is_built_in
from hebelnet.layers.base import Layer
from hebelnet.layers.chain import Chain, stacked_shape, with_values
from hebelnet.layers.parameter import Parameter, present_values
from hebelnet.schedules import Schedule

Weights = dict[str, Array]
"""By parameter name, arrays of shape (models, rows, columns)."""
log = logging.getLogger("hebelnet")


class Scheduled(NamedTuple):
    """An attribute of one of the stack's layers that takes a new value at each step."""

    layer: Layer
    attribute: str
    members: list[float | Schedule]


class Stack:
    """`network` is a copy of one member that holds all members' weights.

    The members themselves are not touched, except by `pull`. Their embeddings may know different
    categories: shorter tables are filled up with rows that no code points at. With `tracking`, the
    stack keeps a copy on the host, from which to tell when the members' own values have changed.
    """

    def __init__(
        self, members: Sequence[Chain], ops: Ops, seed: int = 0, tracking: bool = False
    ) -> None:
        forms = [form(member) for member in members] if len(members) > 1 else []
        for i, member_form in enumerate(forms):
            if member_form != forms[0]:
                raise InputError(
                    f"models trained together must have one shape, but model {i} differs from "
                    "model 0 in its layers, widths, classes or frozen parameters"
                )
        if forms and len(set(map(own_fitted, members))) > 1:
            log.warning(
                "the members' layers differ in their `fitted` attributes, but as one stack all "
                "train with the first one's, and may then predict badly; train them one by one"
            )
        self.ops, self.size, self.seed = ops, len(members), seed
        self.tracking = tracking
        self.on_host: Weights = {}
        named = [member.parameters() for member in members]
        names = {p: name for name, p in reversed(named[0].items())}  # once if tied
        self.shapes = {n: max(np.shape(each[n].value) for each in named) for n in names.values()}
        self.sources = {name: [each[name] for each in named] for name in reversed(names.values())}
        self.values: Weights = {name: self._allocated(name) for name in self.sources}
        values = present_values(p for each in self.sources.values() for p in each)
        self.member_shapes = {
            n: [np.shape(values[p]) for p in each] for n, each in self.sources.items()
        }
        for name in self.sources:
            self.push({name: self._packed(name, values)})
        self.network: Chain = with_values(members[0], dict.fromkeys(names))
        self.parameters = {n: p for n, p in self.network.parameters().items() if n in self.sources}
        self._bind(self.values)

        self.scheduled: list[Scheduled] = []
        for (_, layer), *peers in zip(
            self.network.walk(), *(m.walk() for m in members), strict=True
        ):
            for attribute in layer.settings:
                each = [getattr(peer, attribute) for _, peer in peers]
                if any(isinstance(setting, Schedule) for setting in each):
                    self.scheduled.append(Scheduled(layer, attribute, each))
                else:
                    setattr(layer, attribute, self.constant(each))

    def constant(self, numbers: Sequence[float]) -> Array:
        """A number for each member: one float if they agree, else an array (models, 1, 1)."""
        if len(set(numbers)) == 1:
            return float(numbers[0])
        return self.ops.array(np.array(numbers, float).reshape(-1, 1, 1))

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        """In this context the layers read other weights."""
        self._bind(weights)
        try:
            yield
        finally:
            self._bind(self.values)

    def changed(self, values: Mapping[Parameter, np.ndarray]) -> Weights:
        """The members' values that differ from what was last pushed or read, ready for `push`."""

        def differs(name: str) -> bool:
            rows = self.on_host[name].reshape(self.size, -1)
            for m, parameter in enumerate(self.sources[name]):
                x = np.asarray(values[parameter], rows.dtype).ravel()
                if np.count_nonzero(rows[m, : x.size] != x):
                    return True
            return False

        return {name: self._packed(name, values) for name in self.sources if differs(name)}

    def push(self, weights: Weights) -> None:
        for name, values in weights.items():
            self.ops.assign(self.values[name], values)
        self.on_host |= weights if self.tracking else {}

    def fill(self, weights: Weights) -> None:
        """Copy the members' own values into other arrays of the weights' shapes."""
        values = present_values(p for name in weights for p in self.sources[name])
        for name, out in weights.items():
            self.ops.assign(out, self._packed(name, values))

    def read(
        self, weights: Weights, members: Sequence[int], is_last: bool = False
    ) -> list[dict[Parameter, np.ndarray]]:
        """The values that these weights hold for some members, by the members' own parameters.

        If this `is_last`, the weights will change no more, and need not be copied.
        """
        fetch = np.asarray if is_last and self.ops.device == "cpu" else self.ops.to_host
        host = {name: fetch(values) for name, values in weights.items()}
        self.on_host |= host if self.tracking else {}
        return [
            {
                self.sources[name][m]: np.array(
                    values[m].ravel()[: math.prod(shape)],
                    copy=self.size > 1 or self.tracking or None,
                ).reshape(shape)
                for name, values in host.items()
                for shape in [self.member_shapes[name][m]]
            }
            for m in members
        ]

    def pull(self, weights: Weights, members: Sequence[int], is_last: bool = False) -> list[int]:
        """Copy weights into some members' own parameters. Returns those left out as not finite."""
        left_out = []
        for m, values in zip(members, self.read(weights, members, is_last), strict=True):
            if not all(np.isfinite(value).all() for value in values.values()):
                left_out.append(m)
                continue
            for parameter, value in values.items():
                parameter.value = value
        return left_out

    def _allocated(self, name: str) -> Array:
        shape = matrix_shape(stacked_shape(self.size, self.shapes[name]))
        return self.ops.named(
            name.removeprefix("layers."), self.ops.zeros(shape, operand=len(self.shapes[name]) == 2)
        )

    def _packed(self, name: str, values: Mapping[Parameter, np.ndarray]) -> np.ndarray:
        if self.size == 1 and not self.tracking:  # a large table is not worth a copy
            return np.reshape(values[self.sources[name][0]], self.values[name].shape)
        host = np.zeros(self.values[name].shape, self.ops.dtype)
        for row, parameter in zip(host.reshape(self.size, -1), self.sources[name], strict=True):
            row[: np.size(values[parameter])] = np.ravel(values[parameter])
        return host

    def _bind(self, weights: Weights) -> None:
        for name, parameter in self.parameters.items():
            parameter.value = weights[name].reshape(stacked_shape(self.size, self.shapes[name]))


def matrix_shape(shape: Shape) -> Shape:
    """(models, rows, columns) for a stacked parameter that may have more axes."""
    return shape[0], math.prod(shape[1:-1]), shape[-1]


def form(network: Chain) -> list[Any]:
    """All that the members of a stack must have in common."""
    return [(name, layer.stack_signature()) for name, layer in network.walk()]


def own_fitted(network: Chain) -> Hashable:
    """The `fitted` attributes that users' layers add, as a key. Their passes may read them."""
    return fingerprint([getattr(layer, key, None) for layer, key in _added_fitted(network)])


def share_fitted(first: Chain, others: Iterable[Chain]) -> None:
    """Give new networks those attributes of the one whose layers will run for them, in a stack.

    The heads keep theirs, which are about each network's own targets.
    """
    known = _added_fitted(Chain(first.layers[:-1]))
    for other in others if known else ():
        for (source, key), (layer, _) in zip(known, _added_fitted(other), strict=False):
            if hasattr(source, key) and type(layer) is type(source):
                setattr(layer, key, copy.deepcopy(getattr(source, key)))


def _added_fitted(network: Chain) -> list[tuple[Layer, str]]:
    found = []
    for layer in (layer for _, layer in network.walk() if not is_built_in(layer)):
        base = next(c for c in type(layer).__mro__ if is_built_in(c) and issubclass(c, Layer))
        known = {*layer.settings, *layer.per_model, *base.fitted}
        found += [(layer, key) for key in layer.fitted if key not in known]
    return found
