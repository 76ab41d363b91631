"""The provider for data in a file, which may be larger than memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hebelnet.core.errors import InputError, require
from hebelnet.core.files import PathLike
from hebelnet.data.labeled_arrays import LabeledArrays
from hebelnet.data.provider import Name, Provider, as_names
from hebelnet.data.readers import array_files
from hebelnet.data.readers.files import PACKED, Stamp
from hebelnet.data.readers.read_options import ReadOptions

if TYPE_CHECKING:
    from hebelnet.data.labeled_table import LabeledTable
    from hebelnet.data.readers.source import Source

ARRAY_READERS: dict[str, Callable[[Path], array_files.Openers]] = {
    "npy": array_files.open_npy,
    "npz": array_files.open_npz,
    "hdf5": array_files.open_hdf5,
    "idx": array_files.open_idx,
    "svmlight": array_files.open_svmlight,
}
NAMES = {
    "parquet": r"\.(parquet|pq|parq)(\.(gz|gzip|snappy|zstd?|br|lz4))?",  # its codec, that is
    "npy": rf"\.npy{PACKED}",
    "npz": r"\.npz",
    "hdf5": r"\.(h5|hdf5?)",
    "csv": rf"\.(csv|tsv|txt){PACKED}",
    "svmlight": rf"\.(svm|svmlight|libsvm){PACKED}",
    "workbook": r"\.(xls[xmb]?|ods)",
    "packed": rf"(\.(parquet|pq|npz|h5|hdf5?|xls[xmb]?|ods){PACKED}|\.(7z|rar))",
    "idx": r"[-.]idx\d?([-.]\w+)?(\.gz)?",
    "other": rf"\.(numbers|jsonl?|pkl|pickle|feather|arrow|mat){PACKED}",
}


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
        kind = kind_of(file)
        given = vars(options) | {"inputs": inputs, "target_types": target_types}
        for key, value in given.items():
            ok = value is None or key in options_for(kind)
            require(ok, key, value, f"left out for {file.name}, a file of type {kind}")
        names = None if target is None else as_names(target)
        roles = [None if name is None else str(name) for name in (weights, group)]
        files = parquet_files(file) if file.is_dir() else [file]
        self._stamps = [] if file.is_dir() else [Stamp(each) for each in (file, *labels)]
        with ExitStack() as opening:
            for stamp in self._stamps:
                opening.enter_context(stamp.unchanged())
            if kind in ARRAY_READERS:
                ok = not labels or target is None
                require(ok, "target", target, "left out when the targets have a file of their own")
                y = _only_array(labels[0]) if labels else None
                arrays = ARRAY_READERS[kind](file)
                self.contents = LabeledArrays(str(file), arrays, y, inputs, names, *roles)
            else:
                from hebelnet.data.labeled_table import LabeledTable  # Arrow is slow to import

                require(not labels, "path", path, "one file, since a table holds its own targets")
                source = _open_table(file, files, kind, options)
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


def kind_of(path: Path) -> str:
    """A file's format, by its name. Whatever has no known ending is taken for CSV."""
    if path.is_dir() and parquet_files(path):
        return "parquet"
    if not path.is_file():
        cause = "is a folder without Parquet files" if path.is_dir() else "is not a regular file"
        raise InputError(f"{path} {cause if path.exists() else 'does not exist'}")
    name = path.name.lower()
    kind = next((kind for kind, end in NAMES.items() if re.search(f"{end}$", name)), "csv")
    if kind == "packed":
        raise InputError(f"cannot read {path} as it is; unpack it first")
    if kind == "other":
        raise InputError(
            f"cannot read {''.join(path.suffixes[-2:])} files; save {path} as CSV or Parquet"
        )
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    return kind


def parquet_files(folder: Path) -> list[Path]:
    """A folder's Parquet files in order, with those in subfolders such as `year=2024`."""

    def order(path: Path) -> list[Any]:  # part-2 comes before part-10
        return [int(s) if i % 2 else s for i, s in enumerate(re.split(r"(\d+)", path.name))]

    files = []
    for path in sorted(folder.iterdir(), key=order):
        if path.is_dir():
            files += parquet_files(path) if "=" in path.name else []
        elif path.name[0] not in "._" and re.search(f"{NAMES['parquet']}$", path.name.lower()):
            files.append(path)
    return files


def options_for(kind: str) -> tuple[str, ...]:
    """The arguments of `FileProvider` that only some formats take, for this one."""
    cells = "decimal", "date_format", "missing", "target_types"
    by_kind = {
        "csv": ("delimiter", "encoding", "header", *cells),
        "parquet": cells,
        "workbook": ("sheet", "header", *cells),
    }
    return by_kind.get(kind, ("inputs",) if kind in ("npz", "hdf5") else ())


def _open_table(path: Path, files: Sequence[Path], kind: str, options: ReadOptions) -> "Source":
    if kind == "csv":
        from hebelnet.data.readers.csv.source import CsvSource

        return CsvSource(path, options)
    if kind == "workbook":
        from hebelnet.data.readers.workbook import WorkbookSource

        return WorkbookSource(path, options)
    from hebelnet.data.readers.parquet import ParquetSource

    return ParquetSource(path, files, options)


def _only_array(path: Path) -> Any:
    if (kind := kind_of(path)) not in ("npy", "idx"):
        raise InputError(f"a file of targets must be NPY or IDX, which {path} is not")
    return ARRAY_READERS[kind](path)[""]()
