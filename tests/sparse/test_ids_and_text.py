"""Columns of ids and of free text."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import hebelnet as hn
from hebelnet.cli import train as train_command
from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider, Preprocessing
from hebelnet.data.tables.words import term_counts
from hebelnet.layers import HiddenLayer, LinearRegressionLayer, SoftmaxLayer, TextNoise
from hebelnet.optimizers import SGD, AdamW
from hebelnet.sklearn import MLPClassifier
from tests.gradients import weights_of
from tests.tables import fitted, save, without
from tests.toys import assert_same_weights, train

COLUMNS = {"user": "id", "item": "id", "review": "text"}
FILLERS = [a + b for a in "bcdfgklmnp" for b in ("ate", "ine", "ole", "ump", "est", "ark")]


def reviews(rows=120, seed=0):
    """`liked` follows from two words, with noise."""
    rng = np.random.default_rng(seed)
    mood = rng.integers(2, size=(rows, 2))
    words = np.column_stack([np.where(mood, ["good", "fine"], ["bad", "poor"])])
    words = rng.permuted(np.column_stack([words, rng.choice(FILLERS, (rows, 8))]), axis=1)
    return {
        "price": rng.normal(size=rows),
        "user": rng.integers(40, size=rows) * 10**12,
        "shop": rng.choice([f"s{i}" for i in range(15)], rows),
        "review": np.array([" ".join(row) for row in words], object),
        "item": rng.choice([f"sku-{i}" for i in range(30)], rows),
        "liked": (2 * mood.sum(axis=1) - 2 + rng.logistic(size=rows) > 0).astype(int),
    }


TABLE, NEW = reviews(), without(reviews(30, seed=1), "liked")
NEW["user"][:2], NEW["review"][2:4] = 5, [None, "Never seen: GOOD!"]


def part(table, rows):
    return {name: values[rows] for name, values in table.items()}


def net(seed=0, **options):
    layers = [TextNoise(0.1), HiddenLayer(9, "tanh"), SoftmaxLayer()]
    return hn.NeuralNet(layers, seed, preprocessing=Preprocessing(columns=COLUMNS, **options))


def trained(table=TABLE, model=None, stream=None, **options):
    data = DataProvider(table, target="liked", batch_size=16, stream=stream)
    train(model := model or net(), data, AdamW(0.02, clip_norm=1), validation=data, **options)
    return model


@pytest.mark.parametrize("stream", [False, True])
def test_each_back_end_follows_the_reference(device, stream):
    model, reference = (
        trained(device=device, stream=stream),
        trained(precision="fp64", stream=stream),
    )
    assert_same_weights(model, reference, 5e-4)
    found = model.predict_proba(NEW, device=device)
    np.testing.assert_allclose(found, reference.predict_proba(NEW), atol=1e-3)
    assert model.predict_proba(part(NEW, slice(0)), device=device).shape == (0, 2)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "engine"), [("bf16", "graph"), ("tf32", "resident")])
def test_low_precisions_and_both_engines(precision, engine):
    options = {"device": "cuda", "precision": precision, "engine": engine}
    model = trained(**options)
    np.testing.assert_allclose(model.predict_proba(NEW), trained().predict_proba(NEW), atol=0.05)
    assert_same_weights(model, trained(**options))


def test_gradients_also_beside_a_monotone_column():
    model = net(monotone={"price": "increasing"})
    errors = hn.check_gradients(model, DataProvider(TABLE, target="liked"))
    assert {"lookup.ids.0", "lookup.ids.1", "lookup.words.0"} <= errors.keys()
    assert max(errors.values()) < 1e-5
    slopes = trained(model=model).input_gradients(NEW, output=1)
    assert list(slopes) == ["price"]
    assert (slopes["price"] >= 0).all()


def test_a_step_moves_only_the_rows_of_its_batch(device):
    model = trained()
    trainer = hn.Trainer(model, AdamW(0.1, weight_decay=0.5), device, "fp32")
    trainer.step(without(TABLE, "liked"), TABLE["liked"])
    before, batch = weights_of(model), part(TABLE, slice(3))
    trainer.step(without(batch, "liked"), batch["liked"])
    moved = {n: np.flatnonzero((w != before[n]).any(axis=-1)) for n, w in weights_of(model).items()}
    encoded = model.preprocessing.encode(batch)
    assert set(moved["lookup.words.0"]) == set(encoded.matrix.indices)
    assert set() < set(moved["lookup.ids.0"]) - {0} <= set(encoded.dense[:, -2])


def test_a_stack_whose_members_know_other_ids_and_words(device):
    tables = [TABLE, reviews(60, seed=2), reviews(200, seed=3)]
    tables[1]["user"], tables[2]["user"] = np.arange(60), np.arange(200) % 3
    data = [DataProvider(table, target="liked", batch_size=16) for table in tables]
    train(stack := [net(seed) for seed in range(3)], data, SGD(0.1), device=device)
    for seed, together in enumerate(stack):
        train(alone := net(seed), data[seed], SGD(0.1))
        assert_same_weights(together, alone, 1e-4)


def test_saved_pickled_and_resumed_exactly(device, tmp_path):
    options = {"device": device, "average": 0.9}
    trained(epochs=1, out=tmp_path, **options)
    model = trained(epochs=3, out=tmp_path, resume=True, **options)
    assert_same_weights(model, trained(epochs=3, **options))
    for copy in hn.load(tmp_path / "best.h5"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict_proba(NEW), model.predict_proba(NEW))
    record = {name: values[4:5].tolist()[0] for name, values in NEW.items()}
    np.testing.assert_allclose(model.predict_proba(record), model.predict_proba(NEW)[4:5], 1e-5)


def test_an_unseen_id_gets_a_learnt_default(caplog):
    rng = np.random.default_rng(0)
    user, taste = rng.integers(300, size=6_000), rng.exponential(size=300)
    layers = [HiddenLayer(32), LinearRegressionLayer()]
    model = hn.NeuralNet(layers, preprocessing=Preprocessing(columns={"user": "id"}))
    train(model, DataProvider({"user": user}, taste[user]), AdamW(0.003), 30, average=0.99)
    np.testing.assert_allclose(model.predict({"user": np.arange(300)}), taste, atol=0.35)
    assert model.predict({"user": [-1, None]}) == pytest.approx(taste[user].mean(), abs=0.15)
    assert "taken as unknown: 1 in user" in caplog.text


@pytest.mark.parametrize(
    "later",
    [
        [7, 10**17 + 1, None, 8],
        ["7", " 100000000000000001 ", "", "8"],
        ["7.0", "100000000000000001", None, "a text that is longer than any id"],
        pa.array([7, 10**17 + 1, None, 2**64 - 1], pa.uint64()),
    ],
)
def test_an_id_is_the_same_however_it_is_stored(later):
    encoder = fitted(
        {"id": ["x", "7", "007", "100000000000000001", "7", "ü"]}, columns={"id": "id"}
    )
    assert encoder.table.ids["id"].values() == ["7", "100000000000000001", "007", "x", "ü"]
    assert encoder.encode({"id": later}).ravel().tolist() == [1, 2, 0, 0]
    assert encoder.encode({"id": [7.0, np.nan]}).ravel().tolist() == [1, 0]


def test_far_more_ids_than_categories_all_stay_apart(monkeypatch):
    table = {"a": np.random.default_rng(0).permutation(200_000) * 3}
    table["b"] = np.char.add("u", table["a"].astype(str))
    codes = fitted(table, columns={"a": "id", "b": "id"}).encode(table)
    assert [len(set(column)) for column in codes.T.tolist()] == [200_000] * 2
    monkeypatch.setattr("hebelnet.data.tables.ids.MAX_IDS", 1_000)
    with pytest.raises(InputError, match="column 'a' has over 1,000 ids"):
        fitted(table, columns={"a": "id"}, drop=["b"])
    with pytest.raises(InputError, match=r"column 'a'.* is too long for an id"):
        fitted({"a": ["x" * 200]}, columns={"a": "id"})


def test_the_hashes_that_stored_models_depend_on():
    counts = term_counts(["Très bon, très BON", "好吃"])
    assert counts.indices.tolist() == [221588, 1559640, 3382893, 3892737, 1191235, 1829628, 3331405]
    assert sorted(counts.data[:4]) == [1, 2, 2, 2]


def test_only_free_text_is_taken_for_it(caplog):
    rng, n = np.random.default_rng(0), 120
    table = TABLE | {
        "name": [f"{a.title()}, Mr. {b.title()}" for a, b in rng.choice(FILLERS, (n, 2))],
        "answer": rng.choice(["I would not buy it again", "I would tell all my friends"], n),
        "url": [f"https://example.org/a/b/c/d/{word}/{i}" for i, word in enumerate(FILLERS * 2)],
        "chinese": ["".join(map(chr, row)) for row in rng.integers(0x4E00, 0x4E40, (n, 9))],
    }
    assert Preprocessing().text_columns(DataProvider(table)) == ["review", "chinese"]
    assert Preprocessing(drop=["review"]).text_columns(DataProvider(table)) == ["chinese"]
    assert not Preprocessing(drop=["review", "chinese"]).text_columns(DataProvider(table))
    assert "text" not in fitted(table).table.types.values()  # as in the first release
    assert "column 'chinese' looks like free text" in caplog.text


def test_a_trainer_learns_words_that_its_first_batch_lacked(caplog):
    trainer = hn.Trainer(net(), AdamW(0.03), "cpu")
    first = part(TABLE, slice(8)) | {"review": ["nothing to say"] * 8}
    for table in first, *(reviews(64, seed) for seed in range(60)):
        trainer.step(without(table, "liked"), table["liked"])
    table = reviews(500, seed=99)
    assert roc_auc_score(table["liked"], trainer.predict_proba(table)[:, 1]) > 0.75
    assert "only the first batch's ids are known" in caplog.text


def test_explanations_have_one_entry_for_each_column():
    model = trained(table := reviews(400), epochs=4)
    assert next(iter(model.importances(table))) == "review"
    e = model.explain(NEW)
    assert e.columns == list(NEW)
    np.testing.assert_allclose(e.base + e.values.sum(1), model.predict_proba(NEW)[:, 1], atol=1e-5)
    assert model.drift(NEW)["user"] == pytest.approx(2 / 30)
    assert len(model.partial_dependence(NEW, "shop")[0]) > 5
    with pytest.raises(InputError, match="'review' has the type text"):
        model.partial_dependence(NEW, "review")


def test_a_new_head_keeps_the_tables():
    model = trained()
    tuned = model.with_head(LinearRegressionLayer(), freeze=True)
    train(tuned, DataProvider(without(TABLE, "liked"), TABLE["price"]))
    np.testing.assert_array_equal(tuned.activations(NEW, 1), model.activations(NEW, 1))


@pytest.mark.parametrize("others", [[], ["price", "shop"]])
def test_ids_are_exported_and_text_is_refused(others, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    from hebelnet.export import write_onnx

    with pytest.raises(InputError, match=r"'review' \(text\) cannot be exported"):
        write_onnx(tmp_path / "m.onnx", trained())
    model, names = net(), [*others, "user", "item"]
    model.preprocessing = Preprocessing(columns=without(COLUMNS, "review"))
    trained({name: TABLE[name] for name in [*names, "liked"]}, model)
    write_onnx(tmp_path / "m.onnx", model)
    feed = {n: NEW[n] if n == "price" else NEW[n].astype(str).astype(object) for n in names}
    (found,) = runtime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(found, model.predict_proba(NEW), atol=1e-5)


def test_the_default_run_finds_the_text_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hebelnet.experiment.recipe.UNITS", (16,))
    monkeypatch.chdir(tmp_path)
    save("train.csv", reviews(300))
    (tmp_path / "c.yaml").write_text("data: {train: train.csv, target: liked, columns: {user: id}}")
    assert train_command.main(["c.yaml", "--out", "run", "--device", "cpu"]) == 0
    assert "words and pairs, hashed" in capsys.readouterr().err
    assert "text_noise" in (tmp_path / "run/config.yaml").read_text()
    assert "review" in (tmp_path / "run/report.html").read_text("utf-8")
    rows = FileProvider(save("new.csv", reviews(300, seed=1)), "liked")
    assert hn.load("run/best.h5").evaluate(rows)["auc"] > 0.65


@pytest.mark.slow
def test_the_recipe_is_level_with_tf_idf_and_logistic_regression(device):
    table, new = reviews(3_000), reviews(5_000, seed=1)
    vectorizer = TfidfVectorizer()
    peer = LogisticRegression().fit(vectorizer.fit_transform(table["review"]), table["liked"])
    theirs = roc_auc_score(
        new["liked"], peer.decision_function(vectorizer.transform(new["review"]))
    )
    x, later = (pa.table(without(each, "liked", "user")) for each in (table, new))
    model = MLPClassifier(random_state=0, device=device).fit(x, table["liked"])
    assert roc_auc_score(new["liked"], model.predict_proba(later)[:, 1]) > theirs - 0.01


@pytest.mark.parametrize("sizes", [None, (), (16,)])
@pytest.mark.parametrize("rows", [120, 600])
def test_text_alone_is_learnt_by_any_estimator_and_from_few_rows(sizes, rows):
    x, new = ({"review": reviews(n, seed)["review"]} for n, seed in ((rows, 0), (300, 1)))
    y, truth = (["good" in text for text in each["review"]] for each in (x, new))
    model = MLPClassifier(sizes, preset="fast", random_state=0).fit(pa.table(x), y)
    assert model.score(pa.table(new), truth) > 0.85


def test_text_alone_is_learnt_by_a_plain_net_and_new_words_when_it_is_fine_tuned():
    texts = reviews(600)["review"]
    y, encoder = ["good" in text for text in texts], Preprocessing(columns={"review": "text"})
    model = hn.NeuralNet([HiddenLayer(16), SoftmaxLayer()], preprocessing=encoder)
    for word in "good", "super":
        x = {"review": [text.replace("good", word).replace("bad", f"un{word}") for text in texts]}
        train(model, DataProvider(x, y, 20), AdamW(0.003), 5)
        assert model.evaluate(x, y)["error"] < 0.02
        model = model.with_head(SoftmaxLayer())


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("काम", "कीमा", False),
        ("😀", "😡", False),
        ("café", "CAFE\u0301!", True),
        ("a_b", "a b", True),
    ],
)
def test_words_of_any_script(a, b, same):
    assert term_counts([a]).nnz
    assert (term_counts([a]).indices.tolist() == term_counts([b]).indices.tolist()) == same


def test_text_that_begins_late_is_found_and_a_categorical_type_is_kept():
    late = {"review": [None] * 3_000 + reviews(600)["review"].tolist()}
    assert Preprocessing().text_columns(DataProvider(late)) == ["review"]
    coded = pa.table({"review": pa.array([*TABLE["review"]] * 2).dictionary_encode()})
    assert fitted(coded).table.types == {"review": "category"}


@pytest.mark.parametrize("ids", [np.float32([2**25]), [2.0**60], ["1.23457E+18"]])
def test_ids_that_were_rounded_are_refused(ids):
    with pytest.raises(InputError, match="may have lost its last digits"):
        fitted({"a": ids}, columns={"a": "id"})


def test_large_ids_that_floats_hold_exactly():
    encoder = fitted({"a": [10**15, 2**53 - 1]}, columns={"a": "id"})
    assert encoder.encode({"a": [1e15, 2.0**53 - 1, np.nan]}).ravel().tolist() == [1, 2, 0]


@pytest.fixture
def run_on_reviews(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hebelnet.experiment.recipe.UNITS", (4,))
    save("t.csv", TABLE)

    def run(section, *more):
        data = "data: {train: t.csv, target: liked}\ntraining: {epochs: 1}\n"
        (tmp_path / "c.yaml").write_text(data + section)
        assert not train_command.main(["c.yaml", "--out", "run", "--device", "cpu", *more])
        return hn.load("run/best.h5").preprocessing.table.types

    return run


@pytest.mark.parametrize(
    ("space", "kept"),
    [
        ("data.drop: [[review]]", None),
        ("data.columns: [{user: id}]", "text"),
        ("data.columns: [{}, {review: category}]", None),
    ],
)
def test_a_trial_keeps_the_text_that_it_does_not_drop(run_on_reviews, space, kept):
    assert run_on_reviews(f"search: {{trials: 1, space: {{{space}}}}}").get("review") == kept


def test_a_run_that_began_without_text_resumes_without(run_on_reviews, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Preprocessing, "text_columns", lambda *_: [])
        assert "review" not in run_on_reviews("")
    assert "review" not in run_on_reviews("", "--resume", "training.epochs=2")
