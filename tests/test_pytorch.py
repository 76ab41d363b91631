"""Conversion in both directions keeps the outputs, and what is trained."""

import numpy as np
import pytest

import hebelnet as hn
from hebelnet import layers
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.layers import HiddenLayer, LinearRegressionLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, Cosine
from tests.toys import inputs, train

torch = pytest.importorskip("torch")
nn = torch.nn
X = (inputs(50) * 2 + 1).astype(np.float32)
ACTIVATIONS = [
    nn.ReLU(),
    nn.LeakyReLU(),
    nn.LeakyReLU(0.2),
    nn.PReLU(),
    nn.PReLU(6),
    nn.Sigmoid(),
    nn.Tanh(),
    nn.GELU(),
    nn.GELU("tanh"),
    nn.SiLU(),
    nn.SELU(),
    nn.Mish(),
]


def outputs(sequential, x=X):
    return sequential.eval()(torch.tensor(x)).detach().numpy()


def unsettled(*modules):
    torch.manual_seed(0)
    sequential = nn.Sequential(*modules)
    for parameter in sequential.parameters():
        parameter.data = 0.5 * torch.randn_like(parameter)
    sequential.train()(torch.tensor(X))  # moves the running statistics
    return sequential


@pytest.mark.parametrize(
    "modules",
    [
        *([nn.Linear(4, 6), f, nn.Linear(6, 2)] for f in ACTIVATIONS),
        [
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(4, 6, bias=False),
            nn.BatchNorm1d(6),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(6, 1),
        ],
        [
            nn.LayerNorm(4, 1e-2, False),
            nn.Sequential(nn.Linear(4, 6), nn.Identity(), nn.Dropout(), nn.Tanh()),
            nn.Linear(6, 2),
        ],
        [nn.Tanh(), nn.BatchNorm1d(4, affine=False), nn.PReLU(), nn.Linear(4, 3), nn.ReLU()],
    ],
)
def test_there_and_back(modules, tmp_path):
    expected = outputs(sequential := unsettled(*modules))
    hn.from_torch(sequential).save(tmp_path / "m.h5")
    model = hn.load(tmp_path / "m.h5")
    np.testing.assert_allclose(model.predict(X), expected, 1e-5, 1e-5)
    np.testing.assert_allclose(outputs(hn.to_torch(model)), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("last", "head"),
    [([nn.Softmax(1)], None), ([nn.Sigmoid()], None), ([], SoftmaxLayer(classes=list("abc")))],
)
def test_the_last_module_or_the_caller_names_the_head(last, head):
    sequential = unsettled(nn.Linear(4, 3), *last)
    expected = outputs(nn.Sequential(sequential, *[nn.Softmax(1)] * (not last)))
    np.testing.assert_allclose(
        hn.from_torch(sequential, head).predict_proba(X), expected, 1e-5, 1e-6
    )


def test_both_libraries_then_take_the_same_step():
    sequential = unsettled(
        nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3)
    )
    sequential[1].bias.requires_grad, y = False, np.arange(50) % 3
    model = hn.from_torch(sequential, SoftmaxLayer())
    train(model, DataProvider(X, y, 50), SGD(0.5), 1)
    nn.functional.cross_entropy(sequential.train()(torch.tensor(X)), torch.tensor(y)).backward()
    torch.optim.SGD(sequential.parameters(), 0.5).step()
    np.testing.assert_allclose(model.activations(X, -1), outputs(sequential), 1e-4, 1e-5)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_model_trained_here_keeps_its_scaling_and_its_units(loss):
    stack = [
        layers.InputScale(),
        layers.ParametricLayer(5, dropout=Cosine(0.2)),
        LinearRegressionLayer(loss),
    ]
    model = hn.NeuralNet(stack, preprocessing=Preprocessing("standard"))
    train(model, DataProvider(X, 100 * X[:, 0] ** 2), SGD(0.01))
    state = torch.get_rng_state()
    found = outputs(hn.to_torch(model))[:, 0]
    np.testing.assert_allclose(
        np.exp(found) if loss == "poisson" else found, model.predict(X), 1e-5, 1e-3
    )
    assert torch.equal(state, torch.get_rng_state())


TIED = nn.Linear(4, 4)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([nn.Linear(4, 4), nn.Sequential(nn.ELU())], r"module 1\.0, ELU.* has no counterpart"),
        ([nn.Conv1d(1, 1, 1), nn.Linear(4, 1)], "Conv1d"),
        ([nn.BatchNorm1d(4, track_running_stats=False)], "running statistics"),
        ([nn.utils.parametrizations.weight_norm(nn.Linear(4, 1))], "ParametrizedLinear"),
        ([nn.Linear(4, 3), nn.Linear(4, 1)], "gets 3 inputs"),
        ([TIED, TIED], "share weights"),
        ([], "tell its width"),
    ],
)
def test_a_module_without_a_counterpart_is_named(modules, message):
    with pytest.raises(InputError, match=message):
        hn.from_torch(nn.Sequential(*modules))


@pytest.mark.parametrize(
    ("layer", "scale", "message"),
    [
        (layers.MaxoutLayer(3), "none", r"layer 0 \(MaxoutLayer\)"),
        (HiddenLayer(3, "sin"), "none", "activation sin"),
        (HiddenLayer(3), "robust", "robust scaling"),
    ],
)
def test_so_is_a_layer_or_a_scaling(layer, scale, message):
    model = hn.NeuralNet([layer, SoftmaxLayer()], preprocessing=Preprocessing(scale))
    model.build(DataProvider(X, X[:, 0] > 0))
    with pytest.raises(InputError, match=message):
        hn.to_torch(model)


def test_a_hook_is_refused_since_it_may_hold_the_true_weight():
    hooked = nn.Sequential(nn.Linear(4, 3), nn.Sequential(nn.utils.spectral_norm(nn.Linear(3, 2))))
    with pytest.raises(InputError, match=r"module 1\.0 has a hook"):
        hn.from_torch(hooked)
    scaled = nn.Sequential(nn.Linear(4, 3))
    scaled.register_forward_hook(lambda module, x, output: 100 * output)
    with pytest.raises(InputError, match="the sequential has a hook"):
        hn.from_torch(scaled)


def test_a_column_far_from_zero_keeps_its_digits():
    x = np.round(X * 4) / 4 + np.float32(2e6)
    model = hn.NeuralNet([HiddenLayer(6), SoftmaxLayer()], preprocessing=Preprocessing("standard"))
    train(model, DataProvider(x, X[:, 0] > 1))
    found = hn.to_torch(model)(torch.tensor(x)).softmax(1).detach()
    np.testing.assert_allclose(found, model.predict_proba(x.astype(float)), atol=1e-5)


def test_a_head_keeps_its_settings_or_is_refused():
    sequential = nn.Sequential(nn.Linear(4, 2))
    assert hn.from_torch(sequential, SoftmaxLayer(frozen=True)).head.weights.frozen
    gamma = hn.from_torch(sequential, LinearRegressionLayer("gamma"))
    np.testing.assert_allclose(gamma.predict(X), np.exp(outputs(sequential)), 1e-5)
    several = layers.MultitaskTopLayer([SoftmaxLayer(), LinearRegressionLayer()])
    for head in SoftmaxLayer(class_weights="balanced"), several:
        with pytest.raises(InputError, match="must learn from targets"):
            hn.from_torch(sequential, head)


def test_a_tensor_may_be_assigned_to_a_parameter():
    model = hn.from_torch(nn.Sequential(nn.Linear(4, 1, bias=False)))
    model.head.weights.value = torch.ones(4, 1, requires_grad=True)
    np.testing.assert_allclose(model.predict(X).ravel(), X.sum(axis=1), atol=1e-5)


def test_a_trained_head_and_a_softmax_of_one_logit_are_refused():
    model = hn.from_torch(sequential := nn.Sequential(nn.Linear(4, 3)), SoftmaxLayer())
    with pytest.raises(InputError, match="a new layer"):
        hn.from_torch(sequential, model.head)
    with pytest.raises(InputError, match="for one logit, use LogisticLayer"):
        hn.from_torch(nn.Sequential(nn.Linear(4, 1)), SoftmaxLayer())


def test_a_bfloat16_tensor_on_the_host_is_read():
    model, x = hn.from_torch(nn.Sequential(nn.Linear(X.shape[1], 3))), torch.tensor(X).bfloat16()
    assert (model.predict(x) == model.predict(x.float())).all()
