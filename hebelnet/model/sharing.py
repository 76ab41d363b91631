"""Sharing among models what is learnt from their rows, so that it is learnt only once."""

import copy
import logging
from collections.abc import Hashable, Sequence

from hebelnet.core.errors import listing
from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import is_built_in
from hebelnet.data import Provider
from hebelnet.layers import Layer
from hebelnet.layers.state import own_fitted
from hebelnet.model.neural_net import NeuralNet

log = logging.getLogger("hebelnet")


def build_together(models: Sequence[NeuralNet], data: Sequence[Provider]) -> None:
    """`build` each model on its provider, with the same result as one by one."""
    firsts: dict[object, NeuralNet] = {}
    for model, provider in zip(models, data, strict=True):
        first = model
        if len(models) > 1 and not model.is_built:
            first = firsts.setdefault((id(provider), _fitting_key(model)), model)
        if first is not model:
            with model.undone_on_error():
                model.preprocessing = first.preprocessing
                model.target_names = list(first.target_names)
                copy_fitted(first.head, model.head)
                model.draw_weights(provider)
        model.build(provider)


def _fitting_key(model: NeuralNet) -> object:
    """A key that is equal for models that would learn the same from the same rows."""
    heads = []
    for _, layer in model.head.walk():
        if not is_built_in(layer):  # its `observe` may read and write any attribute
            return id(model)
        heads.append((layer.stack_signature(), [getattr(layer, key) for key in layer.fitted]))
    preprocessing = model.preprocessing
    if hasattr(preprocessing, "width") or not is_built_in(preprocessing):
        return repr(heads), id(preprocessing)
    return repr(heads), fingerprint([preprocessing.settings(), preprocessing.embedding_width])


def copy_fitted(source: Layer, target: Layer) -> None:
    """Give a layer, and those inside it, what a like one has learnt from data."""
    for (_, known), (_, layer) in zip(source.walk(), target.walk(), strict=True):
        for key in layer.fitted:
            if hasattr(known, key):
                setattr(layer, key, copy.deepcopy(getattr(known, key)))


def fitted_key(model: NeuralNet) -> Hashable:
    """Equal for models whose own layers have learnt the same, so that one stack can run them."""
    return fingerprint([getattr(layer, key) for layer, key in own_fitted(model.network())])


def share_fitted(models: Sequence[NeuralNet]) -> None:
    """A stack runs its first model's layers, so the others must take over what those learnt."""
    first = own_fitted(models[0].network()) if models[1:] else []
    if first and len(set(map(fitted_key, models))) > 1:
        names = listing(sorted({f"{type(layer).__name__}.{key}" for layer, key in first}))
        log.warning("an ensemble trains as one stack, so all get the first member's %s", names)
        for model in models[1:]:
            for (known, key), (layer, _) in zip(first, own_fitted(model.network()), strict=True):
                setattr(layer, key, copy.deepcopy(getattr(known, key)))
