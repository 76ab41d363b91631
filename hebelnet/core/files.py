"""Writing a file so that a crash, or a second writer, leaves one whole version of it."""

import logging
import os
import shutil
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hebelnet.core.signals import handled_if_fatal

PathLike = str | os.PathLike[str]
RETRY_SECONDS = 0.02, 0.05, 0.2  # a virus scanner or an indexer holds a file for a moment
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
log = logging.getLogger("hebelnet")
_partials: set[Path] = set()  # being written now, by any thread


class FileInUseError(PermissionError):
    """A file cannot be replaced. On Windows, that is so while any program has it open."""


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` once it is whole and on the disk.

    As with `open`, a symbolic link is followed, and a file that exists keeps its permissions.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must stay one
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    # Only the start of the name, which may itself be as long as the file system allows.
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.partial")
    try:
        with _removed_afterwards(partial):
            with partial.open("xb") as file:
                with suppress(OSError):  # there is no such file yet, or no permissions here
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, target)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        kind = FileInUseError if isinstance(error, FileInUseError) else OSError
        raise kind(error.errno, error.strerror or str(error), os.fspath(path)) from error


def save_or_divert(path: Path, save: Callable[[Path], object]) -> None:
    """Call `save(path)` for one of a run's files, which must not fail just because it is open.

    If it is, new-<name> beside it is saved instead, until a later save of `path` succeeds.
    """
    spare = _spare(path)
    try:
        save(path)
    except FileInUseError:
        if not spare.exists():
            log.warning("%s is open in another program, so it is saved as %s", path, spare.name)
        try:
            save(spare)
        except FileInUseError:
            log.warning("%s is open too, so both are out of date", spare)
    else:
        with suppress(OSError):
            spare.unlink()


def write_or_divert(path: Path, content: bytes) -> None:
    """`save_or_divert` for content that is at hand."""

    def save(path: Path) -> None:
        with replacing(path) as file:
            file.write(content)

    save_or_divert(path, save)


def latest(path: Path) -> Path:
    """Where `save_or_divert` last saved `path`."""
    saved = [each for each in (_spare(path), path) if each.exists()]
    return max(saved, key=os.path.getmtime, default=path)


def remove_partials(folder: Path, names: Iterable[str]) -> None:
    """Remove what a killed process left of the files with these names or patterns."""
    for name in names:
        for partial in folder.glob(f".{name}*.partial"):
            with suppress(OSError):
                partial.unlink()


def _spare(path: Path) -> Path:
    return path.with_name(f"new-{path.name}")


def _replace(partial: Path, target: Path) -> None:
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(seconds)
    try:
        partial.replace(target)
    except PermissionError as error:
        message = "cannot replace it; is it open in another program?"
        raise FileInUseError(error.errno, message) from error


@contextmanager
def _removed_afterwards(partial: Path) -> Iterator[None]:
    """Remove the file after the block, and also if a signal ends the process within it."""
    with handled_if_fatal(STOP_SIGNALS, _clean_up_and_stop):
        _partials.add(partial)
        try:
            yield
        finally:
            with suppress(OSError):
                partial.unlink()
            _partials.discard(partial)


def _clean_up_and_stop(number: int, _: object) -> None:
    for partial in list(_partials):
        with suppress(OSError):
            partial.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process does not die of that
