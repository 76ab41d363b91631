"""What a user does to a trainer's parts between steps, and to its results."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import hebelnet as hn
from hebelnet import layers as L
from hebelnet.core.errors import SettingError
from hebelnet.data import Preprocessing
from hebelnet.optimizers import SGD, AdamW, Exponential, PiecewiseLinear, Schedule
from tests.gradients import weights_of
from tests.toys import assert_same_weights
from tests.training.test_trainer import X, Y, trainer_for


def net(dropout=0.0):
    return [L.HiddenLayer(5, dropout=dropout), L.SoftmaxLayer()]


@pytest.mark.parametrize(
    ("kind", "first", "edit"),
    [
        (SGD, {"momentum": 0.5}, {"momentum": 0.9}),
        (SGD, {"momentum": 0.5}, {"nesterov": True}),
        (SGD, {}, {"clip_norm": 0.01}),
        (AdamW, {}, {"betas": (0.5, 0.6)}),
        (AdamW, {}, {"eps": 0.1}),
        (AdamW, {}, {"weight_decay": 0.5}),
    ],
)
def test_an_assigned_setting_acts_like_a_given_one(kind, first, edit, device):
    edited = trainer_for(net(), device, kind(0.0, **first))
    given = trainer_for(net(), device, kind(0.1, **first | edit))
    edited.gradients(X, Y)
    for key, value in (edit | {"learning_rate": 0.1}).items():
        setattr(edited.optimizer, key, value)
    for trainer in (edited, given) * 2:
        trainer.step(X, Y)
    assert_same_weights(edited.model, given.model)


def test_a_bad_assignment_is_refused_and_a_misspelt_one_named(caplog):
    optimizer = AdamW(0.1)
    with pytest.raises(SettingError, match="learning_rate"):
        optimizer.learning_rate = -1
    assert optimizer.learning_rate == 0.1
    optimizer.learning_rat = 0.5
    assert "did you mean 'learning_rate'" in caplog.text


def test_edits_to_a_layer_or_a_schedule_count_from_the_next_step(device):
    schedule = Exponential(0.1, 0.99, per="step")
    trainer = trainer_for(net(), device, SGD(schedule))
    trainer.step(X, Y)
    trainer.model.layers[0].dropout = 0.9
    assert (np.ptp(trainer.outputs(X), axis=0) > 0).all()
    assert (trainer.outputs(X) == trainer.model.parameters()["1.bias"].value).all(axis=1).any()
    trainer.step(X, Y)
    schedule.start, before = 1e-30, weights_of(trainer.model)
    trainer.step(X, Y)
    assert_same_weights(trainer.model, before, 1e-20)


def test_a_first_batch_that_is_refused_builds_nothing(device):
    model = hn.NeuralNet(net())
    trainer = hn.Trainer(model, SGD(0.1), device)
    with pytest.raises(hn.InputError):
        trainer.step(X[:, :2], Y, weights=-np.ones(len(Y)))
    assert not model.is_built
    assert np.isfinite(float(trainer.step(X, Y)))


def test_balanced_class_weights_are_not_taken_from_made_up_targets():
    model = hn.NeuralNet([L.SoftmaxLayer(classes=[0, 1, 2], class_weights="balanced")])
    with pytest.raises(hn.InputError, match="not built"):
        hn.Trainer(model, SGD(0.1), "cpu").outputs(X)


def test_what_the_first_batch_could_not_foresee_is_learnt_or_named_once(caplog):
    model = hn.NeuralNet([L.LinearRegressionLayer()], preprocessing=Preprocessing("standard"))
    trainer, x = hn.Trainer(model, SGD(0.2), "cpu"), X[:, 0]
    trainer.step(pd.DataFrame({"flat": 0 * x, "late": np.nan, "pet": ["a", "b"] * 25}), x)
    later = pd.DataFrame({"flat": x / x.std(), "late": x, "pet": ["a", "c"] * 25})
    losses = [float(trainer.step(later, x)) for _ in range(50)]
    assert losses[-1] < losses[0] / 20
    assert [caplog.text.count(name) for name in ("in late", "in pet")] == [1, 1]


def test_a_loss_can_be_used_as_a_number(device):
    loss = trainer_for(net(), device).step(X, Y)
    number = float(loss)
    assert (1 + loss, loss * 2, loss < 99, round(loss, 2)) == (
        1 + number,
        2 * number,
        True,
        round(number, 2),
    )
    assert (loss.item(), np.mean([loss, loss]), sum([loss])) == (number,) * 3
    loss += 1
    assert loss == number + 1


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_what_lives_on_a_device_says_how_to_send_it(duplicate):
    trainer = trainer_for(net(), "cpu")
    with pytest.raises(TypeError, match="its save"):
        duplicate(trainer)
    with pytest.raises(TypeError, match="send the model"):
        duplicate(trainer.model.predictor("cpu"))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"x": X[:1], "y": 1}, "an entry for each row"),
        ({"x": X[:2], "gradient": [[1, 2, 3], [1]]}, "gradient must"),
    ],
)
def test_what_is_no_batch_is_named(batch, message):
    with pytest.raises(hn.InputError, match=message):
        trainer_for(net(), "cpu").step(**batch)


class Falling(Schedule):
    def __init__(self, start, per="step"):
        self.start, self.per = start, per

    def at(self, t, total):
        return self.start * (1 - t / total)


def test_a_users_schedule_keeps_its_last_value_after_the_steps():
    rates = Falling(0.4), PiecewiseLinear([(0, 0.4), (3, 0.1)])
    trainers = [hn.Trainer(hn.NeuralNet(net()), SGD(rate), "cpu", steps=4) for rate in rates]
    for trainer in trainers * 8:
        trainer.step(X, Y)
    assert_same_weights(*(trainer.model for trainer in trainers), 1e-5)


def test_an_edit_to_a_users_schedule_is_saved(tmp_path):
    rate, dropout = Falling(0.4), Falling(0.5)
    trainer = hn.Trainer(hn.NeuralNet(net(dropout)), SGD(rate), "cpu", steps=9)
    trainer.step(X, Y)
    rate.start, dropout.start = 0.01, 0.1
    trainer.save(tmp_path / "trainer.h5")
    for each in trainer, (loaded := hn.Trainer.load(tmp_path / "trainer.h5", "cpu")):
        each.step(X, Y)
    assert_same_weights(loaded.model, trainer.model)


def test_a_users_schedule_with_a_misspelt_unit_draws_a_warning(caplog):
    Falling(0.1, per="epochs")
    assert "'epochs' counts steps" in caplog.text
