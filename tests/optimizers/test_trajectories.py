"""Whole runs in float64, held against PyTorch's autograd and optimizers."""

import math

import numpy as np
import pytest

from hebelnet.data import DataProvider
from hebelnet.layers import HiddenLayer, SoftmaxLayer
from hebelnet.optimizers import SGD, AdamW, Cosine, Exponential, Linear
from tests.gradients import weights_of
from tests.toys import assert_same_weights, blobs, built, train

torch = pytest.importorskip("torch")
X, Y = blobs(23)
EPOCHS, BATCH, STEPS = 4, 5, 20  # so each epoch ends in a batch of three


def cosine(t):
    return 0.05 * (1 + math.cos(math.pi * t / STEPS)) / 2


# Our optimizer, PyTorch's, and its settings at step t.
CASES = {
    "sgd": (SGD(0.1), "SGD", lambda t: {"lr": 0.1}),
    "momentum": (SGD(0.1, 0.9), "SGD", lambda t: {"lr": 0.1, "momentum": 0.9}),
    "nesterov": (
        SGD(0.1, 0.9, True),
        "SGD",
        lambda t: {"lr": 0.1, "momentum": 0.9, "nesterov": True},
    ),
    "schedules": (
        SGD(Exponential(0.2, 0.5), Linear(0.5, 0.9), True),
        "SGD",
        lambda t: {"lr": 0.2 / 2 ** (t // 5), "momentum": 0.5 + 0.4 * t / 19, "nesterov": True},
    ),
    "sgd with decay and clipping": (
        SGD(0.1, weight_decay=0.3, clip_norm=0.5),
        "SGD",
        lambda t: {"lr": 0.1, "weight_decay": 0.3},
    ),
    "adamw": (AdamW(), "AdamW", lambda t: {"weight_decay": 0.01}),
    "adamw with everything": (
        AdamW(Cosine(0.05), (0.8, 0.9), 1e-4, Linear(0.5, 0), clip_norm=0.5),
        "AdamW",
        lambda t: {
            "lr": cosine(t),
            "betas": (0.8, 0.9),
            "eps": 1e-4,
            "weight_decay": (19 - t) / 38,
        },
    ),
}


def pytorch_run(start, case, smoothing, class_weights, l2):
    ours, kind, settings = CASES[case]
    p = {name: torch.tensor(w.astype(float), requires_grad=True) for name, w in start.items()}
    matrices, biases = list(p.values())[::2], list(p.values())[1::2]
    optimizer = getattr(torch.optim, kind)([{"params": matrices}, {"params": biases}])
    batches = zip(torch.tensor(X).split(BATCH), torch.tensor(Y).split(BATCH), strict=True)
    sums = np.zeros((EPOCHS, 2))
    for t, (x, y) in enumerate(list(batches) * EPOCHS):
        optimizer.param_groups[0].update(settings(t))
        optimizer.param_groups[1].update(settings(t), weight_decay=0)
        z = torch.tanh(x @ p["0.weights"] + p["0.bias"]) @ p["1.weights"] + p["1.bias"]
        losses = torch.nn.functional.cross_entropy(
            z, y, reduction="none", label_smoothing=smoothing
        )
        w = torch.tensor(class_weights, dtype=float)[y]
        optimizer.zero_grad()
        (losses @ w / w.sum()).backward()
        if ours.clip_norm:  # by hand, since PyTorch adds 1e-6 to the norm
            norm = torch.cat([own.grad.ravel() for own in p.values()]).norm().item()
            for own in p.values():
                own.grad *= min(1, ours.clip_norm / norm)
        (l2 / 2 * p["0.weights"].square().sum()).backward()
        optimizer.step()
        sums[t // 5] += (losses @ w).item(), w.sum().item()
    return {name: w.detach().numpy() for name, w in p.items()}, sums[:, 0] / sums[:, 1]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("smoothing", "class_weights", "l2"),
    [(0, [1, 1, 1], 0), (0.1, [0.5, 1, 4], 0.05)],
    ids=["plain", "smoothed, weighted and penalised"],
)
def test_weights_and_losses_match(case, smoothing, class_weights, l2):
    head = SoftmaxLayer(label_smoothing=smoothing, class_weights=dict(enumerate(class_weights)))
    model = built([HiddenLayer(5, "tanh", l2=l2), head], X, Y)
    weights, losses = pytorch_run(weights_of(model), case, smoothing, class_weights, l2)
    data = DataProvider(X, Y, BATCH, shuffle=False)
    history = train(model, data, CASES[case][0], EPOCHS, precision="fp64")
    assert_same_weights(model, weights, 1e-11)
    np.testing.assert_allclose(history["train_loss"], losses, 1e-11)
