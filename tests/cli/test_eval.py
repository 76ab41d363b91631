import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hebelnet as hn
from hebelnet.cli.eval import main as evaluate
from hebelnet.cli.scores import table
from hebelnet.cli.train import main as train
from hebelnet.experiment.results import as_json


@pytest.fixture
def figures(cli, small):
    assert cli(train, small, "--out", "a", "--device", "cpu").code == 0
    return json.loads(Path("a/metrics.json").read_text())["test"]


def test_the_checkpoint_alone_gives_the_runs_figures_again(cli, figures, device):
    shutil.move("a/best.h5", "moved.h5")
    shutil.rmtree("a")
    scores = json.loads(cli(evaluate, "moved.h5", "--json", "--device", device).out)
    assert scores.keys() == figures.keys()
    for name in "rows", "loss", "error":
        assert scores[name] == pytest.approx(figures[name], rel=1e-4)


def test_every_metric_is_shown(cli, figures):
    lines = [line.split() for line in cli(evaluate, "a/best.h5", "--top-k", 2).out.splitlines()]
    names = ["rows", "loss", "error", "top_2_error", "log_loss", "kl_error", "auc", "f1"]
    assert [line[0] for line in lines[:8]] == names
    assert lines[-10:] == [
        [str(n) for n in (i, *row)] for i, row in enumerate(figures["confusion"])
    ]


def test_top_k(cli, figures):
    scores = json.loads(cli(evaluate, "a/best.h5", "--json", "--top-k", 1).out)
    assert scores["top_k_error"] == figures["error"] > figures["top_k_error"]
    assert [cli(evaluate, "a/best.h5", "--top-k", k).code for k in (0, 10)] == [2, 2]


def test_a_model_from_python_needs_its_data_named(cli, figures):
    model = hn.load("a/best.h5")
    model.metadata = {}
    model.save("bare.h5")
    result = cli(evaluate, "bare.h5")
    assert result.code == 2
    assert "DATA" in result.err
    assert json.loads(cli(evaluate, "bare.h5", "mnist-sample", "--json").out)["rows"] == 2000


def test_the_sample_never_stands_in_for_a_test_set(cli, small):
    cli(train, small, "data.fallback=mnist-sample", "--out", "a")
    shutil.rmtree("data")
    result = cli(evaluate, "a/best.h5")
    assert result.code == 2
    assert "cannot download mnist" in result.err


@pytest.mark.parametrize("path", ["none.h5", "small.yaml", "data"])
def test_what_is_no_checkpoint_exits_with_2(cli, small, path):
    result = cli(evaluate, path)
    assert (result.code, result.out) == (2, "")
    assert path in result.err


def test_tasks_undefined_metrics_and_odd_labels():
    scores = {"a.auc": None, "b.rmse": 51234.5, "a.classes": ["x\x1b[2J", 1]}
    text = table(scores | {"a.confusion": [[3, 0], [1, 12]]}, 5)
    assert text.splitlines()[:2] == ["a.auc   undefined", "b.rmse  51,234"]
    assert "\x1b" not in text


def test_many_classes_give_the_most_common_mistakes():
    counts = [[9 * (i == j) for j in range(40)] for i in range(40)]
    counts[3][8], counts[1][2] = 5, 2
    text = table({"rows": 367, "classes": list(range(40)), "confusion": counts}, 5)
    assert [line.strip() for line in text.splitlines()[-2:]] == [
        "5  3 taken for 8",
        "2  1 taken for 2",
    ]


def test_json_is_strict():
    assert as_json({"test": {"rmse": float("inf")}}) == '{"test": {"rmse": null}}'


def test_the_models_own_targets_are_matched_by_name_in_any_order(cli):
    x = np.random.default_rng(0).normal(size=(40, 3))
    np.savetxt("rows.csv", x * [1, 1, 50], delimiter=",", header="x,a,b", comments="")
    Path("two.yaml").write_text("data: {train: rows.csv, target: [a, b]}\ntraining: {epochs: 1}")
    assert cli(train, "two.yaml", "--out", "a", "--device", "cpu").code == 0

    def scores(*names):
        return cli(evaluate, "a/best.h5", "rows.csv", *(f"--target={name}" for name in names))

    assert scores("b", "a").out == scores().out
    assert "in that order" in scores("b", "x").err
