"""What a constant and a linear model would score, to hold a model's score against."""

import copy
import logging
import math
from collections.abc import Sequence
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
from hebelnet.optimizers import AdamW, Cosine
from hebelnet.training import train

MOST_ROWS, MOST_CELLS = 20_000, 1 << 21
STEPS, BATCH_SIZE, MOST_EPOCHS = 500, 256, 100
Part = tuple[Provider, Provider, Any]
"""Rows to train on, rows to score, and the places of those among all that are scored."""


def baseline_scores(scored: Scored, parts: Sequence[Part]) -> dict[str, dict[str, Any]]:
    """Each baseline's metrics on the rows of `scored`, none of which it has seen."""
    data, head = scored.data, scored.data.output
    most = min(MOST_ROWS, MOST_CELLS // data.preprocessing.width)
    outputs = {name: np.empty(scored.z.shape) for name in ("constant", "linear")}
    rows = [copy.copy(sampled(part[0], most)) for part in parts]
    for each in rows:
        each.batch_size, each.shuffle, each.stream = BATCH_SIZE, True, False
    # A head of the user's own may not bear such training, and the run must not fail for that.
    with quiet(logging.WARNING), suppress(InputError, RunError):
        models = [_linear(scored) for _ in parts]
        epochs = min(MOST_EPOCHS, math.ceil(STEPS / math.ceil(len(rows[-1]) / BATCH_SIZE)))
        optimizer = AdamW(Cosine(0.05, warmup=0.05), weight_decay=min(1.0, 10 / len(rows[-1])))
        train(models, rows, optimizer, epochs, device="cpu", progress=False)
        for model, own, (_, held_out, places) in zip(models, rows, parts, strict=True):
            for name, z in (
                ("constant", _constant(model, own)),
                ("linear", model.scored(held_out, "cpu").z),
            ):
                outputs[name][places] = head.pool_outputs([model.head], z.astype(float)[None], None)
        outputs["constant"][:] = outputs["constant"].mean(axis=0)  # or its AUC would rank the folds
        return {name: scored._replace(z=z).metrics() for name, z in outputs.items()}
    return {}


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
            layer.expect_classes(known.classes)
            layer.threshold, layer.refit_bias = None, False
    return NeuralNet([head], preprocessing=Preprocessing(**settings))


def _constant(model: NeuralNet, rows: Provider) -> np.ndarray:
    """The z (1, outputs) of the classes' shares, or of the targets' mean."""
    z = np.zeros((len(rows), model.head.n_out()))
    targets, weights, _ = model.encoded(rows).all_targets()
    tasks = enumerate(model.head.task_parts(()))
    return np.hstack(
        [
            t.head.bias_correction(z[:, t.outputs], targets[:, t.targets], weights[:, [i]])
            for i, t in tasks
        ]
    )[None]
