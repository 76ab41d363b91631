"""Hyperparameter search: `search` runs the trials, and trains the best settings."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hebelnet.core.errors import InputError, require
from hebelnet.core.files import PathLike, save_or_divert
from hebelnet.data import Provider, old_splits
from hebelnet.data.split import Split, split_again
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.selection.cluster import workers_at
from hebelnet.selection.fits import WITHOUT_EFFECT, Candidate, check_options
from hebelnet.selection.folds import Folds
from hebelnet.selection.rounds import SearchSettings, run_trials
from hebelnet.selection.space import Sampler, Space, check_space
from hebelnet.selection.trials import Trial, Trials
from hebelnet.training import History, train
from hebelnet.training.checkpointing.first_release import has_old_splits

TRIALS, PARALLEL = 32, 16


@dataclass
class Search:
    """A search's result: the `trials`, best first, and the `model` trained as the best one."""

    trials: list[Trial]
    model: NeuralNet
    history: History

    @property
    def best(self) -> Trial:
        return self.trials[0]


def search(
    make: Callable[[dict[str, Any]], Sequence[Any]],
    data: Provider,
    space: Space,
    trials: int = TRIALS,
    *,
    folds: int | None = None,
    split: Split = "stratified",
    validation: float | Provider | None = 0.1,
    metric: str | None = None,
    parallel: int = PARALLEL,
    sampler: Sampler = "tpe",
    seed: int = 0,
    cluster: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    time: str | int | None = None,
    **options: Any,
) -> Search:
    """Find the values in `space` that give the best `metric`, and train a model with them.

    `make(values)` returns a model and an optimizer, and perhaps a dict that changes `options`, the
    keywords of `train`, or the `batch_size`. A trial is scored by `cross_validate`, or without
    `folds` on the validation rows. The sampler proposes `parallel` trials at a time, and those of
    one shape train as a stack. The folder `out` receives the trials and best.h5. With `time`, a
    column of dates or numbers, held-out rows come later than those that are trained on.
    """
    check_space(space)
    check_options(options)
    require(callable(make), "make", make, "a function that returns a model and an optimizer")
    require(out is not None or not resume, "out", out, "the search's folder, to resume")
    settings = SearchSettings(
        trials, parallel, sampler, metric or options.get("monitor", "loss"), seed
    )
    with old_splits.used_if(resume and has_old_splits(out)):
        data = split_again(data)
        if isinstance(validation, Provider):
            validation = split_again(validation)
        fold_splits = Folds.of(data, folds, validation, split, seed, time)
        folder = None if out is None else Path(out)
        if folder and not resume and any((folder / n).exists() for n in ("trials.json", "best.h5")):
            raise InputError(f"{out} already holds a run; resume it, or choose another folder")
        setup = {"number of rows": fold_splits.sizes, "seed or split": [seed, split], "time": time}
        setup["options"] = {
            k: v for k, v in options.items() if k not in (*WITHOUT_EFFECT, "callbacks")
        }
        record = Trials(space, settings.metric, folder, setup)

        def trial_setup(
            values: dict[str, Any], rows: Provider
        ) -> tuple[Any, Any, dict[str, Any], Provider]:
            parts = make(dict(values))
            ok = isinstance(parts, tuple | list) and len(parts) in (2, 3)
            ok = ok and all(isinstance(changes, Mapping) for changes in parts[2:])
            require(ok, "make's result", parts, "a model, an optimizer and perhaps a dict")
            if isinstance(parts[0], NeuralNet) and members_of(parts[0])[0].is_built:
                raise InputError("make must return a model that is not built: trials start afresh")
            train_options, rows = options | dict(*parts[2:]), copy.copy(rows)
            rows.batch_size = train_options.pop("batch_size", data.batch_size)
            return parts[0], parts[1], train_options, rows

        def candidate(values: dict[str, Any]) -> Candidate:
            model, optimizer, train_options, rows = trial_setup(values, data)
            return Candidate(model, optimizer, train_options, fold_splits, rows)

        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        with workers_at(cluster, options.get("device", "auto")) as workers:
            ranked = run_trials(record, settings, candidate, workers)
        parts = (
            Folds.of(data, None, validation, split, seed, time).parts[0]
            if validation
            else (data, None)
        )
        model, optimizer, train_options, rows = trial_setup(ranked[0].values, parts[0])
        history = train(model, rows, optimizer, validation=parts[1], **train_options)
        if folder:
            save_or_divert(folder / "best.h5", model.save)
        return Search(ranked, model, history)
