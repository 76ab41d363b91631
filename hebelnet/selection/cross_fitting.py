"""Honest outputs for held-out rows that also choose the best epoch.

The epoch that suits some rows best flatters them. So the rows are cut in two halves, and each half
gets the outputs of the epoch that was best for the other.
"""

import math

import numpy as np

from hebelnet.data.provider import each_block
from hebelnet.selection.prepared import Fold
from hebelnet.training import Epoch


class CrossFitting:
    """Follows one model's validation, as a callback."""

    def __init__(self, fold: Fold) -> None:
        assert fold.halves is not None
        self.fold, self.halves = fold, fold.halves
        self.present = np.arange(len(self.halves))  # the rows that are validated
        self.others: list[np.ndarray] = []  # for each half, the weights of the other's rows alone
        self.losses = [math.inf, math.inf]
        self.kept: dict[int, np.ndarray] = {}

    def __call__(self, epoch: Epoch) -> None:
        if (rows := epoch.validated) is None:
            return
        if not self.others:
            blocks = each_block(self.fold.parts.held_out)
            if len(rows.z) < len(self.present):
                self.present = np.flatnonzero(np.concatenate([block.weights for block in blocks]))
            self.others = [rows.weights * (self.halves[self.present, None] != h) for h in (0, 1)]
        for half, weights in enumerate(self.others):
            if (loss := rows._replace(weights=weights).loss()) <= self.losses[half]:
                self.losses[half], self.kept[half] = loss, rows.z

    @property
    def has_all_rows(self) -> bool:
        return len(self.kept) == 2 and len(self.present) == len(self.halves)

    def outputs(self, final: np.ndarray | None) -> np.ndarray:
        """The trained model's `final` outputs, replaced wherever a row had a say in them.

        They are not needed if it `has_all_rows`.
        """
        outputs = (self.kept[0] if final is None else final).copy()
        for half, z in self.kept.items():
            own = self.halves[self.present] == half
            outputs[self.present[own]] = z[own]
        return outputs
