"""Scoring many trained models on their held-out rows, a stack at a time."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hebelnet.backends import Ops, make_ops
from hebelnet.core.errors import InputError
from hebelnet.data import Provider
from hebelnet.data.provider import MAX_BLOCK_BYTES
from hebelnet.model.encoded import EncodedData
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.model.inference.pooling import pooled
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.stack import Stack, own_fitted
from hebelnet.training.feed.resident import deduplicated


def held_out_scores(
    ensembles: Sequence[Sequence[NeuralNet]],
    rows: Sequence[Provider],
    device: str,
    only: Collection[str] | None,
) -> list[tuple[dict[str, Any], np.ndarray]]:
    """The metrics and the outputs z of each ensemble, which may have just one member."""
    first = next(iter(ensembles[0][0].parameters().values())).value
    ops = make_ops(device, "fp64" if first.dtype == np.float64 else "fp32", for_training=False)
    ops.quick_start = True
    distinct, places = deduplicated([t[0].encoded(r) for t, r in zip(ensembles, rows, strict=True)])
    results: dict[int, tuple[dict[str, Any], np.ndarray]] = {}
    for place, data in enumerate(distinct):
        sharing = [i for i in range(len(ensembles)) if places[i] == place]
        outputs, *truth = _outputs([model for i in sharing for model in ensembles[i]], data, ops)
        each = iter(outputs)
        for i in sharing:
            heads, z = [model.head for model in ensembles[i]], [next(each) for _ in ensembles[i]]
            with np.errstate(all="ignore"):
                together = pooled(heads, z) if len(z) > 1 else z[0]
            scores = heads[0].score(together, truth[0], truth[1], truth[2], only)
            results[i] = {"rows": len(data), **scores}, together
    return [results[i] for i in range(len(ensembles))]


def _outputs(models: Sequence[NeuralNet], data: EncodedData, ops: Ops) -> list[np.ndarray]:
    """All models' outputs (models, rows, any), the targets, their weights and the rows'."""
    outputs, truths = [], []
    networks = [model.network() for model in models]
    are_alike = len(set(map(own_fitted, networks))) == 1
    with ops.active():
        stacks = [networks] if are_alike else [[network] for network in networks]
        passes = [ForwardPass(Stack(each, ops), data.preprocessing.width) for each in stacks]
        for block in data.blocks(MAX_BLOCK_BYTES):
            x, *truth = data.read(*block)
            truths.append(truth)
            outputs.append(np.concatenate([forward.each_model(x) for forward in passes]))
    targets, weights, row_weights = map(np.concatenate, zip(*truths, strict=True))
    if not weights.any():
        raise InputError("no row of a fold has both a target and a weight above 0; use fewer folds")
    return [np.concatenate(outputs, axis=1), targets, weights, row_weights]
