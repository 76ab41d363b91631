import copy

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.data import DataProvider
from hebelnet.layers import HiddenLayer, LinearRegressionLayer, LogisticLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, AdamW, Cosine, Linear, Muon
from tests.toys import assert_same_weights, blobs, classifier, train

DATA, HELD_OUT = DataProvider(*blobs(), 8), DataProvider(*blobs(20, seed=9))


def assert_as_if_alone(models, data, optimizers, validation, **options):
    alone = copy.deepcopy(models)
    histories = train(models, data, optimizers, validation=validation, **options)
    for m, (model, history) in enumerate(zip(alone, histories, strict=True)):
        own = train(model, data[m], optimizers[m], validation=validation[m], **options)
        assert_same_weights(models[m], model, 1e-4)
        assert (history.best_epoch, models[m].steps_trained) == (
            own.best_epoch,
            model.steps_trained,
        )
        for column in own:
            assert history[column] == pytest.approx(own[column], rel=1e-4)
    return histories


def test_each_member_has_its_own_seed_rows_rate_decay_and_dropout(device):
    models = [
        classifier(0),
        classifier(1, dropout=0.4, l2=0.1, max_norm=1),
        classifier(2, dropout=Linear(0.5, 0.1), rate_multiplier=2, init="he"),
    ]
    data = [DATA, DataProvider(*blobs(21, seed=1), 8), DataProvider(*blobs(5), 8, shuffle=False)]
    optimizers = [AdamW(0.01), AdamW(Cosine(0.05), weight_decay=0), AdamW(0.02, clip_norm=0.1)]
    validation = [HELD_OUT, DataProvider(*blobs(7, seed=3)), HELD_OUT]
    assert_as_if_alone(models, data, optimizers, validation, epochs=3, device=device)


def test_each_member_stops_at_its_own_best_epoch():
    models, optimizers = [classifier(), classifier()], [SGD(0.02, 0.5), SGD(3, 0.9)]
    slow, fast = assert_as_if_alone(
        models, [DATA] * 2, optimizers, [HELD_OUT] * 2, epochs=12, patience=2
    )
    assert (slow.stopped_early, fast.stopped_early) == (False, True)


def test_members_that_share_a_provider_may_encode_it_differently():
    models = [hn.NeuralNet([SoftmaxLayer(class_weights=w)]) for w in (None, {0: 5})]
    assert_as_if_alone(models, [DATA] * 2, [SGD(0.1)] * 2, [HELD_OUT] * 2)


def test_each_member_scales_its_own_targets():
    x, _ = blobs()
    models = [hn.NeuralNet([LinearRegressionLayer()]) for _ in range(2)]
    data = [DataProvider(x, x[:, 0], 8), DataProvider(x, 1000 * x[:, 1] + 5, 8)]
    assert_as_if_alone(models, data, [SGD(0.1)] * 2, data)


def test_a_member_that_diverges_does_not_harm_the_others(device, caplog):
    models, alone = [classifier(), classifier()], classifier()
    wild, sound = train(models, DATA, [SGD(1e38), SGD(0.1)], validation=HELD_OUT, device=device)
    train(alone, DATA, validation=HELD_OUT, device=device)
    assert (wild.diverged, sound.diverged, len(sound)) == (True, False, 2)
    assert caplog.text.count("model 0 diverged in epoch 1") == 1
    assert_same_weights(models[1], alone, 1e-5)
    assert models[0].evaluate(DATA)["loss"] < 5


def test_it_is_an_error_once_all_have_diverged():
    with pytest.raises(hn.DivergedError):
        train([classifier(), classifier()], DATA, SGD(1e6))


def test_a_callback_can_stop_one_member():
    callbacks = [lambda epoch: epoch.stop() if epoch.member == 1 else None]
    models, alone = (classifier(), classifier()), classifier()
    assert list(map(len, train(models, DATA, epochs=3, callbacks=callbacks))) == [3, 1]
    train(alone, DATA, epochs=1)
    assert_same_weights(models[1], alone, 1e-6)


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (HiddenLayer(7, "tanh"), {}, "one shape"),
        (HiddenLayer(6, "relu"), {}, "one shape"),
        (HiddenLayer(6, "tanh"), {"optimizer": [SGD(), AdamW()]}, "one kind of optimizer"),
        (HiddenLayer(6, "tanh"), {"optimizer": [SGD()] * 3}, "one for each model"),
        (HiddenLayer(6, "tanh"), {"data": [DATA, HELD_OUT]}, "batch_size must be the same"),
    ],
)
def test_models_that_cannot_train_together(second, options, message):
    models = [classifier(), hn.NeuralNet([second, SoftmaxLayer()])]
    with pytest.raises(hn.InputError, match=message):
        train(models, **{"data": DATA} | options)


@pytest.mark.parametrize("key", ["data", "validation"])
@pytest.mark.parametrize("order", [1, -1])
def test_labels_and_one_hot_rows_do_not_mix(key, order):
    x, y = blobs()
    providers = [DataProvider(x, np.eye(3)[y]), DataProvider(x, y)][::order]
    with pytest.raises(hn.InputError, match="targets of one form"):
        train([classifier(), classifier()], **{"data": DATA, key: providers})


def test_members_that_share_a_provider_keep_their_own_order_of_targets():
    x, _ = blobs()
    y = {"a": x[:, 0] > 0, "b": x[:, 1] > 1}
    models, data = [hn.NeuralNet([LogisticLayer()]) for _ in range(2)], DataProvider(x, y, 8)
    models[1].build(DataProvider(x, dict(reversed(y.items()))))
    assert_as_if_alone(models, [data] * 2, [SGD(0.1)] * 2, [data] * 2)


class Untraceable(SGD, name=""):
    def rule(self, w, g, state, c):
        return w - c["rate"] * np.nan_to_num(g) * (1 + self.nesterov), state


class OwnMuon(Muon, name=""):
    pass


@pytest.mark.parametrize("kind", [Untraceable, OwnMuon])
def test_users_optimizers_may_differ_in_all_that_their_rules_do_not_read(kind):
    data, rules = (
        DataProvider(*blobs(), 8),
        [kind(0.1, momentum=m, clip_norm=m) for m in (0.5, 0.9)],
    )
    train(models := [classifier(), classifier()], data, rules, precision="fp64")
    train(alone := classifier(), data, rules[1], precision="fp64")
    assert_same_weights(models[1], alone, 1e-9)
