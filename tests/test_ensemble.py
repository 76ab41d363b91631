import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import (
    HiddenLayer,
    LinearRegressionLayer,
    LogisticLayer,
    MultitaskTopLayer,
    SoftmaxLayer,
)
from hebelnet.optimizers import SGD, AdamW
from tests.toys import assert_same_weights, blobs, classifier, inputs, train


def table(rows=60, colours=("red", "green", "blue")):
    x, y = blobs(rows)
    return {"a": x[:, 0], "b": x[:, 1], "colour": np.resize(colours, rows)}, y


def on_halves(head, x, y):
    """Members with different scaling, different units and different widths."""
    members = []
    for seed, rows in enumerate([slice(0, 25), slice(15, 40)]):
        layers = [HiddenLayer(4 + seed), head()]
        members.append(hn.NeuralNet(layers, seed, preprocessing=Preprocessing("standard")))
        own = {k: v[rows] for k, v in y.items()} if isinstance(y, dict) else y[rows]
        train(members[-1], DataProvider(x[rows], own, 8), SGD(0.02))
    return hn.Ensemble(members)


def test_each_member_equals_the_model_trained_alone(device):
    data, held = DataProvider(*table(), 16), DataProvider(*table(30))
    ensemble = hn.Ensemble(classifier(5, dropout=0.2), members=3)
    history = train(ensemble, data, epochs=3, validation=held, device=device)
    for i, member in enumerate(ensemble.members):
        alone = classifier(5 + i, dropout=0.2)
        own = train(alone, data, epochs=3, validation=held, device=device)
        assert_same_weights(member, alone, 1e-4)
        assert history.members[i]["val_loss"] == pytest.approx(own["val_loss"], rel=1e-4)
    means = np.mean([own["val_loss"] for own in history.members], axis=0)
    assert history["val_loss"] == pytest.approx(means)


def test_preprocessing_is_fitted_once(monkeypatch):
    fits, fit = [], Preprocessing.fit
    monkeypatch.setattr(Preprocessing, "fit", lambda *args: fits.append(fit(*args)))
    hn.Ensemble(classifier(), members=4).build(DataProvider(*table()))
    assert len(fits) == 1


@pytest.mark.parametrize(("head", "classes"), [(SoftmaxLayer, 3), (LogisticLayer, 2)])
def test_probabilities_are_the_members_mean(head, classes, device):
    x, y = blobs(classes=classes)
    ensemble = on_halves(head, x, y)
    each = np.array([member.predict_proba(x) for member in ensemble.members])
    p = each.mean(axis=0)
    np.testing.assert_allclose(ensemble.predict_proba(x, device=device), p, atol=1e-5)
    np.testing.assert_allclose(ensemble.predict_spread(x, device=device), each.std(0), atol=1e-5)
    assert (ensemble.predict(x) == p.argmax(axis=1)).all()
    scores = ensemble.evaluate(x, y, device=device)
    assert scores["loss"] == pytest.approx(-np.log(p[np.arange(len(y)), y]).mean(), rel=1e-4)
    assert scores["error"] == pytest.approx((p.argmax(axis=1) != y).mean())


@pytest.mark.parametrize("loss", ["squared", "poisson", "gaussian"])
def test_numbers_are_the_members_mean_in_the_users_units(loss):
    x = inputs()
    y = 1000 * np.exp(x[:, :2] / 2)
    ensemble = on_halves(lambda: LinearRegressionLayer(loss), x, y)
    each = np.array([member.predict(x) for member in ensemble.members])
    np.testing.assert_allclose(ensemble.predict(x), each.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(ensemble.predict_spread(x), each.std(axis=0), rtol=1e-5)
    rmse = np.sqrt(((each.mean(axis=0) - y) ** 2).mean())
    assert ensemble.evaluate(x, y)["rmse"] == pytest.approx(rmse, rel=1e-5)
    if loss == "gaussian":
        own = np.mean([member.predict_variance(x) for member in ensemble.members], axis=0)
        np.testing.assert_allclose(ensemble.predict_variance(x), own + each.var(0), rtol=1e-5)


def test_each_task_is_pooled_on_its_own():
    x, y = blobs()
    heads = lambda: MultitaskTopLayer([SoftmaxLayer(), LinearRegressionLayer()])  # noqa: E731
    ensemble = on_halves(heads, x, {"kind": y, "size": 50 * x[:, 3]})
    sizes = [member.predict(x)["size"] for member in ensemble.members]
    chances = [member.predict_proba(x)["kind"] for member in ensemble.members]
    np.testing.assert_allclose(ensemble.predict(x)["size"], np.mean(sizes, axis=0), atol=1e-4)
    np.testing.assert_allclose(ensemble.predict_proba(x)["kind"], np.mean(chances, 0), atol=1e-6)
    np.testing.assert_allclose(ensemble.predict_spread(x)["size"], np.std(sizes, 0), atol=1e-4)


def test_a_sure_mistake_has_a_finite_loss():
    x, y = blobs()
    ensemble = on_halves(SoftmaxLayer, x, y)
    for member in ensemble.members:
        member.parameters()["1.bias"].value[0] = 5000
    assert 1000 < ensemble.evaluate(x, y)["loss"] < 5000


def test_members_whose_inputs_differ_train_and_load(tmp_path, device):
    data = [DataProvider(*table(colours=own), 16) for own in (["red", "x"], ["red", "y", "z"])]
    data.append(data[0])
    seen = []
    ensemble = hn.Ensemble(classifier(dropout=0.1), members=3)
    train(ensemble, data, epochs=1, device=device, callbacks=[lambda e: seen.append(e.member)])
    assert sorted(seen) == [0, 1, 2]
    assert [member.preprocessing.width for member in ensemble.members] == [4, 5, 4]
    for seed, member in enumerate(ensemble.members):
        train(alone := classifier(seed, dropout=0.1), data[seed], epochs=1, device=device)
        assert_same_weights(member, alone, 1e-4)
    ensemble.metadata["note"] = "kept"
    ensemble.save(tmp_path / "e.h5")
    loaded, (x, _) = hn.load(tmp_path / "e.h5"), table()
    assert isinstance(loaded, hn.Ensemble)
    assert loaded.metadata == {"note": "kept"}
    expected = np.mean([member.predict_proba(x) for member in ensemble.members], axis=0)
    np.testing.assert_allclose(loaded.predict_proba(x), expected, atol=1e-6)


def test_members_that_embed_different_categories_share_a_stack(device, tmp_path):
    data = [DataProvider(*table(colours=[f"c{i}" for i in range(n)]), 16) for n in (14, 20, 17)]
    ensemble = hn.Ensemble(classifier(dropout=0.1), members=3)
    options = {"optimizer": AdamW(0.01, clip_norm=0.5), "device": device}
    train(ensemble, data, validation=data, out=tmp_path, **options)  # out takes just one stack
    for seed, member in enumerate(hn.load(tmp_path / "best.h5").members):
        train(alone := classifier(seed, dropout=0.1), data[seed], validation=data[seed], **options)
        assert_same_weights(member, alone, 1e-4)


def test_a_resumed_ensemble_equals_an_unbroken_one(tmp_path, device):
    data, held = DataProvider(*blobs(), 8), DataProvider(*blobs(20, seed=1))

    def run(name, epochs):
        model = hn.Ensemble(classifier(dropout=0.2), members=3)
        options = {"out": tmp_path / name, "resume": True, "save_every": 2, "device": device}
        return model, train(model, data, AdamW(0.3), epochs, validation=held, **options)

    whole, history = run("whole", 6)
    run("parts", 3)
    parts, resumed = run("parts", 6)
    assert_same_weights(whole, parts)
    assert_same_weights(whole, hn.load(tmp_path / "parts" / "best.h5"))
    assert history.rows == resumed.rows
    assert len(hn.load(tmp_path / "parts" / "epoch-4.h5").members) == 3
    with pytest.raises(hn.InputError, match="another number of members"):
        train(classifier(dropout=0.2), data, AdamW(0.3), out=tmp_path / "parts", resume=True)


def test_one_member_that_diverges_fails_the_run():
    x = inputs()
    ensemble = hn.Ensemble(hn.NeuralNet([LinearRegressionLayer()]), members=2)
    with pytest.raises(hn.DivergedError, match="member 1"):
        train(ensemble, DataProvider(x, x[:, 0], 4), [SGD(0.01), SGD(1e6)])


def test_refusals():
    x, y = blobs()
    a, b = classifier(), classifier()
    a.build(DataProvider(x, y))
    b.build(DataProvider(x, y + 1))
    for call, words in [
        (lambda: hn.Ensemble([a, b]), "member 1 differs"),
        (lambda: hn.Ensemble([]), "a NeuralNet or a list"),
        (lambda: hn.Ensemble(a, members=0), "members must be"),
        (lambda: hn.Ensemble([a], members=2), "left out for a list"),
        (lambda: hn.Ensemble(a).predict(x), "train it first"),
        (lambda: hn.Ensemble([a]).activations(x, 0), "ask one of its members"),
        (lambda: train([hn.Ensemble([a])], DataProvider(x, y)), "train it alone"),
    ]:
        with pytest.raises(hn.InputError, match=words):
            call()


def test_a_members_setting_cannot_be_set_on_the_ensemble():
    with pytest.raises(AttributeError, match="set it on its members"):
        hn.Ensemble(classifier(), 2).preprocessing = Preprocessing("standard")


def test_copies_of_a_trained_model_start_from_its_weights():
    (x, y), model = blobs(), classifier(dropout=0.2)
    train(model, DataProvider(x, y, 8))
    ensemble = hn.Ensemble(model, members=2)
    np.testing.assert_allclose(ensemble.predict_proba(x), model.predict_proba(x), 1e-6)
    before = model.predict_proba(x)
    train(ensemble, DataProvider(x, y, 8))
    assert ensemble.predict_spread(x).min() > 0
    assert (model.predict_proba(x) == before).all()


def test_members_with_different_thresholds_draw_a_warning(caplog):
    def joined(*thresholds):
        return hn.Ensemble([hn.NeuralNet([SoftmaxLayer(threshold=t)]) for t in thresholds])

    joined(0.1, 0.1)
    assert not caplog.text
    joined(0.1, 0.9)
    assert "thresholds differ" in caplog.text
