"""A blend answers every call that a single net does."""

import pickle

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import HiddenLayer, LinearRegressionLayer, LogisticLayer, SoftmaxLayer
from hebelnet.model.blend import Blend
from hebelnet.model.predictions import prediction_blocks
from hebelnet.optimizers import SGD
from tests.toys import assert_same_weights, blobs, train

WEIGHTS = 0.7, 0.2, 0.1
X, Y = blobs(60)
HEADS = {
    "softmax": (SoftmaxLayer, Y),
    "logistic": (LogisticLayer, Y > 0),
    "squared": (LinearRegressionLayer, X[:, 0] * 50),
    "poisson": (lambda: LinearRegressionLayer("poisson"), Y),
    "gaussian": (lambda: LinearRegressionLayer("gaussian"), X[:, 0] * 50),
}


def blend(kind="softmax", precision="fp32"):
    head, y = HEADS[kind]
    members = []
    for i in range(3):
        scaling = Preprocessing("standard")
        members.append(hn.NeuralNet([HiddenLayer(3 + i, "tanh"), head()], i, preprocessing=scaling))
        train(members[-1], DataProvider(X[10 * i :], y[10 * i :]), precision=precision)
    return Blend(members, WEIGHTS), y


def answer(model, x=X):
    return model.predict_proba(x) if model.head.class_labels() else model.predict(x)


@pytest.mark.parametrize("kind", HEADS)
def test_it_is_the_weighted_mean_also_when_saved_or_exported(kind, tmp_path):
    model, _ = blend(kind)
    expected = np.average([answer(member) for member in model.members], 0, WEIGHTS)
    model.save(tmp_path / "m.h5")
    for other in model, hn.load(tmp_path / "m.h5"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(answer(other), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(model.predictor("cpu").predict(X), model.predict(X))

    runtime = pytest.importorskip("onnxruntime")
    from hebelnet.export import write_onnx

    takes, gives = write_onnx(tmp_path / "m.onnx", model)
    feed = {name: X.astype(dtype) for name, (dtype, _) in takes.items()}
    found = dict(
        zip(gives, runtime.InferenceSession(tmp_path / "m.onnx").run(None, feed), strict=True)
    )
    np.testing.assert_allclose(
        found.get("probabilities", found["prediction"]), expected, 1e-4, 1e-4
    )
    if kind == "gaussian":
        np.testing.assert_allclose(found["variance"], model.predict_variance(X), 1e-4)


@pytest.mark.parametrize("kind", HEADS)
def test_input_gradients_are_those_of_the_whole(kind):
    model, y = blend(kind, "fp64")
    step = np.eye(4)[1] * 1e-3
    above, below = (model.evaluate(X[:1] + s, y[:1])["loss"] for s in (step, -step))
    assert model.input_gradients(X[:1], y[:1])[0, 1] == pytest.approx((above - below) / 2e-3, 2e-3)


def test_layers_parameters_and_activations_are_the_first_members():
    model, y = blend()
    first = model.members[0]
    assert first.parameters().items() < model.parameters().items()
    assert hn.check_gradients(model, X, y).keys() == model.parameters().keys()
    np.testing.assert_array_equal(model.activations(X, 0), first.activations(X, 0))
    whole, own = (next(prediction_blocks(m, DataProvider(X), [], 0, "cpu")) for m in (model, first))
    assert whole.keys() == own.keys()


def test_a_blend_counts_as_one_member_of_an_ensemble():
    (model, _), other = blend(), blend()[0].members[2]
    expected = (answer(model) + answer(other)) / 2
    np.testing.assert_allclose(answer(hn.Ensemble([model, other])), expected, 1e-5)
    np.testing.assert_allclose(answer(hn.Ensemble(model, 2)), answer(model), 1e-5)


def test_it_trains_on_with_or_without_a_folder(tmp_path):
    (plain, y), (kept, _), (resumed, _) = blend(), blend(), blend()
    data, before = DataProvider(X, y, 16), plain.evaluate(X, y)["loss"]
    train(plain, data, SGD(0.1), 4)
    assert plain.evaluate(X, y)["loss"] < before
    train(kept, data, SGD(0.1), 2, out=tmp_path)
    train(resumed, data, SGD(0.1), 4, out=tmp_path, resume=True)
    assert_same_weights(plain, hn.load(tmp_path / "best.h5"))


def test_a_trainer_steps_each_member_and_goes_on_from_its_file(tmp_path):
    (model, y), (alone, _) = blend(), blend()
    trainer, others = (
        hn.Trainer(model, SGD(0.1, momentum=0.9), "cpu"),
        [hn.Trainer(m, SGD(0.1, momentum=0.9), "cpu") for m in alone.members],
    )
    losses = [float(each.step(X, y)) for each in others]
    assert float(trainer.step(X, y)) == pytest.approx(np.average(losses, weights=WEIGHTS))
    trainer.save(tmp_path / "t.h5")
    for each in (trainer := hn.Trainer.load(tmp_path / "t.h5", "cpu")), *others:
        each.step(X, y)
    np.testing.assert_array_equal(trainer.predict_proba(X), alone.predict_proba(X))


def test_it_trains_in_a_list_has_its_rates_calibrated_and_freezes_as_one():
    (one, y), (other, _), seen = blend(), blend(), set()
    data, before = DataProvider(X, y), [m.activations(X, 0) for m in one.members]
    one.layers[0].frozen = True
    histories = train([one, other], data, callbacks=[lambda epoch: seen.add(epoch.member)])
    assert ([len(history.members) for history in histories], seen) == ([3, 3], {0, 1})
    for member, features in zip(one.members, before, strict=True):
        np.testing.assert_array_equal(member.activations(X, 0), features)
    assert hn.calibrate_rates(other, data).keys() == other.parameters().keys()


def test_it_trains_on_streamed_rows(device):
    (model, y), (other, _) = blend(), blend()
    train(model, DataProvider(X, y, 16, shuffle=False, stream=True), device=device)
    train(other, DataProvider(X, y, 16, shuffle=False), device=device)
    assert_same_weights(model, other, 1e-5)


def test_what_is_set_on_it_reaches_every_member():
    model, _ = blend()
    model.seed, model.steps_trained = 7, 0
    assert [(member.seed, member.steps_trained) for member in model.members] == [
        (7, 0),
        (8, 0),
        (9, 0),
    ]
    assert (model.seed, model.steps_trained) == (7, 0)
