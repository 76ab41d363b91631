import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import hebelnet as hn
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.experiment.baselines import baseline_scores
from hebelnet.layers import SoftmaxLayer


def test_ids_that_tell_nothing_do_not_spoil_the_linear_model():
    rng = np.random.default_rng(0)
    x, ids = rng.normal(size=2000), rng.integers(500, size=2000)
    y = x + rng.logistic(size=2000) > 0
    train, test = (
        DataProvider({"x": x[rows], "user": ids[rows]}, y[rows])
        for rows in (slice(1000), slice(1000, None))
    )
    model = hn.NeuralNet([SoftmaxLayer()], preprocessing=Preprocessing(columns={"user": "id"}))
    model.build(train)
    scores = baseline_scores(model.scored(test, "cpu"), [(train, test, slice(None))])
    peer = LogisticRegression().fit(x[:1000, None], y[:1000]).predict_proba(x[1000:, None])
    assert scores["linear"]["log_loss"] == pytest.approx(log_loss(y[1000:], peer), abs=0.02)
