"""What the commands share: options, notices on stderr, and errors as exit codes."""

import atexit
import functools
import gc
import importlib
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from hebelnet import __version__
from hebelnet.core.errors import InputError, RunError

BAD_INPUT, FAILED = 2, 1
YOUNG_OBJECTS = 20_000  # between collections; at Python's 700, they take 5% of a short run
DEVICE_OPTION = typer.Option(
    "--device", metavar="auto|cpu|cuda[:N]", help="Where to compute. Auto takes a GPU if it can."
)
Device = Annotated[str, DEVICE_OPTION]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="MODULE",
        help="A module or .py file that defines your own layers. May be repeated.",
    ),
]
Checkpoint = Annotated[
    Path, typer.Argument(metavar="CHECKPOINT", help="A saved model, such as a run's best.h5.")
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hebelnet {__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option(
        "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
    ),
]


def run_command(name: str, command: Callable[..., None], argv: Sequence[str] | None) -> int:
    """Call `command` with the arguments that its signature describes; give the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for users' labels
    if argv is None:  # the process is the command's own
        gc.set_threshold(YOUNG_OBJECTS)
        atexit.register(gc.freeze)  # so that it need not sweep its objects before it ends
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @functools.wraps(command)
    def guarded(**arguments: object) -> None:
        with _logging_to_stderr():
            raise SystemExit(_exit_code(lambda: command(**arguments)))

    app.command()(guarded)
    try:
        app(argv, prog_name=name)
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def load_plugins(plugins: Sequence[str] | None) -> None:
    """Import the --plugin modules, which registers their classes. A config cannot ask for it."""
    for plugin in plugins or ():
        path = Path(plugin)
        if path.suffix == ".py" and not path.is_file():
            raise InputError(f"the plugin {plugin} does not exist")
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), plugin)
        if (folder := folder.resolve()) not in map(Path, sys.path):
            sys.path.append(str(folder))  # last, so that a stray file hides no library
        try:
            found = getattr(importlib.import_module(module), "__file__", None)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"cannot import the plugin {plugin} ({cause})") from error
        if path.suffix == ".py" and not (found and path.samefile(found)):
            raise InputError(f"another module is called {module} already; rename {plugin}")


def _exit_code(work: Callable[[], None]) -> int:
    try:
        work()
        sys.stdout.flush()
    except InputError as error:
        return _fail(f"error: {error}", BAD_INPUT)
    except RunError as error:
        return _fail(f"error: {error}", FAILED)
    except MemoryError as error:
        cause = f" ({error})" if str(error) else ""
        return _fail(f"error: out of memory{cause}; use fewer units or a smaller batch", FAILED)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"error: {where}{error.strerror or error}", FAILED)
    except KeyboardInterrupt as stop:
        return _fail(
            str(stop) or "interrupted", 128 + getattr(stop, "signal_number", signal.SIGINT)
        )
    except Exception as error:
        if os.environ.get("HEBELNET_TRACEBACK") == "1":
            raise
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} in {frame.filename}, line {frame.lineno}: {error}"
        return _fail(f"error: {cause} (HEBELNET_TRACEBACK=1 shows more)", FAILED)
    return 0


def _fail(message: str, code: int) -> int:
    print(message, file=sys.stderr)
    return code


class _ToStderr(logging.Handler):
    """Logs to the current sys.stderr, which a progress bar replaces to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(
            "warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr
        )


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("hebelnet"), _ToStderr()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
