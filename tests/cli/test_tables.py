"""From a config of a few lines and a raw file to scores and predictions."""

import csv
import io
import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hebelnet as hn
from hebelnet.cli.eval import main as evaluate
from hebelnet.cli.export import main as export
from hebelnet.cli.predict import main as predict
from hebelnet.cli.train import main as train
from hebelnet.config.raw import RawConfig
from hebelnet.experiment.data import open_splits
from hebelnet.experiment.resolve import resolve
from hebelnet.model.ensemble import Ensemble
from tests.tables import customers, everything, save, without
from tests.toys import assert_same_weights, blobs

ROOT = Path(__file__).parents[2]
TRAIN, TEST = customers(200), customers(50, seed=1)
CONFIG = """\
data: {{train: train.csv, test: test.csv, batch_size: 25, {data}}}
model: {{layers: [{{type: hidden, units: 16}}, {output}]}}
optimizer: {{type: adamw, learning_rate: 0.03}}
training: {{epochs: {epochs}, progress: false}}
"""


@pytest.fixture
def run(cli):
    """Trains into the folder `out`, and gives the command's result."""

    def run(data="target: churn", *more, output="{type: softmax}", epochs=1, out="a", **files):
        for name, columns in ({"train": TRAIN, "test": TEST} | files).items():
            save(f"{name}.csv", columns)
        Path("c.yaml").write_text(CONFIG.format(data=data, output=output, epochs=epochs), "utf-8")
        return cli(train, "c.yaml", *more, "--out", out, "--device", "cpu")

    return run


@pytest.fixture
def scores(cli):
    def scores(*args, run="a"):
        result = cli(evaluate, f"{run}/best.h5", *args, "--json", "--device", "cpu")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return scores


@pytest.fixture
def predictions(cli):
    """What hebelnet-predict prints, by column."""

    def predictions(data="test.csv", *args, run="a"):
        result = cli(predict, f"{run}/best.h5", data, *args, "--device", "cpu")
        assert result.code == 0, result.err
        return {name: cells for name, *cells in zip(*csv.reader(io.StringIO(result.out)))}  # noqa: B905

    return predictions


def floats(cells):
    return np.array(cells, float)


def splits(data, columns=TRAIN):
    """As the recipe gets them."""
    save("train.csv", columns)
    Path("c.yaml").write_text(f"data: {{train: train.csv, {data}}}")
    return open_splits(resolve(RawConfig.read(Path("c.yaml"))).data, 0, None)


def test_the_three_commands_and_python_agree(run, scores, predictions):
    shown = run(epochs=6).err
    assert "task: classification of 'churn'" in shown
    assert shown.count("3 values, one-hot") == 1
    figures = json.loads(Path("a/metrics.json").read_text())["test"]
    model = hn.load("a/best.h5")
    assert figures == scores() == scores("test.csv") == model.evaluate(TEST)
    assert figures["error"] < 0.15

    columns = predictions()
    assert list(columns) == ["prediction", "probability_no", "probability_yes"]
    assert columns["prediction"] == model.predict(TEST).tolist()
    assert np.mean(np.array(columns["prediction"]) != TEST["churn"]) == figures["error"]
    assert floats(columns["probability_yes"]) == pytest.approx(model.predict_proba(TEST)[:, 1])


def test_predictions_need_no_target_and_match_columns_by_name(cli, run, predictions):
    run()
    ids = [f"{i:03}" for i in range(50)]
    turned = dict(reversed(without(TEST, "churn").items())) | {"id": ids}
    assert (
        predictions(save("new.csv", turned, delimiter=";"), "--id", "id")
        == {"id": ids} | predictions()
    )
    result = cli(predict, "a/best.h5", save("new.csv", without(TEST, "age")))
    assert (result.code, result.out) == (2, "")
    assert "no column 'age'" in result.err


def test_many_blocks_keep_their_order_and_their_count_of_gaps(cli, run, monkeypatch):
    run()
    table = customers(400, seed=2) | {"id": range(400), "city": ["Lima", "Oslo", "", "Oslo"] * 100}
    monkeypatch.setattr("hebelnet.data.readers.csv.source.PIECE_BYTES", 2000)
    monkeypatch.setattr("hebelnet.model.inference.forward.BLOCK_ELEMENTS", 500)
    args = "--id", "id", "--layer", 0, "-o", "p.tsv"
    result = cli(predict, "a/best.h5", save("new.csv", table), *args)
    assert "filled in: 100 in city" in result.err
    assert "unknown: 100 in city" in result.err
    written = np.loadtxt("p.tsv", skiprows=1, usecols=[0, *range(2, 20)])
    model = hn.load("a/best.h5")
    expected = np.c_[table["id"], model.predict_proba(table), model.activations(table, 0)]
    np.testing.assert_allclose(written, expected, atol=1e-5)


def test_an_ensemble_also_writes_its_spread(cli, run, predictions):
    run()
    run("target: churn", "seed=1", out="b")
    members = [hn.load(f"{folder}/best.h5") for folder in "ab"]
    Ensemble(members).save("a/best.h5")
    chances, columns = [member.predict_proba(TEST)[:, 1] for member in members], predictions()
    assert floats(columns["probability_yes"]) == pytest.approx(np.mean(chances, axis=0), abs=1e-6)
    assert floats(columns["spread_yes"]) == pytest.approx(np.std(chances, axis=0), abs=1e-6)
    assert cli(predict, "a/best.h5", "test.csv", "--layer", 0).code == 2


@pytest.mark.parametrize("out", ["p.csv", "p.tsv", None])
def test_ids_keep_their_line_breaks(cli, run, out):
    run()
    ids = ["a\rb", "a\r\nb", "a\nb", "end\r", "\r=1"] * 10
    with open("ids.csv", "w", newline="") as file:
        columns = TEST | {"key": ids}
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    result = cli(predict, "a/best.h5", "ids.csv", "--id", "key", *(["-o", out] if out else []))
    text = Path(out).read_bytes().decode() if out else result.out
    rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=",\t"[out == "p.tsv"])
    assert [row["key"] for row in rows] == [*ids[:4], "'\r=1"] * 10
    assert text.count("\r") == "".join(ids).count("\r")  # rows end in a bare line feed


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_output_survives_a_console_that_is_not_utf8(run, monkeypatch, encoding):
    def printed(main, *args, terminal=False):
        streams = [
            io.TextIOWrapper(io.BytesIO(), encoding, errors, newline="\r\n")
            for errors in ("strict", "backslashreplace")  # as Python sets them up
        ]
        for name, stream in zip(("stdout", "stderr"), streams, strict=True):
            stream.isatty = lambda: terminal
            monkeypatch.setattr(f"sys.{name}", stream)
        assert main([*args, "--device", "cpu"]) == 0
        return streams[0].buffer.getvalue()

    labels = TRAIN | {"churn": ["猫" if label == "yes" else "café" for label in TRAIN["churn"]]}
    run(train=labels, test=labels)
    shown = printed(train, "c.yaml", "training.progress=true", "--out", "猫", terminal=True)
    assert b"model: \\u732b" in shown
    assert b"\\u732b" in printed(evaluate, "猫/best.h5")
    assert json.loads(printed(evaluate, "猫/best.h5", "--json"))["classes"] == ["café", "猫"]
    assert b"probability_\\u732b" in printed(predict, "猫/best.h5", "test.csv", terminal=True)
    printed(predict, "猫/best.h5", "test.csv", "-o", "p.csv")
    assert printed(predict, "猫/best.h5", "test.csv") == Path("p.csv").read_bytes()
    assert "probability_café,probability_猫\n" in Path("p.csv").read_text("utf-8")


def test_a_failed_prediction_loses_nothing(cli, run):
    run()
    Path("p.csv").write_text("earlier")
    bad = save("bad.csv", TEST | {"age": [*TEST["age"][1:], "old"]})
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for args, words in [
        ((bad, "-o", "p.csv"), "line 51"),
        (("test.csv", "-o", "test.csv"), "would overwrite"),
        (("test.csv", "-o", "none/p.csv"), "no folder"),
        (("test.csv", "-o", "p.xlsx"), ".csv or .tsv"),
        (("test.csv", "-o", "p.csv", "--id", "key"), "no column 'key'"),
        (("test.csv", "-o", "p.csv", "--layer", 2), "--layer"),
    ]:
        result = cli(predict, "a/best.h5", *args)
        assert result.code == 2
        assert words in result.err
    assert before == {path: path.read_bytes() for path in Path().glob("*.*")}


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        ((3, 8), ("3", "8")),
        (("-1", "+1"), ("-1", "1")),
        (("010", "020"), ("010", "020")),
        (("\N{MINUS SIGN}1", "1"), ("-1", "1")),
        (("<script>", "=SUM(A1)"), ("<script>", "'=SUM(A1)")),
        (("+A1", "@b"), ("'+A1", "'@b")),
    ],
)
def test_labels_fit_alike_and_come_back_as_they_were_but_as_no_formula(
    run, predictions, labels, written
):
    run()
    renamed = TRAIN | {"churn": [labels[label == "yes"] for label in TRAIN["churn"]]}
    assert run(train=renamed, test=renamed, out="b").code == 0
    assert_same_weights(hn.load("a/best.h5"), hn.load("b/best.h5"))
    assert predictions(run="b")["prediction"] == [
        written[p == "yes"] for p in predictions()["prediction"]
    ]


def test_na_among_labels_that_are_numbers_is_no_class(run):
    table = TRAIN | {"churn": [0, 1, 1, "NA"] * 50}
    assert run(train=table, test=table).code == 0
    assert hn.load("a/best.h5").layers[-1].classes == [0, 1]


def test_columns_called_no_and_010_stay_those_texts(run):
    table = {"010": TRAIN["age"], "yes": TRAIN["spend"], "1e3": TRAIN["city"], "no": TRAIN["churn"]}
    run("target: no, drop: [yes, 1e3], columns: {010: number}", train=table, test=table)
    model = hn.load("a/best.h5")
    assert (model.target_names, len(model.predict({"010": [30]}))) == (["no"], 1)


@pytest.mark.parametrize("file", ["validation", "test"])
def test_a_label_that_training_never_saw_is_named(run, file):
    files = {"validation": TEST, file: TEST | {"churn": ["maybe", *TEST["churn"][1:]]}}
    result = run("target: churn, validation: validation.csv", **files)
    assert result.code == 2
    assert f"in the {file} rows: found the label 'maybe'" in result.err


@pytest.mark.slow
def test_each_data_key_changes_the_run(run):
    table = TRAIN | {"w": [1, 3] * 100, "city": ["unknown"] * 9 + TRAIN["city"][9:]}
    keys = ["", "validation: 0.3", "validation: 0", "validation: test.csv", "split: random"]
    keys += ["split: ordered", "group: age", "weights: w", "drop: age", "columns: {w: category}"]
    keys += ["scale: robust", "scale: none", "whiten: zca", "whiten: pca", "shuffle: false"]
    keys += ["whiten: pca, whiten_components: 3", "whiten: pca, whiten_eps: 1", "missing: unknown"]
    histories = set()
    for i, key in enumerate(keys):
        assert run(f"target: churn, {key}", train=table, test=table, out=i).code == 0
        histories.add(Path(f"{i}/history.csv").read_text())
    assert len(histories) == len(keys)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "Set data.target to one of the columns 'age'"),
        ("target: chrun", "did you mean 'churn'"),
        ("target: joined, task: regression", "classification with a softmax"),
        ("target: churn, validation: 20%", "a fraction such as 0.2"),
        ("target: churn, inputs: x", "inputs must be left out"),
        ("target: churn, validation: 0, split: random", "split must be left out"),
        ("target: churn, group: city, split: stratified", "random or ordered"),
        ("target: churn, weights: city", "is not a number"),
        ("target: churn, columns: {churn: date}", "number or category for a target"),
        ("target: churn, columns: {city: number}", "column 'city'"),
    ],
)
def test_a_bad_or_idle_key_is_refused(run, data, words):
    result = run(data)
    assert (result.code, Path("a").exists()) == (2, False)
    assert words in result.err


def test_without_restore_best_or_test_rows_the_last_model_is_named(run):
    result = run("target: churn", "data.test=", "training.restore_best=false")
    assert result.out.splitlines()[-1] == f"model: {Path('a/last.h5')}"


def test_class_weights_equal_row_weights(run, scores):
    weighted = [t | {"w": [1 + 3 * (c == "yes") for c in t["churn"]]} for t in (TRAIN, TEST)]
    run("target: churn, weights: w", train=weighted[0], test=weighted[1])
    wrong = hn.load("a/best.h5").predict(TEST) != TEST["churn"]
    assert scores()["error"] == pytest.approx(np.average(wrong, weights=weighted[1]["w"]))
    run(output="{type: softmax, class_weights: {yes: 4}}", out="b")
    assert_same_weights(hn.load("a/best.h5"), hn.load("b/best.h5"))
    path = save("weighted.csv", weighted[1])
    assert scores(path, "--weights", "w", run="b")["error"] == scores(path)["error"]


def test_other_files_are_scored_with_trainings_markers_and_under_other_names(cli, run, scores):
    run("target: spend, missing: -999", output="{type: regression}")
    table = {name: [*cells, cells[0]] for name, cells in TEST.items()}
    table["cost"] = [*table.pop("spend")[:-1], -999]
    path = save("other.csv", table, "cp1252")
    assert "--encoding" in cli(evaluate, "a/best.h5", path).err
    args = path, "--encoding", "cp1252", "--target", "cost"
    assert scores(*args) == pytest.approx(scores() | {"rows": 51})
    assert "1 of the 51 rows" in cli(evaluate, "a/best.h5", *args).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", ["squared", "absolute", "huber", "quantile, quantile: 0.9", "poisson", "gaussian"]
)
def test_each_regression_loss_in_the_targets_own_units(run, scores, predictions, loss):
    run("target: spend", output=f"{{type: regression, loss: {loss}}}", epochs=8)
    columns, true = predictions(), floats(TEST["spend"])
    assert list(columns) == ["prediction", *["variance"] * (loss == "gaussian")]
    errors = floats(columns["prediction"]) - true
    figures = [scores()[name] for name in ("rmse", "mae", "r2")]
    square = np.mean(errors**2)
    assert figures == pytest.approx([square**0.5, abs(errors).mean(), 1 - square / true.var()])
    assert np.mean(errors > 0) > 0.7 if "0.9" in loss else figures[2] > 0.8


def test_several_numbers_and_several_labels_at_once(run, scores, predictions):
    run("target: [spend, age]", output="{type: regression}")
    errors = [floats(predictions()[f"prediction_{name}"]) - TEST[name] for name in ("spend", "age")]
    assert scores()["rmse_by_target"] == pytest.approx(np.sqrt(np.mean(np.square(errors), axis=1)))

    tables = [
        t | {"rich": ["yes" if n > 5e4 else "no" for n in t["income"]]} for t in (TRAIN, TEST)
    ]
    run(
        "target: [churn, rich]", output="{type: logistic}", train=tables[0], test=tables[1], out="b"
    )
    columns = predictions(run="b")
    assert list(columns)[2:] == ["probability_churn", "probability_rich"]
    wrong = [np.array(columns[f"prediction_{n}"]) != tables[1][n] for n in ("churn", "rich")]
    assert scores(run="b")["error"] == pytest.approx(np.mean(wrong))


def test_tasks_of_mixed_kinds_with_missing_labels(run, scores, predictions):
    def gappy(table):
        return table | {
            name: [None if i % n == 0 else cell for i, cell in enumerate(table[name])]
            for name, n in (("churn", 2), ("spend", 3))
        }

    heads = "[{type: softmax}, {type: regression}]"
    output = f"{{type: multitask, heads: {heads}, task_weights: [1, 3]}}"
    run("target: [churn, spend]", output=output, epochs=6, train=gappy(TRAIN), test=gappy(TEST))
    columns, figures = predictions(), scores()
    assert list(columns)[:2] == ["prediction_churn", "probability_churn_no"]
    wrong = np.array(columns["prediction_churn"]) != TEST["churn"]
    errors = (floats(columns["prediction_spend"]) - TEST["spend"])[np.arange(50) % 3 > 0]
    assert figures["churn.error"] == pytest.approx(wrong[1::2].mean())
    assert figures["spend.mae"] == pytest.approx(abs(errors).mean())
    assert figures["loss"] == pytest.approx(figures["churn.loss"] + 3 * figures["spend.loss"])
    assert figures["churn.auc"] > 0.9 < figures["spend.r2"]


def test_the_written_config_of_a_run_that_classifies_several_targets_runs_alike(cli):
    save("train.csv", TRAIN | {"size": [0.5, 1.5] * 100})
    Path("c.yaml").write_text(
        "data: {train: train.csv, target: [city, size], task: classification}\n"
        "training: {epochs: 1}"
    )
    for config, out in ("c.yaml", "a"), ("a/config.yaml", "b"):
        assert cli(train, config, "--out", out, "--device", "cpu").code == 0
    assert_same_weights(hn.load("a/best.h5"), hn.load("b/best.h5"))


def test_groups_stay_together_and_are_no_input(cli):
    found = splits("target: churn, group: city, validation: 0.3")
    training, held = (set(p.read_groups(0, len(p))) for p in (found.train, found.validation))
    assert (len(training), len(held), training & held) == (2, 1, set())
    assert "city" not in everything(found.train).x.columns


def test_streamed_parquet_gives_the_model_that_a_resident_csv_does(run):
    run("target: churn, shuffle: false")
    pq.write_table(pa.table(TRAIN), "train.parquet", row_group_size=30)
    run("target: churn, shuffle: false, stream: true", "data.train=train.parquet", out="b")
    assert_same_weights(hn.load("a/best.h5"), hn.load("b/best.h5"), 1e-5)


def test_ids_keep_their_types_from_parquet_to_parquet(run, cli):
    run()
    keys = {"key": pa.array([None, *range(len(TRAIN["age"]) - 1)], pa.int32())}
    pq.write_table(pa.table(TRAIN | keys), "t.parquet")
    assert not cli(predict, "a/best.h5", "t.parquet", "--id", "key", "-o", "p.parquet").code
    assert pq.read_table("p.parquet")["key"] == pa.chunked_array([keys["key"]])
    refused = cli(evaluate, "a/best.h5", "t.parquet", "--labels", "t.parquet")
    assert "--labels must be left out for a table" in refused.err


def test_truth_values_are_the_same_target_in_parquet_and_csv(run, scores):
    table = TRAIN | {"churn": [label == "yes" for label in TRAIN["churn"]]}
    pq.write_table(pa.table(table), "t.parquet")
    assert run("target: churn", "data.train=t.parquet", test=table).code == 0
    assert scores() == scores("t.parquet")
    files = "data.train=t.parquet", "data.test=t.parquet"
    run("target: churn", *files, output="{type: regression}", out="b")
    assert scores(run="b") == json.loads(Path("b/metrics.json").read_text())["test"]


def test_array_files_train_and_predict_with_or_without_their_target(run, scores, predictions):
    x, y = blobs(200)
    for name, values in {"x": x, "y": y, "xy": np.c_[x, y]}.items():
        np.save(name, values)
    np.savez("both", x=x, y=y)
    for out, file, data in ("a", "xy.npy", "target: -1"), ("b", "both.npz", ""):
        assert run(data, f"data.train={file}", f"data.test={file}", out=out).code == 0
    assert scores()["loss"] == scores(run="b")["loss"]
    assert scores("x.npy", "--labels", "y.npy", run="b") == scores(run="b")
    assert predictions("xy.npy") == predictions("x.npy") == predictions("both.npz", run="b")


def test_an_hdf5_path_names_the_weights_of_the_test_rows_too(run, scores):
    x, y = blobs(60)
    with h5py.File("rows.h5", "w") as file:
        file["x"], file["y"], file["w"] = x, y, np.arange(60)
    assert run("weights: /w", "data.train=rows.h5", "data.test=rows.h5").code == 0
    assert scores() == scores("rows.h5", "--weights", "w")


@pytest.mark.slow
def test_the_shipped_example(cli, scores, predictions):
    assert cli(train, ROOT / "configs/penguins.yaml", "--out", "a").code == 0
    assert scores()["error"] < 0.06
    assert len(predictions(ROOT / "configs/penguins/test.csv")["prediction"]) == 68


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "metric", "worst"),
    [
        ("adult", "income", "error", 0.17),
        ("california", "median_house_value", "rmse", 75_000),
        ("letter", "lettr", "error", 0.4),
        ("yeast", [f"Class{i}" for i in range(1, 15)], "error", 0.25),
    ],
)
def test_the_public_tables(cli, scores, predictions, shared_data, name, target, metric, worst):
    test = shared_data(f"tables/{name}") / "test.csv.gz"
    data = {"train": str(test.with_name("train.csv.gz")), "target": target}
    Path("c.yaml").write_text(json.dumps({"data": data, "training": {"epochs": 2}}))
    assert cli(train, "c.yaml", "--out", "a").code == 0
    figures = scores(test)
    assert figures[metric] < worst
    assert {len(cells) for cells in predictions(test).values()} == {figures["rows"]}


def test_more_markers_of_missing_values_add_to_training_s(run, scores):
    def table(*gaps):
        return {"n": [*gaps, 1, 2, 3, 4] * 9, "y": [*[-999] * len(gaps), 2, 4, 6, 8] * 9}

    files = {"train": table(-999), "test": table(-999, -999), "later": table(-999, "unknown")}
    run("target: y, missing: -999", output="{type: regression}", **files)
    assert scores("later.csv", "--missing", "unknown") == scores()


def test_a_model_with_one_answer_draws_a_warning(run):
    rows = {"n": [0, 1] * 50, "y": ["rare"] * 6 + ["common"] * 94}
    assert "predicts 'common' for every" in run("target: y", epochs=5, train=rows, test=rows).err
    rows["n"] = [1] * 6 + [0] * 94
    assert "for every" not in run("target: y", epochs=20, out="b", train=rows, test=rows).err


def test_export_replaces_only_onnx_files(run, cli):
    pytest.importorskip("onnx")
    run()
    kept = Path("a/last.h5").read_bytes()
    assert cli(export, "a/best.h5", "-o", "a/last.h5").code == 2
    assert Path("a/last.h5").read_bytes() == kept
    assert [cli(export, "a/best.h5", "-o", "a.onnx").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("main", [train, evaluate, predict, export])
def test_each_command_tells_the_version(main, cli):
    assert cli(main, "--version")[:2] == (0, f"hebelnet {hn.__version__}\n")


def test_gaps_in_the_validation_rows_are_reported_once(cli):
    config = ROOT / "configs/penguins.yaml"
    result = cli(train, config, "data.test=null", "data.validation=0.5", "training.epochs=1")
    assert result.err.count("missing values were filled in") == 1


def test_a_target_in_another_currency_draws_a_warning(cli):
    for name, sign in ("dollars", "$"), ("euros", "€"):
        rows = "".join(f"{i},{sign}{1.5 * i}\n" for i in range(40))
        Path(f"{name}.csv").write_text(f"size,price\n{rows}", "utf-8")
    Path("c.yaml").write_text("data: {train: dollars.csv, target: price}\ntraining: {epochs: 1}")
    assert cli(train, "c.yaml", "--out", "a").code == 0
    assert "in training" not in cli(evaluate, "a/best.h5", "dollars.csv").err
    assert "'price' has '€', but had '$'" in cli(evaluate, "a/best.h5", "euros.csv").err


def test_sequences_of_bytes_score_alike_with_and_without_lengths(cli):
    letters = np.random.default_rng(0).integers(4, size=(40, 5))
    arrays = {"x": np.eye(4, dtype=np.uint8)[letters], "y": letters[:, -1] % 2}
    np.savez("plain.npz", **arrays)
    np.savez("lengths.npz", **arrays, lengths=np.full(40, 5))
    layers = "[{type: lstm, units: 3}, {type: softmax}]"
    config = f"data: {{train: plain.npz, sequences: true}}\nmodel: {{layers: {layers}}}"
    Path("c.yaml").write_text(config)
    assert cli(train, "c.yaml", "training.epochs=1", "--out", "a").code == 0
    plain, other = (cli(evaluate, "a/best.h5", f"{n}.npz", "--json") for n in ("plain", "lengths"))
    assert json.loads(plain.out) == json.loads(other.out)
