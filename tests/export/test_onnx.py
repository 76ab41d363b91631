import json
import sys

import numpy as np
import pytest

import hebelnet as hn
from hebelnet import layers
from hebelnet.activations import ACTIVATIONS
from hebelnet.cli.export import main
from hebelnet.config.raw import RawConfig
from hebelnet.core import registry
from hebelnet.core.registry import is_built_in
from hebelnet.data import DataProvider, FileProvider, Preprocessing
from hebelnet.experiment.run import run_config
from hebelnet.layers import HiddenLayer, Layer, LinearRegressionLayer, SoftmaxLayer
from tests.backends.test_derivatives import FUNCTIONS
from tests.layers.test_own_loss import LogCosh

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")
from hebelnet.export import write_onnx  # noqa: E402
from hebelnet.export.layers import ONNX_FORMS  # noqa: E402

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 6)).astype(np.float32)
CLASS = X.argmax(axis=1)
METHODS = {
    "prediction": "predict",
    "probabilities": "predict_proba",
    "variance": "predict_variance",
}


def built(stack, x=X, y=CLASS, seed=0, **preprocessing):
    """With every parameter off its starting value, so that none can be left out unseen."""
    model = hn.NeuralNet(stack, seed, preprocessing=Preprocessing(**preprocessing))
    model.build(x if y is None else DataProvider(x, y))
    rng = np.random.default_rng(seed)
    for name, parameter in model.parameters().items():
        if not name.endswith("offsets"):
            parameter.value += rng.normal(0, 0.1, parameter.value.shape).astype(np.float32)
    return model


@pytest.fixture
def agree(tmp_path):
    """Holds ONNX Runtime's outputs for `feed` against the model's own for x."""

    def check(model, x=X, feed=None):
        write_onnx(tmp_path / "model.onnx", model)
        session = runtime.InferenceSession(tmp_path / "model.onnx")
        feed = feed or {"x": x}
        for output, found in zip(session.get_outputs(), session.run(None, feed), strict=True):
            kind, _, task = output.name.partition("_")
            expected = getattr(model, METHODS[kind])(x)
            expected = expected[task] if task else expected
            assert found.shape == expected.shape == (len(found), *output.shape[1:])
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
            else:
                assert found.tolist() == expected.tolist()
        for rows in 0, 1:
            results = session.run(None, {name: values[:rows] for name, values in feed.items()})
            assert {len(result) for result in results} == {rows}
        return session

    return check


def test_every_built_in_layer_has_a_pass():
    built_in = {cls for cls in Layer.known_types().values() if is_built_in(cls)}
    assert {cls.type_name for cls in built_in - set(ONNX_FORMS)} == {"lstm"}


@pytest.mark.parametrize(
    "stack",
    [
        *([HiddenLayer(7, name, dropout=0.5, init_scale=4)] for name in ACTIVATIONS),
        [
            layers.Dropout(),
            layers.GaussianNoise(0.5),
            layers.InputScale(),
            layers.ParametricLayer(5, "mish"),
        ],
        [layers.MaxoutLayer(4, 3), layers.BatchNorm("tanh"), layers.LayerNorm("relu", eps=0.1)],
        [layers.Residual([HiddenLayer(6)]), layers.Columns([[HiddenLayer(3)], 0, []])],
        [layers.Columns([[HiddenLayer(3)], []], [(0, 4), (2, 5)], "max")],
        [layers.Columns([[HiddenLayer(6)], []], "whole", "sum")],
        [layers.PeriodicEmbedding(sigma=1), HiddenLayer(4)],
        [layers.PiecewiseLinearEmbedding(5, 2, columns=4)],
        [layers.BatchEnsemble([HiddenLayer(5), layers.LayerNorm()], 3)],
    ],
    ids=repr,
)
def test_layers(agree, stack):
    agree(built([*stack, SoftmaxLayer()]))


HEADS = [
    (SoftmaxLayer(), np.array(["é", "b", "007"])[CLASS % 3]),
    (SoftmaxLayer(), CLASS * 1.0),
    (layers.LogisticLayer(), X[:, 0] > 0),
    (layers.LogisticLayer(), np.where(X > 0, "yes", "no")),
    (layers.KOfNLayer(1), CLASS),
    (layers.KOfNLayer(3), CLASS),
    (LinearRegressionLayer(), X[:, 0] * 100 + 1000),
    (LinearRegressionLayer("poisson"), abs(X[:, :2])),
    (LinearRegressionLayer("gaussian"), X[:, :2] + 3),
    (
        layers.MultitaskTopLayer([LinearRegressionLayer("gaussian"), SoftmaxLayer()]),
        {"size": X[:, 0], "kind": CLASS},
    ),
]


@pytest.mark.parametrize(("head", "y"), HEADS)
def test_output_layers_alone_and_in_an_ensemble(agree, head, y):
    def first(rows):
        return {k: v[:rows] for k, v in y.items()} if isinstance(y, dict) else y[:rows]

    members = [
        built([HiddenLayer(4 + i), head], X[:rows], first(rows), seed=i, scale="standard")
        for i, rows in enumerate([200, 100, 200])
    ]
    agree(members[0])
    agree(hn.Ensemble(members))


@pytest.mark.parametrize(("k", "scale"), [(5, 1), (5, 200), (64, 1), (64, 30)])
def test_k_of_n_with_many_classes_and_large_logits(agree, k, scale):
    model = built([layers.KOfNLayer(k, init_scale=scale)], y=np.arange(200) % 100)
    for parameter in model.parameters().values():  # whole numbers, so that no logit is rounded
        parameter.value = parameter.value.round()
    x = X.round()
    session = agree(model, x[:1] * 0)
    expected = model.layers[-1].probabilities(model.activations(x, -1).astype(float))
    np.testing.assert_allclose(session.run(["probabilities"], {"x": x})[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (np.where(X > 1.5, np.nan, X), {"scale": "robust"}),
        (X.astype(float) + 1e9, {"scale": "standard", "whiten": "zca"}),
        (X, {"whiten": "pca", "whiten_components": 3}),
        (RNG.integers(0, 256, X.shape, np.uint8), {"scale": "pixels"}),
    ],
)
def test_preprocessing_of_arrays(agree, x, settings):
    agree(built([SoftmaxLayer()], x, **settings), x)


@pytest.mark.parametrize(
    "settings", [{"scale": "robust"}, {"scale": "max_abs"}, {"scale": "standard", "whiten": "pca"}]
)
def test_a_table_goes_in_as_its_raw_columns(agree, tmp_path, settings):
    def table(name, colours, cities):
        seconds = RNG.integers(-1e8, 2e9, 200).astype(float)
        seconds[::17] = np.nan
        columns = {
            "prediction": np.where(X[:, 0] > 1, -999, X[:, 0].astype(float)),
            "_0": np.where(X[:, 1] > 1, np.nan, X[:, 1].astype(float) + 1e9),
            "colour": RNG.choice(colours, 200).astype(object),
            "when": seconds,
            "city é": RNG.choice(cities, 200).astype(object),
            "zone": RNG.choice(["1", "2", "2.0"][: 2 + (name == "new")], 200).astype(object),
        }
        written = columns | {"when": seconds.astype("M8[s]"), "y": CLASS}
        lines = [written, *zip(*written.values(), strict=True)]
        (tmp_path / name).write_text("\n".join(",".join(map(str, r)) for r in lines), "utf-8")
        return columns, FileProvider(tmp_path / name, "y", missing=["-999", "unknown"])

    cities = [f"City {i}" for i in range(20)]
    train = table("train", ["red", "NA", "True", "", "unknown"], cities)[1]
    stack = [layers.PeriodicEmbedding(), HiddenLayer(8), SoftmaxLayer()]
    model = built(stack, train, None, columns={"zone": "category"}, **settings)
    colours = ["red", "RED", " red", "NA", "TRUE", "?", "", "unknown", "teal"]
    columns, new = table("new", colours, [*cities, "city 3", "Atlantis", ""])
    session = agree(model, new, columns)
    assert [given.name for given in session.get_inputs()] == list(columns)
    assert [output.name for output in session.get_outputs()] == ["prediction_", "probabilities"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["probabilities"]) == [*range(6)]


def test_float64_weights_with_embedded_categories(agree):
    table = {"size": X[:, 0].astype(float), "code": np.array([f"c{i % 40}" for i in range(200)])}
    model = built([HiddenLayer(4), SoftmaxLayer()], table)
    assert "embedding.table" in model.parameters()
    for parameter in model.parameters().values():
        parameter.value = parameter.value.astype(float)
    agree(model, table, table)


def test_rows_that_are_padded_for_a_stack(agree):
    table = {"size": X[:, 0].astype(float), "code": np.array([f"c{i % 40}" for i in range(200)])}
    (preprocessing := Preprocessing()).fit(DataProvider(table))
    preprocessing.pad_to(5)
    model = hn.NeuralNet([HiddenLayer(4), SoftmaxLayer()], preprocessing=preprocessing.frozen())
    model.build(DataProvider(table, CLASS))
    assert not model.preprocessing.encode(table)[:, 1:4].any()
    agree(model, table, table)


def test_a_table_of_nothing_but_embedded_categories(agree):
    x = {"word": np.array([f"w{i % 30}" for i in range(200)], object)}
    agree(built([layers.PiecewiseLinearEmbedding(), SoftmaxLayer()], x), x, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target"), [("adult", "income"), ("california", "median_house_value")]
)
def test_the_recipe_on_real_tables(agree, shared_data, tmp_path, name, target):
    pandas = pytest.importorskip("pandas")
    folder = shared_data("tables") / name
    tree = {"data": {"train": "train.csv.gz", "target": target}, "training": {"epochs": 3}}
    model = hn.load(run_config(RawConfig(tree, name, folder), tmp_path / "run")[0] / "best.h5")
    frame = pandas.read_csv(folder / "test.csv.gz").drop(columns=target)
    numbers = frame.select_dtypes("number")
    feed = {n: c.to_numpy(float if n in numbers else object) for n, c in frame.items()}
    agree(model, FileProvider(folder / "test.csv.gz"), feed)


def test_shared_weights_are_stored_once(tmp_path):
    model = built([layers.BatchEnsemble([HiddenLayer(9)]), SoftmaxLayer()])
    write_onnx(tmp_path / "m.onnx", model)
    assert [own.dims for own in onnx.load(tmp_path / "m.onnx").graph.initializer].count([6, 9]) == 1


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    built([SoftmaxLayer()]).save("m.h5")
    assert main(["m.h5", "-o", "m.onnx"]) == 0
    assert capsys.readouterr().out.splitlines()[0].split() == [
        "input",
        "float32",
        "(rows,",
        "6)",
        "'x'",
    ]
    onnx.checker.check_model("m.onnx")
    for output in "m.h5", "nowhere/m.onnx", ".":
        assert main(["m.h5", "-o", output]) == 2
    hn.load("m.h5")


def test_a_layer_that_cannot_be_exported_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_PLUGINS", {})

    class Wobbly(HiddenLayer):
        pass

    built([layers.Residual([Wobbly(6)]), SoftmaxLayer()]).save("m.h5")
    assert main(["m.h5", "-o", "m.onnx"]) == 2
    assert "layer 0.body.layers.0 (Wobbly) cannot be exported" in capsys.readouterr().err
    assert not (tmp_path / "m.onnx").exists()


def test_sequences_are_refused_also_without_an_lstm_layer(tmp_path):
    model = built([SoftmaxLayer()], X.reshape(-1, 3, 2), sequences=True)
    with pytest.raises(hn.InputError, match="reads sequences"):
        write_onnx(tmp_path / "m.onnx", model)


def test_swapped_arguments_are_named():
    with pytest.raises(hn.InputError, match="model must be a NeuralNet"):
        write_onnx(built([SoftmaxLayer()]), "m.onnx")


def test_without_onnx_the_extra_is_named(monkeypatch, capsys):
    for name in [name for name in sys.modules if name.startswith("hebelnet.export")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["m.h5", "-o", "m.onnx"]) == 2
    assert "its 'onnx' extra" in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "arctan2"])
def test_a_users_activation(name, agree):
    def within_domain(z):
        return FUNCTIONS[name](0.4 * np.tanh(z) + 0.5 * np.sign(z))

    agree(built([HiddenLayer(7, within_domain), LinearRegressionLayer()], y=X[:, 0] / 10))


def test_a_users_loss_and_activation_in_every_layer_that_takes_one(agree):
    stack = [layers.ParametricLayer(5, np.sin), layers.BatchNorm(np.cos), layers.LayerNorm(abs)]
    agree(built([*stack, LinearRegressionLayer(LogCosh())], y=X[:, :2] + 5))


def test_an_activation_that_onnx_lacks_is_named(tmp_path):
    model = built([HiddenLayer(7, lambda z: np.arctan2(z, 2)), SoftmaxLayer()])
    with pytest.raises(hn.InputError, match=r"activation .* no operator for np\.arctan2"):
        write_onnx(tmp_path / "model.onnx", model)


def test_bins_and_ids_match_as_pandas_writes_them(agree):
    pd = pytest.importorskip("pandas")
    bands = pd.cut(X[:, 0] * 30, [-200, 0, 18, 200]), pd.cut(X[:, 1], [-9, 0.5, 9], right=False)
    frame = pd.DataFrame({"age": bands[0], "size": bands[1], "user": 1000.0 + CLASS})
    model = built([SoftmaxLayer()], frame, columns={"user": "id"})
    agree(model, frame, {name: np.array([*map(str, frame[name])], object) for name in frame})
