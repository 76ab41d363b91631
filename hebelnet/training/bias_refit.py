"""Correcting an output layer's bias, so that its mean prediction is the training rows' mean.

At the loss's minimum that holds by itself. But training ends short of it, with dropout, and with a
rare class in few of the batches.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hebelnet.core.notices import quiet
from hebelnet.data import Provider
from hebelnet.data.subset import sampled
from hebelnet.layers.heads.base import Head
from hebelnet.layers.parameter import Parameter
from hebelnet.model.encoded import EncodedData
from hebelnet.model.explain.intervals import regression_tasks
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.training.validation import Validator

MOST_OUTPUTS = 1 << 22  # rows times columns of z; beyond it a random sample of the rows will do
GRID = 2.0**-12  # coarser than the rounding in z, which varies with the size of the stack
Corrections = list[tuple[Parameter, np.ndarray]]


def bias_corrections(
    forward: ForwardPass, data: Sequence[EncodedData], members: Sequence[int]
) -> dict[int, Corrections]:
    """What to add to each member's biases, for the weights that `forward` reads."""
    tasks = {
        m: [
            (i, task)
            for i, task in enumerate(data[m].output.task_parts(()))
            if _is_refitted(task.head)
        ]
        for m in members
    }
    corrections: dict[int, Corrections] = {m: [] for m in members}
    if not any(tasks.values()):
        return corrections
    distinct = {id(d.provider): d for d in data}
    samples = {
        k: sampled(d.provider, MOST_OUTPUTS // d.output.n_out()) for k, d in distinct.items()
    }
    with quiet(logging.WARNING):  # of these rows' gaps, which training has reported
        scorer = Validator(
            forward, [replace(d, provider=samples[id(d.provider)]) for d in data], "loss"
        )
    for m, scored in scorer.outputs(members).items():
        z, targets, weights = scored.z.astype(float), scored.targets, scored.weights
        for i, (_, head, _, outputs, columns) in tasks[m]:
            shift = head.bias_correction(z[:, outputs], targets[:, columns], weights[:, i : i + 1])
            corrections[m].append((head.bias, np.round(shift / GRID) * GRID))
    return corrections


def match_totals(ensemble: NeuralNet, rows: Provider, device: str) -> None:
    """For a log link, make the total over all rows true. Each fold matched only its own."""
    if not (tasks := [t for t in regression_tasks(ensemble.head, ()) if _is_refitted(t.head)]):
        return
    with quiet(logging.WARNING):
        scored = ensemble.scored(sampled(rows, MOST_OUTPUTS // ensemble.head.n_out()), device)
    z, w = scored.z.astype(float), scored.row_weights[:, None]
    shifts = {
        t.name: t.head.bias_correction(z[:, t.outputs], scored.targets[:, t.targets], w)
        for t in tasks
    }
    for name, head, *_ in (task for m in members_of(ensemble) for task in m.head.task_parts(())):
        head.bias.value = (head.bias.value + shifts.get(name, 0)).astype(head.bias.value.dtype)


def _is_refitted(head: Head) -> bool:
    return head.refits_bias and not (head.frozen or head.bias.frozen)
