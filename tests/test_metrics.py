"""What `evaluate` reports, held against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn import metrics as sk

from hebelnet.layers import LinearRegressionLayer, LogisticLayer, SoftmaxLayer
from hebelnet.metrics import best_f1_threshold
from tests.toys import fit, inputs

rng = np.random.default_rng(0)
X = inputs(120, 3).round()  # so that scores tie
with_and_without_weights = pytest.mark.parametrize(
    "w", [None, rng.uniform(0.1, 2, 120)], ids=["plain", "weighted"]
)


def assert_scores(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert json.loads(json.dumps(scores)) == scores


@with_and_without_weights
@pytest.mark.parametrize(("head", "n"), [(SoftmaxLayer, 7), (SoftmaxLayer, 2), (LogisticLayer, 2)])
def test_classes(head, n, w):
    y = (X[:, 0] + rng.integers(0, 4, 120)).astype(int) % n
    model = fit([head()], X, y, precision="fp64")
    p, said, kw = model.predict_proba(X), model.predict(X), {"sample_weight": w}
    expected = {
        "rows": 120,
        "error": sk.zero_one_loss(y, said, **kw),
        **dict.fromkeys(["loss", "log_loss", "kl_error"], sk.log_loss(y, p, **kw)),
        "auc": sk.roc_auc_score(y, p if n > 2 else p[:, 1], multi_class="ovr", **kw),
        "f1": sk.f1_score(y, said, average="macro" if n > 2 else "binary", **kw),
    }
    if n > 3:
        expected["top_k_error"] = 1 - sk.top_k_accuracy_score(y, p, k=3, **kw)
    scores = model.evaluate(X, y, weights=w, top_k=3)
    assert_scores(scores, expected)
    assert scores["confusion"] == sk.confusion_matrix(y, said).tolist()


@with_and_without_weights
def test_several_labels(w):
    y = X + inputs(120, 3, seed=1) > 0
    model = fit([LogisticLayer()], X, y, precision="fp64")
    p, said, kw = model.predict_proba(X), model.predict(X), {"sample_weight": w}
    expected = {
        "error": sk.hamming_loss(y, said, **kw),
        "log_loss": sum(sk.log_loss(y[:, i], p[:, i], **kw) for i in range(3)),
        "auc": sk.roc_auc_score(y, p, **kw),
        "f1": sk.f1_score(y, said, average="macro", **kw),
    }
    assert_scores(model.evaluate(X, y, weights=w), expected)


@with_and_without_weights
def test_numbers(w):
    y = (X + inputs(120, 3, seed=1)) * [1, 20, 300] + 7
    model = fit([LinearRegressionLayer()], X, y)
    args, kw = (y, model.predict(X)), {"sample_weight": w}
    expected = {
        "rmse": sk.mean_squared_error(*args, **kw) ** 0.5,
        "mae": sk.mean_absolute_error(*args, **kw),
        "r2": sk.r2_score(*args, **kw),
    }
    scores = model.evaluate(X, y, weights=w)
    assert_scores(scores, expected)
    by_target = sk.root_mean_squared_error(*args, multioutput="raw_values", **kw)
    assert scores["rmse_by_target"] == pytest.approx(by_target)


def test_kl_error_of_soft_targets_and_a_loss_without_smoothing_or_penalty():
    t = rng.dirichlet(np.ones(3), 120)
    model = fit([SoftmaxLayer(label_smoothing=0.3, l2=1)], X, t, precision="fp64")
    p = model.predict_proba(X)
    expected = {"kl_error": (t * np.log(t / p)).sum() / 120, "loss": -(t * np.log(p)).sum() / 120}
    assert_scores(model.evaluate(X, t), expected)


def test_a_measure_that_is_undefined_is_none():
    assert fit([LogisticLayer()], X, X[:, 0] > 0).evaluate(X[:2], [True, True])["auc"] is None


@pytest.mark.parametrize("shares", [[0.3], [0.5, 0.05, 0.05]])
def test_no_threshold_has_a_higher_mean_f1_than_the_tuned_one(shares):
    draw = np.random.default_rng(1).random
    p = (2 * draw((200, len(shares))) * shares).round(2)
    true = draw(p.shape) < p

    def f1(threshold):
        return np.mean([*map(sk.f1_score, true.T, (p > threshold).T)])

    tuned = best_f1_threshold(p, true, np.ones(p.shape))
    assert f1(tuned) == pytest.approx(max(map(f1, np.unique(p) - 1e-6)))
