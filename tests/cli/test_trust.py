"""Time, offsets, constraints, thresholds, intervals, explanations and drift, from the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hebelnet as hn
from hebelnet.cli.eval import main as evaluate
from hebelnet.cli.export import main as export
from hebelnet.cli.predict import main as predict
from hebelnet.cli.train import main as train
from tests.report.test_report import Page

HOSTILE = "<img src=x onerror=alert(1)>"


def policies(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.integers(18, 80, rows), "years": rng.uniform(0.1, 1, rows).round(3)}
    )
    table["start"] = np.datetime64("2022-01-01") + rng.integers(700, size=rows)
    table[HOSTILE] = rng.choice(["=1+1", HOSTILE], rows)
    table["claims"] = rng.poisson(
        table["years"] * 60 / table["age"] * (1 + 3 * (table[HOSTILE] == "=1+1"))
    )
    return table


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr("hebelnet.experiment.recipe.UNITS", (16,))
    monkeypatch.setattr("hebelnet.experiment.recipe.MOST_EPOCHS", 10)
    policies(200, 1).to_csv("new.csv", index=False)

    def run(*overrides, table=None, out="run"):
        (policies(600, 0) if table is None else table).to_csv("train.csv", index=False)
        Path("c.yaml").write_text(
            "data: {train: train.csv, target: claims}\ntraining: {progress: false}"
        )
        result = cli(train, "c.yaml", *overrides, "--out", out, "--device", "cpu")
        assert result.code == 0, result.err
        return result

    return run


@pytest.mark.parametrize("preset", ["fast", "balanced"])
def test_counts_with_an_exposure_and_a_constraint(run, cli, preset):
    result = run(
        f"preset={preset}", "data.offset=years", "monotone.age=decreasing", "data.time=start"
    )
    assert "holds dates" not in result.err
    model, table = hn.load("run/best.h5"), policies(200, 1)
    np.testing.assert_allclose(
        model.predict(table.assign(years=table["years"] * 2)), 2 * model.predict(table), 1e-5
    )
    assert (model.predict(table.assign(age=table["age"] + 5)) <= model.predict(table)).all()
    if preset == "balanced":
        trained = policies(600, 0)
        assert model.predict(trained).sum() == pytest.approx(trained["claims"].sum(), 1e-3)
    assert cli(export, "run/best.h5", "-o", "m.onnx").code == 0
    assert "deviance" in cli(evaluate, "run/best.h5", "new.csv").out

    args = "run/best.h5", "new.csv", "--explain", "--interval", 0.8, "--id", HOSTILE, "-o"
    assert cli(predict, *args, "p.parquet").code == cli(predict, *args, "p.csv").code == 0
    written, text = pd.read_parquet("p.parquet"), pd.read_csv("p.csv")
    shares = [f"contribution_{name}" for name in table.columns[:-1]]
    assert list(written) == list(text) == [HOSTILE, "prediction", "lower", "upper", "base", *shares]
    assert written[HOSTILE].tolist() == table[HOSTILE].tolist()
    assert "'=1+1" in text[HOSTILE].tolist()
    np.testing.assert_allclose(written[["base", *shares]].sum(axis=1), written["prediction"], 1e-3)
    np.testing.assert_allclose(written[["lower", "upper"]].T, model.predict_interval(table, 0.8))
    run(
        f"preset={preset}",
        "data.offset=years",
        "monotone.age=decreasing",
        "data.time=start",
        "--resume",
    )


def test_a_bag_over_time_scores_only_the_latest_rows(run):
    run("data.time=start", "data.task=regression")
    found, starts = pd.read_csv("run/out_of_fold.csv"), policies(600, 0)["start"]
    assert (found["prediction"].isna() == (found["fold"] == -1)).all()
    spans = starts.groupby(found["fold"]).agg(["min", "max"])
    assert (spans["max"].to_numpy()[:-1] < spans["min"].to_numpy()[1:]).all()


@pytest.mark.parametrize("more", [[], ["data.split=ordered"]])
def test_dates_beside_a_split_that_ignores_them_are_mentioned_once(run, more):
    assert run("data.task=regression", *more).err.count("unless you set data.time") == 1


@pytest.mark.parametrize("preset", ["fast", "balanced"])
def test_a_tuned_threshold_is_stored_and_used(run, preset):
    table = policies(600, 0)
    run(f"preset={preset}", "threshold=f1", table=table.assign(claims=table["claims"] > 5))
    model = hn.load("run/best.h5")
    assert model.layers[-1].cutoff not in (None, 0.5)
    np.testing.assert_array_equal(
        model.predict(table) == "True", model.predict_proba(table)[:, 1] > model.layers[-1].cutoff
    )


def test_both_commands_name_the_columns_that_have_moved(run, cli):
    run("preset=fast", "data.task=regression")
    policies(200, 1).eval("age = age + 30").to_csv("moved.csv", index=False)
    for command in evaluate, predict:
        assert "moved far" not in cli(command, "run/best.h5", "new.csv").err
        (line,) = [
            s for s in cli(command, "run/best.h5", "moved.csv").err.splitlines() if "moved far" in s
        ]
        assert "'age' (0." in line
        assert "years" not in line
    assert json.loads(cli(evaluate, "run/best.h5", "moved.csv", "--json").out)["rows"] == 200


def test_the_report_opens_with_baselines_findings_and_columns(run):
    table = policies(600, 0).assign(policy_id=range(600), paid=lambda t: t["claims"] * 120)
    table.loc[::10, "age"] = None
    pd.concat([table[:7], table[7:50].assign(years=2)]).to_csv("test.csv", index=False)
    run("data.task=regression", "data.test=test.csv", table=table)
    page = Page(Path("run/report.html").read_text("utf-8"))
    assert page.titles()[:3] == ["Beside two baselines", "Found in the data", "Importance"]
    findings = "".join(page.card("Found in the data").itertext())
    for words in "away. paid alone", "7 of the 50 test rows", "rows: policy_id.", "age (10.":
        assert words in findings
    assert page.cells("Importance")[0][0] == "paid"
    _, _, linear, constant = page.cells("Beside two baselines")[0]
    assert (
        float(linear) < 0.1 < float(constant) == pytest.approx(table["claims"][:50].std(), rel=0.05)
    )


def test_the_baselines_keep_to_the_column_types_of_all_rows(run):
    table = policies(600, 0).assign(cars=["3+", *np.arange(599) % 3])
    run("data.task=regression", table=table)
    assert Page(Path("run/report.html").read_text("utf-8")).cells("Beside two baselines")


def test_the_report_of_a_bag_keeps_users_text_as_text(run):
    run("data.task=regression")
    page = Page(Path("run/report.html").read_text("utf-8"))
    assert {row[0] for row in page.cells(HOSTILE)} == {"=1+1", HOSTILE}
    assert not list(page.root.iter("img"))
    _, _, linear, constant = page.cells("Beside two baselines")[0]
    assert float(linear) < float(constant) == pytest.approx(policies(600, 0)["claims"].std(), 0.01)
    assert "Nothing odd" in "".join(page.card("Found in the data").itertext())
