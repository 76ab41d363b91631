"""Scoring the members of a stack on their validation rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hebelnet.backends import Array
from hebelnet.backends.formulas import identity
from hebelnet.core.errors import InputError, SettingError, listing
from hebelnet.data.provider import each_block
from hebelnet.layers.base import Context
from hebelnet.layers.heads.output import HEADLINES, OutputLayer
from hebelnet.metrics import metric_of
from hebelnet.model.encoded import EncodedData
from hebelnet.model.inference.forward import ForwardPass
from hebelnet.training.feed.device_rows import take
from hebelnet.training.feed.resident import ResidentFeed, deduplicated, should_stream


class Validated(NamedTuple):
    """One model's outputs for its validation rows. `losses` are there if the device gave them."""

    head: OutputLayer
    z: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    row_weights: np.ndarray
    losses: np.ndarray | None

    def loss(self) -> float:
        weights = self.weights
        if self.losses is None or not np.isfinite(self.losses).all():  # float64 may still hold them
            return self.head.mean_loss(self.z.astype(float), self.targets, weights)
        sums, totals = np.einsum("rt,rt->t", weights, self.losses), weights.sum(axis=0)
        return float(sums / np.where(totals > 0, totals, 1) @ self.head.task_weights)


class Validator:
    """The rows stay on the device if they fit. Only the outputs and their losses come back."""

    def __init__(self, forward: ForwardPass, data: Sequence[EncodedData], monitor: str) -> None:
        self.forward, self.ops, self.data = forward, forward.ops, data
        self.distinct, self.places = deduplicated(data)
        self.truths = [_truth(rows) for rows in self.distinct]
        width = data[0].output.n_out()
        self.block = forward.block if data[0].widths[0] else forward.sparse_block

        targets, weighted, rows = (part[:1] for part in self.truths[0])
        known = data[0].output.score(np.zeros((1, width)), targets, weighted, rows)
        numbers = [name for name, value in known.items() if not isinstance(value, list)]
        if monitor not in numbers:
            message = f"monitor must be one of {listing(numbers, 20)} here, not {monitor!r}"
            raise SettingError(message, "monitor")

        wanted = {*HEADLINES, monitor}
        self.names = [name for name in known if {name, metric_of(name)} & wanted]

        self.head: OutputLayer = forward.stack.network.layers[-1]  # type: ignore[assignment]
        self.losses: Array = None
        self.latest: dict[int, Validated] = {}
        self.streamed = should_stream(data, self.ops)
        if self.streamed:  # now, while no loader upsets the counts
            for block in each_block(data[0].provider, self.block):
                data[0].inputs(block)
        else:
            self._record(width)
        data[0].preprocessing.report()

    def outputs(self, members: Sequence[int]) -> dict[int, Validated]:
        losses = None
        if self.streamed:
            outputs = [self._streamed(data) for data in self.distinct]
            z = {m: outputs[self.places[m]][m] for m in members}
        else:
            host, losses = self._resident()
            z = {m: host[m, : len(self.data[m])] for m in members}
        found = {}
        for m in members:
            head, (targets, *weights) = self.data[m].output, self.truths[self.places[m]]
            known = None if losses is None else losses[m, : len(targets)]
            found[m] = Validated(head, z[m], targets, weights[0], weights[1], known)
        return found

    def scores(self, members: Sequence[int]) -> dict[int, dict[str, Any]]:
        self.latest = self.outputs(members)
        return {
            m: {"loss": rows.loss()}
            | rows.head.score(
                rows.z, rows.targets, rows.weights, rows.row_weights, set(self.names) - {"loss"}
            )
            for m, rows in self.latest.items()
        }

    def _record(self, width: int) -> None:
        """The pass over one block of rows, which `index` names."""
        ops, feed = self.ops, ResidentFeed(self.data, self.ops)
        blocks = -(-feed.rows.max() // self.block)
        length = blocks * -(-feed.rows.max() // blocks)
        rows = feed.first_rows[:, None] + np.minimum(np.arange(length), feed.rows[:, None] - 1)
        self.feed, self.blocks = feed, np.split(rows[:, :, None], blocks, axis=1)
        self.index = ops.array(self.blocks[0].copy())
        self.z = ops.array(np.zeros((*self.index.shape[:2], width)))
        # For a large stack, the host would take longer over the losses than over the epoch.
        if all(layer.lazy for _, layer in self.head.walk()):
            tasks = len(self.head.task_weights)
            self.losses = ops.array(np.zeros((*self.index.shape[:2], tasks)))
            self.ones = ops.array(np.ones((1, 1, tasks)))
        self.replay = ops.record(self._block)

    def _block(self) -> None:
        ops = self.ops
        x = take(ops, self.feed.x, self.index)
        ops.map(identity, self.forward.traced(x), out=[self.z])
        if self.losses is not None:
            targets = ops.take_rows(self.feed.targets, self.index)
            losses, _ = self.head.loss(self.z, targets, self.ones, Context(ops))
            ops.map(identity, losses, out=[self.losses])

    def _resident(self) -> tuple[np.ndarray, np.ndarray | None]:
        """All members' outputs, and their losses if the device works those out."""
        ops, parts = self.ops, []
        for rows in self.blocks:
            if len(self.blocks) > 1:
                ops.assign(self.index, rows)
            self.replay()
            parts.append([ops.to_host(x) for x in (self.z, self.losses) if x is not None])
        z, *losses = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
        return z, losses[0] if losses else None

    def _streamed(self, data: EncodedData) -> np.ndarray:
        blocks = (data.inputs(rows) for rows in each_block(data.provider, self.block))
        return np.concatenate([self.forward.each_model(x) for x in blocks], axis=1)


def _truth(data: EncodedData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Targets, their weights and the rows' weights."""
    if not len(data):
        raise InputError("there are no validation rows")
    try:
        targets, weights, row_weights = data.all_targets()
    except InputError as error:
        raise InputError(f"in the validation rows: {error}") from error
    if not weights.any():
        raise InputError("no validation row has both a target and a weight above 0")
    return targets, weights, row_weights
