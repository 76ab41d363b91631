"""hebelnet-train --init."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hebelnet as hn
from hebelnet.cli.train import main as train
from tests.tables import customers, save
from tests.toys import assert_same_weights

LAYERS = "model.layers=[{type: hidden, units: %d, frozen: %s}, {type: %s}]"


@pytest.fixture
def run(cli):
    save("old.csv", customers(200))
    save("new.csv", customers(80, seed=1) | {"vip": np.arange(80) % 2})
    Path("c.yaml").write_text("data: {train: new.csv, target: churn}\ntraining: {progress: false}")

    def run(*args, out="b", code=0):
        result = cli(train, "c.yaml", *args, "--out", out, "--device", "cpu")
        assert result.code == code, result.err
        return result

    run("data.train=old.csv", LAYERS % (5, "false", "softmax"), out="a")
    return run


def test_the_same_targets_keep_the_head_and_the_config_repeats_and_resumes(run, cli):
    assert "new output layer" not in run("--init", "a/best.h5", "optimizer.learning_rate=0").err
    assert_same_weights(hn.load("a/best.h5"), hn.load("b/best.h5"))
    run("--init", "a/best.h5", out="c")
    run("--init", "a/best.h5", "--resume", out="c")
    assert cli(train, "c/config.yaml", "--out", "d").code == 0
    assert_same_weights(hn.load("c/best.h5"), hn.load("d/best.h5"))


@pytest.mark.parametrize("more", [[], [LAYERS % (5, "true", "logistic")]])
def test_another_target_gets_a_new_head_and_layers_may_be_frozen(run, more):
    assert "new output layer" in run("init=a/best.h5", "data.target=vip", *more).err
    old, new, x = hn.load("a/best.h5"), hn.load("b/best.h5"), customers(9)
    assert new.layers[-1].classes == [0, 1]
    np.testing.assert_array_equal(new.preprocessing.encode(x), old.preprocessing.encode(x))
    assert np.array_equal(new.activations(x, 0), old.activations(x, 0)) == bool(more)


@pytest.mark.parametrize("target", ["churn", "vip"])
def test_a_bag_is_fine_tuned_as_a_whole(run, target):
    run("data.train=old.csv", "preset=balanced", "training.epochs=1", out="bag")
    run("--init", "bag/best.h5", "training.epochs=1", f"data.target={target}")
    assert json.loads(Path("b/metrics.json").read_text())["members"] == 5
    assert hn.load("b/best.h5").target_names == [target]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ([LAYERS % (6, "false", "softmax")], "units cannot change"),
        (["model.layers=[{type: softmax}]"], "it has the layers 'hidden'"),
        (["data.scale=robust"], "another scale"),
        (["data.drop=age"], "another drop"),
        (["preset=best"], "init must be left out"),
        (["data.target=age"], "is an input"),
    ],
)
def test_what_contradicts_the_checkpoint_is_refused(run, more, words):
    assert words in run("--init", "a/best.h5", *more, code=2).err


def test_a_missing_checkpoint_is_named(run):
    assert "nowhere.h5 does not exist" in run("--init", "nowhere.h5", code=2).err


@pytest.mark.parametrize("threshold", [0.3, 0.6, "f1"])
def test_the_config_s_threshold_replaces_the_checkpoint_s(run, threshold):
    run("threshold=0.3", "training.epochs=1", out="first")
    run(f"threshold={threshold}", "training.epochs=1", "--init", "first/best.h5")
    assert hn.load("b/best.h5").layers[-1].threshold == threshold


def test_it_resumes_after_the_checkpoint_has_moved(run):
    run("init=a/best.h5", "training.epochs=1")
    Path("a").rename("elsewhere")
    assert "resuming" in run("init=elsewhere/best.h5", "training.epochs=2", "--resume").err


def test_an_input_of_the_checkpoint_cannot_become_the_group(run):
    assert "or the group" in run("init=a/best.h5", "data.group=city", code=2).err


def test_a_class_that_the_new_rows_lack_stays(run):
    table = customers(90) | {"grade": np.arange(90) % 3}
    save("old.csv", table)
    save("new.csv", table | {"grade": np.arange(90) % 2})
    run("data={train: old.csv, target: grade}", "training.epochs=1", out="three")
    run("--init", "three/best.h5", "data.target=grade", "data.test=new.csv")
    assert hn.load("b/best.h5").layers[-1].classes == [0, 1, 2]
    assert "linear" in Path("b/report.html").read_text("utf-8").lower()


@pytest.mark.parametrize(("before", "after"), [("n", "n"), ("[n, m]", "[m, n]")])
def test_the_same_columns_keep_their_task_and_head(run, before, after):
    table = customers(90) | {"m": np.arange(90) / 7}
    save("old.csv", table | {"n": np.arange(90)})
    save("new.csv", table | {"n": np.arange(90) % 3})
    run("data.train=old.csv", f"data.target={before}", "training.epochs=1", out="counts")
    for more in [], ["--resume"]:
        result = run("--init", "counts/best.h5", f"data.target={after}", *more)
        assert "task: regression" in result.err
        assert "new output layer" not in result.err


@pytest.mark.parametrize("target", ["churn", "vip"])
def test_markers_of_missing_values_are_remembered(run, target):
    table = customers(80) | {"vip": np.arange(80) % 2}
    save("new.csv", table | {"age": np.where(np.arange(80) % 9, table["age"], -999)})
    run("--init", "a/best.h5", "data.missing=[-999]", f"data.target={target}")
    marked, empty = (customers(3) | {"age": np.full(3, value)} for value in (-999, np.nan))
    model = hn.load("b/best.h5")
    np.testing.assert_array_equal(model.predict_proba(marked), model.predict_proba(empty))


def test_a_head_that_learnt_probabilities_reads_them_again(run):
    save("new.csv", customers(80) | {"p": np.linspace(0.05, 0.95, 80)})
    run("data.target=p", LAYERS % (5, "false", "logistic"), out="soft")
    assert "new output layer" not in run("--init", "soft/best.h5", "data.target=p").err


def test_a_new_head_refuses_targets_as_a_new_model_does(run):
    save("new.csv", customers(80) | {"grade": np.arange(80) % 3})
    more = "data.target=grade", LAYERS % (5, "false", "logistic")
    assert "use a softmax layer" in run("--init", "a/best.h5", *more, code=2).err


def test_truth_values_may_move_from_csv_to_parquet(run):
    table = customers(80) | {"paid": np.arange(80) % 2 > 0}
    save("new.csv", table)
    pq.write_table(pa.table(table), "new.parquet")
    run("data.target=paid", "training.epochs=1", out="csv")
    run("--init", "csv/best.h5", "data.target=paid", "data.train=new.parquet")
    assert "linear" in Path("b/report.html").read_text("utf-8").lower()


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [("vip", "[vip, n]", False), ("[vip, other]", "[other, vip]", True)],
)
def test_several_targets(run, before, after, kept):
    vip = np.arange(80) % 2
    save("new.csv", customers(80) | {"vip": vip, "other": 1 - vip, "n": np.arange(80) / 7})
    drop = [] if kept else ["data.drop=[other, n]"]
    run(f"data.target={before}", LAYERS % (5, "false", "softmax"), *drop, out="first")
    assert ("new output" not in run("--init", "first/best.h5", f"data.target={after}").err) == kept


@pytest.mark.parametrize("values", [["0", "1", "2+"], [0.5, 7.25, 3.0]])
def test_targets_that_the_head_cannot_take_get_a_new_one(run, values):
    run("data.target=vip", "training.epochs=1", out="first")
    save("new.csv", customers(81) | {"vip": values * 27})
    assert "new output layer" in run("--init", "first/best.h5", "data.target=vip").err


def test_the_checkpoints_markers_hold_for_the_targets(run):
    save("new.csv", customers(80) | {"n": np.where(np.arange(80) % 5, np.arange(80) / 80, -999)})
    both = "data.target=n", "data.test=new.csv", "training.epochs=1"
    run(*both, "data.missing=[-999]", out="first")
    for more in [], ["--resume"]:
        run(*both, "--init", "first/best.h5", *more)
        assert json.loads(Path("b/metrics.json").read_text())["test"]["rmse"] < 1
