"""pandas is no dependency, but where it is installed, Arrow leans on it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SCRIPT = """
import pyarrow.parquet as pq
from hebelnet.cli import predict, train
from hebelnet.sklearn import MLPRegressor

assert not train.main(["c.yaml", "--out", "run", "--device", "cpu"])
assert not predict.main(["run/best.h5", "rows.parquet", "--id", "when", "--device", "cpu"])
table = pq.read_table("rows.parquet")
MLPRegressor(max_iter=1, device="cpu").fit(table.drop_columns("y"), table["y"].to_numpy())
assert predict.main(["run/best.h5", "swapped.parquet", "--device", "cpu"]) == 2
"""


def test_times_in_nanoseconds(tmp_path):
    (tmp_path / "pandas.py").write_text("raise ImportError")
    ticks = 1_600_000_000_000_000_001 + np.arange(40) * 10**14
    table = {
        "when": pa.array(ticks, pa.timestamp("ns", "Europe/Berlin")),
        "hour": pa.array(ticks % (4 * 10**13), pa.time64("ns")),
        "x": np.sin(np.arange(40)),
        "y": np.arange(40) / 3,
    }
    pq.write_table(pa.table(table), tmp_path / "rows.parquet")
    pq.write_table(pa.table(table | {"x": table["when"]}), tmp_path / "swapped.parquet")
    config = "data: {train: rows.parquet, test: rows.parquet, target: y}\ntraining: {epochs: 1}"
    (tmp_path / "c.yaml").write_text(config)
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "2020-09-13 14:26:40.000000001" in done.stdout
