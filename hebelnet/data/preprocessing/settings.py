"""The arguments of a `Preprocessing`, and which of them go together."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from hebelnet.core.errors import require, require_choice, require_count, require_flag, require_range
from hebelnet.data.preprocessing.bypass import Direction, require_bypass_settings
from hebelnet.data.provider import as_names

Scale = Literal["auto", "none", "standard", "robust", "pixels", "max_abs"]
LEARNED_SCALES = "standard", "robust", "max_abs"
ColumnType = Literal["number", "category", "date", "id", "text"]
Whiten = Literal["pca", "zca"]
WHITEN_EPS = 1e-5


class Settings:
    offset: str | None = None  # these two for the first release's pickles
    monotone: Mapping[str, Direction] = {}

    def __init__(
        self,
        scale: Scale = "auto",
        *,
        columns: Mapping[str, ColumnType] | None = None,
        drop: Sequence[str] = (),
        whiten: Whiten | None = None,
        whiten_components: int | None = None,
        whiten_eps: float = WHITEN_EPS,
        sequences: bool = False,
        reset_feature: int | None = None,
        offset: str | int | None = None,
        monotone: Mapping[Any, Direction] | None = None,
    ) -> None:
        require_choice("scale", scale, get_args(Scale))
        require(isinstance(columns, Mapping | None), "columns", columns, "a type for each name")
        for kind in (columns or {}).values():
            require_choice("columns", kind, get_args(ColumnType))
        if whiten is not None:
            require_choice("whiten", whiten, get_args(Whiten))
        if (keep := whiten_components) is not None:
            require_count("whiten_components", keep)
            require(whiten == "pca", "whiten_components", keep, "left out unless whiten is pca")
        require_range("whiten_eps", whiten_eps)
        used = whiten or whiten_eps == WHITEN_EPS
        require(used, "whiten_eps", whiten_eps, "left out unless whiten is set")
        require_flag("sequences", sequences)
        require(not (sequences and whiten), "whiten", whiten, "left out for sequences")
        used = sequences or reset_feature is None
        require(used, "reset_feature", reset_feature, "left out unless sequences is set")
        require_bypass_settings(offset, monotone)
        ok = not (sequences and (monotone or offset is not None))
        require(ok, "sequences", sequences, "left out with offset or monotone")
        for name in (monotone or {}).keys() & set(as_names(drop)):
            require(False, "monotone", name, "a column that drop does not list")
        self.offset = None if offset is None else str(offset)
        self.monotone = {str(name): direction for name, direction in (monotone or {}).items()}
        self.sequences, self.reset_feature = sequences, reset_feature
        self.scale, self.whiten = scale, whiten
        self.whiten_components, self.whiten_eps = whiten_components, whiten_eps
        self.columns = {str(name): kind for name, kind in (columns or {}).items()}
        self.drop = as_names(drop)
        self._forget()

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {key: getattr(self, key) for key in _ARGUMENTS}

    def _forget(self) -> None:
        """Set all that is learnt from rows to what it is before any."""


_ARGUMENTS = list(inspect.signature(Settings).parameters)
