"""Telling a loss that has blown up from one that is merely large."""

import math

import numpy as np

from hebelnet.backends import make_ops
from hebelnet.data.provider import each_block
from hebelnet.layers.chain import Chain, run_on_host, with_values
from hebelnet.model.encoded import EncodedData
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.model.stack import Stack

FACTOR = 1e3  # a loss this many times the first one, or 1, counts as diverged
PROBE_ROWS = 64


class LossLimit:
    """The highest loss that is plausible for one model, judged by its starting weights."""

    def __init__(self, network: Chain, data: EncodedData, device: str) -> None:
        self.network, self.data, self.device = network, data, device
        self.probe = data.read(0, min(len(data), PROBE_ROWS))
        self.start = {p: p.value for p in network.parameters().values()}
        self.limit = FACTOR * max(1.0, self.probe_loss())
        self.thorough = False

    def probe_loss(self) -> float:
        """The model's loss on its first rows. Unlike the training loss, it sees the last step."""
        x, targets, weights, _ = self.probe
        with np.errstate(all="ignore"):
            return self.data.output.mean_loss(run_on_host(self.network, x), targets, weights)

    def allows(self, loss: float) -> bool:
        if self.limit < loss < math.inf and not self.thorough:
            # The first rows may just be milder than the rest, so look at all before giving up.
            self.limit, self.thorough = max(self.limit, self._limit_from_all_rows()), True
        return loss <= self.limit

    def _limit_from_all_rows(self) -> float:
        ops = make_ops(self.device, for_training=False)
        head, total, worst = self.data.output, 0.0, 0.0
        with ops.active():
            stack = Stack([with_values(self.network, self.start)], ops)
            forward = ForwardPass(stack, self.data.preprocessing.width)
            for rows in each_block(self.data.provider, forward.block_for(self.probe.x)):
                x, targets, weights, _ = self.data.encode(rows)
                by_task = head.row_losses(forward.each_model(x)[0], targets) * (weights > 0)
                losses = by_task @ head.task_weights
                total, worst = total + float(losses.sum()), max(worst, float(losses.max()))
        # A batch's loss can be that of its worst row.
        return max(FACTOR * total / len(self.data), 2 * worst)
