import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError, SettingError
from hebelnet.data import DataProvider
from hebelnet.layers import (
    HiddenLayer,
    LinearRegressionLayer,
    LogisticLayer,
    MultitaskTopLayer,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD
from tests.gradients import weights_of
from tests.toys import assert_same_weights, blobs, built, fit, train

X, Y = blobs()


def head_weights(model, i):
    return {name: p.value for name, p in model.layers[-1].heads[i].parameters().items()}


def test_heads_of_mixed_kinds_learn_and_report_by_name(device, tmp_path):
    y = {"pet": np.array(["cat", "dog", "emu"])[Y], "big": X[:, 3] > 0, "age": 10 * X[:, 0]}
    top = MultitaskTopLayer([SoftmaxLayer(), LogisticLayer(), LinearRegressionLayer()], [1, 2, 0.5])
    fit([HiddenLayer(12), top], X, y, epochs=40, device=device).save(tmp_path / "model.h5")
    model = hn.load(tmp_path / "model.h5")
    scores = model.evaluate(X, dict(reversed(y.items())))
    assert scores["pet.error"] == (model.predict(X)["pet"] != y["pet"]).mean() < 0.1
    assert scores["big.error"] < 0.1
    assert scores["age.r2"] > 0.9
    total = scores["pet.loss"] + 2 * scores["big.loss"] + 0.5 * scores["age.loss"]
    assert scores["loss"] == pytest.approx(total)
    assert list(model.predict_proba(X)) == ["pet", "big"]


def test_class_weights_on_one_head_equal_row_weights_there_and_leave_the_other_alone():
    def two_heads(class_weights=None, weights=None):
        top = MultitaskTopLayer([SoftmaxLayer(class_weights=class_weights), LogisticLayer()])
        return fit([top], X, (Y, X[:, 3] > 0), weights=weights)

    weighted, by_rows = two_heads({1: 4}), two_heads(weights=np.where(Y == 1, 4, 1))
    assert_same_weights(head_weights(weighted, 0), head_weights(by_rows, 0), 1e-6)
    assert_same_weights(head_weights(weighted, 1), head_weights(two_heads(), 1))


@pytest.mark.parametrize("head", [SoftmaxLayer, LogisticLayer, LinearRegressionLayer])
def test_a_task_with_no_labels_in_a_batch_adds_no_loss_and_no_gradient(head, device):
    def step(task_weight, second):
        top = MultitaskTopLayer([SoftmaxLayer(), head()], [1, task_weight])
        model = built([HiddenLayer(5), top], X, (Y, Y % 2))
        start = weights_of(model)
        history = train(model, DataProvider(X, (Y, second)), SGD(0.5), 1, device=device)
        for name in "1.heads.1.weights", "1.heads.1.bias":
            np.testing.assert_array_equal(model.parameters()[name].value, start[name])
        return model, history["train_loss"]

    (unlabelled, loss), (switched_off, expected) = step(1, np.full(40, np.nan)), step(0, Y % 2)
    assert loss == pytest.approx(expected)
    assert_same_weights(unlabelled, switched_off, 1e-6)


def test_targets_give_a_head_several_columns():
    top = MultitaskTopLayer([LinearRegressionLayer(), SoftmaxLayer()], targets=[["b", "c"], "a"])
    predicted = fit([top], X, {"a": Y, "b": X[:, 0], "c": X[:, 1]}).predict(X)
    assert {task: p.shape for task, p in predicted.items()} == {"b+c": (40, 2), "a": (40,)}


def test_a_matrix_has_a_column_for_each_head_and_a_repeated_head_is_two():
    y = np.column_stack([Y, Y % 2 + 7])
    model = fit([MultitaskTopLayer([SoftmaxLayer()] * 2)], X, y)
    scores = model.evaluate(X, y)
    assert (scores["0.classes"], scores["1.classes"]) == ([0, 1, 2], [7, 8])


@pytest.mark.parametrize(
    ("targets", "y", "message"),
    [
        (None, {"a": Y}, "1 targets for 2 heads"),
        (["a", "b"], {"a": Y, "b": Y, "c": Y}, "no head takes the target 'c'"),
        (["a", "b"], {"a": Y}, "no target 'b'"),
        (None, {"a": Y, "b": Y}, "task 'b': a logistic layer tells two labels apart"),
    ],
)
def test_targets_that_do_not_match_the_heads(targets, y, message):
    with pytest.raises(InputError, match=message):
        fit([MultitaskTopLayer([SoftmaxLayer(), LogisticLayer()], targets=targets)], X, y)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("heads", value) for value in ([], SoftmaxLayer(), [HiddenLayer(2)])],
        *[("task_weights", value) for value in (1, [1], [1, -1], [0, 0], {0: 1, 1: 2})],
        *[("targets", value) for value in ("ab", [], ["a"], ["a", []])],
    ],
)
def test_a_bad_argument_is_named(key, value):
    with pytest.raises(SettingError, match=f"^{key} must be"):
        MultitaskTopLayer(**{"heads": [SoftmaxLayer(), LogisticLayer()], key: value})


def test_a_head_may_have_a_list_of_quantiles(device, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    y = {"amount": x[:, 0] + rng.normal(size=600), "kind": x[:, 1] > 0}
    heads = [LinearRegressionLayer("quantile", quantile=[0.1, 0.5, 0.9]), SoftmaxLayer()]
    model, data = hn.NeuralNet([MultitaskTopLayer(heads)]), DataProvider(x, y, 50)
    hn.train(model, data, SGD(0.2), 30, validation=data, device=device, progress=False)
    model.save(tmp_path / "model.h5")
    found = hn.load(tmp_path / "model.h5").predict(x)
    below = (y["amount"][:, None] < found["amount"]).mean(axis=0)
    np.testing.assert_allclose(below, [0.1, 0.5, 0.9], atol=0.05)
    assert (found["kind"] == y["kind"]).mean() > 0.95
    assert np.isfinite(float(hn.Trainer(model, SGD(0.01), device).step(x, y)))


def test_a_trainer_takes_the_caller_s_gradient_for_several_heads(device):
    heads = [SoftmaxLayer(), LinearRegressionLayer()]
    model, x = hn.NeuralNet([MultitaskTopLayer(heads)]), X[:20].astype(np.float32)
    model.build(DataProvider(x, {"action": x[:, 0] > x[:, 0].mean(), "value": x[:, 1]}))
    trainer, before = hn.Trainer(model, SGD(0.1), device, "fp32"), head_weights(model, 1)["weights"]
    df_z = np.random.default_rng(0).normal(size=trainer.outputs(x).shape)
    assert df_z.shape == (20, 3)
    expected = before - 0.1 * x.T @ df_z[:, 2:]
    trainer.step(x, gradient=df_z)
    np.testing.assert_allclose(head_weights(model, 1)["weights"], expected, atol=1e-4)


def test_a_task_with_no_known_target_has_no_loss():
    model = hn.NeuralNet([MultitaskTopLayer([SoftmaxLayer(), LinearRegressionLayer()])])
    model.build(DataProvider(X, {"kind": Y, "amount": X[:, 0]}))
    scores = model.evaluate(X, {"kind": Y, "amount": X[:, 0] * np.nan})
    assert scores["amount.loss"] is None
    assert scores["loss"] == pytest.approx(scores["kind.loss"] * model.layers[-1].task_weights[0])
