"""Running one of the commands as a user would, and measuring what it takes."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # resident


def measure(command, *args):
    """The cost of `hebelnet-<command> ARGS`, start-up included. For Linux."""
    began = time.perf_counter()
    line = [sys.executable, "-m", f"hebelnet.cli.{command}", *map(str, args)]
    with subprocess.Popen(line, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"hebelnet-{command} failed")
    seconds = time.perf_counter() - began
    return Cost(seconds, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)
