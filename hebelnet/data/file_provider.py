"""The provider for data in a file, which may be larger than memory."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hebelnet.core.errors import InputError, require
from hebelnet.core.files import PathLike
from hebelnet.data.labeled_arrays import LabeledArrays
from hebelnet.data.provider import Name, Provider, as_names
from hebelnet.data.readers.files import Stamp
from hebelnet.data.readers.formats import IDX, NPY, format_of
from hebelnet.data.readers.read_options import ReadOptions

if TYPE_CHECKING:
    from hebelnet.data.labeled_table import LabeledTable


class FileProvider(Provider):
    """The rows of a CSV, Excel, Parquet, NPY, NPZ, HDF5, IDX or svmlight file, or a Parquet folder.

    `target`, `weights` and `group` name a table's columns or a file's arrays, or number the
    columns of an array. `inputs` names the array of inputs, by default x; the target's default is
    y. `path` may be a pair of array files, the inputs and their targets. `target_types` says how
    to read a table's targets: "number", "category" (text) or "label" (whole numbers, or else text).

    The remaining options tell how a table was saved, where the file itself leaves that open:
    `delimiter`, `encoding`, `header` (its line; 0 for none), `decimal`, `date_format`,
    `missing` (texts that stand for a missing value), and a workbook's `sheet`.
    """

    contents: "LabeledTable | LabeledArrays"

    def __init__(
        self,
        path: PathLike | tuple[PathLike, PathLike],
        target: Name | Sequence[Name] | None = None,
        batch_size: int = 100,
        *,
        inputs: str | None = None,
        weights: Name | None = None,
        group: Name | None = None,
        target_types: Mapping[str, str] | None = None,
        shuffle: bool = True,
        stream: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        header: int | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        missing: Sequence[str] | None = None,
        sheet: str | None = None,
    ) -> None:
        self._configure(batch_size, shuffle, stream)
        options = ReadOptions(delimiter, encoding, header, decimal, date_format, missing, sheet)
        paths = path if isinstance(path, tuple | list) else [path]
        require(len(paths) in (1, 2), "path", path, "a file, or a pair: inputs and targets")
        file, *labels = map(Path, paths)
        found = format_of(file)
        given = vars(options) | {"inputs": inputs, "target_types": target_types}
        for key, value in given.items():
            ok = value is None or key in found.options
            require(ok, key, value, f"left out for {file.name}, a file of type {found.name}")
        names = None if target is None else as_names(target)
        roles = [None if name is None else str(name) for name in (weights, group)]
        self._stamps = [] if file.is_dir() else [Stamp(each) for each in (file, *labels)]
        with ExitStack() as opening:
            for stamp in self._stamps:
                opening.enter_context(stamp.unchanged())
            if found.open_arrays:
                ok = not labels or target is None
                require(ok, "target", target, "left out when the targets have a file of their own")
                y = _only_array(labels[0]) if labels else None
                arrays = found.open_arrays(file)
                self.contents = LabeledArrays(str(file), arrays, y, inputs, names, *roles)
            elif found.open_table:
                from hebelnet.data.labeled_table import LabeledTable  # Arrow is slow to import

                require(not labels, "path", path, "one file, since a table holds its own targets")
                source = found.open_table(file, options)
                self.contents = LabeledTable(source, names, roles[0], roles[1], target_types)

    def __len__(self) -> int:
        return len(self.contents)

    def read(self, start: int, stop: int) -> tuple[Any, ...]:
        rows = self.contents.read(start, stop)
        # What is read in place has been checked by now. A copy has not, nor a replaced file.
        for stamp in self._stamps:
            stamp.warn_of_change()
        return rows

    def blocks(self, rows: int) -> list[tuple[int, int]]:
        return self.contents.blocks(rows)

    def read_targets(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return self.contents.read_targets(start, stop)

    def read_groups(self, start: int, stop: int) -> np.ndarray | None:
        return self.contents.read_groups(start, stop)

    def _read_weights(self, start: int, stop: int) -> np.ndarray | None:
        return self.contents.read_weights(start, stop)


def _only_array(path: Path) -> Any:
    found = format_of(path)
    if found not in (NPY, IDX) or not found.open_arrays:
        raise InputError(f"a file of targets must be NPY or IDX, which {path} is not")
    return found.open_arrays(path)[""]()
