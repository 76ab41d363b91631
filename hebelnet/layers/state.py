"""A layer's state: giving it to just one model, undoing changes, and loading it from a file."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from hebelnet.core.errors import InputError, listing
from hebelnet.core.registry import clone
from hebelnet.layers.base import Layer, is_claimed, mark_claimed
from hebelnet.layers.chain import Chain
from hebelnet.layers.parameter import Parameter, size_limit

FREE_SIZE = 1 << 20  # a checkpoint may declare this width or size however little it holds
ADDED_LATER = {"tuned_threshold"}  # fitted attributes that earlier checkpoints lack
log = logging.getLogger("hebelnet")


def claim(layers: Sequence[Layer]) -> list[Layer]:
    """The layers for a new model: these, but new ones in place of any that a model holds."""
    _require_one_place(layers)
    made: dict[int, Any] = {}
    claimed = []
    for i, layer in enumerate(layers):
        taken = is_claimed(layer)
        if taken and layer.parameters():
            log.warning(
                "layer %d belongs to another model, so this one gets a new layer with fresh "
                "weights; to carry weights and scaling over, use with_head",
                i,
            )
        claimed.append(clone(layer, made) if taken else layer)
    for layer in claimed:
        mark_claimed(layer)
    return claimed


def _require_one_place(layers: Sequence[Layer]) -> None:
    """Refuse a layer in two lists: it would be built twice, and saved as two layers."""
    chains = {id(inner): inner for _, inner in Chain(layers).walk() if isinstance(inner, Chain)}
    seen: set[int] = set()
    for layer in (layer for chain in chains.values() for layer in chain.layers):
        if id(layer) in seen:
            raise InputError(
                f"one {layer!r} stands in two places; make a layer for each (in columns, to share "
                "weights, give an earlier column's number)"
            )
        seen.add(id(layer))


def attributes(layer: Layer) -> dict[str, Any]:
    """A snapshot of a layer's attributes, which `observe` and `build` will not change."""
    return {k: copy.deepcopy(v) if k in layer.fitted else v for k, v in vars(layer).items()}


def restore(
    layers: Iterable[tuple[str, Layer]],
    width: int,
    fitted: Mapping[str, Mapping[str, Any]],
    stored: Mapping[str, Parameter],
) -> None:
    """Build the named layers for inputs `width` wide, and give them what a checkpoint holds.

    One at a time, so that a size which the stored arrays do not bear out goes no further.
    """
    unused = set(stored)
    with size_limit(max(FREE_SIZE, sum(p.value.size for p in stored.values()))):
        for place, layer in layers:
            _set_fitted(layer, place, fitted)  # before, since widths follow from the classes
            width = Chain([layer]).build(width)
            _set_fitted(layer, place, fitted)  # and after, for layers that `build` makes or resets
            for key, parameter in layer.parameters().items():
                _fill(parameter, f"{place}.{key}", stored)
                unused.discard(f"{place}.{key}")
    if unused:
        raise InputError(f"no layer takes the stored parameter {listing(sorted(unused))}")


def _set_fitted(top: Layer, place: str, fitted: Mapping[str, Mapping[str, Any]]) -> None:
    for name, layer in top.walk(place):
        for key in layer.fitted:
            if key in fitted[name] or key not in ADDED_LATER:
                setattr(layer, key, fitted[name][key])


def _fill(parameter: Parameter, name: str, stored: Mapping[str, Parameter]) -> None:
    if name not in stored:
        raise InputError(f"parameter {name} is missing")
    found, needed = stored[name].value, parameter.value.shape
    if found.shape != needed:
        raise InputError(f"parameter {name} has shape {found.shape}, not its layer's {needed}")
    for field in fields(Parameter):
        setattr(parameter, field.name, getattr(stored[name], field.name))
