import collections
import gc
import logging
import tracemalloc

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.backends.cpu import NumpyOps
from hebelnet.data import DataProvider
from hebelnet.layers import Dropout, HiddenLayer, LinearRegressionLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, AdamW, Cosine, PiecewiseLinear
from tests.gradients import weights_of
from tests.toys import assert_same_weights, blobs, built, classifier, fit, inputs, train

X, Y = blobs()
DATA, HELD_OUT = DataProvider(X, Y, 16), DataProvider(*blobs(seed=1))


def test_the_first_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), (xv, yv) = blobs(300), blobs(60, seed=1)
    # fmt: off
    model = hn.NeuralNet([Dropout(0.1), HiddenLayer(512, activation="relu", dropout=0.2), SoftmaxLayer()], seed=0)  # noqa: E501
    history = hn.train(model, DataProvider(x, y, batch_size=100), SGD(0.1, momentum=0.9),
                       epochs=15, validation=DataProvider(xv, yv), device="auto", precision="tf32")
    # fmt: on
    assert list(history) == ["epoch", "learning_rate", "train_loss", "val_loss", "val_error"]
    assert history["epoch"] == list(range(1, 16))
    assert model.evaluate(x, y)["error"] == (model.predict(x) != y).mean() < 0.1
    model.save("model.h5")
    np.testing.assert_array_equal(hn.load("model.h5").predict_proba(x), model.predict_proba(x))


def test_a_run_repeats_bit_for_bit_and_the_seed_changes_it(device):
    def run(seed):
        model = classifier(seed, dropout=0.3)
        return model, train(model, DATA, AdamW(0.01), validation=HELD_OUT, device=device).rows

    (first, rows), (second, same_rows) = run(1), run(1)
    assert_same_weights(first, second)
    assert rows == same_rows != run(2)[1]


@pytest.mark.parametrize("batch_size", [1, 2, 3, 100])
def test_the_loss_is_the_mean_over_rows_at_every_batch_size(batch_size, device):
    x, y = np.zeros(3), [0, 0, 6]
    model = built([LinearRegressionLayer("absolute", standardize=False)], x, y)
    data = DataProvider(x, y, batch_size)
    history = train(model, data, SGD(0.0), 1, validation=data, device=device)
    assert history["train_loss"] == history["val_loss"] == [model.evaluate(data)["loss"]] == [2]


def test_a_batch_as_large_as_the_layers_are_wide_is_nothing_special(device):
    x, y = blobs(4, 4, 4)

    def run(x, y):  # each row twice is the same mean loss from a batch that is not square
        return fit([HiddenLayer(4, "tanh"), SoftmaxLayer()], x, y, batch_size=8, device=device)

    assert_same_weights(run(x, y), run(np.tile(x, (2, 1)), np.tile(y, 2)), 1e-5)


def approach(epochs, **options):
    """The bias is 1, 5, 6, 7 ... after each epoch, so the validation losses are 3, 1, 2, 3 ..."""
    model = built([LinearRegressionLayer("absolute", standardize=False)], [0.0], [100])
    rate = PiecewiseLinear([(0, 1), (1, 4), (2, 1)], per="epoch")
    data, held_out = DataProvider([0.0], [100]), DataProvider([0.0], [4])
    history = train(model, data, SGD(rate), epochs, validation=held_out, **options)
    return history, model.predict([0.0]).item()


def test_when_the_epochs_run_out_the_best_weights_are_kept(device):
    history, bias = approach(3, device=device)
    assert history["val_loss"] == [3, 1, 2]
    assert (history.best_epoch, history.stopped_early, bias) == (2, False, 5)


def test_patience_restore_best_and_validate_every():
    history, bias = approach(50, patience=3)
    assert (len(history), history.stopped_early, bias) == (5, True, 5)
    assert approach(3, restore_best=False)[1] == 6
    assert approach(5, validate_every=3)[0]["val_loss"] == [None, None, 2, None, 4]


@pytest.mark.parametrize(("monitor", "best"), [("error", np.argmin), ("auc", np.argmax)])
def test_the_monitor_chooses_the_best_epoch(monitor, best):
    model = classifier()
    history = train(model, DATA, epochs=8, validation=HELD_OUT, monitor=monitor)
    scores = history[f"val_{monitor}"]
    assert history.best_epoch == best(scores) + 1 > 1
    assert model.evaluate(HELD_OUT)[monitor] == pytest.approx(scores[best(scores)])


def test_a_monitor_that_is_undefined_draws_a_warning_and_does_not_keep_the_first_epoch(caplog):
    one_class = DataProvider(X[::3], Y[::3])
    assert train(classifier(), DATA, epochs=3, validation=one_class, monitor="auc").best_epoch == 3
    assert caplog.text.count("auc is undefined") == 1


def test_callbacks_see_each_epoch_and_can_stop_the_run():
    events, biases = [], []

    def watch(epoch):
        events.append(epoch)
        biases.append(epoch.model.predict([0.0]).item())
        if epoch.number == 3:
            epoch.stop()

    history, bias = approach(9, callbacks=[watch])
    assert [event.metrics for event in events] == history.rows
    assert (biases, bias, history.stopped_early) == ([1, 5, 6], 5, True)
    assert events[-1].model.predict([0.0]) == 5


def test_training_twice_goes_on_from_the_weights_with_new_random_numbers():
    once, twice, in_order = classifier(), classifier(), DataProvider(X, Y, 16, shuffle=False)
    train(once, in_order, epochs=4)
    for _ in range(2):
        train(twice, in_order, epochs=2)
    assert_same_weights(once, twice)
    assert twice.steps_trained == 12
    noisy = classifier(dropout=0.5)
    losses = [train(noisy, in_order, SGD(0.0), 1)["train_loss"] for _ in range(2)]
    assert losses[0] != losses[1]


def test_calibrate_batches_calibrates_the_rates_first():
    model, expected = classifier(), classifier()
    train(model, DATA, calibrate_batches=2)
    assert min(hn.calibrate_rates(expected, DATA, 2).values()) < 1
    train(expected, DATA)
    assert_same_weights(model, expected)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        *[("hidden", key, 0.3) for key in ("dropout", "l1", "l2", "max_norm", "init_scale")],
        *[("head", key, 0.3) for key in ("label_smoothing", "l1", "max_norm", "rate_multiplier")],
        *[("optimizer", key, 0.3) for key in ("learning_rate", "eps", "weight_decay", "clip_norm")],
        ("hidden", "activation", "selu"),
        ("hidden", "init", "glorot"),
        ("head", "frozen", True),
        ("head", "class_weights", "balanced"),
        ("optimizer", "betas", (0.9, 0.5)),
        ("data", "batch_size", 7),
        ("data", "shuffle", False),
        ("train", "precision", "fp64"),
    ],
)
def test_each_option_changes_the_run(part, key, value):
    def losses(**changes):
        given = collections.defaultdict(dict, changes)
        model = hn.NeuralNet([HiddenLayer(5, **given["hidden"]), SoftmaxLayer(**given["head"])])
        data = DataProvider(X, Y, **{"batch_size": 16} | given["data"])
        return train(model, data, AdamW(**given["optimizer"]), **given["train"])["train_loss"]

    assert losses(**{part: {key: value}}) != losses()


def test_the_callers_arrays_are_left_alone():
    x, y = X.astype(np.float32), X[:, 0].copy()
    x.flags.writeable = y.flags.writeable = False
    model = fit([Dropout(0.5), HiddenLayer(4), LinearRegressionLayer()], x, y)
    assert not np.shares_memory(model.activations(x, 0), x)


@pytest.mark.parametrize("batch_size", [4, 40])
def test_a_rate_of_1e6_diverges_even_in_the_last_step_and_spoils_no_weights(batch_size, device):
    model = built([HiddenLayer(6), SoftmaxLayer()], X, Y)
    start = weights_of(model)
    with pytest.raises(hn.DivergedError, match="diverged in epoch 1"):
        train(model, DataProvider(X, Y, batch_size), SGD(1e6), 1, device=device)
    assert_same_weights(model, start)


def test_after_a_late_divergence_the_model_has_its_best_weights():
    model, expected = classifier(), classifier()
    rate = PiecewiseLinear([(1, 0.1), (2, 1e6)], per="epoch")
    with pytest.raises(hn.DivergedError, match="diverged in epoch 3"):
        train(model, DATA, SGD(rate), 5, validation=HELD_OUT)
    train(expected, DATA, SGD(0.1), 2, validation=HELD_OUT)
    assert_same_weights(model, expected)


def test_an_outlier_is_no_divergence():
    y = np.r_[np.zeros(199), 1e6]
    model = hn.NeuralNet([LinearRegressionLayer(standardize=False)])
    assert len(train(model, DataProvider(inputs(200), y, 10), AdamW())) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": [SoftmaxLayer()]}, "model must be a NeuralNet"),
        ({"model": []}, "model must be"),
        ({"model": [classifier()] * 2}, "in the list twice"),
        ({"model": [classifier(), classifier()], "out": "run"}, "out must be left out"),
        ({"data": (X, Y)}, r"data must be a provider, such as DataProvider\(x, y\)"),
        ({"data": DataProvider(X[:0], Y[:0])}, "no training rows"),
        ({"data": DataProvider(X)}, "no targets"),
        ({"data": DataProvider(X, Y, weights=np.zeros(40))}, "no training row has"),
        ({"optimizer": SGD}, "not the class SGD"),
        ({"epochs": 0}, "epochs must be"),
        ({"epochs": 2.0}, "epochs must be"),
        ({"validation": 0.1}, "validation must be a provider"),
        ({"validation": DataProvider(X[:0], Y[:0])}, "no validation rows"),
        ({"validation": DataProvider(X[:, :3], Y)}, "3 columns, but the model takes 4"),
        ({"validation": HELD_OUT, "monitor": "val_loss"}, 'without "val_"'),
        ({"validation": HELD_OUT, "monitor": "rmse"}, "monitor must be one of 'loss', 'error'"),
        ({"patience": 2}, "patience must be left out when there is no validation"),
        ({"callbacks": print}, "callbacks must be a list of functions"),
        ({"restore_best": "no"}, "restore_best must be True or False"),
        ({"progress": "no"}, "progress must be True or False"),
        ({"resume": True}, "out must be the run's folder"),
        ({"save_every": 2}, "out must be the run's folder"),
        ({"out": True}, "out must be the path"),
        ({"out": __file__}, "cannot make the folder"),
        ({"device": "gpu"}, "device must be"),
        ({"precision": "fp16"}, "precision must be"),
    ],
)
def test_a_bad_request_is_explained(options, message):
    with pytest.raises(hn.InputError, match=message):
        train(**{"model": classifier(), "data": DATA} | options)


def test_a_refused_request_leaves_no_mark_on_the_second_try():
    model, spoilt = classifier(), np.column_stack([X, np.r_[np.zeros(39), np.nan]])
    with pytest.raises(hn.InputError, match=r"x\[39, 4\] is nan"):
        train(model, DataProvider(spoilt, Y + 5))
    with pytest.raises(hn.InputError, match="two classes"):
        model.build(DataProvider(X, np.full(40, 7)))
    expected = classifier()
    assert train(model, DATA).rows == train(expected, DATA).rows
    assert model.layers[-1].counts == [14, 13, 13]


def test_a_model_too_large_is_refused_at_once(monkeypatch):
    with pytest.raises(hn.InputError, match="too large"):
        fit([HiddenLayer(10**7), HiddenLayer(10**7), SoftmaxLayer()], X, Y)
    monkeypatch.setattr(NumpyOps, "free_bytes", lambda self: 1 << 20)
    with pytest.raises(hn.InputError, match=r"too large for cpu.*batch_size"):
        fit([HiddenLayer(10**4), SoftmaxLayer()], *blobs(2000), batch_size=2000)


def test_memory_stays_flat_over_twenty_models_without_the_collector(device):
    def in_use():
        if device == "cpu":
            return tracemalloc.get_traced_memory()[0]
        import cupy

        return cupy.get_default_memory_pool().total_bytes()  # the card's would count others too

    used, units = [], 20_000 if device == "cpu" else 200_000
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(20):
            layers, few = [HiddenLayer(units), SoftmaxLayer()], DataProvider(X[:3], Y[:3])
            fit(layers, X[:3], Y[:3], AdamW(Cosine(1e-5)), 1, validation=few, device=device)
            used.append(in_use())
    finally:
        tracemalloc.stop()
        gc.enable()
    assert used[-1] - used[2] < 4 * 32 * units  # one model with its optimizer's state and its best


def test_the_choice_of_device_is_logged_and_recorded(caplog):
    caplog.set_level(logging.INFO, "hebelnet")
    history = train(classifier(), DATA, device="auto")
    assert f"device: {history.device}" in caplog.text
    assert history.seconds > 0
    assert "val_loss" not in history
    with pytest.raises(KeyError, match="train_loss"):
        history["loss"]


def test_a_time_limit_cuts_the_epoch_short_and_still_validates_it(monkeypatch):
    monkeypatch.setattr("hebelnet.training.epochs.MAX_SYNC_INTERVAL", 2)
    model, data = classifier(), DataProvider(*blobs(40), batch_size=4)
    history = train(model, data, epochs=9, validation=data, validate_every=5, time_limit=0)
    assert (len(history), history.best_epoch, model.steps_trained) == (1, 1, 2)
    assert history.out_of_time
    assert history["val_loss"] == [pytest.approx(model.evaluate(data)["loss"], 1e-5)]
    assert not train(classifier(), data, time_limit=1e6).out_of_time


def test_a_rate_that_a_callback_sets_holds_from_the_next_step(device, caplog):
    data, optimizer = DataProvider(*blobs(), 8), SGD(0.1)
    train(once := classifier(), data, SGD(0.1), 1, device=device)
    callbacks = [lambda _: setattr(optimizer, "learning_rate", 0.0)]
    train(model := classifier(), data, optimizer, 3, callbacks=callbacks, device=device)
    assert_same_weights(model, once)
    assert "a callback" not in caplog.text
    train(model, data, optimizer, callbacks=[lambda _: setattr(optimizer, "clip_norm", 1.0)])
    assert caplog.text.count("a callback has changed") == 1
