"""`with_head`, and files of weights."""

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import BatchNorm, HiddenLayer, LinearRegressionLayer, LSTMLayer, SoftmaxLayer
from hebelnet.model.blend import Blend
from hebelnet.optimizers import SGD
from tests.gradients import weights_of
from tests.tables import customers, without
from tests.toys import assert_same_weights, fit, train

OLD, NEW = customers(120), customers(60, seed=1)
NEW["income"] = [income * 3 for income in NEW["income"]]


def inputs(table):
    return without(table, "spend", "churn") | {
        "shop": [f"s{i % 20}" for i in range(len(table["age"]))]
    }


DATA = DataProvider(inputs(NEW), {"churn": np.array(NEW["churn"])}, 20)


def pretrained(seed=0, **options):
    layers = [HiddenLayer(6), BatchNorm(), LinearRegressionLayer()]
    model = hn.NeuralNet(layers, seed, preprocessing=Preprocessing(**options))
    train(model, DataProvider(inputs(OLD), {"spend": np.array(OLD["spend"])}))
    return model


@pytest.mark.parametrize("options", [{}, {"monotone": {"age": "increasing"}}])
@pytest.mark.parametrize("freeze", [False, True])
def test_the_body_and_its_scaling_are_kept_and_the_original_is_untouched(
    freeze, options, device, tmp_path
):
    model = pretrained(**options)
    before, features = weights_of(model), model.activations(inputs(NEW), 1)
    tuned = model.with_head(SoftmaxLayer(), freeze=freeze)
    tuned.build(DATA)
    np.testing.assert_array_equal(tuned.activations(inputs(NEW), 1), features)
    train(tuned, DATA, epochs=3, device=device, out=tmp_path)
    tuned = hn.load(tmp_path / "best.h5")
    assert np.array_equal(tuned.activations(inputs(NEW), 1), features) == freeze
    assert tuned.evaluate(NEW | inputs(NEW))["rows"] == 60  # it finds the new target by name
    assert_same_weights(model, before)


def test_a_frozen_body_costs_no_product_in_the_backward_pass(caplog):
    tuned = pretrained().with_head(SoftmaxLayer(), freeze=True)
    with caplog.at_level("DEBUG", "hebelnet.ops"):
        train(tuned, DATA, epochs=1)
    assert "update(" in caplog.text
    assert "weights.T" not in caplog.text


def test_trainers_ensembles_folds_and_blends_all_keep_the_body():
    model = pretrained()
    features, tuned = (
        model.activations(inputs(NEW), 1),
        model.with_head(SoftmaxLayer(), freeze=True),
    )
    folds = hn.cross_validate(tuned, DATA, SGD(0.1), 1, folds=2, progress=False)
    train(ensemble := hn.Ensemble(tuned, 2), DATA)
    train(
        blend := Blend([model, pretrained(1)], [0.6, 0.4]).with_head(SoftmaxLayer(), freeze=True),
        DATA,
    )
    hn.Trainer(tuned, SGD(0.1), "cpu").step(inputs(NEW), NEW["churn"])
    for net in tuned, *ensemble.members, *folds.models, blend:
        np.testing.assert_array_equal(net.activations(inputs(NEW), 1), features)
    assert blend.member_weights == (0.6, 0.4)


def test_a_trainer_does_not_wake_a_column_that_the_body_never_saw_vary():
    x = np.column_stack([np.arange(40.0), np.ones(40)])
    model = hn.NeuralNet(
        [HiddenLayer(3), LinearRegressionLayer()], preprocessing=Preprocessing("standard")
    )
    train(model, DataProvider(x, x[:, 0]))
    tuned = model.with_head(SoftmaxLayer(), freeze=True)
    hn.Trainer(tuned, SGD(0.1), "cpu").step(x * 2, x[:, 0] > 9)
    np.testing.assert_array_equal(tuned.activations(x * 2, 0), model.activations(x * 2, 0))


def test_a_body_of_sequences():
    x = np.random.default_rng(0).normal(size=(30, 4, 2))
    model = fit([LSTMLayer(3), LinearRegressionLayer()], x, x[:, 0, 0])
    train(tuned := model.with_head(SoftmaxLayer(), freeze=True), DataProvider(x, x[:, 0, 0] > 0))
    np.testing.assert_array_equal(tuned.activations(x, 0), model.activations(x, 0))


def test_what_does_not_fit_is_named():
    with pytest.raises(InputError, match="no weights yet"):
        hn.NeuralNet([SoftmaxLayer()]).with_head(SoftmaxLayer())
    with pytest.raises(InputError, match="an output layer"):
        pretrained().with_head(HiddenLayer(3))
    with pytest.raises(InputError, match="no column 'shop'"):
        train(
            pretrained().with_head(SoftmaxLayer()),
            DataProvider(without(inputs(NEW), "shop"), NEW["churn"]),
        )


def test_weights_go_through_a_safetensors_file_whole_or_not_at_all(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    one, other, path = pretrained(), pretrained(1), tmp_path / "w.safetensors"
    one.save_weights(path)
    arrays, before = library.load_file(path), weights_of(other)
    assert_same_weights(one, arrays)
    for changed, message in [
        (without(arrays, "0.bias"), "lacks '0.bias'"),
        (arrays | {"x": np.ones(1)}, "has 'x'"),
        (arrays | {"2.weights": arrays["2.weights"].T.copy()}, r"are \(inputs, outputs\)"),
        (arrays | {"2.bias": np.array([np.nan])}, "finite"),
    ]:
        library.save_file(changed, tmp_path / "bad.safetensors")
        with pytest.raises(InputError, match=message):
            other.load_weights(tmp_path / "bad.safetensors")
    assert_same_weights(other, before)
    other.load_weights(path)
    assert_same_weights(other, one)
    path.write_bytes(b"\xff" * 64)
    with pytest.raises(InputError, match="not a safetensors file"):
        other.load_weights(path)


def test_a_head_that_does_not_suit_the_kept_offset_is_refused():
    x = {"age": np.arange(20.0), "years": np.linspace(1, 2, 20)}
    layers = [HiddenLayer(3), LinearRegressionLayer("poisson")]
    model = hn.NeuralNet(layers, preprocessing=Preprocessing(offset="years"))
    model.build(DataProvider(x, np.arange(20) % 3))
    with pytest.raises(InputError, match=r"keeps its offset.*log link"):
        model.with_head(SoftmaxLayer()).build(DataProvider(x, np.arange(20) % 2))


@pytest.mark.parametrize("options", [{}, {"monotone": {"age": "increasing"}}])
def test_new_layers_may_stand_just_before_the_head_and_nowhere_else(options, tmp_path):
    model = pretrained(**options)
    tuned, refused = (model.with_head(SoftmaxLayer(), freeze=True) for _ in range(2))
    tuned.layers.insert(-1, HiddenLayer(5))
    train(tuned, DATA)
    assert (tuned.parameters()["0.weights"].value == model.parameters()["0.weights"].value).all()
    assert tuned.head.weights.value.shape == (5, 2)
    tuned.save(tmp_path / "tuned.h5")
    assert_same_weights(hn.load(tmp_path / "tuned.h5"), tuned)
    refused.layers.insert(0, HiddenLayer(5))
    with pytest.raises(InputError, match="only just before the head"):
        train(refused, DATA)


def test_an_added_layer_that_another_model_holds_is_made_anew():
    model, added = pretrained(), HiddenLayer(5)
    first, second = (model.with_head(SoftmaxLayer()) for _ in range(2))
    for tuned in first, second:
        tuned.layers.insert(-1, added)
        train(tuned, DATA)
    assert first.layers[-2] is added
    assert second.layers[-2] is not added
