import pickle

import numpy as np
import pyarrow as pa
import pytest

import hebelnet as hn
from hebelnet.layers import register_activation

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

from sklearn.base import clone  # noqa: E402
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils.estimator_checks import check_estimator  # noqa: E402

from hebelnet.sklearn import MLPClassifier, MLPRegressor  # noqa: E402

X = np.random.default_rng(0).standard_normal((240, 3))
XOR = np.where(X[:, 0] * X[:, 1] > 0, "same", "other")
QUICK = {"hidden_layer_sizes": (16,), "max_iter": 40, "random_state": 0}


def pets(rows=160):
    rng = np.random.default_rng(0)
    kind, age = rng.choice(["cat", "dog", "NA"], rows), rng.uniform(0, 10, rows)
    frame = pd.DataFrame({"kind": kind, "age": age, "town": rng.integers(20, size=rows)})
    frame["town"] = frame["town"].astype("category")
    frame.loc[::9, "age"], frame.loc[::31, "kind"] = np.nan, None
    return frame, 100 * (kind == "dog") + age


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [MLPClassifier(), MLPRegressor()], ids=repr)
def test_the_defaults_pass_scikit_learn_s_checks(estimator):
    check_estimator(estimator)


def test_a_frame_with_text_and_gaps_needs_no_preparing(device):
    frame, price = pets()
    model = MLPRegressor(max_iter=20, random_state=0, device=device).fit(frame, price)
    assert model.score(frame, price) > 0.85
    assert model.feature_names_in_.tolist() == ["kind", "age", "town"]
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict(frame), model.predict(frame))
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(model.predict(frame.to_numpy()), model.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["age", "kind", "town"]])
    assert np.isfinite(model.predict(frame[:1].assign(kind="emu"))).all()


def test_polars_and_pandas_give_one_fit():
    pl = pytest.importorskip("polars")
    frame, price = pets()
    frame = frame.drop(columns="town")
    fits = [MLPRegressor(**QUICK).fit(x, price).predict(x) for x in (frame, pl.from_pandas(frame))]
    np.testing.assert_array_equal(*fits)


def test_a_grid_search_over_a_pipeline_finds_the_net_that_can_bend():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**QUICK, learning_rate_init=0.05))
    grid = {"mlpclassifier__activation": ["identity", "relu"]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, XOR)
    linear, bent = search.cv_results_["mean_test_score"]
    assert linear < 0.7
    assert bent > 0.8
    assert search.classes_.tolist() == ["other", "same"]


def test_the_common_arguments_describe_the_network_and_its_training():
    model = MLPClassifier((5, 4), "logistic", max_iter=3).fit(X, XOR)
    shapes = [p.value.shape for name, p in model.model_.parameters().items() if "weights" in name]
    assert shapes == [(3, 5), (5, 4), (4, 2)]
    assert [layer.activation for layer in model.model_.layers[:2]] == ["sigmoid"] * 2
    assert model.n_iter_ == len(model.loss_curve_) == 3
    assert len(MLPClassifier(7, max_iter=1).fit(X, XOR).model_.layers) == 2


@pytest.mark.parametrize("sizes", [None, (8,)])
@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 1.0},
        {"learning_rate_init": 0.003},
        {"batch_size": 50},
        {"random_state": 1},
        {"early_stopping": False},
        {"validation_fraction": 0.5},
    ],
    ids=str,
)
def test_each_argument_changes_the_fit(sizes, change):
    model = MLPRegressor(sizes, max_iter=2, early_stopping=True, random_state=0)
    first = clone(model).fit(X, X[:, 0]).predict(X)
    assert not np.array_equal(model.set_params(**change).fit(X, X[:, 0]).predict(X), first)


@pytest.mark.parametrize("rows", [np.arange(50), np.arange(50) % 10], ids=["distinct", "repeated"])
def test_alpha_is_scikit_learn_s_penalty(rows):
    """With no hidden layer and one batch, that is ridge regression on the scaled columns."""
    x, y = X[rows], X[rows, 0] - X[rows, 1]
    model = MLPRegressor((), alpha=30.0, max_iter=200, learning_rate_init=0.05).fit(x, y)
    z = model.model_.preprocessing.encode(x)
    z = z - z.mean(axis=0)
    ridge = y.mean() + z @ np.linalg.solve(z.T @ z + 30 * np.eye(3), z.T @ (y - y.mean()))
    np.testing.assert_allclose(model.predict(x), ridge, atol=0.01)


def test_rows_are_held_out_only_of_a_larger_table():
    x = np.random.default_rng(0).standard_normal((1001, 2))
    for rows, same_as in (1000, False), (1001, True):
        fits = [
            MLPRegressor((), max_iter=1, early_stopping=mode, random_state=0).fit(
                x[:rows], x[:rows, 0]
            )
            for mode in ("auto", same_as)
        ]
        np.testing.assert_array_equal(*(fit.predict(x) for fit in fits))


def test_early_stopping_ends_the_fit():
    noise = np.random.default_rng(1).standard_normal(len(X))
    model = MLPRegressor(**QUICK, early_stopping=True, n_iter_no_change=2).fit(X, noise)
    assert model.n_iter_ < 40


def test_weights_settle_a_tie():
    x, y = np.r_[X, X], np.repeat([0, 1], len(X))
    model = MLPClassifier(**QUICK | {"hidden_layer_sizes": ()}, learning_rate_init=0.1)
    model.fit(x, y, sample_weight=1 + 3 * y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_on_few_rows_a_weight_of_two_is_the_row_twice():
    frame, price = pets(20)
    counts, model = np.arange(20) % 3, MLPRegressor(max_iter=3, random_state=0)
    twice = np.repeat(np.arange(20), counts)[::-1]
    repeated = clone(model).fit(frame.iloc[twice], price[twice]).predict(frame)
    np.testing.assert_array_equal(model.fit(frame, price, counts).predict(frame), repeated)


def test_several_labels_and_several_numbers():
    labels = MLPClassifier(**QUICK).fit(X, X > 0)
    assert labels.predict_proba(X).shape == X.shape
    assert (labels.predict(X) == (X > 0)).mean() > 0.85
    assert MLPRegressor(**QUICK).fit(X, 1e6 * X[:, :2]).score(X, 1e6 * X[:, :2]) > 0.8


def test_partial_fit_carries_the_optimizer_from_call_to_call(device):
    model = MLPRegressor((8,), learning_rate_init=0.01, random_state=0, device=device)
    model.partial_fit(X[:50], X[:50, 0])
    for _ in range(4):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[:50], X[:50, 0])
    data = hn.data.DataProvider(X[:50], X[:50, 0])
    layers = [hn.layers.HiddenLayer(8, init="data"), hn.layers.LinearRegressionLayer(init="zeros")]
    whole = hn.NeuralNet(layers, model.model_.seed, preprocessing=hn.data.Preprocessing("robust"))
    hn.train(whole, data, hn.optimizers.AdamW(0.01, (0.9, 0.95), weight_decay=0), 5, progress=False)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=2e-3)
    assert model.n_iter_ == 5


def test_partial_fit_decays_a_stream_as_it_would_the_whole():
    x = np.random.default_rng(0).normal(size=(1500, 2))
    whole, stream = MLPRegressor().partial_fit(x, x[:, 0]), MLPRegressor()
    decays = [
        stream.partial_fit(part, part[:, 0])._ongoing[0].optimizer.weight_decay
        for part in np.split(x, 3)
    ]
    assert decays[0] > decays[1] > decays[2] == whole._ongoing[0].optimizer.weight_decay


def test_partial_fit_learns_from_one_row_at_a_time():
    model, y = MLPClassifier((8,), learning_rate_init=0.02, random_state=0), X[:, 0] > 0
    for i in range(100):
        model.partial_fit(X[i : i + 1], y[i : i + 1], classes=[False, True])
    assert model.score(X, y) > 0.8
    assert model.predict(X).dtype == bool


def test_partial_fit_goes_on_from_fit_and_minds_the_classes():
    with pytest.raises(ValueError, match="classes must be passed"):
        MLPClassifier().partial_fit(X, XOR)
    model = MLPClassifier(**QUICK).fit(X, XOR)
    before = model.predict_proba(X)
    assert 0 < abs(model.partial_fit(X[:9], XOR[:9]).predict_proba(X) - before).max() < 0.05
    with pytest.raises(ValueError, match="label 'third'"):
        model.partial_fit(X[:1], ["third"])
    with pytest.raises(ValueError, match="classes must stay"):
        model.partial_fit(X, XOR, classes=["same"])


@pytest.mark.parametrize(
    "bad",
    [
        {"hidden_layer_sizes": (8, 0)},
        {"activation": "rleu"},
        {"alpha": -1},
        {"batch_size": "all"},
        {"learning_rate_init": 0},
        {"max_iter": 0},
        {"early_stopping": "no"},
        {"validation_fraction": 1},
        {"device": "tpu"},
    ],
    ids=str,
)
def test_a_bad_argument_is_named_and_leaves_no_model(bad):
    model = MLPClassifier(**bad)
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.fit(X, XOR)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_the_model_knows_its_target_by_the_series_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=XOR)
    fitted = MLPClassifier(**QUICK).fit(frame[["a", "b", "c"]], frame["kind"])
    expected = 1 - fitted.score(frame[["a", "b", "c"]], XOR)
    assert fitted.model_.evaluate(frame)["error"] == pytest.approx(expected)


def test_a_few_more_rows_do_not_undo_a_fit():
    y = X[:, 0] * X[:, 1]
    model = MLPRegressor(random_state=0, max_iter=30, device="cpu").fit(X[:220], y[:220])
    before = model.score(X, y)
    assert model.partial_fit(X[220:], y[220:]).score(X, y) > before - 0.005


def test_a_column_that_the_first_rows_left_empty_is_named_once(caplog):
    model = MLPRegressor(**QUICK).partial_fit(pd.DataFrame({"a": X[:, 0], "b": np.nan}), X[:, 1])
    for _ in range(3):
        model.partial_fit(pd.DataFrame({"a": X[:, 0], "b": X[:, 1]}), X[:, 1])
    assert caplog.text.count("240 in b") == 1


@pytest.mark.parametrize(
    ("column", "options", "advice"),
    [
        ([*map(str, X[1:, 0]), "oops"], {}, "make it NaN or None.*categorical type"),
        (X[:, 0], {"learning_rate_init": 1e30}, "lower learning_rate_init$"),
        (["1/2/2020", "3/4/2020"] * 120, {}, "convert the column to dates"),
    ],
)
def test_an_error_advises_what_an_estimator_s_user_can_do(column, options, advice):
    with pytest.raises((hn.InputError, hn.DivergedError), match=advice):
        MLPRegressor(**QUICK, **options).fit(pd.DataFrame({"a": column, "b": X[:, 2]}), X[:, 1])


def test_rows_that_cannot_be_split_advise_the_estimator_s_argument():
    with pytest.raises(hn.InputError, match="early_stopping=False"):
        MLPClassifier(early_stopping=True).fit(X[:3], ["a", "b", "c"])


def test_so_does_a_warning_and_so_does_predicting(caplog):
    frame = pd.DataFrame({"user": [f"u{i}" for i in range(240)], "a": X[:, 0]})
    model = MLPRegressor(**QUICK).fit(frame, X[:, 1])
    assert "leave it out of X" in caplog.text
    with pytest.raises(hn.InputError, match=r"make it NaN or None$"):
        model.predict(frame.assign(a="oops"))


@pytest.mark.parametrize(
    ("arguments", "rows", "preset", "nets"),
    [
        ({}, 60, "balanced", 5),
        ({}, 40, "fast", 1),
        ({"max_iter": 2}, 60, "fast", 1),
        ({"hidden_layer_sizes": np.array([3, 3])}, 60, "fast", 1),
        ({"preset": "balanced", "max_iter": 2, "early_stopping": False}, 60, "balanced", 5),
        ({"preset": "balanced", "max_iter": 2, "validation_fraction": 0.3}, 60, "balanced", 5),
        ({"preset": "best", "time_limit": 1e-9}, 60, "best", 5),
    ],
)
def test_the_presets(arguments, rows, preset, nets):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    fitted = MLPRegressor(device="cpu", **arguments).fit(x, x[:, 0])
    assert (fitted.preset_, len(getattr(fitted.model_, "members", [0]))) == (preset, nets)
    assert fitted.n_iter_ == len(fitted.loss_curve_) == arguments.get("max_iter", fitted.n_iter_)


def test_a_bag_goes_on_with_partial_fit_and_through_a_pickle():
    x = np.random.default_rng(0).normal(size=(80, 2))
    fitted = MLPClassifier(preset="balanced", max_iter=2, device="cpu").fit(x, x[:, 0] > 0)
    before = [member.predict_proba(x) for member in fitted.model_.members]
    copied = pickle.loads(pickle.dumps(fitted.partial_fit(x, x[:, 0] > 0)))
    assert all(
        (m.predict_proba(x) != p).any() for m, p in zip(copied.model_.members, before, strict=True)
    )
    each = [e.partial_fit(x, x[:, 0] > 0).predict_proba(x) for e in (fitted, copied)]
    np.testing.assert_array_equal(*each)


def test_a_preset_of_several_nets_takes_no_layers():
    with pytest.raises(ValueError, match="left out with hidden_layer_sizes"):
        MLPRegressor((3,), preset="best").fit([[0], [1]], [0, 1])


def test_the_regressors_arguments_for_counts_and_its_five_methods():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(size=(400, 2)), np.arange(400)])
    y = rng.poisson(5 * x[:, 0] * (1 + x[:, 1]))
    arguments = {
        "loss": "tweedie",
        "power": 1.2,
        "offset": 0,
        "monotone": {1: "increasing"},
        "time": 2,
    }
    fitted = MLPRegressor(
        preset="balanced", max_iter=2, random_state=0, device="cpu", **arguments
    ).fit(x, y)
    fitted = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_allclose(fitted.predict(x * [3, 1, 1]), 3 * fitted.predict(x), 1e-5)
    assert (np.diff(fitted.partial_dependence(x, 1)[1]) >= 0).all()
    e, (low, high) = fitted.explain(x[:2]), fitted.predict_interval(x)
    np.testing.assert_allclose(e.base + e.values.sum(axis=1), fitted.predict(x[:2]), 1e-4)
    assert (low < high).all()
    assert next(iter(fitted.importances(x, y))) == 0
    assert next(iter(fitted.drift(x + np.array([0, 1, 0])))) == 1


@pytest.mark.parametrize("preset", ["fast", "balanced"])
def test_class_weights_a_threshold_and_an_eval_set(preset):
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.where(x[:, 0] + np.random.default_rng(1).normal(size=300) > 1.5, "yes", "no")

    def fit(eval_set=None, **arguments):
        return MLPClassifier(
            preset=preset, max_iter=4, random_state=0, device="cpu", **arguments
        ).fit(x, y, eval_set=eval_set)

    assert fit(class_weight="balanced").predict_proba(x)[:, 1].mean() > 1.5 * np.mean(y == "yes")
    fitted = fit(threshold=0.2)
    np.testing.assert_array_equal(fitted.predict(x) == "yes", fitted.predict_proba(x)[:, 1] > 0.2)
    assert fit(threshold="f1").model_.layers[-1].cutoff not in (None, 0.5)
    opposite = x, np.where(y == "yes", "no", "yes")
    assert fit([opposite]).model_.evaluate(x, y)["loss"] > fit((x, y)).model_.evaluate(x, y)["loss"]
    with pytest.raises(ValueError, match="in eval_set: X has 1 features"):
        fit((x[:, :1], y))


def test_nan_in_a_list_of_text_labels_is_refused_as_in_a_series():
    with pytest.raises(ValueError, match="NaN"):
        MLPClassifier(max_iter=1).fit(np.eye(6), ["a", "b", np.nan] * 2)


def test_partial_fit_names_the_arguments_that_it_cannot_follow(caplog):
    x, model = np.eye(4), MLPRegressor(3, early_stopping=True)
    model.partial_fit(x, x[0])
    assert "early_stopping needs fit" in caplog.text
    caplog.clear()
    model.set_params(learning_rate_init=0.01, alpha=1.0).partial_fit(x, x[0]).partial_fit(x, x[0])
    assert caplog.messages == ["partial_fit keeps the model as built; a new 'alpha' needs fit"]


def test_a_record_batch_is_a_frame_with_names():
    batch = pa.record_batch({"a": X[:, 0], "b": X[:, 1]})
    model = MLPRegressor(**QUICK).fit(batch, X[:, 0])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(batch.select(["b", "a"]))


@pytest.mark.parametrize("labels", [[True, None, False], ["a", None, "b"]])
def test_missing_labels_are_named(labels):
    with pytest.raises(ValueError, match="y has missing values"):
        MLPClassifier(**QUICK).fit(X, pa.array(labels * 80))


@pytest.mark.parametrize("setting", [{"n_iter_no_change": 1}, {"validation_fraction": 0.5}])
def test_a_setting_that_needs_early_stopping_says_so(setting, caplog):
    MLPClassifier(**QUICK, **setting, early_stopping=True).fit(X, XOR)
    assert "no effect" not in caplog.text
    MLPClassifier(**QUICK, **setting).fit(X, XOR)
    assert f"{next(iter(setting))} has no effect" in caplog.text


def test_a_registered_activation_is_known():
    register_activation("own_tanh", lambda z: np.tanh(z))
    own, usual = (MLPClassifier(activation=a, **QUICK).fit(X, XOR) for a in ("own_tanh", "tanh"))
    assert own.predict_proba(X) == pytest.approx(usual.predict_proba(X), abs=1e-4)


class Small(MLPClassifier):
    def __init__(self, max_iter=3):
        super().__init__(max_iter=max_iter, random_state=0)


def test_a_subclass_may_take_fewer_arguments():
    small = pickle.loads(pickle.dumps(clone(Small()).fit(X, XOR)))
    usual = MLPClassifier(max_iter=3, random_state=0).fit(X, XOR)
    assert (small.predict_proba(X) == usual.predict_proba(X)).all()
