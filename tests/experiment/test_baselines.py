import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.experiment.baselines import baseline_scores
from hebelnet.layers import LinearRegressionLayer, SoftmaxLayer


def baselines(model, train, test):
    model.build(train)
    return baseline_scores(model.scored(test, "cpu"), [(train, test, slice(None))])


@pytest.mark.parametrize("kind", ["id", "category"])
def test_codes_that_tell_nothing_do_not_spoil_the_linear_model(kind):
    rng = np.random.default_rng(0)
    x, ids = rng.normal(size=2000), rng.integers(500, size=2000)
    y = x + rng.logistic(size=2000) > 0
    train, test = (
        DataProvider({"x": x[rows], "user": ids[rows]}, y[rows])
        for rows in (slice(1000), slice(1000, None))
    )
    model = hn.NeuralNet([SoftmaxLayer()], preprocessing=Preprocessing(columns={"user": kind}))
    scores = baselines(model, train, test)
    peer = LogisticRegression().fit(x[:1000, None], y[:1000]).predict_proba(x[1000:, None])
    assert scores["linear"]["log_loss"] == pytest.approx(log_loss(y[1000:], peer), abs=0.02)


def test_the_constant_is_the_commonest_class_whatever_the_class_weights():
    rows = DataProvider(np.arange(100.0)[:, None], np.arange(100) % 10 == 0)
    model = hn.NeuralNet([SoftmaxLayer(class_weights={True: 30})])
    assert baselines(model, rows, rows)["constant"]["error"] == pytest.approx(0.1)


def test_with_an_offset_the_constant_is_a_rate():
    rng = np.random.default_rng(0)
    years = rng.uniform(0.1, 5, 200)
    claims = rng.poisson(2 * years)
    rows = DataProvider({"x": rng.normal(size=200), "years": years}, claims)
    head, preprocessing = LinearRegressionLayer("poisson"), Preprocessing(offset="years")
    scores = baselines(hn.NeuralNet([head], preprocessing=preprocessing), rows, rows)
    errors = claims - years * claims.sum() / years.sum()
    assert scores["constant"]["mae"] == pytest.approx(abs(errors).mean(), rel=1e-4)
