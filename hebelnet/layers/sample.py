"""Some training rows as each layer sees them, for those that draw their first weights from data."""

from collections.abc import Callable

import numpy as np

from hebelnet.backends.cpu import NumpyOps
from hebelnet.layers.base import Context, Sample


class LazySample:
    """A sample that is computed from another, as change(source(), ctx), when first asked for.

    Samples that stem from one another share a context, as the layers of one pass do. So a mask
    that an early layer puts there reaches the later ones.
    """

    def __init__(self, source: Sample, change: Callable[[np.ndarray, Context], np.ndarray]) -> None:
        self.source, self.change, self.ctx = source, change, context_of(source)
        self.rows: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        if self.rows is None:
            self.rows = self.change(self.source(), self.ctx)
        return self.rows


def context_of(sample: Sample) -> Context:
    """The context that a sample was computed in. It is filled in once the sample is called."""
    return sample.ctx if isinstance(sample, LazySample) else Context(NumpyOps(), is_sample=True)
