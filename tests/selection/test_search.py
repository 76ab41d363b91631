import csv
import json

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, Optimizer
from hebelnet.selection import stacks
from hebelnet.selection.space import propose
from tests.toys import assert_same_weights, blobs

pytest.importorskip("optuna")
QUICK = {"epochs": 2, "device": "cpu", "precision": "fp32", "progress": False}
DATA = DataProvider(*blobs(60), 16)
SPACE = {"rate": hn.Range(1e-3, 1.0, log=True), "units": [3, 5]}


def make(values):
    hidden = HiddenLayer(values.get("units", 4), dropout=0.1, frozen=values.get("frozen", False))
    return hn.NeuralNet([hidden, SoftmaxLayer()]), SGD(values.get("rate", 0.1))


@pytest.fixture
def stack_sizes(monkeypatch):
    sizes, real = [], stacks.train
    monkeypatch.setattr(
        stacks, "train", lambda m, *a, **k: sizes.append(len(m)) or real(m, *a, **k)
    )
    return sizes


def test_a_trial_scores_as_it_would_alone(device, stack_sizes, monkeypatch):
    fits, fit = [], Preprocessing.fit
    monkeypatch.setattr(Preprocessing, "fit", lambda *args: fits.append(fit(*args)))
    options = QUICK | {"device": device}
    result = hn.search(make, DATA, SPACE, 6, folds=2, **options)
    assert (len(stack_sizes), sum(stack_sizes)) == (2, 12)  # a stack for each shape
    assert len(fits) == 3  # the folds, and the final model
    scores = [trial.score for trial in result.trials]
    assert scores == sorted(scores)
    for trial in result.trials[::3]:
        model, optimizer = make(trial.values)
        alone = hn.cross_validate(model, DATA, optimizer, folds=2, **options)
        assert trial.scores == pytest.approx([fold["loss"] for fold in alone.scores], rel=1e-4)
    assert result.model.layers[0].units == result.best.values["units"]


def test_without_folds_the_best_trial_is_the_model():
    held = DataProvider(*blobs(30, seed=1))
    result = hn.search(make, DATA, SPACE, 4, validation=held, metric="auc", **QUICK)
    assert result.best.score == max(trial.score for trial in result.trials)
    assert result.model.evaluate(held)["auc"] == pytest.approx(result.best.score)


def test_a_trial_may_set_the_batch_size_and_the_options():
    def timed(values):
        return *make({}), values

    result = hn.search(timed, DATA, {"epochs": [1, 3], "batch_size": [4, 60]}, 9, **QUICK)
    assert len({trial.score for trial in result.trials}) == len(result.trials) == 4
    assert result.best.values == {"epochs": 3, "batch_size": 4}
    assert result.model.steps_trained == 3 * 14


def test_failed_trials_are_recorded_while_the_rest_go_on(tmp_path):
    space = {"rate": [0.1, 1e9, -1.0], "frozen": [False, True]}
    result = hn.search(make, DATA, space, folds=2, out=tmp_path, **QUICK)
    errors = {(t.values["rate"], t.state, t.error and t.error[:17]) for t in result.trials}
    assert errors == {
        (0.1, "complete", None),
        (1e9, "failed", "training diverged"),
        (-1.0, "failed", "learning_rate mus"),
    }
    with (tmp_path / "trials.csv").open(encoding="utf-8-sig") as file:
        states = [row["state"] for row in csv.DictReader(file)]
    assert states == ["complete"] * 2 + ["failed"] * 4
    assert_same_weights(hn.load(tmp_path / "best.h5"), result.model)


def test_a_key_may_have_the_name_of_a_column_of_the_table(tmp_path):
    result = hn.search(make, DATA, {"std": [0.25]}, folds=2, out=tmp_path, **QUICK)
    (row,) = csv.DictReader((tmp_path / "trials.csv").read_text().splitlines())
    assert (float(row["std"]), row["values.std"]) == (result.best.std, "0.25")


def test_numpy_s_whole_numbers_make_a_range_of_whole_numbers(tmp_path):
    space = {"units": hn.Range(*np.array([2, 3]))}
    result = hn.search(make, DATA, space, out=tmp_path, **QUICK)
    assert sorted(trial.values["units"] for trial in result.trials) == [2, 3]


def test_any_choice_can_be_recorded(tmp_path):
    space = {"weights": [{np.int64(1): np.float32(2)}], "kind": [hn.Range]}
    hn.search(make, DATA, space, out=tmp_path, **QUICK)
    (trial,) = json.loads((tmp_path / "trials.json").read_text())["trials"]
    assert trial["values"] == {"weights": {"1": 2.0}, "kind": "Range"}


def test_a_model_with_weights_is_refused_since_trials_would_not_use_them():
    model, optimizer = make({})
    model.build(DATA)
    with pytest.raises(hn.InputError, match="not built"):
        hn.search(lambda _: (model, optimizer), DATA, SPACE, 1, **QUICK)


def test_a_trial_that_breaks_its_stack_is_singled_out():
    class Brittle(SGD, name=""):
        def coefficients(self, clock):
            if self.learning_rate == 0.2:
                raise ZeroDivisionError("a bug")
            return super().coefficients(clock)

    space = {"rate": [0.1, 0.2, 0.3]}
    result = hn.search(lambda v: (make(v)[0], Brittle(v["rate"])), DATA, space, **QUICK)
    assert [trial.error for trial in result.trials] == [None, None, "ZeroDivisionError: a bug"]


def test_when_all_trials_fail_the_search_does():
    with pytest.raises(hn.RunError, match=r"all 2 trials failed.*diverged"):
        hn.search(make, DATA, {"rate": [1e9, 1e10]}, **QUICK)
    with pytest.raises(hn.InputError, match=r"all 4 trials failed.*'rmse'"):
        hn.search(make, DATA, SPACE, 100, parallel=4, metric="rmse", **QUICK)


def test_a_resumed_search_equals_an_unbroken_one(tmp_path, monkeypatch, stack_sizes):
    options = QUICK | {"parallel": 6, "resume": True, "epochs": 1}
    whole = hn.search(make, DATA, SPACE, 15, out=tmp_path / "whole", **options)
    real, trained = stacks.train, sum(stack_sizes)

    def interrupted(*args, **kwargs):
        if len(stack_sizes) == 3:
            raise KeyboardInterrupt
        return real(*args, **kwargs)

    stack_sizes.clear()
    monkeypatch.setattr(stacks, "train", interrupted)
    with pytest.raises(KeyboardInterrupt, match="trials; resume from"):
        hn.search(make, DATA, SPACE, 15, out=tmp_path / "parts", **options)
    record = json.loads((tmp_path / "parts" / "trials.json").read_text())["trials"]
    assert {trial["state"] for trial in record} == {"complete", "pending"}
    monkeypatch.setattr(stacks, "train", real)
    assert (
        hn.search(make, DATA, SPACE, 15, out=tmp_path / "parts", **options).trials == whole.trials
    )
    assert sum(stack_sizes) == trained  # none twice
    with pytest.raises(hn.InputError, match="begun with another space"):
        hn.search(make, DATA, {"units": [3]}, out=tmp_path / "parts", **options)
    with pytest.raises(hn.InputError, match="already holds a run"):
        hn.search(make, DATA, SPACE, out=tmp_path / "parts")


def test_the_sampler_learns_and_never_repeats():
    space = {"x": hn.Range(0.0, 1.0), "n": hn.Range(1, 3)}
    known = [({"x": i / 40, "n": 1 + i % 3}, abs(i / 40 - 0.8)) for i in range(40)]
    points = propose(space, known, 8, "tpe", 0)
    assert sum(abs(point["x"] - 0.8) < 0.2 for point in points) >= 6
    assert {point["n"] for point in points} <= {1, 2, 3}
    few = propose({"n": hn.Range(1, 30, log=True)}, [], 40, "tpe", 0)
    assert sorted(point["n"] for point in few) == list(range(1, 31))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: hn.Range(1, 1), "high must be above low"),
        (lambda: hn.Range(0, 1, log=True), "above 0 in a log range"),
        (lambda: hn.search(make, DATA, {"rate": 0.1}), "a list of choices"),
        (lambda: hn.search(lambda v: (*make(v), 5), DATA, SPACE, 1), "perhaps a dict"),
        (lambda: hn.search(make, DATA, SPACE, 0), "trials must be"),
        (lambda: hn.search(make, DATA, SPACE, validation=0), "given, or else folds"),
        (lambda: hn.search(make, DATA, SPACE, metric="accuracy"), "metric must be one of"),
        (lambda: hn.search(make, DATA, SPACE, epoch=3), "did you mean 'epochs'"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(hn.InputError, match=words):
        call()


def test_a_search_is_not_resumed_on_other_rows_and_tells_of_other_options(tmp_path, caplog):
    options, (x, y) = QUICK | {"out": tmp_path, "resume": True}, blobs(60)
    hn.search(make, DATA, SPACE, 2, **options)
    with pytest.raises(hn.InputError, match="begun with other rows"):
        hn.search(make, DataProvider(x[:, ::-1], y, 16), SPACE, 3, **options)
    hn.search(make, DATA, SPACE, 3, **options | {"epochs": 3})
    assert "the trials so far were trained with {'epochs': 2" in caplog.text


class Softened(Optimizer, name=""):
    def __init__(self, learning_rate, eps):
        super().__init__(learning_rate)
        self.eps = eps

    def rule(self, w, g, state, c):
        return w - c["rate"] * g / (abs(g) + self.eps), ()


def test_trials_share_a_stack_only_if_their_own_rules_agree(stack_sizes):
    def softened(values):
        return make({})[0], Softened(values["rate"], values["eps"])

    space = {"rate": [0.01, 0.02], "eps": [1e-3, 1.0]}
    result = hn.search(softened, DATA, space, 4, **QUICK)
    assert stack_sizes == [2, 2]
    assert len({trial.score for trial in result.trials}) == 4
    with pytest.raises(hn.InputError, match="one kind of optimizer"):
        hn.train([make({})[0], make({})[0]], DATA, [Softened(0.1, 1), Softened(0.1, 2)], **QUICK)
