import numpy as np
import pytest
from sklearn.metrics import f1_score

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing, hold_out
from hebelnet.layers import HiddenLayer, LinearRegressionLayer, MultitaskTopLayer, SoftmaxLayer
from hebelnet.optimizers import SGD
from hebelnet.selection import prepared, stacks
from hebelnet.selection.folds import assign_folds
from tests.toys import assert_same_weights, blobs, classifier, inputs, train

QUICK = {"device": "cpu", "precision": "fp32", "progress": False}


def table():
    """One fold alone has the colour "rare", and another alone has a gap."""
    x, y = blobs(61)
    x[7, 0] = np.nan
    colours = np.resize(["red", "green"], 61).astype(object)
    colours[3] = "rare"
    return {"a": x[:, 0], "b": x[:, 1], "colour": colours}, np.array(["u", "v", "w"], object)[y]


def rows_of(x, chosen):
    return {name: values[chosen] for name, values in x.items()}


def test_each_fold_equals_a_model_trained_alone_on_the_other_rows(device):
    (x, y), options = table(), QUICK | {"device": device}
    model = classifier(3, dropout=0.2)
    result = hn.cross_validate(
        model, DataProvider(x, y, 8), SGD(0.1), 3, folds=3, validation=0.2, **options
    )
    assert not model.parameters()
    assert len({fitted.preprocessing.width for fitted in result.models}) > 1
    for fold, fitted in enumerate(result.models):
        held = result.folds == fold
        rest, validation = hold_out(DataProvider(rows_of(x, ~held), y[~held], 8), 0.2, seed=3)
        alone = classifier(3, dropout=0.2)
        history = train(alone, rest, epochs=3, validation=validation, device=device)
        assert_same_weights(fitted, alone, 1e-4)
        assert result.histories[fold].best_epoch == history.best_epoch
        scores = alone.evaluate(rows_of(x, held), y[held])
        assert result.scores[fold]["loss"] == pytest.approx(scores["loss"], rel=1e-3)
        assert (result.predictions[held] == alone.predict(rows_of(x, held))).all()
        p = alone.predict_proba(rows_of(x, held))
        np.testing.assert_allclose(result.probabilities[held], p, atol=1e-4)
    losses = [scores["loss"] for scores in result.scores]
    assert result.mean["loss"] == pytest.approx(np.mean(losses))
    assert result.std["loss"] == pytest.approx(np.std(losses, ddof=1))
    mean = np.mean([fitted.predict_proba(x) for fitted in result.models], axis=0)
    np.testing.assert_allclose(result.ensemble.predict_proba(x), mean, atol=1e-6)


def test_a_validation_table_s_target_is_found_by_its_name():
    x, y = table()
    data = DataProvider(x | {"y": y}, target="y")
    named, found = (
        hn.cross_validate(classifier(), data, SGD(0.1), 2, folds=2, validation=rows, **QUICK)
        for rows in (data, DataProvider(x | {"y": y}))
    )
    assert found.histories[0]["val_loss"] == named.histories[0]["val_loss"]


def test_it_says_that_a_model_s_own_weights_are_not_used(caplog):
    model, data = classifier(), DataProvider(*blobs())
    for built in False, True:
        hn.cross_validate(model, data, SGD(0.1), 1, folds=2, **QUICK)
        assert ("fresh weights" in caplog.text) == built
        model.build(data)


def test_folds_are_stratified_and_even():
    y = np.repeat([0, 1, 2], [50, 21, 5])
    data = DataProvider(inputs(76), y)
    folds = assign_folds(data, 5, "stratified", 0)
    counts = np.bincount(folds * 3 + y).reshape(5, 3)
    assert np.ptp(counts, axis=0).max() == np.ptp(counts.sum(axis=1)) == 1
    assert (folds != assign_folds(data, 5, "stratified", 1)).any()
    assert (np.diff(assign_folds(data, 5, "ordered", 0)) >= 0).all()


@pytest.mark.parametrize("split", ["random", "ordered"])
def test_groups_stay_whole(split):
    groups = np.random.default_rng(0).integers(12, size=200)
    folds = assign_folds(DataProvider(*blobs(200), group=groups), 4, split, 0)
    assert all(len(set(folds[groups == group])) == 1 for group in range(12))
    assert np.bincount(folds).min() >= (45 if split == "random" else 1)


def test_a_class_with_one_row_is_known_to_every_fold():
    x, y = blobs()
    y[5] = 9
    result = hn.cross_validate(classifier(), DataProvider(x, y, 8), SGD(0.1), 1, folds=2, **QUICK)
    assert [fitted.layers[-1].classes for fitted in result.models] == [[0, 1, 2, 9]] * 2
    assert result.probabilities.shape == (40, 4)


def test_an_ensemble_of_several_tasks_is_scored_as_one():
    x, y = blobs()
    y = {"kind": y, "size": 30 * x[:, 3]}
    top = MultitaskTopLayer([SoftmaxLayer(), LinearRegressionLayer()])
    model = hn.Ensemble(hn.NeuralNet([HiddenLayer(5), top]), members=2)
    result = hn.cross_validate(model, DataProvider(x, y, 8), SGD(0.1), 2, folds=2, **QUICK)
    held = result.folds == 1
    scores = result.models[1].evaluate(x[held], rows_of(y, held))
    assert result.scores[1]["size.rmse"] == pytest.approx(scores["size.rmse"], rel=1e-5)
    expected = result.models[1].predict(x[held])["size"]
    np.testing.assert_allclose(result.predictions["size"][held], expected, atol=1e-4)
    assert len(result.ensemble.members) == 4


@pytest.mark.parametrize("limit", ["host", "stack"])
def test_little_memory_changes_nothing(limit, monkeypatch):
    def run():
        model = hn.NeuralNet([SoftmaxLayer()], preprocessing=Preprocessing("standard"))
        return hn.cross_validate(model, DataProvider(*blobs(), 8), SGD(0.1), 2, folds=3, **QUICK)

    sizes, real = [], stacks.train
    monkeypatch.setattr(
        stacks, "train", lambda m, *a, **k: sizes.append(len(m)) or real(m, *a, **k)
    )
    roomy = run()
    if limit == "host":
        monkeypatch.setattr(prepared, "_size", lambda *_: 1 << 60)
    else:
        monkeypatch.setattr(stacks, "CPU_STACK_BYTES", 1)
    np.testing.assert_allclose(run().probabilities, roomy.probabilities, atol=1e-6)
    assert sizes == [3, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 1}, "folds must be"),
        ({"folds": 41}, "40 rows are too few"),
        ({"validation": 1.5}, "a fraction below 1"),
        ({"split": "shuffled"}, "split must be one of"),
        ({"out": "run"}, "left out for folds"),
        ({"patiense": 3}, "did you mean 'patience'"),
        ({"validation": 0, "patience": 3}, "when there is no validation"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(hn.InputError, match=words):
        hn.cross_validate(classifier(), DataProvider(*blobs()), SGD(0.1), **QUICK | options)


def test_a_fold_that_diverges_is_named():
    x = inputs()
    model = hn.NeuralNet([LinearRegressionLayer()])
    with pytest.raises(hn.DivergedError, match="in fold 0: training diverged"):
        hn.cross_validate(model, DataProvider(x, x[:, 0], 4), SGD(1e6), folds=2, **QUICK)


def test_the_ensemble_s_threshold_is_tuned_on_all_out_of_fold_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y, model = x[:, 0] + rng.normal(size=400) > 1, hn.NeuralNet([SoftmaxLayer(threshold="f1")])
    result = hn.cross_validate(model, DataProvider(x, y, 40), SGD(0.3), 3, **QUICK)
    p = result.probabilities[:, 1]
    best = max(f1_score(y, p >= cutoff) for cutoff in p)
    assert f1_score(y, p > result.ensemble.layers[-1].cutoff) == pytest.approx(best)
    assert len({model.layers[-1].cutoff for model in result.models}) == 5


def test_rows_of_weight_0_stay_in_their_groups_fold():
    x, y = blobs(60)
    groups, weights = np.arange(60) % 12, (np.arange(60) % 5 > 0) & (np.arange(60) % 12 > 0)
    folds = assign_folds(DataProvider(x, y, weights=weights, group=groups), 3, "random", 0)
    assert len(set(zip(groups, folds, strict=True))) == 12
    rest = DataProvider(x[weights], y[weights], group=groups[weights])
    assert (folds[weights] == assign_folds(rest, 3, "random", 0)).all()
