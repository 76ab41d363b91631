"""Files that releases wrote. The make_*.py scripts made them, and they must never change."""

import csv
import functools
import json
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import hebelnet as hn
from hebelnet.cli import predict, train
from hebelnet.model.checkpoint import FORMAT_VERSION
from hebelnet.optimizers import SGD
from tests.released import make_models, make_runs
from tests.toys import assert_same_weights

HERE = Path(__file__).parent
FOLDERS = [HERE / f"format_{n + 1}" for n in range(FORMAT_VERSION)]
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


def stored(pattern):
    paths = sorted(path for folder in FOLDERS for path in folder.glob(pattern))
    assert paths
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: "-".join(path.parts[len(HERE.parts) :])
    )


def assert_answers(found, path):
    with np.load(path.with_suffix(".npz")) as expected:
        assert found.keys() == expected.keys()
        for name, values in found.items():
            np.testing.assert_allclose(values, expected[name], 1e-4, 1e-5, err_msg=name)


@stored("models/*.h5")
def test_each_kind_of_layer_predicts_as_it_did(path):
    assert_answers(make_models.answers(hn.load(path), make_models.rows(path.stem)), path)


@stored("models/*.pickle")
def test_a_pickled_model_predicts_as_it_did_and_is_whole(path, tmp_path):
    model, rows = pickle.loads(path.read_bytes()), make_models.rows(path.stem)
    assert_answers(make_models.answers(model, rows), path)
    model.save(tmp_path / "model.h5")
    assert_answers(make_models.answers(hn.load(tmp_path / "model.h5"), rows), path)
    other = hn.load(path.with_suffix(".h5"))
    for own in model, other:
        hn.train(own, rows, SGD(0.1), 1, **make_models.OPTIONS)
    assert_same_weights(model, other)


@stored("interrupted/*.h5")
def test_an_interrupted_run_ends_as_it_would_have(path, tmp_path):
    shutil.copy(path, tmp_path / "last.h5")
    assert_answers(make_models.run(path.stem, tmp_path), path)


@stored("interrupted/zero_weights.h5")
def test_a_run_keeps_its_split_when_it_is_interrupted_again(path, tmp_path):
    shutil.copy(path, tmp_path / "last.h5")
    with pytest.raises(KeyboardInterrupt):
        make_models.run(path.stem, tmp_path, [lambda _: signal.raise_signal(signal.SIGTERM)])
    assert_answers(make_models.run(path.stem, tmp_path), path)


@stored("tables/*/expected.csv")
def test_a_run_on_a_table_predicts_as_it_did(path, device, tmp_path):
    make_runs.write_predictions(path.parent, out := tmp_path / "predictions.csv", device)
    assert cells(out) == cells(path, functools.partial(pytest.approx, rel=1e-4, abs=1e-5))


@stored("tables/*/resumed.json")
def test_a_run_on_a_table_goes_on_as_it_would_have(path, tmp_path):
    loss = make_runs.loss_after_resuming(path.parent, tmp_path)
    assert loss == pytest.approx(json.loads(path.read_text())["loss"], rel=1e-4)


@stored("trainer.h5")
def test_a_trainer_goes_on_as_it_would_have(path):
    assert_answers(make_runs.two_steps(hn.Trainer.load(path, "cpu")), path)


@stored("estimators/*.pickle")
@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_a_pickled_estimator_predicts_and_goes_on_as_it_did(path):
    pytest.importorskip("sklearn")
    from tests.released.make_estimators import answers, inputs, targets

    kind, form, history = path.stem.split("-")
    x, loaded = inputs(form), pickle.loads(path.read_bytes())
    for estimator in pickle.loads(pickle.dumps(loaded)), loaded:
        found = {"stored": answers(estimator, x)}
        found["continued"] = answers(estimator.partial_fit(x, targets(kind)), x)
        # The first release's partial_fit undid much of what fit had done.
        if history != "partial" and path.is_relative_to(FOLDERS[0]):
            with np.load(path.with_suffix(".npz")) as released:
                moved = abs(found["continued"] - found["stored"]).max()
                assert 0 < moved < abs(released["continued"] - released["stored"]).max()
                found["continued"] = released["continued"]
        assert_answers(found, path)


def test_the_first_releases_pickled_folds_predict_also_from_sparse_rows():
    result = pickle.loads((HERE / "format_1/folds.pickle").read_bytes())
    with np.load(HERE / "format_1/folds.npz") as stored:
        assert result.probabilities == pytest.approx(stored["out_of_fold"], abs=1e-5)
        found = result.ensemble.predict_proba(csr_array(stored["x"]))
        assert found == pytest.approx(stored["ensemble"], abs=1e-5)
