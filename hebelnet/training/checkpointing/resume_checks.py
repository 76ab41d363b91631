"""What a resumed run must have in common with the run that it takes up."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends.arrays import as_host_array
from hebelnet.backends.sparse import SparseRows
from hebelnet.core.errors import InputError, function_hint
from hebelnet.core.registry import create, describe
from hebelnet.model.ensemble import Ensemble, member_states
from hebelnet.model.neural_net import NeuralNet, members_of
from hebelnet.training.members import Members
from hebelnet.training.settings import TrainSettings

COLUMN_PERIOD = 61  # so that the first of many columns still count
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


def checksums(parts: Sequence[Any], start: int = 0) -> list[float]:
    """Sums that tell rows apart, but bear another machine's rounding, as no hash would.

    They add up over blocks, each of which begins at its row `start`. The second half also tells
    the order of the columns, and signs.
    """
    return [_checksum(part, start, by_column) for by_column in (False, True) for part in parts]


def same_rows(saved: Sequence[float], present: Sequence[float], tolerance: float = 1e-5) -> bool:
    """The first release saved only the first half of the `checksums`."""
    return np.allclose(saved, present[: len(saved)], rtol=tolerance)


def _checksum(rows: Any, start: int, by_column: bool) -> float:
    if isinstance(rows, SparseRows):
        x = rows.matrix
        weights = 1 + by_column * (np.arange(x.shape[1]) % COLUMN_PERIOD)
        sizes = abs(x) @ weights.astype(float) + by_column * np.ravel((x > 0).sum(axis=1))
        dense = 0 if rows.dense is None else _checksum(rows.dense, start, by_column)
        return _checksum(sizes, start, False) + dense
    x = as_host_array(rows).reshape(len(rows), -1)
    if by_column:
        x = abs(x + 0.5) * (1 + np.arange(x.shape[1]) % COLUMN_PERIOD)
    return float(np.nansum(abs(x), axis=1, dtype=float) @ (start + np.arange(1, len(x) + 1)))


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
