"""What a resumed run must have in common with the run that it takes up."""

import json
from typing import Any

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.backends.sparse import SparseRows
from hebelnet.core.errors import InputError, function_hint
from hebelnet.core.registry import create, describe
from hebelnet.model.encoded import Encoded
from hebelnet.model.ensemble import Ensemble, member_states
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.training.members import Members
from hebelnet.training.settings import TrainSettings

DIFFERENCES = {
    "members": "another number of members",
    "ranks": "another number of ranks",
    "layers": "other layers",
    "optimizers": "other optimizer settings",
    "rows": "other training rows",
    "validation_rows": "other validation rows",
}


def run_settings(members: Members, settings: TrainSettings) -> dict[str, Any]:
    """All that a resumed run must share with this one, as plain data for last.h5."""
    models, data = members.models, members.data[0]
    terms = {
        "members": len(models) * isinstance(members.whole, Ensemble),
        "ranks": members.ranks.size,
        "layers": [model.layers for model in models],
        "optimizers": members.optimizers,
        "seed": [model.seed for model in models],
        "monitor": settings.monitor,
        "validate_every": settings.validate_every,
        "calibrate_batches": settings.calibrate_batches,
        "average": settings.average,
        "batch_size": data.batch_size,
        "shuffle": data.shuffle,
        "rows": sum(map(len, members.data)),
        "validation_rows": sum(map(len, members.validation)),
    }
    described = {key: describe(value) for key, value in terms.items()}
    comparable(described)  # so that what cannot be saved is refused before the first step
    return described


def require_same_settings(saved: dict[str, Any], present: dict[str, Any]) -> None:
    saved = {"average": None} | saved  # the first release had none
    for key, value in present.items():
        if key not in saved or comparable(saved[key]) == comparable(value):
            continue
        # Made anew, a saved layer gains the defaults of any arguments that its class has gained.
        if comparable(describe(create(saved[key]))) != comparable(value):
            difference = DIFFERENCES.get(key, f"another {key}")
            raise InputError(f"the run was begun with {difference}; resume it as it was")


def require_same_preprocessing(saved: dict[str, Any], model: NeuralNet) -> None:
    """`saved` is the state that is about to replace the model's own."""
    for state, member in zip(member_states(saved), members_of(model), strict=True):
        for key, value in state["preprocessing"]["settings"].items():
            if getattr(member.preprocessing, key) != value:
                raise InputError(
                    f"the run was begun with {key}={value!r} in its preprocessing; resume it as "
                    "it was"
                )


def checksums(rows: Encoded) -> list[float]:
    return [checksum(part) for part in (rows.x, rows.targets, rows.weights)]


def checksum(rows: Any, start: int = 0) -> float:
    """A sum that tells rows apart, but bears another machine's rounding, as no hash would.

    It adds up over blocks, each of which begins at its row `start`.
    """
    if isinstance(rows, SparseRows):
        sizes = np.asarray(abs(rows.matrix).sum(axis=1))
        return checksum(sizes, start) + (0 if rows.dense is None else checksum(rows.dense, start))
    x = as_host_array(rows)
    sizes = np.nansum(abs(x.reshape(len(x), -1)), axis=1, dtype=float)
    return float(sizes @ (start + np.arange(1, len(x) + 1)))


def comparable(described: object) -> object:
    """Plain lists and numbers, in which 2 equals 2.0, and NaN itself."""

    def listed(item: object) -> object:
        if not isinstance(item, np.ndarray):
            raise InputError(
                f"cannot save the argument {item!r}: use numbers, text and lists"
                + function_hint(item)
            )
        return item.tolist()

    return json.loads(json.dumps(described, default=listed), parse_constant=str)
