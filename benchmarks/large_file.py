"""The host memory that training on a large file takes.

    python benchmarks/large_file.py npy h5 parquet --gigabytes 10

Each file is made in a temporary folder, trained on for one epoch, and deleted.
"""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from commands import measure

WIDTH, BLOCK = 250, 10_000
NAMES = [*(f"x{i}" for i in range(WIDTH - 1)), "y"]


def blocks(count):
    """The last column is a class that follows from the first two."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        block = rng.random((BLOCK, WIDTH), np.float32)
        block[:, -1] = block[:, 0] > block[:, 1]
        yield block


def write_npy(path, count):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count * BLOCK, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks(count):
            block.tofile(file)
    return -1


def write_h5(path, count):
    import h5py

    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (count * BLOCK, WIDTH - 1), "f4")
        y = file.create_dataset("y", (count * BLOCK,), "i4")
        for i, block in enumerate(blocks(count)):
            rows = slice(i * BLOCK, (i + 1) * BLOCK)
            x[rows], y[rows] = block[:, :-1], block[:, -1]
    return "y"


def write_parquet(path, count):
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(dict.fromkeys(NAMES, pa.float32()))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for block in blocks(count):
            writer.write_table(pa.table(list(block.T), schema=schema))
    return "y"


WRITERS = {"npy": write_npy, "h5": write_h5, "parquet": write_parquet}


def run(kind, gigabytes, folder, device):
    path, count = folder / f"rows.{kind}", int(np.ceil(gigabytes * 1e9 / (4 * WIDTH * BLOCK)))
    with ProcessPoolExecutor(1) as apart:  # a child's peak would start from this process's own
        target = apart.submit(WRITERS[kind], path, count).result()
    config = {
        "data": {"train": path.name, "target": target, "batch_size": 1000},
        "model": {"layers": [{"type": "hidden", "units": 64}, {"type": "softmax"}]},
        "training": {"epochs": 1},
    }
    (folder / "run.yaml").write_text(json.dumps(config))
    cost = measure("train", folder / "run.yaml", "--out", folder / "run", "--device", device)
    error = float((folder / "run/history.csv").read_text().split(",")[-1])
    print(
        f"{kind}: {path.stat().st_size / 1e9:.1f} GB, {count * BLOCK:,} rows, peak memory "
        f"{cost.peak_bytes / 1e9:.2f} GB, {cost.cpu_seconds:.0f} CPU s, {cost.seconds:.0f} s, "
        f"validation error {error:.2%}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="+", choices=WRITERS)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--folder", help="where to make the temporary folder")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for kind in options.kinds:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            run(kind, options.gigabytes, Path(folder), options.device)
