"""Where the classes now are that the first release's pickles name.

A pickle imports each class by its module. So the modules that have moved can still be imported, as
stand-ins that look their classes up here. Each class's `__setstate__` takes its old attributes.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "data.categories": "data.tables.categories",
    "data.columns": "data.preprocessing.table.columns",
    "data.extents": "data.preprocessing.table.value_ranges",
    "data.scaling": "data.preprocessing.scaling",
    "data.sequences": "data.preprocessing.sequences",
    "data.tally": "data.preprocessing.warning_counts",
    "data.whitening": "data.preprocessing.whitening",
    "ensemble": "model.ensemble",
    "layers.batch_ensemble": "layers.containers.batch_ensemble",
    "layers.batch_norm": "layers.normalization.batch_norm",
    "layers.columns": "layers.containers.columns",
    "layers.dropout": "layers.noise.dropout",
    "layers.embedding": "layers.embeddings.categorical",
    "layers.gaussian_noise": "layers.noise.gaussian_noise",
    "layers.input_scale": "layers.normalization.input_scale",
    "layers.k_of_n": "layers.heads.k_of_n",
    "layers.layer_norm": "layers.normalization.layer_norm",
    "layers.logistic": "layers.heads.logistic",
    "layers.lstm": "layers.recurrent.lstm",
    "layers.multitask": "layers.heads.multitask",
    "layers.periodic": "layers.embeddings.periodic",
    "layers.piecewise_linear": "layers.embeddings.piecewise_linear",
    "layers.regression": "layers.heads.regression",
    "layers.residual": "layers.containers.residual",
    "layers.softmax": "layers.heads.softmax",
    "layers.steps": "layers.recurrent.steps",
    "optimizers.schedules": "schedules",
    "sklearn.incremental": "sklearn.partial_fit",
    "training.history": "training.logging.history",
}
RENAMED: dict[str, str] = {
    "OngoingAdamW": "PartialFit",
    "Extent": "ValueRange",
    "Tally": "WarningCounts",
}


class _StandIns:
    """A finder and loader for Python's import system."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        loader: Any = self
        return ModuleSpec(name, loader) if package == "hebelnet" and rest in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(f"hebelnet.{MOVED[module.__name__.partition('.')[2]]}")

        def find(name: str) -> Any:
            return getattr(home, RENAMED.get(name, name))

        vars(module)["__getattr__"] = find


def install() -> None:
    sys.meta_path.append(_StandIns())
