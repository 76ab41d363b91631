"""Building many models while learning from each set of rows only once."""

import copy
import pickle
from collections.abc import Sequence

from hebelnet.data import Provider
from hebelnet.model import NeuralNet
from hebelnet.registry import describe


def build_together(models: Sequence[NeuralNet], data: Sequence[Provider]) -> None:
    """`build` each model on its provider, with the same result as one by one."""
    teachers: dict[object, NeuralNet] = {}
    for model, provider in zip(models, data, strict=True):
        teacher = model
        if len(models) > 1 and not model._built:
            teacher = teachers.setdefault((id(provider), _outlook(model)), model)
        if teacher is not model:
            with model._undone_on_error():
                _learn_from(teacher, model)
                model._draw_weights(provider)
        model.build(provider)


def _outlook(model: NeuralNet) -> object:
    """Equal for models that would learn the same from the same rows."""
    heads = []
    for _, layer in model._output.walk():
        if not layer._is_built_in():  # its `observe` may read and write any attribute
            return id(model)
        free = {*layer.settings, *layer.per_model, "heads"}
        fixed = {key: describe(v) for key, v in layer.arguments().items() if key not in free}
        heads.append((layer.type_name, fixed, [getattr(layer, key) for key in layer.fitted]))
    own = model.preprocessing
    return type(own), repr(heads), id(own) if hasattr(own, "width") else pickle.dumps(vars(own))


def _learn_from(teacher: NeuralNet, model: NeuralNet) -> None:
    model.preprocessing, model.target_names = teacher.preprocessing, list(teacher.target_names)
    for (_, known), (_, layer) in zip(teacher._output.walk(), model._output.walk(), strict=True):
        for key in layer.fitted:
            setattr(layer, key, copy.deepcopy(getattr(known, key)))
