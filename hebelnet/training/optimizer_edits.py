"""Following what a callback changes in a run's optimizers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hebelnet.core import edits
from hebelnet.core.fingerprint import fingerprint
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
