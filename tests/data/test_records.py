"""Records give what the same rows give as a frame."""

import copy
import datetime as dt
import pickle
import threading
import zoneinfo
from decimal import Decimal

import numpy as np
import pytest

from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider, Preprocessing
from hebelnet.data.preprocessing.table.columns import Columns
from hebelnet.data.provider import as_records
from tests.tables import customers, everything, fitted, save

NAN = float("nan")
BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
PLAIN = {
    "age": [30, 41.5, None, NAN, -999, 10**6, True, np.float32(0.1), np.int64(7), -0.0],
    "city": ["Oslo", " oslo ", "Ko\u0308ln", "Rome", "", "?", None, NAN, "n/a", 3],
    "shop": ["s1", "S2", "s99", None, "s1  "],
    "code": [7, 12.0, "007", "7", 5, None, np.int64(12)],
    "member": [True, False, "TRUE", None, 1, 0.0, np.True_],
    "joined": [
        *("2022-03-04", "2022-03-04T05:06", "2022-03-04 05:06:07.123", None, NAN),
        *(dt.date(1969, 1, 2), dt.datetime(2022, 1, 2, 3, 4, 5, 678901)),
    ],
    "seen": [
        *("2022-03-04T05:06:07Z", "2022-03-04T05:06:07.5-03:30", None),
        dt.datetime(2022, 10, 30, 2, 30, tzinfo=BERLIN, fold=1),
    ],
}
UNUSUAL = [
    *("12", "1,5", "$5", "oops", "NA", "31.01.2024", "2022-02-30", "9999-12-31T01:02:03.000007"),
    *("a\tb", b"Oslo", 2**53 + 1, 10**30, 1e39, float("inf"), 0.25, Decimal("1.5"), [1], {"a": 1}),
    *(dt.timedelta(1), np.datetime64("2022-01-01"), dt.date(2022, 1, 1), "2022-01-01T00:00+09:00"),
]


@pytest.fixture(scope="module", params=[("standard", None), ("robust", "zca")])
def preprocessing(request, tmp_path_factory):
    table = {name: customers()[name] for name in ("age", "city", "joined")}
    table["age"][0] = table["city"][1] = None
    table["shop"] = [f"s{i % 20}" for i in range(120)]
    table["code"], table["member"] = ["007", "012", "12"] * 40, [True, False] * 60
    table["seen"] = [f"{day}T08:00+01:00" for day in table["joined"]]
    path = save(tmp_path_factory.mktemp("records") / "t.csv", table)
    scale, whiten = request.param
    return fitted(FileProvider(path, missing=[-999, "n/a"]), scale, whiten=whiten)


def outcome(preprocessing, x, caplog):
    caplog.clear()
    try:
        rows = preprocessing.encode(x)
    except InputError as error:
        return str(error)
    preprocessing.report()
    return rows.dtype, rows.shape, rows.tobytes(), caplog.messages


def test_records_equal_a_frame_in_bits_notices_and_errors(preprocessing, caplog):
    rng, errors = np.random.default_rng(0), 0

    def draw(values):
        values = UNUSUAL if rng.random() < 0.03 else values
        return values[rng.integers(len(values))]

    for _ in range(400):
        records = [{name: draw(values) for name, values in PLAIN.items()}]
        for _ in range(rng.choice([0, 0, 1, 3])):
            name = rng.choice(list(PLAIN))
            records.append(records[-1] | {name: draw(PLAIN[name])})
        frame = {name: [record[name] for record in records] for name in PLAIN}
        expected = outcome(preprocessing, frame, caplog)
        assert outcome(preprocessing, records, caplog) == expected, records
        errors += isinstance(expected, str)
    assert 20 < errors < 200


def test_plain_values_need_no_table(preprocessing, monkeypatch):
    monkeypatch.delattr(Columns, "read")
    first = {name: values[0] for name, values in PLAIN.items()} | {"extra": [1, {}]}
    for name, values in PLAIN.items():
        for value in values if name != "code" else [7, "007", None]:
            assert preprocessing.encode(first | {name: value}).shape == (1, preprocessing.width)


def test_keys_match_as_columns_do_and_a_missing_one_is_named():
    preprocessing = fitted({"age": [20, 40], "daily dose": [1, 3]})
    record = {"Daily_Dose": 3, "AGE ": 20}
    assert preprocessing.encode([record, record | {"id": 1}]).tolist() == [[-1, 1]] * 2
    with pytest.raises(InputError, match="no column 'daily dose'"):
        preprocessing.encode({"age": 20})
    with pytest.raises(InputError, match=r"record 1 .* has no key 'Daily_Dose'"):
        preprocessing.encode([record, {"AGE ": 20}])


def test_a_provider_takes_records():
    table = customers(20)
    records = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    records[3]["note"] = "late"
    data, expected = DataProvider(records, target="churn"), DataProvider(table, target="churn")
    assert everything(data).y["churn"].tolist() == table["churn"]
    assert np.array_equal(fitted(data, drop="note").encode(records), fitted(expected).encode(table))
    assert len(DataProvider(records[0])) == 1
    with pytest.raises(InputError, match=r"record 0 .* has no key 'note'"):
        fitted(data)


@pytest.mark.parametrize("x", [{"a": [1]}, {}, [], [[1]], [{"a": 1}, 2], np.ones((1, 2)), "a"])
def test_what_is_no_record(x):
    assert as_records(x) is None


def test_each_thread_reports_its_own_counts(caplog):
    preprocessing, barrier = fitted({"a": [1, 2], "b": [1, 2]}), threading.Barrier(2)

    def predict(name):
        preprocessing.encode({"a": 1, "b": 1, name: None})
        barrier.wait()
        preprocessing.report()

    threads = [threading.Thread(target=predict, args=name, name=name) for name in "ab"]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert sorted((r.threadName, r.message[-8:]) for r in caplog.records) == [
        ("a", ": 1 in a"),
        ("b", ": 1 in b"),
    ]
    for other in copy.deepcopy(preprocessing), pickle.loads(pickle.dumps(preprocessing)):
        assert other.encode({"a": 1, "b": 2}).tolist() == [[-1, 1]]


def test_only_a_fitted_preprocessing_that_changes_nothing_is_the_identity():
    x = np.random.default_rng(0).random((9, 4))
    assert fitted(x).is_identity
    others = [fitted(x, scale) for scale in ("standard", "robust", "pixels")]
    others += [fitted(x, whiten="pca"), fitted(x.reshape(9, 2, 2), sequences=True)]
    others += [fitted({"a": x[:, 0]}, "none"), Preprocessing()]
    assert not any(other.is_identity for other in others)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_row_is_checked_as_many_are(dtype):
    preprocessing = fitted(np.ones((3, 2)))
    assert preprocessing.encode(np.full((1, 2), 3e38, dtype))[0, 0] == dtype(3e38)
    for bad in np.nan, np.inf:
        with pytest.raises(InputError, match=r"x\[0, 1\]"):
            preprocessing.encode(np.array([[1, bad]], dtype))


def test_a_series_as_one_row_is_told_to_become_a_record():
    row = pytest.importorskip("pandas").Series({"b": "x", "a": 1})
    preprocessing = fitted({"a": [1, 2, 3], "b": list("xyx")})
    with pytest.raises(InputError, match=r"One row is a dict, such as a Series' to_dict\(\)"):
        preprocessing.encode(row)
    assert (preprocessing.encode(row.to_dict()) == preprocessing.encode([[1, "x"]])).all()
