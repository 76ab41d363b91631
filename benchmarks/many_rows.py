"""How the time to read a CSV file and to predict from it grows with its rows.

    python benchmarks/many_rows.py

Reading is all that precedes training: parsing, the split, fitting the preprocessing, and encoding
every row. Predicting is hebelnet-predict, from the raw file to the written one.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import hebelnet as hn
from hebelnet.cli.predict import main as predict
from hebelnet.data import FileProvider, hold_out
from hebelnet.data.provider import each_block
from hebelnet.layers import HiddenLayer, SoftmaxLayer


def write(path, rows):
    """An id, 12 numbers of which one has gaps, 3 and 1,000 categories, a time, and a class."""
    rng = np.random.default_rng(0)
    columns = {
        "id": np.arange(rows),
        **{f"x{i}": rng.normal(size=rows).round(4) for i in range(12)},
    }
    columns["x0"] = pa.array(columns["x0"], mask=rng.random(rows) < 0.05)
    columns["size"] = rng.choice(["S", "M", "L"], rows)
    columns["shop"] = rng.choice([f"shop {i}" for i in range(1000)], rows)
    columns["time"] = rng.integers(16 * 10**8, 17 * 10**8, rows).astype("datetime64[s]")
    columns["y"] = np.where(columns["x1"] > 0, "yes", "no")
    pyarrow.csv.write_csv(pa.table(columns), path)


def read(path):
    training, validation = hold_out(FileProvider(path, "y"))
    layers = [HiddenLayer(256), HiddenLayer(256), SoftmaxLayer()]
    model = hn.NeuralNet(layers, preprocessing=hn.data.Preprocessing("robust", drop=["id"]))
    model.build(training)
    for rows in each_block(training):
        model.preprocessing.encode(rows.x)
    for rows in each_block(validation):
        model.preprocessing.encode(rows.x)
    return model


def cpu_seconds(folder, rows):
    data, saved = folder / "rows.csv", folder / "model.h5"
    write(data, rows)
    began = time.process_time()
    read(data).save(saved)
    between = time.process_time()
    args = saved, data, "--id", "id", "-o", folder / "out.csv", "--device", "cpu"
    assert predict([str(arg) for arg in args]) == 0
    return between - began, time.process_time() - between


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 300_000, 1_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        cpu_seconds(Path(folder), 20_000)  # imports and compiles
        results = {rows: cpu_seconds(Path(folder), rows) for rows in sizes}
    for rows, times in results.items():
        shown = [f"{seconds:.2f} CPU s ({1e6 * seconds / rows:.1f} us a row)" for seconds in times]
        print(f"{rows:>9,} rows: reading {shown[0]}, predicting {shown[1]}")
