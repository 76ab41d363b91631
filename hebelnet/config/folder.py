"""Choosing a run's folder, so that no run overwrites another and only the same run resumes."""

import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hebelnet.config.convert import plain
from hebelnet.config.data import Splits
from hebelnet.config.schema import Config, Draft
from hebelnet.config.tree import parse_tree
from hebelnet.errors import InputError
from hebelnet.model import load

RUN_FILES = ("last.h5", "best.h5", "config.yaml", "history.csv", "metrics.json")
FREE_ON_RESUME = {
    "name",
    *(f"training.{key}" for key in ("epochs", "patience", "device", "engine", "progress")),
}


@contextmanager
def claiming(out: Path | None, prefix: Path, resume: bool) -> Iterator[Path]:
    """The run's folder, held against other runs. A new one is removed if it stays empty.

    Without `out`, its path is `prefix` followed by the time.
    """
    folder = out or (_newest(prefix) if resume else None)
    is_new = folder is None or not folder.exists()
    try:
        folder = folder or _new_folder(prefix)
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        cause = f"{error.filename}: {error.strerror}"
        raise InputError(f"cannot make the run's folder ({cause}); choose another --out") from error
    with _locked(folder):
        found = [name for name in RUN_FILES if (folder / name).exists()]
        if found and not resume:
            raise InputError(
                f"{folder} already holds a run's {found[0]}; add --resume, or choose another --out"
            )
        try:
            yield folder
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def require_same_run(folder: Path, config: Config, splits: Splits) -> None:
    """Refuse to resume what was begun otherwise. last.h5 knows best, as no one edits it."""
    last, written = folder / "last.h5", folder / "config.yaml"
    if last.exists():
        metadata = load(last).metadata
        if "config" not in metadata:
            raise InputError(f"{folder} holds a run that no config began; resume it from Python")
        if metadata["dataset"] != splits.name:
            names = f"{metadata['dataset']}, but the data is now {splits.name}"
            raise InputError(f"cannot resume {folder}: it was begun on {names}")
        draft = Draft(parse_tree(metadata["config"], str(last)), str(last), folder)
    elif written.exists():
        draft = Draft.read(written)
    else:
        return
    for key, then, now in _differences(plain(draft.resolve()), plain(config), ""):
        if key not in FREE_ON_RESUME:
            raise InputError(
                f"cannot resume {folder}: {key} was {then} and is now {now}; set it back, or "
                "begin a new run without --resume"
            )


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, _brief(old), _brief(new)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"a list of {len(value)}"
    return "not set" if value is None else repr(value)


def _new_folder(prefix: Path) -> Path:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    stem, attempts = f"{prefix}{time.strftime('%Y%m%d-%H%M%S')}", itertools.count(2)
    folder = Path(stem)
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = Path(f"{stem}-{next(attempts)}")


def _newest(prefix: Path) -> Path | None:
    pattern = re.compile(re.escape(prefix.name) + r"(\d{8}-\d{6})(?:-(\d+))?")
    runs = [
        (match[1], int(match[2] or 1), folder)
        for folder in prefix.parent.glob("*/")
        if (match := pattern.fullmatch(folder.name))
    ]
    return max(runs)[2] if runs else None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock ends with the process, however that ends."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another run is writing to {folder}; wait for it") from error
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(descriptor)
