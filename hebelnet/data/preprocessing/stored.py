"""What a `Preprocessing` has learnt from its rows, and how that is saved and pickled."""

from typing import TYPE_CHECKING, Any, Self

from hebelnet.data.preprocessing.bypass import Bypass
from hebelnet.data.preprocessing.distribution import Distribution
from hebelnet.data.preprocessing.scaling import Scaler
from hebelnet.data.preprocessing.sequences import Sequences
from hebelnet.data.preprocessing.settings import Settings
from hebelnet.data.preprocessing.warning_counts import WarningCounts
from hebelnet.data.preprocessing.whitening import Whitener

if TYPE_CHECKING:
    from hebelnet.data.preprocessing.table.columns import Columns
    from hebelnet.data.preprocessing.table.records import RecordReader

_OLD_ATTRIBUTES = {  # as the first release's pickles have them
    "_table": "table",
    "_scaler": "scaler",
    "_whitener": "whitener",
    "_raw_width": "raw_width",
    "_sequences": "sequence_layout",
    "_tally": "warning_counts",
}


class Stored(Settings):
    width: int
    """The number of columns that `encode` gives."""

    embedding_width = 8
    padding = 0  # these three for the first release's pickles
    bypass: Bypass | None = None
    distribution: Distribution | None = None
    record_reader: "RecordReader | None" = None  # made when the first record comes

    def _forget(self) -> None:
        self.raw_width = self.padding = 0  # the former is an array's
        self.table: Columns | None = None
        self.sequence_layout: Sequences | None = None
        self.scaler: Scaler | None = None
        self.whitener: Whitener | None = None
        self.bypass = self.distribution = self.record_reader = None
        self.warning_counts = WarningCounts()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "record_reader"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for key, value in state.items():
            setattr(self, _OLD_ATTRIBUTES.get(key, key), value)
        self.warning_counts = WarningCounts()  # the first release pickled other attributes

    def state(self) -> dict[str, Any]:
        return {
            "settings": self.settings(),
            "width": self.width,
            "raw_width": self.raw_width,
            "embedding_width": self.embedding_width,
            "padding": self.padding,
            "table": self.table and self.table.state(),
            "sequences": self.sequence_layout and vars(self.sequence_layout),
            "scaler": self.scaler and self.scaler.state(),
            "whitener": self.whitener and vars(self.whitener),
            "bypass": self.bypass and vars(self.bypass),
            "distribution": self.distribution and vars(self.distribution),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        self = cls(**state["settings"])
        self.width, self.raw_width = state["width"], state["raw_width"]
        self.embedding_width, self.padding = state["embedding_width"], state.get("padding", 0)
        self.scaler = state["scaler"] and Scaler.from_state(state["scaler"])
        self.whitener = state["whitener"] and Whitener(**state["whitener"])
        self.bypass = Bypass(**state["bypass"]) if state.get("bypass") else None
        if state.get("distribution"):
            self.distribution = Distribution(**state["distribution"])
        if state["sequences"]:
            self.sequence_layout = Sequences(**state["sequences"])
        if state["table"]:
            from hebelnet.data.preprocessing.table.columns import Columns

            self.table = Columns.from_state(state["table"])
        return self
