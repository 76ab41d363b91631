"""Checking what a `Trainer` is given, other than batches."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from hebelnet.backends import Array
from hebelnet.backends.arrays import as_array
from hebelnet.backends.lazy import Shape
from hebelnet.core.errors import InputError, listing, require
from hebelnet.data.provider import FLOAT32_MAX, read_rows
from hebelnet.layers.heads.classifying import ClassifyingHead
from hebelnet.model import NeuralNet
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import members_of
from hebelnet.training.online.batches import as_gradient, batch_provider, width

log = logging.getLogger("hebelnet")


def is_built(model: NeuralNet) -> bool:
    return all(member.is_built for member in members_of(model))


@contextmanager
def building(
    model: NeuralNet, x: Any, y: Any = None, weights: Any = None, gradient: Any = None
) -> Iterator[None]:
    """Build a model from the first of many batches. An error in this context undoes that."""
    data, unbuilt = batch_provider(x, y, weights), [m for m in members_of(model) if not m.is_built]
    if not read_rows(data, 0, 1).y:
        outputs = None if gradient is None else width(as_gradient(gradient))
        y = model.head.example_targets(len(data), outputs)
        if y is None:
            raise InputError(
                "the model is not built, and its output layer cannot be without targets; start "
                "with step(x, y), or call model.build(DataProvider(x, y)) on a few example rows"
            )
        data = batch_provider(x, y)
    with ExitStack() as undo:
        for member in unbuilt:
            undo.enter_context(member.undone_on_error())
        unfitted = [member for member in unbuilt if not member.preprocessing.is_frozen]
        model.build(data)
        for member in unfitted:
            member.preprocessing.expect_more_rows()
        if any(member.preprocessing.id_sizes for member in unfitted):
            log.warning("only the first batch's ids are known; for all, call model.build(provider)")
        yield


def require_no_tuning(model: NeuralNet) -> None:
    """A threshold that has been tuned already stays as it is."""
    heads = [layer for _, layer in model.head.walk() if isinstance(layer, ClassifyingHead)]
    ok = not any(head.needs_tuning and head.cutoff is None for head in heads)
    require(ok, "threshold", "f1", "a number for a Trainer, which holds no rows out")


def require_single(model: NeuralNet, what: str) -> None:
    if isinstance(model, Ensemble):
        raise InputError(f"{what} needs a single model; give each member a Trainer of its own")


def checked_gradients(
    gradients: Mapping[str, Any], shapes: Mapping[str, Shape]
) -> dict[str, Array]:
    """Each as a matrix, if they are finite and have just these names and shapes."""
    require(
        isinstance(gradients, Mapping), "gradients", type(gradients), "a dict by parameter name"
    )
    if missing := [name for name in shapes if name not in gradients]:
        raise InputError(f"there is no gradient for {listing(missing)}; give one, or freeze it")
    if extra := [name for name in gradients if name not in shapes]:
        raise InputError(f"{listing(extra)} is not among the trained parameters, {listing(shapes)}")
    matrices = {}
    for name, shape in shapes.items():
        g = as_array(gradients[name])
        if g.shape != shape:
            raise InputError(f"the gradient for {name} has shape {g.shape}, not {shape}")
        if g.dtype.kind not in "biuf" or not (abs(g.astype(float)) <= FLOAT32_MAX).all():
            raise InputError(
                f"the gradient for {name} must be finite numbers, within float32's range"
            )
        matrices[name] = g.reshape(-1, shape[-1] if shape else 1)
    return matrices
