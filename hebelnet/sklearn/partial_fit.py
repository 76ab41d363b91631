"""Training an epoch at a time, on rows that change, with one optimizer throughout."""

from typing import Any

import numpy as np

from hebelnet.backends.random import permute
from hebelnet.backends.sparse import SparseRows
from hebelnet.core.errors import DivergedError
from hebelnet.data import Provider
from hebelnet.data.provider import read_rows
from hebelnet.model import NeuralNet
from hebelnet.optimizers import AdamW, Clock
from hebelnet.training.online.batches import Given
from hebelnet.training.online.learner import Learner
from hebelnet.training.random_keys import noise_keys, run_seeds, shuffle_keys


class PartialFit:
    """What lasts between calls of `partial_fit`: the train step, and AdamW's count and moments.

    `fit_rows` is the number of rows that `fit` has trained the model on before, if it has.
    """

    def __init__(
        self,
        betas: tuple[float, float],
        eps: float,
        steps: int = 0,
        arrays: Any = None,
        fit_rows: int = 0,
    ) -> None:
        self.fit_rows = fit_rows
        self.optimizer, self.steps, self.arrays = AdamW(0.0, betas, eps), steps, arrays or {}
        self.learner: Learner | None = None
        self.device = ""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """From the first release's pickles. Later ones hold `arguments` in their checkpoint."""
        arrays = {
            f"{slot}.{name}": values
            for name, moments in (state.get("moments") or {}).items()
            for slot, values in zip(AdamW.slots, moments, strict=True)
        }
        PartialFit.__init__(self, state["betas"], state["eps"], state.get("steps", 0), arrays)

    def arguments(self) -> dict[str, Any]:
        """Those that make it again."""
        betas, eps = self.optimizer.betas, self.optimizer.eps
        return {
            "betas": betas,
            "eps": eps,
            "steps": self.steps,
            "arrays": self.arrays,
            "fit_rows": self.fit_rows,
        }

    def share(self, rows_seen: int) -> float:
        """Of the rate. `fit` has annealed it to 0, and it returns as new rows outweigh the old."""
        return (1 - self.fit_rows / rows_seen) ** 2

    def run_epoch(self, model: NeuralNet, data: Provider, device: str) -> float:
        """Returns the mean loss. If it fails, the model and the moments stay as they were."""
        learner, self.learner = self.learner, None  # which a failure leaves in an unknown state
        if not (
            learner and (learner.members, self.device) == ([model], device) and learner.is_current()
        ):
            learner = Learner(
                model, self.optimizer, device, "fp32", min(data.batch_size, len(data))
            )
            learner.restore(self.arrays)
        try:
            loss, steps = self._take_steps(learner, model, data)
        except DivergedError as error:
            raise DivergedError("training diverged; try a lower learning_rate_init") from error
        for parameter, value in learner.weights().items():
            parameter.value = value
        self.learner, self.device, self.arrays = learner, device, learner.state()
        self.steps += steps
        model.steps_trained += steps
        return loss

    def _take_steps(self, learner: Learner, model: NeuralNet, data: Provider) -> tuple[float, int]:
        ops, seeds, rows = learner.ops, run_seeds([model]), len(data)
        order = permute(np.arange(rows), np.array(rows), shuffle_keys(seeds, 0, 0))
        x, targets, weights = (part[order] for part in model.encoded(data).read(0, rows)[:3])
        model.preprocessing.report_unlearned(read_rows(data, 0, rows).x, learner.reader.reported)
        starts = np.arange(0, rows, data.batch_size)
        # The layers' schedules span this epoch, and AdamW's count of steps all epochs so far.
        # After `fit` the former stay where that has left them, at their ends.
        clock = Clock(np.arange(len(starts)), len(starts), 1)
        at_the_end = clock._replace(steps=clock.steps + len(starts))
        (numbers,) = learner.step.schedule([0], at_the_end if self.fit_rows else clock)
        coefficients = len(learner.step.coefficients)
        (overall,) = learner.step.schedule([0], clock._replace(steps=clock.steps + self.steps))
        numbers[:, :coefficients] = overall[:, :coefficients]
        with ops.active():
            tables = [ops.array(table) for table in (noise_keys(seeds, 0, clock.steps)[0], numbers)]
            parts, statuses = (
                [
                    x if type(x) is SparseRows else ops.array(x),
                    ops.array(targets),
                    ops.array(weights),
                ],
                [],
            )
            for i, start in enumerate(starts):
                batch = [part[start : start + data.batch_size] for part in parts]
                given = Given(batch[0], "encoded", *batch[1:])
                learner.programs.run("step", given, *(table[i : i + 1] for table in tables))
                statuses.append(learner.programs.status.kept())
        losses = []
        for status in statuses:
            loss, _, error = learner.read_status(status)
            if error:
                raise error
            losses.append(loss)
        batch_weights = np.add.reduceat(weights[:, 0], starts)
        return float(np.average(losses, weights=batch_weights)), len(starts)
