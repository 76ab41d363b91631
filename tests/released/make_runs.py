"""Writes runs on a table, and a Trainer's file: `python -m tests.released.make_runs`.

Between them they have a blend, a threshold, intervals, an offset, constraints, ids, text, sparse
rows, Muon and averaged weights. Beside each is what it predicts, and where a longer run ends.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import hebelnet as hn
from hebelnet import layers as L
from hebelnet.cli import predict, train
from hebelnet.experiment import resuming
from hebelnet.model.checkpoint import FORMAT_VERSION
from hebelnet.optimizers import Muon
from tests.released.make_models import CLASSES, X

ROWS, EPOCHS = 240, 3
RUNS = {
    "blend": """
data: {train: rows.csv, target: sold, drop: [claims, price, note]}
model: {layers: [{type: hidden, units: 4}, {type: softmax, refit_bias: true}]}
optimizer: {type: adamw, learning_rate: 0.05}
portfolio: {folds: 2, candidates: [{}, {trunk: [{type: maxout, units: 3}]}]}
threshold: f1
""",
    "claims": """
data: {train: rows.csv, target: claims, drop: [sold, price, note], offset: years, time: day}
model: {layers: [{type: hidden, units: 4}, {type: regression, loss: tweedie, power: 1.3}]}
optimizer: {type: muon, learning_rate: 0.02}
monotone: {age: decreasing}
training: {average: 0.5}
""",
    "gamma": """
data: {train: rows.csv, target: price, drop: [sold, claims, note]}
model: {layers: [{type: regression, loss: gamma}]}
optimizer: {type: sgd}
""",
    "quantiles": """
data: {train: rows.csv, target: price, drop: [sold, claims, note]}
model: {layers: [{type: regression, loss: quantile, quantile: [0.1, 0.5, 0.9]}]}
optimizer: {type: sgd}
""",
    "words": """
data: {train: rows.csv, target: sold, drop: [claims, price], columns: {user: id, note: text}}
model: {layers: [{type: text_noise}, {type: hidden, units: 4}, {type: softmax}]}
optimizer: {type: adamw, learning_rate: 0.05}
""",
    "sparse": """
data: {train: rows.svm}
model: {layers: [{type: hidden, units: 2}, {type: softmax}]}
optimizer: {type: adamw, learning_rate: 0.05}
""",
}
OPTIONS = {"claims": ["--interval", "0.9"], "gamma": ["--interval", "0.9"]}


def write_rows(folder):
    rng, words = np.random.default_rng(0), ["good", "bad", "not", "very", "grün", "fine"]
    age, years = rng.integers(18, 80, ROWS), rng.uniform(0.1, 1, ROWS).round(2)
    columns = {
        "age": age,
        "years": years,
        "day": np.datetime64("2024-01-01") + rng.integers(300, size=ROWS),
        "user": [f"u{i % 20}" for i in range(ROWS)],
        "note": [" ".join(rng.choice(words, 5)) for _ in range(ROWS)],
        "sold": np.where(age + rng.normal(0, 10, ROWS) > 55, "yes", "no"),
        "claims": rng.poisson(years * 90 / age),
        "price": rng.gamma(4, age).round(1),
    }
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False, lineterminator="\n")
    lines = [f"{i % 2} {1 + i % 4}:1 {10 + 11 * i}:0.5\n" for i in range(ROWS)]
    (folder / "rows.svm").write_text("".join(lines))


def write_predictions(run, out, device="cpu"):
    rows = run.with_name("rows.svm" if run.name == "sparse" else "rows.csv")
    command = run / "best.h5", rows, "-o", out, "--device", device, *OPTIONS.get(run.name, ())
    assert not predict.main([*map(str, command)])


def loss_after_resuming(run, scratch):
    """Of a copy of the run, one epoch later. Its config names the rows where they once were."""
    run = shutil.copytree(run.parent, scratch / "runs") / run.name
    rows = run.with_name("rows.svm" if run.name == "sparse" else "rows.csv")
    changes = f"training.epochs={EPOCHS + 1}", f"data.train={rows}"
    command = run / "config.yaml", *changes, "--out", run, "--resume", "--device", "cpu"
    with mock.patch.object(resuming, "FREE_ON_RESUME", {*resuming.FREE_ON_RESUME, "data.train"}):
        assert not train.main([*map(str, command)])
    return float(pd.read_csv(run / "history.csv")["train_loss"].iloc[-1])


def write_run(folder, name):
    config, out = folder / f"{name}.yaml", folder / name
    config.write_text(RUNS[name])
    command = config, f"training.epochs={EPOCHS}", "--out", out, "--device", "cpu"
    assert not train.main([*map(str, command)])
    for path in [config, *out.glob("*.html"), *out.glob("*.csv"), *out.glob("*.json")]:
        path.unlink()
    write_predictions(out, out / "expected.csv")


def two_steps(trainer):
    for rows in slice(16), slice(16, 32):
        trainer.step(X[rows], CLASSES[rows])
    return {"probabilities": trainer.predict_proba(X)}


def main():
    folder = Path(__file__).with_name(f"format_{FORMAT_VERSION}") / "tables"
    with tempfile.TemporaryDirectory() as scratch:  # since a saved config has absolute paths
        write_rows(Path(scratch))
        for name in RUNS:
            write_run(Path(scratch), name)
        shutil.copytree(scratch, folder)  # which never overwrites what stands for a release
    for name in RUNS.keys() - {"blend"}:  # whose nets would begin anew
        with tempfile.TemporaryDirectory() as scratch:
            loss = loss_after_resuming(folder / name, Path(scratch))
        (folder / name / "resumed.json").write_text(json.dumps({"loss": loss}) + "\n")
    model = hn.NeuralNet([L.HiddenLayer(4, dropout=0.2), L.SoftmaxLayer(classes=range(3))])
    two_steps(trainer := hn.Trainer(model, Muon(0.05), "cpu"))
    trainer.save(folder.with_name("trainer.h5"))
    np.savez(folder.with_name("trainer.npz"), **two_steps(trainer))


if __name__ == "__main__":
    main()
