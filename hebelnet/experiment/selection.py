"""The search and the cross-validation that come before a config's own training."""

import logging
import time
from pathlib import Path
from typing import Any

from hebelnet.config.raw import RawConfig
from hebelnet.config.schema import Config
from hebelnet.core.files import save_or_divert, write_or_divert
from hebelnet.experiment.data import Splits
from hebelnet.experiment.folder import MODEL_FILES
from hebelnet.experiment.folds import folds_of, write_out_of_fold
from hebelnet.experiment.resolve import make_model
from hebelnet.experiment.resuming import same_results
from hebelnet.experiment.search_space import SearchSpace
from hebelnet.model.loading import load
from hebelnet.model.neural_net import NeuralNet
from hebelnet.model.predictions import output_columns
from hebelnet.selection.cross_validation import cross_validated
from hebelnet.selection.fits import Candidate, Workers
from hebelnet.selection.rounds import run_trials
from hebelnet.selection.trials import Trials
from hebelnet.training.checkpointing.folder import write_history
from hebelnet.training.logging.history import History, mean_history

log = logging.getLogger("hebelnet")


class Selection:
    """Runs the `search:` and `cross_validation:` sections, without touching the test rows.

    `metrics` collects what they add to metrics.json.
    """

    def __init__(
        self, config: Config, splits: Splits, folder: Path, device: str, workers: Workers
    ) -> None:
        self.folder, self.device, self.workers = folder, device, workers
        self.folds = folds_of(config, splits)
        self.metrics: dict[str, Any] = {}

    def search(self, raw: RawConfig, config: Config, splits: Splits) -> tuple[Config, Splits]:
        """Run the trials. Returns the best config, and the rows with its batching and scaling."""
        assert config.search
        began, search_space = time.perf_counter(), SearchSpace(raw, splits)
        settings = config.search.settings(config.training["monitor"], config.seed)
        setup = {"number of rows": self.folds.sizes}
        trials = Trials(search_space.space, settings.metric, self.folder, setup)
        if done := sum(trial.state != "pending" for trial in trials.all):
            log.info("resuming after %d trials", done)

        def candidate(values: dict[str, Any]) -> Candidate:
            trial_config, rows = search_space.trial_config(values)
            return self._candidate(trial_config, rows or splits)

        ranked = run_trials(trials, settings, candidate, self.workers)
        best, rows = search_space.trial_config(ranked[0].values)
        self.metrics["search"] = {
            "metric": settings.metric,
            "trials": len(ranked),
            "failed": sum(trial.state == "failed" for trial in ranked),
            "seconds": round(time.perf_counter() - began, 4),
            "best": {
                "trial": ranked[0].number,
                "score": ranked[0].score,
                "values": ranked[0].values,
            },
        }
        last = self.folder / "last.h5"
        if last.exists() and not same_results(load(last), best):  # more trials found a better one
            for path in [*map(self.folder.joinpath, MODEL_FILES), *self.folder.glob("epoch-*.h5")]:
                path.unlink(missing_ok=True)
        write_or_divert(self.folder / "best.yaml", best.text().encode())
        return best, rows or splits

    def cross_validate(
        self, config: Config, splits: Splits, model: NeuralNet
    ) -> tuple[NeuralNet, History | None]:
        """Score each fold. Returns `model`, yet to train, or the folds' ensemble and history."""
        assert config.cross_validation
        key, last = "cross_validation", self.folder / "last.h5"
        if last.exists() and same_results(begun := load(last), config):
            self.metrics[key] = model.metadata[key] = begun.metadata[key]
            return model, None
        log.info("cross-validating on %d folds", len(self.folds.parts))
        result = cross_validated(self._candidate(config, splits), self.folds, self.workers)
        summary = {name: getattr(result, name) for name in ("mean", "std", "scores")}
        self.metrics[key] = model.metadata[key] = {"folds": len(result.scores), **summary}
        names = result.models[0].target_names
        columns = result.out_of_fold(lambda output, z: dict(output_columns(output, z, names)))
        write_out_of_fold(self.folder, columns, result.folds)
        if not config.cross_validation.ensemble:
            return model, None
        ensemble = result.ensemble
        history = mean_history([member for h in result.histories for member in h.members or [h]])
        ensemble.metadata = model.metadata
        save_or_divert(self.folder / "best.h5", ensemble.save)
        write_history(self.folder, history)
        return ensemble, history

    def _candidate(self, config: Config, splits: Splits) -> Candidate:
        options = config.training | {
            "device": self.device,
            "save_every": None,
            "tensorboard": False,
        }
        model = make_model(config, splits)
        return Candidate(model, config.optimizer, options, self.folds, splits.train)
