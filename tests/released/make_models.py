"""Writes a model of each layer kind, and interrupted runs: `python -m tests.released.make_models`.

Each model is there as a checkpoint and as a pickle, with what it predicts.
"""

import pickle
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import hebelnet as hn
from hebelnet import layers as L
from hebelnet.data import DataProvider, Preprocessing, hold_out
from hebelnet.model.checkpoint import FORMAT_VERSION
from hebelnet.optimizers import AdamW, Cosine, HebelSGD

X = np.sin(np.arange(48 * 6).reshape(48, 6) ** 1.5).astype(np.float32)
CLASSES, NUMBERS = X[:, :3].argmax(axis=1), np.exp(X[:, :2])
ACTIVATIONS = "linear", "relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu", "selu", "mish"
LOSSES = {
    **{name: {} for name in ("squared", "absolute", "poisson", "gaussian")},
    **{"huber": {"delta": 0.3}, "quantile": {"quantile": 0.8}},
}
OPTIONS = {"device": "cpu", "progress": False}


def models():
    bodies = {
        "hidden": [L.HiddenLayer(4, name, 0.1, l2=0.01) for name in ACTIVATIONS],
        "noise": [L.Dropout(0.2), L.GaussianNoise(0.1), L.InputScale()],
        "maxout": [L.MaxoutLayer(4, 3)],
        "parametric": [L.ParametricLayer(4, "mish")],
        "normalization": [L.BatchNorm("relu"), L.LayerNorm("tanh")],
        "residual": [L.Residual([L.HiddenLayer(6)])],
        "columns": [L.Columns([[L.HiddenLayer(3)], 0], combine="max")],
        "batch_ensemble": [L.BatchEnsemble([L.HiddenLayer(4)], 3)],
        "periodic": [L.PeriodicEmbedding(3, 2)],
        "piecewise_linear": [L.PiecewiseLinearEmbedding(3, 2)],
        "lstm": [L.LSTMLayer(3, True, "steps"), L.LSTMLayer(2)],
    }
    for name, body in bodies.items():
        yield name, hn.NeuralNet([*body, L.SoftmaxLayer()])
    for name, options in LOSSES.items():
        yield name, hn.NeuralNet([L.LinearRegressionLayer(name, **options)])
    yield "logistic", hn.NeuralNet([L.LogisticLayer(label_smoothing=0.1)])
    yield "k_of_n", hn.NeuralNet([L.KOfNLayer(2, class_weights="balanced")])
    top = L.MultitaskTopLayer([L.SoftmaxLayer(), L.LinearRegressionLayer("gaussian")], [1, 0.5])
    yield "multitask", hn.NeuralNet([top], preprocessing=Preprocessing("robust", whiten="pca"))
    yield "ensemble", hn.Ensemble(hn.NeuralNet([L.HiddenLayer(4), L.SoftmaxLayer()]), 3)


def rows(name, **options):
    special = {"logistic": X[:, :2] > 0, "multitask": {"kind": CLASSES, "size": NUMBERS[:, 0]}}
    y = NUMBERS if name in LOSSES else special.get(name, CLASSES)
    return DataProvider(X.reshape(-1, 3, 2) if name == "lstm" else X, y, 16, **options)


def answers(model, data):
    found = {"loss": model.evaluate(data)["loss"]}
    for method in "predict", "predict_proba", "predict_variance", "predict_spread":
        with suppress(hn.InputError, AttributeError):
            result = getattr(model, method)(data)
            parts = result if isinstance(result, dict) else {"": result}
            found |= {f"{method} {task}": values for task, values in parts.items()}
    return found


def run(name, out, callbacks=()):
    """Four epochs with dropout, from where the folder's last.h5 stands."""
    model = hn.NeuralNet([L.HiddenLayer(5, dropout=0.3), L.BatchNorm(), L.SoftmaxLayer()])
    model = hn.Ensemble(model, 2) if name == "ensemble" else model
    optimizer = HebelSGD(0.1, 0.5, True) if name == "nesterov" else AdamW(Cosine(0.05))
    data, held_out = rows(name, shuffle=name != "unshuffled"), DataProvider(-X, CLASSES)
    if name == "zero_weights":
        data = rows(name, weights=np.arange(len(X)) % 4)
    if name == "hold_out":
        data, held_out = hold_out(rows(name, weights=np.arange(len(X)) % 4), 0.25)
    options = {"out": out, "resume": True, "restore_best": False, "callbacks": callbacks}
    hn.train(model, data, optimizer, 4, validation=held_out, **options, **OPTIONS)
    return answers(model, rows(name) if name == "hold_out" else data)


def interrupt(epoch):
    if epoch.number == 2 and not epoch.member:
        signal.raise_signal(signal.SIGINT)


def write_interrupted(name, path):
    with tempfile.TemporaryDirectory() as out:
        with suppress(KeyboardInterrupt):
            run(name, out, [interrupt])
        shutil.copy(Path(out, "last.h5"), path)
        np.savez(path.with_suffix(".npz"), **run(name, out))


def main():
    folder = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    (folder / "models").mkdir()  # and so never overwrite what stands for a release
    for name, model in models():
        hn.train(model, rows(name), AdamW(0.05), 3, **OPTIONS)
        model.save(path := folder / "models" / f"{name}.h5")
        path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
        np.savez(path.with_suffix(".npz"), **answers(model, rows(name)))
    (folder / "interrupted").mkdir()
    for name in "shuffled", "unshuffled", "nesterov", "ensemble", "zero_weights", "hold_out":
        write_interrupted(name, folder / "interrupted" / f"{name}.h5")


if __name__ == "__main__":
    main()
