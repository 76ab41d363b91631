"""Real ranks and nodes, all on this machine, where they can reach nothing but each other."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.toys import blobs

HERE = Path(__file__).parent
# New namespaces for the network, which then has only loopback, and for processes, which then all
# end with the command. Shared memory is private too: jobs that run side by side have the same
# process numbers, and MPICH's segments would clash.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("--ipc", "sh", "-c", 'mount -t tmpfs shm /dev/shm && ip link set lo up && "$@"', "sh"),
]
CONFIG = """\
data: {train: train.csv, test: train.csv, target: kind, batch_size: 16}
model:
  layers:
    - {type: trap}
    - {type: hidden, units: 5, activation: tanh}
    - {type: softmax}
optimizer: {type: adamw, learning_rate: 0.02}
training: {epochs: 4, device: cpu, progress: false}
"""


@pytest.fixture(scope="session")
def namespaces():
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("needs the programs unshare and ip")
    probe = subprocess.run([*ISOLATED, "ip", "-brief", "link", "show", "up"], capture_output=True)
    if probe.returncode or [line.split()[0] for line in probe.stdout.splitlines()] != [b"lo"]:
        pytest.skip("needs a network namespace with only loopback")


@pytest.fixture
def isolated(namespaces, tmp_path, monkeypatch):
    """Runs a command in a folder with c.yaml and its table. It can import from programs/."""
    monkeypatch.chdir(tmp_path)
    x, y = blobs(103)
    with open("train.csv", "w", newline="") as file:
        rows = [[*row, "uvw"[label]] for row, label in zip(x, y, strict=True)]
        csv.writer(file).writerows([["a", "b", "c", "d", "kind"], *rows])
    Path("c.yaml").write_text(CONFIG)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(HERE / "programs"), str(HERE.parents[1])]),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # so it takes 127.0.0.1 and seeks no route out
        "RAY_TMPDIR": (short := tempfile.mkdtemp()),  # a socket's path has a limit on its length
        "HOME": str(tmp_path),  # where Ray keeps a new cluster's token
        "TRAP_FOLDER": str(tmp_path),
    }

    def run(*command, timeout=300):
        command = [*ISOLATED, *map(str, command)]
        options = {"capture_output": True, "text": True, "timeout": timeout}
        # A session of its own, since a job that aborts may signal its whole process group.
        return subprocess.run(command, env=env, start_new_session=True, **options)

    yield run
    shutil.rmtree(short)
