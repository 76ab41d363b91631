"""The presets, from a config: what is chosen, what comes out, and how a run goes on."""

import csv
import json
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import hebelnet as hn
from hebelnet.config.raw import RawConfig
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider
from hebelnet.experiment.presets import choice, variants
from hebelnet.experiment.recipe import Recipe, Variant
from hebelnet.experiment.run import run_config
from hebelnet.report.run import write_run_report
from hebelnet.selection import stacks
from hebelnet.training import fit_loop
from tests.tables import customers, save

FEW = [Variant(), Variant(periodic=0.1, length=2), Variant(most_bins=4, rate=1e-7)]


@pytest.fixture(autouse=True)
def small(monkeypatch, tmp_path):
    monkeypatch.setattr("hebelnet.experiment.recipe.UNITS", (16,))
    monkeypatch.setattr("hebelnet.experiment.recipe.MOST_EPOCHS", 12)
    monkeypatch.setitem(variants.VARIANTS, "best", FEW)
    monkeypatch.chdir(tmp_path)
    save("train.csv", customers(300))


def run(*overrides, out="run", resume=False, config="c.yaml", target="churn", **data):
    Path("c.yaml").write_text(
        json.dumps({"data": {"train": "train.csv", "target": target, **data}})
    )
    raw = RawConfig.read(Path(config), ["training.progress=false", *overrides])
    return run_config(raw, Path(out), "cpu", resume, on_finish=write_run_report)


def answers(folder):
    return hn.load(folder / "best.h5").predict_proba(customers(40, seed=1))


def out_of_fold(folder):
    with open(folder / "out_of_fold.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([], "balanced"),
        (["seed=3", "data.drop=city", "time_limit=600"], "balanced"),
        (["training.epochs=2"], "fast, since training.epochs is set"),
        (["optimizer.weight_decay=0"], "fast, since optimizer is set"),
        (["output.class_weights=balanced"], "fast, since output is set"),
        (["data.validation=0.3"], "fast, since data.validation is set"),
        (["data.time=joined"], "balanced"),
        (["data.group=city"], "fast, since a bag needs 5 groups"),
    ],
)
def test_auto_says_what_it_chose(overrides, said, caplog):
    caplog.set_level(logging.INFO, "hebelnet")
    folder, metrics = run(*overrides)
    assert f"preset: {said}" in caplog.text
    written = yaml.safe_load((folder / "config.yaml").read_text())
    assert metrics["preset"] == written["preset"] == said.split(",")[0]
    assert metrics.get("members") == (5 if said == "balanced" else None)


@pytest.mark.parametrize(
    ("changes", "data", "lack"),
    [
        ({"churn": ["yes", "no"] * 20 + [None] * 260}, {}, "50 training rows with a target"),
        ({"year": np.arange(300) % 5}, {"time": "year"}, "12 different times"),
    ],
)
def test_too_little_for_a_bag_gives_one_net_and_a_warning(changes, data, lack, caplog):
    save("train.csv", customers(300) | changes)
    assert run("preset=best", **data)[1]["preset"] == "fast"
    assert f"preset best needs {lack}" in caplog.text


def test_the_budget_is_that_of_the_kind_of_device():
    rows = DataProvider(np.zeros((60, 1)), np.arange(60.0))
    large = Recipe("regression", 100_000_000, 20, 256)
    chosen = [choice.choose_preset("auto", large, rows, d, None, None) for d in ("cpu", "cuda:1")]
    assert chosen == ["fast", "balanced"]


def test_auto_trains_one_net_when_a_bag_would_pass_the_budget(monkeypatch):
    monkeypatch.setitem(choice.BUDGETS, "cpu", 1000)
    assert run()[1]["preset"] == "fast"
    assert run("preset=balanced", out="asked")[1]["preset"] == "balanced"


@pytest.mark.parametrize("preset", ["auto", "fast", "best"])
def test_the_written_config_repeats_the_run_whatever_the_presets_become(preset, monkeypatch):
    first, _ = run(f"preset={preset}")
    monkeypatch.setattr("hebelnet.experiment.recipe.UNITS", (7,))
    monkeypatch.setitem(variants.VARIANTS, "best", FEW[:2])
    again, _ = run(out="again", config=first / "config.yaml")
    np.testing.assert_array_equal(answers(first), answers(again))
    assert (again / "config.yaml").read_text() == (first / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["preset=best", "model.layers=[{type: softmax}]"], "leave it out, or else model"),
        (["preset=fast", "portfolio.folds=3"], "leave it out, or else portfolio"),
        (["preset=balanced", "ensemble.members=2"], "ensemble is for one net"),
        (["preset=best", "training.save_every=1"], "save_every"),
        (["preset=bets"], "best"),
        (["time_limit=0"], "time_limit"),
        (["time_limit=5", "cross_validation.folds=2"], "time_limit"),
        (["training.time_limit=5"], "did you mean time_limit"),
        (["portfolio.candidates=[{trunk: [{type: softmax}]}]"], "without an output layer"),
    ],
)
def test_keys_that_contradict_a_preset_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        run(*overrides)


def test_a_useless_candidate_is_dropped_and_the_rest_are_weighted():
    folder, metrics = run("preset=best", target="spend")
    weights = [candidate["weight"] for candidate in metrics["portfolio"]["candidates"]]
    model, x = hn.load(folder / "best.h5"), customers(40, seed=1)
    assert weights[2] == 0
    assert len(model.members) == 5 * np.count_nonzero(weights)
    assert len({member.seed for member in model.members}) == len(model.members)
    each = [member.predict(x) for member in model.members]
    np.testing.assert_allclose(model.predict(x), np.average(each, 0, model.member_weights), 1e-5)
    assert "Portfolio" in (folder / "report.html").read_text()


def test_a_portfolio_of_ones_own_and_keys_that_hold_for_all_candidates():
    own = "[{}, {trunk: [{type: hidden, units: 4}], epoch_multiplier: 0.5}]"
    folder, _ = run("portfolio.folds=2", f"portfolio.candidates={own}", "training.epochs=4")
    nets = {path.stem: hn.load(path) for path in (folder / "members").iterdir()}
    assert nets["1-1"].layers[0].units == 4
    assert [nets[key].steps_trained for key in sorted(nets)] == [12, 12, 6, 6]
    folder, _ = run("preset=best", "optimizer.weight_decay=0.125", "training.epochs=1", out="all")
    assert (folder / "config.yaml").read_text().count("weight_decay: 0.125") == len(FEW)


def test_the_out_of_fold_score_finds_nothing_in_noise():
    """Choosing the epoch on the rows that score it gives a loss below that of knowing the truth."""
    rng, scores = np.random.default_rng(0), []
    for seed in range(4):
        columns = {f"x{i}": rng.normal(size=120).tolist() for i in range(20)}
        save("train.csv", columns | {"churn": rng.permutation(120) % 2})
        scores.append(run("preset=best", out=f"run{seed}")[1]["out_of_fold"]["loss"])
    assert np.mean(scores) >= np.log(2)


def test_the_saved_predictions_give_the_score_and_keep_to_groups_and_weights():
    table, weights = customers(300), np.arange(300) % 3
    save("train.csv", table | {"shop": np.arange(300) // 10, "w": weights})
    folder, metrics = run(target="spend", group="shop", weights="w")
    found = out_of_fold(folder)
    errors = found["prediction"].astype(float) - table["spend"]
    assert np.average(errors**2, weights=weights) ** 0.5 == pytest.approx(
        metrics["out_of_fold"]["rmse"], 1e-4
    )
    folds = found["fold"].astype(int)
    assert all(len(set(folds[i : i + 10][weights[i : i + 10] > 0])) == 1 for i in range(0, 300, 10))
    for fold, member in enumerate(hn.load(folder / "best.h5").members):
        trained = np.array(table["spend"])[(folds != fold) & (weights > 0)]
        assert member.head.mean == pytest.approx(trained.mean())


def test_rows_of_weight_0_change_no_bit():
    table = customers(300) | {"w": np.ones(300)}
    save("train.csv", table)
    first, _ = run(weights="w")
    odd = customers(30, seed=2) | {"w": np.zeros(30), "income": [1e9] * 30}
    save("train.csv", {name: [*odd[name], *table[name]] for name in table})
    np.testing.assert_array_equal(answers(first), answers(run(weights="w", out="more")[0]))


def test_a_killed_run_goes_on_with_the_nets_that_it_lacks(monkeypatch, caplog):
    whole, _ = run("preset=best", out="whole")
    train, trained = stacks.train, []

    def counting(models, *args, **options):
        trained.extend(models)
        return train(models, *args, **options)

    def dying(*args, **options):
        if trained:
            raise KeyboardInterrupt
        return counting(*args, **options)

    monkeypatch.setattr(stacks, "train", dying)
    with pytest.raises(KeyboardInterrupt, match="after 5 of 15 nets; resume from run"):
        run("preset=best")
    monkeypatch.setattr(stacks, "train", counting)
    with pytest.raises(InputError, match="cannot resume"):
        run("preset=balanced", resume=True)
    folder, _ = run(resume=True)
    assert len(trained) == 15
    np.testing.assert_array_equal(answers(folder), answers(whole))
    save("train.csv", customers(300, seed=5))
    with pytest.raises(InputError, match="other training rows"):
        run(resume=True)


def test_a_resumed_bag_stays_a_bag_when_it_is_given_more_epochs():
    run()
    _, metrics = run("training.epochs=15", resume=True)
    assert (metrics["members"], metrics["epochs"]) == (5, 15)


def test_training_in_turns_changes_only_the_rounding(monkeypatch):
    together, _ = run("preset=best")
    monkeypatch.setattr(stacks, "CPU_STACK_BYTES", 1)
    turns, _ = run("preset=best", out="turns")
    np.testing.assert_allclose(answers(turns), answers(together), atol=1e-3)


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_a_time_limit_leaves_a_model_and_the_run_can_go_on(preset):
    folder, metrics = run(f"preset={preset}", "time_limit=1e-9")
    assert (metrics["out_of_time"], metrics["epochs"]) == (True, 1)
    assert metrics.get("members", 5) == 5
    assert np.isfinite(answers(folder)).all()
    run(f"preset={preset}", resume=True)
    np.testing.assert_array_equal(answers(folder), answers(run(f"preset={preset}", out="whole")[0]))


def test_a_candidate_that_diverges_is_left_out(caplog):
    own = "[{optimizer: {type: sgd, learning_rate: 1e9}}, {}]"
    _, metrics = run(f"portfolio.candidates={own}", target="spend")
    assert metrics["portfolio"]["candidates"][0] == {"weight": 0, "score": None}
    assert re.search("candidate 0 is left out: .*diverged", caplog.text)


def test_several_targets_and_a_file_of_validation_rows():
    save("more.csv", customers(60, seed=3))
    folder, metrics = run("preset=best", target=["churn", "spend"], validation="more.csv")
    assert metrics["out_of_fold"]["spend.r2"] > 0.5
    scores = hn.load(folder / "best.h5").evaluate(FileProvider("more.csv", ["churn", "spend"]))
    assert scores["churn.error"] < 0.3


def test_all_folds_read_a_column_alike_and_export_though_one_cell_settles_its_type():
    export = pytest.importorskip("hebelnet.export")
    years = [">20", *(np.arange(299) % 20)]
    save("train.csv", customers(300) | {"years": years, "note": ["seen", "seen", *[""] * 298]})
    model = hn.load(run()[0] / "best.h5")
    assert {member.preprocessing.table.types["years"] for member in model.members} == {"category"}
    assert "years" in export.write_onnx("m.onnx", model)[0]


@pytest.mark.parametrize("column", ["spend", "w"])
def test_other_targets_or_weights_are_not_resumed(column):
    save("train.csv", table := customers(300) | {"w": [1.0] * 300})
    run(target="spend", weights="w")
    save("train.csv", table | {column: [2 * value for value in table[column]]})
    with pytest.raises(InputError, match="other training rows"):
        run(target="spend", weights="w", resume=True)


def test_resuming_with_less_time_never_leaves_a_worse_model(monkeypatch):
    cut = answers(run("time_limit=1e-9")[0])
    monkeypatch.setattr("hebelnet.training.epochs.MAX_SYNC_INTERVAL", 1)
    np.testing.assert_array_equal(answers(run("time_limit=1e-9", resume=True)[0]), cut)
    shutil.rmtree("run/members")
    with pytest.raises(InputError, match="has a finished model"):
        run(resume=True)


def test_a_bag_over_time_ends_by_training_on_all_rows():
    late = [None] * 270 + [*np.arange(30) / 7]
    save("train.csv", table := customers(300) | {"day": range(300), "promo": late})
    folder, metrics = run("monotone.promo=increasing", target="spend", time="day")
    assert metrics["out_of_fold"]["rows"] == 75
    for member in (model := hn.load(folder / "best.h5")).members:
        assert member.head.mean == pytest.approx(np.mean(table["spend"]))
    assert max(model.drift(table).values()) < 1e-6
    assert "promo" in model.drift(table)


def test_folds_that_lack_a_rare_category_or_a_gap_are_still_one_stack(monkeypatch):
    table = customers(300)
    table["city"][7], table["income"][200] = "Lima", ""
    save("train.csv", table)
    stacks_set_up, set_up = [], fit_loop.set_up
    monkeypatch.setattr(fit_loop, "set_up", lambda *a: stacks_set_up.append(a) or set_up(*a))
    folder, _ = run()
    model = hn.load(folder / "best.h5")
    assert len(stacks_set_up[0][0].models) == 5
    assert sorted(member.preprocessing.padding for member in model.members)[::4] == [0, 1]


def over_time(*overrides, **options):
    save("train.csv", {"day": np.arange(300), "y": np.arange(300.0) ** 2})
    return run(*overrides, target="y", time="day", **options)


def test_a_bag_over_time_keeps_time_to_train_on_all_rows(monkeypatch, caplog):
    limits, real = [], stacks.train
    monkeypatch.setattr(
        stacks, "train", lambda *a, **k: limits.append(k["time_limit"]) or real(*a, **k)
    )
    _, metrics = over_time("time_limit=1e6")
    assert limits == pytest.approx([5e5, 1e6], rel=0.01)
    assert "have not seen the latest" not in caplog.text
    (only,) = metrics["portfolio"]["candidates"]
    assert only["score"] == pytest.approx(metrics["out_of_fold"]["loss"])
    over_time("time_limit=1e-9", out="late")
    assert "have not seen the latest ones; raise time_limit" in caplog.text


def test_a_bag_over_time_has_the_same_folds_with_validation_rows():
    _, metrics = over_time("preset=balanced", validation=0.2)
    assert metrics["out_of_fold"]["rows"] == 75
