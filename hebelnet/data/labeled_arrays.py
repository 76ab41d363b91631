"""Which of a file's arrays are the inputs, the targets, the row weights and the groups."""

import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np

from hebelnet.backends.sparse import is_scipy
from hebelnet.core.errors import InputError, SettingError, listing, require, suggestion
from hebelnet.data.preprocessing.sequences import checked_lengths, padded
from hebelnet.data.provider import UNNAMED_TARGET, even_blocks, row_bytes
from hebelnet.data.readers.array_files import Openers


class LabeledArrays:
    """A file's arrays, read as a provider's rows: (x, y, weights).

    A name is that of an array in the file. Failing that, it may number a column of the inputs.
    `labels` is an array of targets from another file. Beside inputs with three axes, an array
    called `lengths` says how many of each row's steps are real.
    """

    def __init__(
        self,
        file: str,
        arrays: Openers,
        labels: Any,
        inputs: str | None,
        target: Sequence[str] | None,
        weights: str | None,
        group: str | None,
    ) -> None:
        self.file, self.arrays = file, arrays
        others = [name for name in arrays if name not in (*(target or "yY"), weights, group)]
        usual = [name for name in others if name in ("x", "X")]
        usual = usual or [name for name in others if not name.endswith("lengths")] or others
        if inputs is None and len(usual) != 1:
            raise SettingError(
                f"{file} holds the arrays {listing(arrays, 10) or 'none'}; set inputs "
                "(data.inputs in a config, --inputs to evaluate or predict) to the one to use",
                "inputs",
            )
        inputs = usual[0] if inputs is None else inputs
        self.x, self.lengths = self._array("inputs", inputs), None
        beside = posixpath.join(posixpath.dirname(inputs.lstrip("/")), "lengths")
        if len(self.x.shape) == 3 and beside in others:
            self.lengths = checked_lengths(arrays[beside]()[:], self.x.shape)
        self.taken: list[int] = []
        if target is None and labels is None:
            target = [name for name in "yY" if name in arrays][:1]
        self.y = {name: self._part("target", name) for name in target or ()}
        self.y |= {} if labels is None else {UNNAMED_TARGET: labels}
        self.weights = None if weights is None else self._part("weights", weights)
        self.group = None if group is None else self._part("group", group)
        named = [*(target or ()), *filter(None, [weights])]
        distinct = len(set(map(self._place, named))) == len(named)
        require(distinct, "target", target, "different columns, none of which is the weights")
        for name, part in {**self.y, "weights": self.weights, "group": self.group}.items():
            if not isinstance(part, int | None) and part.shape[0] != len(self):
                raise InputError(f"{file} has {len(self):,} rows, but {name} has {part.shape[0]:,}")

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        """Whole chunks, where the file has them: a compressed one is unpacked for any part."""
        size = row_bytes(self.x)
        rows = even_blocks(min(rows, len(self)), rows, size)[0][1]
        grain = (getattr(self.x, "chunks", None) or [1])[0]
        grain = grain if grain * size <= 1 << 27 else 1
        return even_blocks(len(self), max(1, rows // grain) * grain)

    def adopt(self, role: str, name: str) -> bool:
        """Take the "weights" or the "group" from that array or column, if there is one."""
        if found := name.lstrip("/") in self.arrays or name.removeprefix("-").isdecimal():
            setattr(self, role, self._part(role, name))
        return found

    def rename_targets(self, names: Sequence[str]) -> None:
        self.y = dict(zip(names, self.y.values(), strict=True))

    def omit(self, names: Sequence[str], width: int) -> None:
        """Leave out those that number columns, unless the inputs are `width` wide without that."""
        if self.x.shape[1:] != (width,) and not is_scipy(self.x):
            for name in names:
                if isinstance(self._place(name), int):
                    self._part("target", name)

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        x = self.x[start:stop]
        y = {name: self._values(part, start, stop, x) for name, part in self.y.items()}
        weights = None if self.weights is None else self._values(self.weights, start, stop, x)
        x = x if self.lengths is None else padded(x, self.lengths[start:stop])
        return np.delete(x, self.taken, axis=1) if self.taken else x, y, weights

    def read_targets(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return {name: self._values(part, start, stop) for name, part in self.y.items()}

    def read_weights(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.weights is None else self._values(self.weights, start, stop)

    def read_groups(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.group is None else self._values(self.group, start, stop)

    def _values(self, part: Any, start: int, stop: int, x: Any = None) -> np.ndarray:
        if not isinstance(part, int):
            return np.asarray(part[start:stop])
        return np.array((self.x[start:stop] if x is None else x)[:, part])

    def _part(self, key: str, name: str) -> Any:
        if isinstance(place := self._place(name), str):
            return self._array(key, name)
        if is_scipy(self.x):
            raise SettingError(f"{self.file} has sparse rows, so no column can be the {key}", key)
        if len(shape := self.x.shape) != 2 or not -shape[1] <= int(name) < shape[1]:
            raise SettingError(f"{self.file}, of shape {shape}, has no column {name}", key)
        self.taken.append(place)
        return place

    def _place(self, name: str) -> str | int:
        """An array's name or a column's number, the same however it is written."""
        if name in self.arrays or not name.removeprefix("-").isdecimal():
            return name.lstrip("/")
        return int(name) % int(self.x.shape[-1])

    def _array(self, key: str, name: str) -> Any:
        if (opener := self.arrays.get(name.lstrip("/"))) is None:
            held = "one, without a name" if "" in self.arrays else listing(self.arrays, 10)
            hint = suggestion(name, self.arrays)
            raise SettingError(f"{self.file} has no array {name!r}; it holds {held}{hint}", key)
        return opener()
