"""Files that releases wrote. They were made by make_files.py, and must never be made again."""

import csv
import functools
import json
import shutil
from pathlib import Path

import pytest

from hebelnet.checkpoint import FORMAT_VERSION
from hebelnet.cli import predict, train

FOLDERS = [Path(__file__).with_name(f"format_{n + 1}") for n in range(FORMAT_VERSION)]
each_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def cells(path, number=float):
    def value(text):
        try:
            return number(float(text))
        except ValueError:
            return text

    with path.open(encoding="utf-8") as file:
        return [value(text) for row in csv.reader(file) for text in row]


@each_format
@pytest.mark.parametrize("inputs", ["table.csv", "ensemble.npy", "sequences.npz"])
def test_a_stored_model_predicts_as_it_did(folder, inputs, device, tmp_path):
    data, out = folder / inputs, tmp_path / "predictions.csv"
    command = data.with_suffix(".h5"), data, "-o", out, "--device", device
    assert predict.main([*map(str, command)]) == 0
    close = functools.partial(pytest.approx, rel=1e-4, abs=1e-5)
    assert cells(out) == cells(data.with_suffix(".expected.csv"), close)


@each_format
def test_a_stored_run_goes_on_as_it_would_have(folder, tmp_path):
    out = shutil.copytree(folder / "run", tmp_path / "run")
    expected = json.loads((folder / "run.expected.json").read_text())
    command = out / "config.yaml", f"training.epochs={expected['epochs']}", "--out", out
    assert train.main([*map(str, command), "--resume", "--device", "cpu"]) == 0
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["test"]["loss"] == pytest.approx(expected["loss"], rel=1e-4)
