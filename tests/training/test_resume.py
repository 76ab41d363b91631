import csv
import signal

import numpy as np
import pytest
from scipy.sparse import csr_array

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import SoftmaxLayer
from hebelnet.optimizers import SGD, AdamW, Cosine, Optimizer, PiecewiseLinear
from hebelnet.training import epochs as epoch_runner
from hebelnet.training.checkpointing import folder
from hebelnet.training.checkpointing.signals import Interrupted
from hebelnet.training.feed import streaming
from hebelnet.training.logging.progress import Progress
from tests.toys import assert_same_weights, blobs, classifier, train

X, Y = blobs(50)
HELD_OUT = DataProvider(*blobs(20, seed=1))


class Averaged(Optimizer):
    """Trains by plain descent, and keeps weights that lag behind."""

    slots = ("lag",)

    def rule(self, w, g, state, c):
        return w - c["rate"] * g, (0.8 * (state[0] + c["rate"] * g),)

    def model_weight(self, w, state):
        return w + state[0]


def run(out, optimizer=None, epochs=6, stream=None, data=None, seed=3, **options):
    model, data = classifier(seed, dropout=0.3), data or DataProvider(X, Y, 8, stream=stream)
    optimizer = optimizer or AdamW(Cosine(0.2, warmup=0.1))
    return model, train(
        model, data, optimizer, epochs, **{"validation": HELD_OUT} | options, out=out
    )


def assert_same_run(tmp_path, resumed, whole):
    assert_same_weights(resumed[0], whole[0])
    assert resumed[0].steps_trained == whole[0].steps_trained
    assert (resumed[1].rows, resumed[1].best_epoch) == (whole[1].rows, whole[1].best_epoch)
    for path in (tmp_path / "whole").glob("*.h5"):
        assert_same_weights(hn.load(tmp_path / "cut" / path.name), hn.load(path))
    assert (tmp_path / "cut/history.csv").read_text() == (
        tmp_path / "whole/history.csv"
    ).read_text()


def after(number, action):
    return [lambda epoch: action() if epoch.number == number else None]


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A process started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_three_epochs_and_three_more_equal_six(tmp_path, device):
    with pytest.raises(KeyboardInterrupt, match="after 3 epochs; resume from"):
        run(tmp_path / "cut", callbacks=after(3, ctrl_c), device=device)
    resumed = run(tmp_path / "cut", resume=True, device=device)
    assert_same_weights(hn.load(tmp_path / "cut/best.h5"), resumed[0])
    assert_same_run(tmp_path, resumed, run(tmp_path / "whole", device=device))


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, {}),
        (signal.SIGTERM, {"optimizer": SGD(0.1, Cosine(0.9), True), "validation": None}),
        (signal.SIGINT, {"stream": True}),
        (signal.SIGTERM, {"optimizer": Averaged(0.3), "precision": "fp64"}),
        (signal.SIGINT, {"optimizer": AdamW(1.0), "patience": 2, "epochs": 30}),
        (
            signal.SIGINT,
            {"validate_every": 2, "restore_best": False, "save_every": 2, "calibrate_batches": 2},
        ),
    ],
    ids=["plain", "unvalidated", "streamed", "averaged", "early stopping", "the other options"],
)
def test_a_run_interrupted_again_and_again_within_epochs(
    tmp_path, monkeypatch, number, options, device
):
    if device != "cpu" and options.get("precision") == "fp64":
        pytest.skip("a GPU has no fp64")
    options = options | {"device": device}
    monkeypatch.setattr(epoch_runner, "MAX_SYNC_INTERVAL", 2)
    monkeypatch.setattr(streaming, "CHUNK_BYTES", 600)
    whole, handler = run(tmp_path / "whole", **options), signal.getsignal(number)
    updates, stops = iter(range(1, 10**6)), 0

    def update(*_):
        if next(updates) % 7 == 0:
            signal.raise_signal(number)

    monkeypatch.setattr(Progress, "update", update)
    while True:
        try:
            resumed = run(tmp_path / "cut", resume=True, **options)
            break
        except Interrupted as stop:
            stops += stop.signal_number == number
    assert stops > 1
    assert signal.getsignal(number) == handler
    assert resumed[1].stopped_early == ("patience" in options)
    assert_same_run(tmp_path, resumed, whole)


def test_a_run_resumes_within_an_epoch_where_graphs_have_other_lengths(
    tmp_path, monkeypatch, device
):
    whole = run(tmp_path / "whole", device=device)
    with monkeypatch.context() as slow_device:
        slow_device.setattr(epoch_runner, "MAX_SYNC_INTERVAL", 1)
        slow_device.setattr(Progress, "update", lambda *_: ctrl_c())
        with pytest.raises(Interrupted, match="after 0 epochs"):
            run(tmp_path / "cut", device=device)
    model, history = run(tmp_path / "cut", resume=True, device=device)
    assert_same_weights(model, whole[0])
    assert history["train_loss"] == pytest.approx(whole[1]["train_loss"])


def test_the_model_gets_the_weights_that_the_optimizer_keeps_not_those_it_trains():
    model, history = run(None, Averaged(0.3), restore_best=False)
    plain = run(None, SGD(0.3), restore_best=False)[1]
    assert history["train_loss"] == plain["train_loss"]
    assert history["val_loss"] != plain["val_loss"]
    assert model.evaluate(HELD_OUT)["loss"] == pytest.approx(history["val_loss"][-1])


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(tmp_path):
    options = {"optimizer": SGD(0.3), "epochs": 30, "monitor": "error", "resume": True}
    lengths = [len(run(tmp_path / "cut", patience=n, **options)[1]) for n in (2, 2, 1)]
    longer = run(tmp_path / "cut", patience=5, **options)
    assert lengths[0] == lengths[1] == lengths[2] < len(longer[1])
    assert_same_run(tmp_path, longer, run(tmp_path / "whole", patience=5, **options))


def test_each_file_holds_the_epoch_that_its_name_says(tmp_path):
    model, history = run(tmp_path, monitor="error", restore_best=False, save_every=4)
    assert history.best_epoch < 6
    epochs = {"best": history.best_epoch, "last": 6, "epoch-4": 4}
    assert {path.stem for path in tmp_path.glob("*.h5")} == epochs.keys()
    for name, epoch in epochs.items():
        loss = hn.load(tmp_path / f"{name}.h5").evaluate(HELD_OUT)["loss"]
        assert loss == pytest.approx(history["val_loss"][epoch - 1])
    assert_same_weights(model, hn.load(tmp_path / "last.h5"))


def test_a_kill_between_the_files_of_one_save_is_mended(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", callbacks=after(5, ctrl_c))
    (tmp_path / "cut/best.h5").unlink()
    (tmp_path / "cut/history.csv").unlink()
    (tmp_path / "cut/.last.h5.0a1b2c.partial").write_bytes(b"half a file")
    assert_same_run(tmp_path, run(tmp_path / "cut", resume=True), run(tmp_path / "whole"))
    assert {p.name for p in (tmp_path / "cut").iterdir()} == {"best.h5", "last.h5", "history.csv"}


def test_a_callback_that_fails_costs_no_epochs(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(tmp_path / "cut", callbacks=after(4, lambda: 1 / 0))
    seen = []
    resumed = run(tmp_path / "cut", resume=True, callbacks=[seen.append])
    assert [epoch.number for epoch in seen] == [5, 6]
    assert_same_run(tmp_path, resumed, run(tmp_path / "whole"))


@pytest.mark.parametrize("epoch", [1, 2])
def test_ctrl_c_is_never_swallowed_and_leaves_the_weights_so_far(epoch):
    model, expected, data = classifier(), classifier(), DataProvider(X, Y)
    with pytest.raises(KeyboardInterrupt):
        train(model, data, epochs=2, callbacks=after(epoch, ctrl_c))
    train(expected, data, epochs=epoch)
    assert_same_weights(model, expected)


def test_a_finished_run_resumes_to_itself_or_to_more_epochs(tmp_path):
    first = run(tmp_path / "cut", SGD(0.1, 0.9), 3)
    assert_same_weights(run(tmp_path / "cut", SGD(0.1, 0.9), 3, resume=True)[0], first[0])
    longer = run(tmp_path / "cut", SGD(0.1, 0.9), resume=True)
    assert_same_run(tmp_path, longer, run(tmp_path / "whole", SGD(0.1, 0.9)))
    with (tmp_path / "cut/history.csv").open() as file:
        assert [float(row["val_loss"]) for row in csv.DictReader(file)] == longer[1]["val_loss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "already holds a run"),
        ({"optimizer": SGD(0.1)}, "other optimizer settings"),
        ({"seed": 4}, "another seed"),
        ({"monitor": "error"}, "another monitor"),
        ({"epochs": 1}, "past that already"),
        ({"validation": None}, "other validation rows"),
        ({"data": DataProvider(X, Y, 9)}, "another batch_size"),
        ({"data": DataProvider(X[::-1], Y[::-1], 8)}, "other training rows"),
    ],
)
def test_another_run_neither_resumes_nor_overwrites_it(tmp_path, change, message):
    run(tmp_path, epochs=2)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(hn.InputError, match=message):
        run(tmp_path, **{"resume": True} | change)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("whole", [lambda model: model, lambda model: hn.Ensemble(model, 2)])
def test_other_preprocessing_does_not_resume(tmp_path, whole):
    def resume(scale):
        model = hn.NeuralNet(classifier().layers, preprocessing=Preprocessing(scale))
        train(whole(model), DataProvider(X, Y), out=tmp_path, resume=True)

    resume("standard")
    resume("standard")
    with pytest.raises(hn.InputError, match="begun with scale='standard' in its preprocessing"):
        resume("robust")


def test_a_run_resumes_after_a_class_has_gained_an_argument(tmp_path):
    class Evolving(SGD):
        def __init__(self, learning_rate):
            super().__init__(learning_rate)

    run(tmp_path / "cut", Evolving(0.1), 3)

    class Evolving(SGD):
        def __init__(self, learning_rate, momentum=0):
            super().__init__(learning_rate, momentum)

    with pytest.raises(hn.InputError, match="other optimizer settings"):
        run(tmp_path / "cut", Evolving(0.1, 0.9), resume=True)
    resumed = run(tmp_path / "cut", Evolving(0.1), resume=True)
    assert_same_run(tmp_path, resumed, run(tmp_path / "whole", SGD(0.1)))


@pytest.mark.parametrize("validation", [None, HELD_OUT], ids=["unvalidated", "validated"])
def test_divergence_leaves_the_last_good_checkpoint(tmp_path, monkeypatch, validation):
    monkeypatch.setattr(folder.RunFolder, "save_if_due", folder.RunFolder.save)
    # One step an epoch, so that no training loss shows the damage before it is time to save.
    options = {"data": DataProvider(X, Y), "validation": validation}
    with pytest.raises(hn.DivergedError, match="diverged in epoch 3"):
        run(tmp_path, SGD(PiecewiseLinear([(1, 0.1), (2, 1e6)])), **options)
    good, _ = run(None, SGD(0.1), 2, **options)
    for name in "last.h5", "best.h5":
        np.testing.assert_array_equal(
            hn.load(tmp_path / name).predict_proba(X), good.predict_proba(X)
        )


def test_a_number_may_be_spelt_another_way_on_resuming(tmp_path):
    data = DataProvider(*blobs(), 8)
    train(classifier(max_norm=2), data, epochs=1, out=tmp_path)
    assert len(train(classifier(max_norm=2.0), data, epochs=2, out=tmp_path, resume=True)) == 2


def test_a_resumed_run_finishes_the_epoch_that_the_time_limit_cut(tmp_path, monkeypatch, device):
    monkeypatch.setattr(epoch_runner, "MAX_SYNC_INTERVAL", 2)
    model, history = run(tmp_path / "cut", time_limit=0, device=device)
    assert (model.steps_trained, history.out_of_time) == (2, True)
    assert_same_weights(hn.load(tmp_path / "cut/best.h5"), model)
    resumed = run(tmp_path / "cut", resume=True, device=device)
    assert not resumed[1].out_of_time
    assert_same_run(tmp_path, resumed, run(tmp_path / "whole", device=device))


@pytest.mark.parametrize("x", [X[:, ::-1], -X], ids=["columns reversed", "negated"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_rows_of_the_same_sizes_are_told_apart(tmp_path, x, form):
    run(tmp_path, epochs=1, data=DataProvider(form(X), Y, 8), validation=None)
    with pytest.raises(hn.InputError, match="other training rows"):
        run(tmp_path, data=DataProvider(form(x), Y, 8), validation=None, resume=True)


def test_the_last_weights_get_a_refitted_bias_and_resume_without_it(tmp_path, device):
    def refitted(name, epochs):
        model = hn.NeuralNet([SoftmaxLayer(refit_bias=True)])
        options = {"restore_best": False, "resume": True, "device": device, "validation": HELD_OUT}
        train(model, DataProvider(X, Y, 8), SGD(0.01), epochs, out=tmp_path / name, **options)
        return model

    model = refitted("cut", 2)
    np.testing.assert_allclose(model.predict_proba(X).mean(0), np.bincount(Y) / len(Y), atol=1e-3)
    assert_same_weights(hn.load(tmp_path / "cut/last.h5"), model)
    assert_same_weights(refitted("cut", 4), refitted("whole", 4))


def test_a_callbacks_edit_of_a_layer_draws_a_warning_and_counts_from_the_next_call(
    tmp_path, caplog
):
    def run_frozen(epochs, unfreezes):
        (model := classifier()).layers[0].frozen = True
        callbacks = [lambda _: unfreezes and setattr(model.layers[0], "frozen", False)]
        options = {"callbacks": callbacks, "out": tmp_path, "resume": True}
        train(model, DataProvider(X, Y, 8), AdamW(), epochs, **options)
        return model.parameters()["0.weights"].value

    first = run_frozen(1, unfreezes=False)
    assert "a callback" not in caplog.text
    assert (run_frozen(2, unfreezes=True) == first).all()
    assert "a callback has changed a layer" in caplog.text
    assert (run_frozen(3, unfreezes=False) != first).any()
