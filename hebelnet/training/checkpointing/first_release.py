"""Telling a folder whose run the first release began, also after a later one has gone on."""

import json
import os
from contextlib import suppress
from pathlib import Path

from hebelnet.core.errors import InputError
from hebelnet.core.files import latest
from hebelnet.model import checkpoint


def has_old_splits(folder: object) -> bool:
    """See data/old_splits.py. What is wrong with a file is left to its own reader to say."""
    if not isinstance(folder, str | os.PathLike):
        return False
    with suppress(OSError, ValueError, AttributeError):
        trials = json.loads(latest(Path(folder, "trials.json")).read_bytes())
        return bool(trials.get("old_splits", True))
    last = latest(Path(folder, "last.h5"))
    with suppress(InputError), checkpoint.reading(last, "format_version", "old_splits") as tree:
        return bool(tree.get("old_splits", tree["format_version"] == 1))
    return False
