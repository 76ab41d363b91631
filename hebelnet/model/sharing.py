"""Building many models while learning from each set of rows only once."""

import copy
from collections.abc import Sequence

from hebelnet.core.fingerprint import fingerprint
from hebelnet.core.registry import is_built_in
from hebelnet.data import Provider
from hebelnet.layers import Layer
from hebelnet.model.neural_net import NeuralNet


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
