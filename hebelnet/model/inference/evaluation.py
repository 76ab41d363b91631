"""Holding a model's outputs against targets: its scores, and the gradients by its inputs."""

import logging
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends import Array, Ops
from hebelnet.core.errors import InputError, require_count
from hebelnet.data.provider import Provider, Rows
from hebelnet.layers.base import Context
from hebelnet.layers.heads.output import run_loss
from hebelnet.model.encoded import EncodedData
from hebelnet.model.inference import pooling
from hebelnet.model.inference.predictor import Member, Predictor, checked, joined

log = logging.getLogger("hebelnet")


class Scored(NamedTuple):
    """A network's outputs z for some rows, beside their encoded targets and weights."""

    data: EncodedData
    z: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    row_weights: np.ndarray

    def metrics(self, top_k: int = 5) -> dict[str, Any]:
        return {"rows": len(self.data), **self.data.output.score(*self[1:], top_k=top_k)}


def scored(predictor: Predictor, provider: Provider) -> Scored:
    if not len(provider):
        raise InputError("there are no rows to evaluate")
    data = predictor.members[0].encoded(provider)
    parts = [
        (predictor.pooled(predictor.outputs(inputs)), *data.targets(rows), rows.weights)
        for rows, inputs in predictor.blocks(provider)
    ]
    z, targets, weights, row_weights = map(np.concatenate, zip(*parts, strict=True))
    if not weights.any():
        raise InputError("no row to evaluate has both a target and a weight above 0")
    if unknown := int((np.isnan(targets).all(axis=1) & (row_weights > 0)).sum()):
        log.warning("%d of the %d rows have no target, and are left out", unknown, len(targets))
    return Scored(data, checked(z, 0), targets, weights, row_weights)


def input_gradients(predictor: Predictor, provider: Provider, output: int | None) -> Any:
    """See `NeuralNet.input_gradients`."""
    members, parts = predictor.members, []
    data, heads = members[0].encoded(provider), [member.head for member in members]
    for rows, inputs in predictor.blocks(provider):
        outputs = predictor.outputs(inputs)
        with predictor.lock, predictor.ops.active():
            df_z = _output_gradients(predictor.pooled(outputs), data, rows, output, predictor.ops)
            each = (
                pooling.backprop(heads, outputs, predictor.member_weights, df_z)
                if members[1:]
                else [df_z]
            )
            df_encoded = list(map(_backprop, members, inputs, each))
        pairs = zip(members, df_encoded, strict=True)
        parts.append(_total([member.preprocessing.backprop(df, rows.x) for member, df in pairs]))
    return joined(parts, None)


def _output_gradients(
    z: np.ndarray, data: EncodedData, rows: Rows, output: int | None, ops: Ops
) -> np.ndarray:
    head = data.output
    if output is not None:
        require_count("output", output, least=0, below=z.shape[1])
        return np.broadcast_to((np.arange(z.shape[1]) == output) * head.output_scale(), z.shape)
    if not len(z):
        return z
    if not data.preprocessing.targets(rows):
        raise InputError("say what to take the gradient of: pass targets y, or an output")
    targets, weights = data.targets(rows)
    z, targets, weights = (ops.array(a)[None] for a in (z, targets, weights * head.task_weights))
    _, df_z = run_loss(head, z, targets, weights, Context(ops))
    return np.asarray(ops.to_host(ops.evaluate(df_z))[0])


def _backprop(member: Member, x: Array, df_z: np.ndarray) -> np.ndarray:
    network, ops = member.forward.stack.network, member.forward.ops
    if not len(x):
        return np.zeros(x.shape, ops.dtype)
    _, cache = network.feed_forward(member.forward.on_device(x), ctx := Context(ops))
    df_x, _ = network.backprop(ops.array(df_z)[None], cache, ctx)
    return np.asarray(ops.to_host(ops.evaluate(df_x))[0])


def _total(parts: list[Any]) -> Any:
    """Of arrays, or of dicts of them. A member may not take a column for a number."""
    if not isinstance(parts[0], dict):
        return sum(parts[1:], parts[0])
    names = {name: None for part in parts for name in part}
    return {name: _total([part[name] for part in parts if name in part]) for name in names}
