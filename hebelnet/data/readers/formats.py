"""The formats of data files: how each is told by its name, its options, and its reader."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hebelnet.core.errors import InputError
from hebelnet.data.readers import array_files
from hebelnet.data.readers.files import PACKED
from hebelnet.data.readers.read_options import ReadOptions

if TYPE_CHECKING:
    from hebelnet.data.readers.source import Source


@dataclass(frozen=True)
class Format:
    """A format holds either arrays or a table, and has the one reader.

    `ending` is a pattern for the end of a file's name in lower case. `options` are those arguments
    of `FileProvider` that this format takes and others do not.
    """

    name: str
    ending: str
    options: tuple[str, ...] = ()
    open_arrays: Callable[[Path], array_files.Openers] | None = None
    open_table: Callable[[Path, ReadOptions], "Source"] | None = None

    def matches(self, path: Path) -> bool:
        return bool(re.search(f"{self.ending}$", path.name.lower()))


# Arrow is slow to import, so each reader of tables is imported when it is needed.
def _open_csv(path: Path, options: ReadOptions) -> "Source":
    from hebelnet.data.readers.csv.source import CsvSource

    return CsvSource(path, options)


def _open_parquet(path: Path, options: ReadOptions) -> "Source":
    from hebelnet.data.readers.parquet import ParquetSource

    return ParquetSource(path, parquet_files(path) if path.is_dir() else [path], options)


def _open_workbook(path: Path, options: ReadOptions) -> "Source":
    from hebelnet.data.readers.workbook import WorkbookSource

    return WorkbookSource(path, options)


CELL_OPTIONS = "decimal", "date_format", "missing", "target_types"
CSV = Format(
    "csv",
    rf"\.(csv|tsv|txt){PACKED}",
    ("delimiter", "encoding", "header", *CELL_OPTIONS),
    open_table=_open_csv,
)
PARQUET = Format(
    "parquet",
    r"\.(parquet|pq|parq)(\.(gz|gzip|snappy|zstd?|br|lz4))?",  # its codec, that is
    CELL_OPTIONS,
    open_table=_open_parquet,
)
NPY = Format("npy", rf"\.npy{PACKED}", open_arrays=array_files.open_npy)
IDX = Format("idx", r"[-.]idx\d?([-.]\w+)?(\.gz)?", open_arrays=array_files.open_idx)
FORMATS = (
    PARQUET,
    NPY,
    Format("npz", r"\.npz", ("inputs",), array_files.open_npz),
    Format("hdf5", r"\.(h5|hdf5?)", ("inputs",), array_files.open_hdf5),
    CSV,
    Format("svmlight", rf"\.(svm|svmlight|libsvm){PACKED}", open_arrays=array_files.open_svmlight),
    Format(
        "workbook", r"\.(xls[xmb]?|ods)", ("sheet", "header", *CELL_OPTIONS), None, _open_workbook
    ),
    IDX,
)
TO_UNPACK = rf"(\.(parquet|pq|npz|h5|hdf5?|xls[xmb]?|ods){PACKED}|\.(7z|rar))$"
TO_CONVERT = rf"\.(numbers|jsonl?|pkl|pickle|feather|arrow|mat){PACKED}$"


def format_of(path: Path) -> Format:
    """A file's format, by its name. Whatever has no known ending is taken for CSV."""
    if path.is_dir() and parquet_files(path):
        return PARQUET
    if not path.is_file():
        cause = "is a folder without Parquet files" if path.is_dir() else "is not a regular file"
        raise InputError(f"{path} {cause if path.exists() else 'does not exist'}")
    found = next((each for each in FORMATS if each.matches(path)), None)
    if found in (None, IDX) and re.search(TO_UNPACK, path.name.lower()):  # IDX takes any ending
        raise InputError(f"cannot read {path} as it is; unpack it first")
    if not found and re.search(TO_CONVERT, path.name.lower()):
        raise InputError(
            f"cannot read {''.join(path.suffixes[-2:])} files; save {path} as CSV or Parquet"
        )
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    return found or CSV


def parquet_files(folder: Path) -> list[Path]:
    """A folder's Parquet files in order, with those in subfolders such as `year=2024`."""

    def order(path: Path) -> list[Any]:  # part-2 comes before part-10
        return [int(s) if i % 2 else s for i, s in enumerate(re.split(r"(\d+)", path.name))]

    files = []
    for path in sorted(folder.iterdir(), key=order):
        if path.is_dir():
            files += parquet_files(path) if "=" in path.name else []
        elif path.name[0] not in "._" and PARQUET.matches(path):
            files.append(path)
    return files
