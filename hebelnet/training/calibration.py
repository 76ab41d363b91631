"""Setting each parameter's rate multiplier from the size of its gradient."""

import logging

import numpy as np

from hebelnet.backends import make_ops
from hebelnet.backends.random import derive
from hebelnet.core.errors import InputError, listing, require, require_count
from hebelnet.data import Provider
from hebelnet.data.provider import blocks_of
from hebelnet.layers.base import Context, Gradients
from hebelnet.layers.heads.output import OutputLayer, run_loss
from hebelnet.model.encoded import Encoded
from hebelnet.model.ensemble import Ensemble
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.stack import Stack
from hebelnet.schedules import Clock, values_at

NEGLIGIBLE = 1e-10  # of the largest gradient: what rounding leaves of one that is really 0
log = logging.getLogger("hebelnet")


def calibrate_rates(model: NeuralNet, data: Provider, batches: int = 10) -> dict[str, float]:
    """Set the rate multipliers so that plain SGD moves all parameters equally fast.

    Each becomes the inverse of the parameter's mean absolute gradient over some `batches`, scaled
    so that the largest is 1. Returns them by name. The weights stay as they are.
    """
    require(isinstance(model, NeuralNet), "model", model, "a NeuralNet")
    require_count("batches", batches)
    if isinstance(model, Ensemble):
        each = enumerate(calibrate_rates(member, data, batches) for member in model.members)
        return {model.prefix(i) + name: rate for i, rates in each for name, rate in rates.items()}
    model.build(data)
    encoded, blocks = model.encoded(data), blocks_of(data, data.batch_size)
    stack = Stack([model.network()], make_ops("cpu", "fp64"))
    for layer, attribute, (schedule,) in stack.scheduled:
        setattr(layer, attribute, float(values_at(schedule, Clock(np.zeros(1, int), 1, 1))[0]))
    sizes = {sources[0]: 0.0 for sources in stack.sources.values() if not sources[0].frozen}
    for i in np.random.default_rng(model.seed).permutation(len(blocks))[:batches]:
        start, stop = blocks[i]
        batch = encoded.read(start, min(stop, start + data.batch_size))
        for parameter, gradient in _gradients(stack, batch, derive(model.seed, i)).items():
            sizes[parameter] += float(abs(gradient).mean())

    if not np.isfinite(list(sizes.values())).all() or not any(sizes.values()):
        raise InputError("cannot calibrate the rates: the gradients are all 0, or not finite")
    moving = {p: size for p, size in sizes.items() if size > NEGLIGIBLE * max(sizes.values())}
    named = model.parameters().items()
    if still := [name for name, p in named if p in sizes and p not in moving]:
        log.warning("no gradient for %s, whose rate multiplier stays as it is", listing(still))
    for parameter, size in moving.items():
        parameter.rate_multiplier = min(moving.values()) / size
    return {name: p.rate_multiplier for name, p in named if p in moving}


def _gradients(stack: Stack, batch: Encoded, key: np.ndarray) -> Gradients:
    """Of one batch's loss as in training, without penalties, by the model's own parameters."""
    ops, rows = stack.ops, len(batch.x)
    head: OutputLayer = stack.network.layers[-1]  # type: ignore[assignment]
    totals = batch.weights.sum(axis=0)
    shares = batch.weights / np.where(totals > 0, totals, 1) * head.task_weights
    ctx = Context(ops, True, np.full((1, rows, 1), 1 / rows), key.reshape(1, 1, 1))
    with ops.active():
        z, caches = stack.network.feed_forward(ops.batch(batch.x), ctx)
        _, df_z = run_loss(head, z, ops.array(batch.targets)[None], shares[None], ctx)
        _, gradients = stack.network.backprop(df_z, caches, ctx)
        found = {n: gradients[p] for n, p in stack.parameters.items() if p in gradients}
        by_parameter = {stack.sources[name][0]: gradient for name, gradient in found.items()}
        return {p: ops.evaluate(gradient) for p, gradient in by_parameter.items() if not p.frozen}
