"""What a constant and a linear model would score, to hold a model's score against."""

import copy
import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hebelnet.core.errors import InputError, RunError
from hebelnet.core.notices import quiet
from hebelnet.core.registry import clone
from hebelnet.data import Preprocessing, Provider
from hebelnet.data.subset import sampled
from hebelnet.layers.heads.classifying import ClassifyingHead
from hebelnet.model.inference.evaluation import Scored
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.sharing import build_together
from hebelnet.optimizers import AdamW, Cosine
from hebelnet.training import train

MOST_ROWS, MOST_CELLS = 20_000, 1 << 21
STEPS, BATCH_SIZE, MOST_EPOCHS = 500, 256, 100
# Of these rates, the best on the scored rows counts, to the baseline's gain.
ID_RATES, CATEGORY_RATES = (0.03, 0.003, 0.0), (1.0, 0.003)
Part = tuple[Provider, Provider, Any]
"""Rows to train on, rows to score, and the places of those among all that are scored."""


def baseline_scores(scored: Scored, parts: Sequence[Part]) -> dict[str, dict[str, Any]]:
    """Each baseline's metrics on the rows of `scored`, none of which it has seen."""
    data, head = scored.data, scored.data.output
    most = min(MOST_ROWS, MOST_CELLS // data.preprocessing.width)
    rows = [copy.copy(sampled(part[0], most)) for part in parts]
    for each in rows:
        each.batch_size, each.shuffle, each.stream = BATCH_SIZE, True, False

    def joined(models: Sequence[NeuralNet], outputs: Iterable[np.ndarray]) -> np.ndarray:
        z = np.empty(scored.z.shape)
        for model, own, (*_, places) in zip(models, outputs, parts, strict=True):
            z[places] = head.pool_outputs([model.head], own.astype(float)[None], None)
        return z

    # A head of the user's own may not bear such training, and the run must not fail for that.
    with quiet(logging.WARNING), suppress(InputError, RunError):
        linear, variants = [], _trained(scored, rows)
        for models in variants:
            outputs = (m.scored(part[1], "cpu").z for m, part in zip(models, parts, strict=True))
            linear.append(scored._replace(z=joined(models, outputs)).metrics())
        constant = joined(variants[0], map(_constant, variants[0], rows))
        constant[:] = constant.mean(axis=0)  # or its AUC would rank the folds
        for model, (_, held_out, places) in zip(variants[0], parts, strict=True):
            constant[places] += _offsets(model, held_out)
        best = min(linear, key=lambda scores: scores["loss"])
        return {"constant": scored._replace(z=constant).metrics(), "linear": best}
    return {}


def _trained(scored: Scored, rows: Sequence[Provider]) -> list[list[NeuralNet]]:
    """A linear model for each of the `rows`, at each rate for the vectors of its embeddings.

    At the full rate, those of rare categories, words and ids learn their rows by heart.
    """
    encoder = scored.data.preprocessing
    rates: Sequence[float] = CATEGORY_RATES if encoder.embedding_sizes else (1.0,)
    rates = ID_RATES if encoder.id_sizes or encoder.buckets else rates
    variants = [[_linear(scored) for _ in rows] for _ in rates]
    models, data = [model for each in variants for model in each], [*rows] * len(variants)
    build_together(models, data)
    for rate, each in zip(rates, variants, strict=True):
        for model in each:
            for parameter in {*model.parameters().values()} - {*model.head.parameters().values()}:
                parameter.rate_multiplier = rate
    epochs = min(MOST_EPOCHS, math.ceil(STEPS / math.ceil(len(rows[-1]) / BATCH_SIZE)))
    optimizer = AdamW(Cosine(0.05, warmup=0.05), weight_decay=min(1.0, 10 / len(rows[-1])))
    train(models, data, optimizer, epochs, device="cpu", progress=False)
    return variants


def _linear(scored: Scored) -> NeuralNet:
    """The model's own output layer, on its columns. An embedded category is a linear term too."""
    output, encoder = scored.data.output, scored.data.preprocessing
    settings = encoder.settings()
    settings |= {"scale": "standard", "monotone": None}
    if encoder.table:  # a part of the rows might suggest other types
        settings["columns"] = encoder.table.types
    head = clone(output, {})
    for (_, known), (_, layer) in zip(output.walk(), head.walk(), strict=True):
        if isinstance(layer, ClassifyingHead) and isinstance(known, ClassifyingHead):
            layer.threshold, layer.refit_bias = None, False  # first, as it resets the classes
            layer.expect_classes(known.classes)
            layer.classes_given = True  # which these rows may spell in another way
    return NeuralNet([head], preprocessing=Preprocessing(**settings))


def _constant(model: NeuralNet, rows: Provider) -> np.ndarray:
    """The z (1, outputs) of the classes' shares, or of the targets' mean, or of their rate."""
    z = _offsets(model, rows)
    targets, weights, row_weights = model.encoded(rows).all_targets()
    weights = (weights > 0) * row_weights[:, None]  # without those of the classes
    tasks = enumerate(model.head.task_parts(()))
    return np.hstack(
        [
            t.head.bias_correction(z[:, t.outputs], targets[:, t.targets], weights[:, [i]])
            for i, t in tasks
        ]
    )[None]


def _offsets(linear: NeuralNet, rows: Provider) -> np.ndarray:
    """What the offset adds to z, if there is one."""
    if linear.preprocessing.offset is None:
        return np.zeros((len(rows), linear.head.n_out()))
    blank = copy.deepcopy(linear)
    for parameter in blank.head.parameters().values():
        parameter.value = np.zeros_like(parameter.value)
    return blank.scored(rows, "cpu").z.astype(float)
