"""A loop of one's own, on either device."""

import copy
import pickle
import threading

import numpy as np
import pandas as pd
import pytest

import hebelnet as hn
from hebelnet import layers as L
from hebelnet.backends.arrays import as_host_array
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.optimizers import SGD, AdamW, Cosine, Exponential, HebelSGD, Linear
from tests.gradients import weights_of
from tests.layers.test_own_layer import Scale
from tests.toys import assert_same_weights, blobs, classifier

X, Y = blobs(50)
X = X.astype(np.float32)
NETS = {
    "relu": lambda: [L.HiddenLayer(9, dropout=0.3, l2=0.1, max_norm=1), L.SoftmaxLayer()],
    "schedule": lambda: [L.Dropout(Linear(0.5, 0)), L.MaxoutLayer(5), L.SoftmaxLayer()],
    "statistics": lambda: [L.HiddenLayer(5, "tanh"), L.BatchNorm("relu", 0.2), L.SoftmaxLayer()],
    "embedding": lambda: [L.PeriodicEmbedding(3), L.LayerNorm(), L.LinearRegressionLayer()],
    "array code": lambda: [Scale(), L.HiddenLayer(5), L.KOfNLayer(2)],
}


@pytest.fixture(
    params=["cpu", *(pytest.param(n, marks=pytest.mark.gpu) for n in ("numpy", "cupy", "torch"))]
)
def place(request):
    """A device, and what puts the caller's arrays where they are to come from."""
    if request.param in ("cpu", "numpy"):
        return "cpu" if request.param == "cpu" else "cuda", np.asarray
    library = pytest.importorskip(request.param)
    if request.param == "torch":
        return "cuda", lambda x: library.as_tensor(np.array(x), device="cuda")
    return "cuda", library.asarray


def trainer_for(layers, device, optimizer=None, y=Y, **options):
    model = hn.NeuralNet(layers)
    model.build(DataProvider(X, y))
    return hn.Trainer(model, optimizer or AdamW(0.05, eps=1e-4), device, "fp32", **options)


def batches(put=np.asarray, size=16, weights=None):
    for start in range(0, len(X), size):
        parts = (X, Y) if weights is None else (X, Y, weights)
        yield [put(part[start : start + size]) for part in parts]


@pytest.mark.parametrize("net", NETS)
def test_steps_give_the_weights_that_train_gives(net, place):
    (device, put), weights = place, np.linspace(0, 2, 50)
    optimizer = AdamW(Cosine(0.05, 0.2), eps=1e-4, clip_norm=1)
    trainer = trainer_for(NETS[net](), device, optimizer, steps=12)
    other = copy.deepcopy(trainer.model)
    data = DataProvider(X, Y, 16, weights=weights, shuffle=False)
    history = hn.train(other, data, optimizer, 3, device=device, precision="fp32", progress=False)
    losses = [trainer.step(*batch) for _ in range(3) for batch in batches(put, weights=weights)]
    assert_same_weights(trainer.model, other, 0 if device == "cpu" else 1e-4)
    masses = np.add.reduceat(weights, range(0, 50, 16))
    assert np.average(losses[-4:], weights=masses) == pytest.approx(history["train_loss"][-1], 1e-4)
    assert trainer.model.steps_trained == other.steps_trained == 12


@pytest.mark.parametrize("optimizer", [SGD(0.1, 0.9), HebelSGD(0.1, 0.5, True)], ids=repr)
def test_an_ensemble_steps_as_it_trains(optimizer, device):
    model, other = (hn.Ensemble(classifier(dropout=0.2), 3) for _ in range(2))
    trainer, data = (
        hn.Trainer(model, optimizer, device, "fp32"),
        DataProvider(X, Y, 16, shuffle=False),
    )
    hn.train(other, data, optimizer, 1, device=device, precision="fp32", progress=False)
    for batch in batches():
        trainer.step(*batch)
    assert_same_weights(model, other, 0 if device == "cpu" else 1e-5)
    np.testing.assert_allclose(trainer.predict_proba(X), other.predict_proba(X), atol=1e-5)
    with pytest.raises(hn.InputError, match="single model"):
        trainer.outputs(X)


@pytest.mark.parametrize("optimizer", [AdamW(Cosine(0.05)), HebelSGD(0.1, 0.5, True)], ids=repr)
def test_saving_and_loading_halfway_changes_no_bit(optimizer, place, tmp_path):
    (device, put), sizes = place, [20, 7, 50, 33, 3, 20]
    trainer = trainer_for(NETS["statistics"](), device, copy.deepcopy(optimizer), steps=6)
    for i, size in enumerate(sizes):
        if i == 2:
            trainer.optimizer.weight_decay = 0.5
        if i == 3:
            trainer.save(tmp_path / "state.h5")
            assert_same_weights(hn.load(tmp_path / "state.h5"), trainer.model)
        trainer.step(put(X[:size]), put(Y[:size]))
    loaded = hn.Trainer.load(tmp_path / "state.h5", device)
    for size in sizes[3:]:
        loaded.step(put(X[:size]), put(Y[:size]))
    assert_same_weights(loaded.model, trainer.model)
    assert loaded.model.steps_trained == 6


def test_a_model_s_checkpoint_is_no_trainer(tmp_path):
    trainer_for(NETS["relu"](), "cpu").model.save(tmp_path / "model.h5")
    with pytest.raises(hn.InputError, match="no Trainer"):
        hn.Trainer.load(tmp_path / "model.h5")


@pytest.mark.parametrize("net", ["relu", "statistics"])
def test_three_ways_to_take_a_step_agree(net, place):
    device, put = place
    plain, by_hand, in_parts = (trainer_for(NETS[net](), device) for _ in range(3))
    for x, y in batches():
        plain.step(put(x), put(y))
        z = as_host_array(by_hand.outputs(put(x)))
        p = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)
        df_z = (p - np.eye(3)[y]) / len(x)
        loss = by_hand.step(put(x), gradient=put(df_z))
        assert float(loss) == pytest.approx((z * df_z).sum(), abs=1e-5)
        gradients = in_parts.gradients(put(x), put(y))
        assert {type(g) for g in gradients.values()} == {type(put(x))}
        in_parts.outputs(put(-x))
        in_parts.apply(gradients)
    assert_same_weights(by_hand.model, plain.model, 1e-4)
    assert_same_weights(in_parts.model, plain.model, 1e-4)


def test_gradients_are_those_of_the_loss_and_change_nothing(device):
    trainer = trainer_for([L.BatchNorm(frozen=True), L.SoftmaxLayer(l2=1)], device)
    before, z = weights_of(trainer.model), trainer.outputs(X)
    found = trainer.gradients(X, Y)
    df_z = (trainer.predict_proba(X) - np.eye(3)[Y]) / len(X)
    assert list(found) == ["1.weights", "1.bias"]
    np.testing.assert_allclose(
        found["1.weights"], trainer.model.activations(X, 0).T @ df_z, atol=1e-6
    )
    np.testing.assert_allclose(
        trainer.gradients(X, gradient=df_z)["1.bias"], found["1.bias"], atol=1e-6
    )
    np.testing.assert_allclose(z, trainer.model.activations(X, 1), atol=1e-5)
    assert_same_weights(trainer.model, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.bias": None}, "no gradient for '1.bias'"),
        ({"2.bias": np.zeros(3)}, "'2.bias' is not among"),
        ({"1.bias": np.zeros(4)}, r"shape \(4,\)"),
        ({"1.bias": np.full(3, np.nan)}, "finite"),
    ],
)
def test_apply_refuses_what_does_not_fit(change, message):
    trainer = trainer_for(NETS["relu"](), "cpu")
    gradients = {name: g for name, g in (trainer.gradients(X, Y) | change).items() if g is not None}
    with pytest.raises(hn.InputError, match=message):
        trainer.apply(gradients)


def spoilt(values, value):
    values = np.array(values, np.result_type(values, value))
    values[3] = value
    return values


BAD = {
    "narrow": ({"x": X[:, :3]}, "3 columns"),
    "short": ({"y": Y[:9]}, "50 rows"),
    "empty": ({"x": X[:0], "y": Y[:0]}, "no rows"),
    "unknown label": ({"y": spoilt(Y, 7)}, "label 7,"),
    "nan": ({"x": spoilt(X, np.nan)}, "finite"),
    "inf": ({"x": spoilt(X, np.inf)}, "finite"),
    "weight": ({"weights": spoilt(np.ones(50), -1)}, "0 or more"),
    "no targets": ({"y": None}, "no targets"),
    "gradient": ({"y": None, "gradient": spoilt(np.ones((50, 3)), np.nan)}, "finite"),
    "gradient's width": ({"y": None, "gradient": np.ones((50, 2))}, "2 columns"),
    "gradient and y": ({"gradient": np.ones((50, 3))}, "left out"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_batch_is_an_error_and_leaves_no_trace(fault, place):
    (device, put), (change, message) = place, BAD[fault]
    trainer, spared = (trainer_for(NETS["statistics"](), device) for _ in range(2))
    bad = {key: put(x) for key, x in ({"x": X, "y": Y} | change).items() if x is not None}
    for each in trainer, spared:
        each.step(put(X), put(Y))
    with pytest.raises(hn.InputError, match=message):
        float(trainer.step(**bad))
    assert float(trainer.step(put(X), put(Y))) == float(spared.step(put(X), put(Y)))
    assert_same_weights(trainer.model, spared.model)
    assert trainer.model.steps_trained == 2


@pytest.mark.gpu
def test_a_later_loss_tells_of_a_skipped_batch(caplog):
    import cupy

    trainer = trainer_for(NETS["relu"](), "cuda")
    x, y = cupy.asarray(X), cupy.asarray(Y)
    first = trainer.step(x, y)
    trainer.step(x * np.nan, y)
    last = [trainer.step(x, y) for _ in range(600)][-1]
    assert float(first) > 0
    assert np.isfinite(trainer.model.predict_proba(X)).all()
    assert "1 step skipped" in caplog.text
    with pytest.raises(hn.InputError, match="x must be finite"):
        float(last)
    assert float(last) < float(first)


@pytest.mark.parametrize(("rate", "size"), [(1e30, 1), (1e38, 1e3), (0.1, 1e30)])
def test_weights_stay_finite_when_training_blows_up(rate, size, place):
    device, put = place
    layers = [L.HiddenLayer(8), L.Residual([L.BatchNorm()]), L.LinearRegressionLayer()]
    trainer = trainer_for(layers, device, SGD(rate))
    with pytest.raises(hn.DivergedError, match="learning_rate"):
        [float(trainer.step(put(X * size), put(Y))) for _ in range(9)]
    assert all(np.isfinite(w).all() for w in weights_of(trainer.model).values())


def test_batches_of_any_size_share_a_few_programs(place):
    (device, put), (x, y) = place, blobs(300)
    trainer = trainer_for([L.HiddenLayer(5), L.SoftmaxLayer()], device, SGD(0.0))
    for size in [40, *range(1, 300, 7)]:
        loss = trainer.step(put(x[:size]), put(y[:size]))
        assert float(loss) == pytest.approx(
            trainer.model.evaluate(x[:size], y[:size])["loss"], 1e-4
        )
    assert len(trainer._learner.programs.programs) == 5


def test_the_model_always_has_the_present_weights(place, tmp_path):
    device, put = place
    trainer = trainer_for(NETS["relu"](), device, HebelSGD(0.1, 0.5, True))
    model, weights = trainer.model, trainer.model.parameters()["0.weights"]
    uses = [
        lambda: model,
        lambda: copy.deepcopy(model),
        lambda: pickle.loads(pickle.dumps(model)),
        lambda: model.save(tmp_path / "m.h5") or hn.load(tmp_path / "m.h5"),
        lambda: model.predictor("cpu"),
    ]
    for use in uses:
        before = weights.value
        trainer.step(put(X), put(Y))
        answer = trainer.predict_proba(put(X))
        assert type(answer) is type(put(X))
        np.testing.assert_allclose(use().predict_proba(X), as_host_array(answer), atol=1e-5)
        assert (as_host_array(trainer.predict(put(X))) == model.predict(X)).all()
        assert (weights.value != before).any()


def test_edits_between_steps_take_effect(device):
    trainer = trainer_for([L.HiddenLayer(5), L.SoftmaxLayer()], device, SGD(0.1, 0.5))
    parameters = trainer.model.parameters()
    trainer.step(X, Y)
    parameters["1.weights"].value[...] = 0
    parameters["1.bias"].value = np.zeros(3)
    assert float(trainer.step(X, Y)) == pytest.approx(np.log(3))
    parameters["0.weights"].frozen = True
    before = weights_of(trainer.model)
    trainer.step(X, Y)
    moved = [name for name, w in weights_of(trainer.model).items() if (w != before[name]).any()]
    assert moved == ["0.bias", "1.weights", "1.bias"]
    trainer.step(X, Y)
    trainer.optimizer.learning_rate, before = 0.0, weights_of(trainer.model)
    trainer.step(X, Y)
    assert_same_weights(trainer.model, before)


def test_a_new_rule_keeps_the_optimizer_s_state():
    trainer, other = (trainer_for(NETS["relu"](), "cpu") for _ in range(2))
    for i, batch in enumerate(batches()):
        trainer.optimizer.clip_norm = 1e9 if i >= 2 else None
        for each in trainer, other:
            each.step(*batch)
    assert_same_weights(trainer.model, other.model, 1e-6)


def test_two_ways_of_training_take_turns():
    first = trainer_for([L.HiddenLayer(5), L.SoftmaxLayer()], "cpu", SGD(0.1))
    alone = trainer_for([L.HiddenLayer(5), L.SoftmaxLayer()], "cpu", SGD(0.1))
    second = hn.Trainer(first.model, SGD(0.1), "cpu")
    for trainer in first, second, first:
        trainer.step(X, Y)
    hn.train(
        first.model, DataProvider(X, Y, shuffle=False), SGD(0.1), 1, progress=False, device="cpu"
    )
    first.step(X, Y)
    for _ in range(5):
        alone.step(X, Y)
    assert_same_weights(first.model, alone.model, 1e-6)


def test_the_first_batch_builds_the_model(device):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array(["u", "v"])[Y % 2])
    labels = np.array(["x", "y", "z"])[Y]
    trainer = hn.Trainer(hn.NeuralNet([L.SoftmaxLayer()]), AdamW(0.1), device)
    for _ in range(30):
        trainer.step(frame, labels)
    assert (trainer.predict(frame) == labels).mean() > 0.9
    assert trainer.predict(frame.iloc[1].to_dict()).tolist() == ["y"]


def test_a_head_that_knows_its_width_needs_no_targets(place):
    device, put = place
    policy = hn.Trainer(hn.NeuralNet([L.SoftmaxLayer(classes=range(4))]), SGD(), device)
    assert policy.outputs(put(X)).shape == (50, 4)
    value = hn.Trainer(hn.NeuralNet([L.LinearRegressionLayer()]), SGD(), device)
    with pytest.raises(hn.InputError, match="not built"):
        value.outputs(put(X))
    value.step(put(X), gradient=put(np.ones((50, 2))))
    z, predicted = (as_host_array(f(put(X))) for f in (value.outputs, value.predict))
    np.testing.assert_allclose(predicted, z, atol=1e-2)


def test_scaled_inputs_and_several_tasks(place):
    (device, put), y = place, np.column_stack([Y + 5, 1000 + X[:, 0]])
    y[::7, 1] = np.nan
    models = []
    for on, move in ("cpu", np.asarray), (device, put):
        top = L.MultitaskTopLayer([L.SoftmaxLayer(), L.LinearRegressionLayer()], [1, 0.5])
        models.append(hn.NeuralNet([top], preprocessing=Preprocessing("standard")))
        trainer = hn.Trainer(models[-1], SGD(0.1), on, "fp32")
        for _ in range(3):
            trainer.step(move(X), move(y))
    assert_same_weights(*models, 1e-4)


def test_schedules_that_a_loop_cannot_follow_are_refused():
    with pytest.raises(hn.InputError, match="pass it as steps"):
        hn.Trainer(classifier(), AdamW(Cosine(0.1)))
    with pytest.raises(hn.InputError, match="pass it as steps"):
        hn.Trainer(classifier(dropout=Linear(0.5, 0)), AdamW())
    with pytest.raises(hn.InputError, match="per='step'"):
        hn.Trainer(classifier(), SGD(Exponential(0.1, 0.9)), steps=10)


def test_the_layer_whose_schedule_is_refused_is_named():
    with pytest.raises(hn.InputError, match=r"dropout of a hidden layer.*steps"):
        hn.Trainer(classifier(dropout=Cosine(0.2)), SGD())


def test_a_threshold_must_have_been_tuned_before():
    x, model = np.linspace(-1, 1, 40)[:, None], hn.NeuralNet([L.SoftmaxLayer(threshold="f1")])
    with pytest.raises(hn.InputError, match="threshold must be a number"):
        hn.Trainer(model, SGD())
    hn.train(model, data := DataProvider(x, x[:, 0] > 0), SGD(), 1, validation=data, progress=False)
    cutoff = model.layers[-1].cutoff
    hn.Trainer(model, SGD()).step(x, x[:, 0] > 0)
    assert model.layers[-1].cutoff == cutoff


def test_a_schedule_stays_at_its_end():
    trainer = trainer_for(NETS["schedule"](), "cpu", SGD(Cosine(0.1)), steps=2)
    kept = [trainer.step(X, Y) and weights_of(trainer.model) for _ in range(4)]
    assert_same_weights(kept[1], kept[3])


def test_other_threads_predict_with_the_model_while_it_trains(device):
    trainer, stop, seen = trainer_for(NETS["relu"](), device), threading.Event(), []

    def predict():
        while not stop.is_set():
            seen.append(trainer.model.predict_proba(X, device=device))

    alone, thread = trainer_for(NETS["relu"](), device), threading.Thread(target=predict)
    thread.start()
    try:
        for size in [*range(10, 50)] * 3:
            for each in trainer, alone:
                each.step(X[:size], Y[:size])
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
    np.testing.assert_allclose(np.sum(seen, axis=2), 1, atol=1e-5)
    assert_same_weights(trainer.model, alone.model)
