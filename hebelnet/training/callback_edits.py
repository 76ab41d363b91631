"""What a callback changes: a run follows its optimizers' rates, and warns of the rest."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hebelnet.core import edits
from hebelnet.core.fingerprint import fingerprint
from hebelnet.model.inference.predictor_cache import structure
from hebelnet.model.neural_net import NeuralNet
from hebelnet.training.feed.step_tables import StepTables
from hebelnet.training.updater import compiled_part

log = logging.getLogger("hebelnet")


class OptimizerEdits:
    """New coefficients hold from the next step. What is compiled in cannot, and draws a warning."""

    def __init__(self, tables: StepTables) -> None:
        self.tables, self.optimizers = tables, tables.step.optimizers
        self.compiled = list(map(compiled_part, self.optimizers))

    @contextmanager
    def followed(self) -> Iterator[None]:
        before = self._settings()
        yield
        if self._settings() == before:
            return
        self.tables.ahead = {}
        if (present := list(map(compiled_part, self.optimizers))) != self.compiled:
            self.compiled = present
            log.warning(
                "a callback has changed an optimizer's rule or clip_norm, or turned momentum or "
                "decay on or off; only rates that were in use already follow such a change"
            )

    def _settings(self) -> object:
        """`edits.latest` tells of a change inside a schedule."""
        return edits.latest, [fingerprint(vars(each)) for each in self.optimizers]


@contextmanager
def warning_of_layer_edits(models: Sequence[NeuralNet]) -> Iterator[None]:
    """A run trains copies of the layers, which no edit reaches."""
    before = structure(models)[0]
    yield
    if structure(models)[0] != before:
        log.warning(
            "a callback has changed a layer, which counts only from the next call of train; to "
            "change layers on the way, use a schedule or a Trainer"
        )
