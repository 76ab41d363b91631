"""A config with only `data:` learns every kind of table."""

import copy
import csv
import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import hebelnet as hn
from hebelnet.config.raw import RawConfig
from hebelnet.data import DataProvider, Preprocessing
from hebelnet.experiment.recipe import Recipe, batch_size, head
from hebelnet.experiment.resolve import recipe_defaults
from hebelnet.experiment.run import run_config
from hebelnet.layers import Dropout, PiecewiseLinearEmbedding
from hebelnet.optimizers import SGD
from tests.backends.cuda.paper import PaperGpu, compile_all, train_on_paper
from tests.gradients import check_gradients, weights_of


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    size, town, kind = (
        rng.lognormal(size=rows),
        rng.integers(15, size=rows),
        rng.integers(2, size=rows),
    )
    inputs = {
        "size": np.where(np.arange(rows) % 25, size, np.nan),
        "town": [f"town {i}" for i in town],
        "kind": np.array(["old", "new"])[kind],
    }
    large, odd = (size > 1).astype(int), town % 2
    return inputs, {"large": large, "odd": odd, "price": 1e5 * (large + odd + kind) + size}


def run(folder, target, drop=(), device="cpu"):
    for name, seed in ("train", 0), ("test", 1):
        inputs, targets = table(300, seed)
        columns = inputs | {key: targets[key] for key in target}
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    data = {"train": "train.csv", "test": "test.csv", "target": target, "drop": list(drop)}
    tree = {"data": data, "training": {"epochs": 10, "progress": False}}
    return run_config(RawConfig(tree, "table", folder), folder / "run", device)[1]["test"]


@pytest.mark.parametrize(
    ("target", "limits"),
    [
        (["large"], {"error": 0.1}),
        (["price"], {"rmse": 35_000}),  # the deviation is 87,000
        (["large", "odd"], {"error": 0.1}),
        (["odd", "price"], {"odd.error": 0.1, "price.rmse": 35_000}),
    ],
    ids=["classification", "regression", "multilabel", "multitask"],
)
def test_each_kind_of_task_is_learnt(target, limits, tmp_path, device):
    scores = run(tmp_path, target, device=device)
    for name, limit in limits.items():
        assert scores[name] < limit, name


def test_a_table_may_have_no_numbers(tmp_path, device):
    assert run(tmp_path, ["odd"], drop=["size"], device=device)["error"] == 0


def test_the_written_config_is_the_whole_recipe(tmp_path):
    run(tmp_path, ["price"])
    written = RawConfig.read(tmp_path / "run" / "config.yaml")
    assert written.has_model
    run_config(written, tmp_path / "again", "cpu")
    first, again = (hn.load(tmp_path / name / "best.h5") for name in ("run", "again"))
    assert first.layers[0].numbers == 1  # neither the flag of a missing size nor a category
    np.testing.assert_equal(weights_of(again), weights_of(first))


@pytest.mark.parametrize(("epochs", "expected"), [(None, 0.996), (5, 0.96), (1, 0.8), ("x", 0.996)])
def test_the_average_reaches_over_a_tenth_of_the_run(epochs, expected):
    data = DataProvider(np.zeros((5000, 1)), np.zeros(5000), 100)
    splits = SimpleNamespace(task="regression", train=data, preprocessing=Preprocessing())
    tree = recipe_defaults(splits, epochs)
    assert tree["training"] == {"epochs": 50, "average": expected}


def test_each_class_gets_about_its_true_share_however_rare(tmp_path):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(6000, 3))
    y = np.where(rng.random(6000) < 0.004, 2, x[:, 0] > 0)
    np.savez(tmp_path / "t.npz", x=x, y=y)
    tree = {"data": {"train": "t.npz", "task": "classification"}, "training": {"epochs": 15}}
    folder, _ = run_config(RawConfig(tree, "t.yaml", tmp_path), tmp_path / "run", "cpu")
    shares = hn.load(folder / "best.h5").predict_proba(x).mean(axis=0)
    assert abs(np.log(shares / (np.bincount(y) / 6000))).max() < np.log(2)


def test_a_run_is_resumed_with_the_recipe_that_began_it(tmp_path, monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 2))
    np.savez(tmp_path / "t.npz", x=x, y=x[:, 0])

    def run(epochs, resume):
        tree = {"data": {"train": "t.npz"}, "training": {"epochs": epochs}}
        folder, _ = run_config(RawConfig(tree, "t.yaml", tmp_path), tmp_path / "run", "cpu", resume)
        return (folder / "config.yaml").read_text()

    begun = run(4, resume=False)
    monkeypatch.setattr("hebelnet.experiment.recipe.UNITS", (7,))
    assert run(9, resume=True) == begun.replace("epochs: 4", "epochs: 9")


@pytest.mark.parametrize(
    ("task", "rows", "activation", "drops_inputs"),
    [
        ("classification", 500, "relu", False),
        ("classification", 50_000, "selu", False),
        ("regression", 50_000, "relu", False),
        ("multilabel", 500, "selu", True),
    ],
)
def test_the_trunk_follows_the_task_and_the_rows(task, rows, activation, drops_inputs):
    trunk = Recipe(task, rows, 5, batch_size(rows)).trunk()
    assert trunk[-1].activation == activation
    assert isinstance(trunk[1], Dropout) == drops_inputs


def test_a_wide_table_is_not_embedded():
    def embeds(columns):
        recipe = Recipe.of("regression", DataProvider(np.zeros((9, columns))))
        return isinstance(recipe.trunk()[0], PiecewiseLinearEmbedding)

    assert embeds(100)
    assert not embeds(2000)


@pytest.mark.parametrize("rows", [1, 50, 10_000, 10**9])
def test_any_number_of_rows_gets_a_sound_plan(rows):
    recipe = Recipe("classification", rows, 5, batch_size(rows))
    optimizer = recipe.optimizer()
    assert recipe.epochs >= 1
    assert optimizer.weight_decay > 0
    model = hn.NeuralNet([*recipe.trunk(), head("classification")])
    model.build(DataProvider(np.eye(5), np.arange(5)))
    for p in model.parameters().values():  # no step's decay takes as much as a quarter of a weight
        rate = optimizer.learning_rate.peak * p.rate_multiplier
        assert p.frozen or rate * optimizer.weight_decay * p.decay_multiplier < 0.25


def small_trunk():
    """The recipe's layers, with few units."""
    trunk = Recipe("regression", 40, 3, 40).trunk()
    for layer in trunk[2:]:
        layer.units = 5
    return trunk


def test_gradients_reach_the_embedded_categories():
    inputs, targets = table(40)
    layers = [*small_trunk(), head("regression")]
    check_gradients(layers, pa.table(inputs), targets["large"], probes=1, tolerance=1e-5)


@pytest.mark.gpu
def test_a_stack_of_recipes_trains_on_the_gpu_as_on_the_cpu():
    inputs, targets = table(150)
    data, recipe = DataProvider(inputs, targets["price"], 37), Recipe("classification", 150, 3, 37)
    cpu = [
        hn.NeuralNet(
            [*recipe.trunk(), head("regression")], seed, preprocessing=Preprocessing("robust")
        )
        for seed in (1, 2)
    ]
    gpu = copy.deepcopy(cpu)
    hn.train(cpu, data, SGD(0.001), 3, device="cpu", precision="fp64", progress=False)
    hn.train(gpu, data, SGD(0.001), 3, device="cuda", precision="fp32", progress=False)
    for name, expected in weights_of(cpu[1]).items():
        np.testing.assert_allclose(weights_of(gpu[1])[name], expected, 1e-3, 1e-4, err_msg=name)


@pytest.mark.slow
def test_its_kernels_compile(monkeypatch):
    gpu, recipe = PaperGpu(90), Recipe("classification", 8, 5, 8)
    layers = [*recipe.trunk(), head("classification")]
    train_on_paper(gpu, monkeypatch, layers, np.arange(8) % 2, recipe.optimizer(), "tf32")
    compile_all(gpu)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["california", "yeast"])
def test_it_beats_scikit_learn_s_mlp_on_real_tables(name, shared_data, tmp_path, device):
    """On the validation rows: the test files are kept for the benchmarks."""
    about = json.loads((shared_data("tables") / "peers.json").read_text())[name]
    data = {"train": f"{name}/train.csv.gz", "target": about["target"]}
    _, metrics = run_config(
        RawConfig({"data": data}, name, shared_data("tables")), tmp_path / "run", device
    )
    with open(tmp_path / "run" / "history.csv") as file:
        best = list(csv.DictReader(file))[metrics["best_epoch"] - 1]
    score = float(best.get("val_rmse") or best["val_error"])
    assert score < about["peers"]["sklearn_mlp"]["score"]
