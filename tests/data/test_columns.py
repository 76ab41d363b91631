"""What a table's columns are taken for, and the numbers that they become."""

import datetime
import logging
import re

import numpy as np
import pytest

from hebelnet.core.errors import InputError
from hebelnet.data import DataProvider, FileProvider, Preprocessing
from tests.tables import customers, everything, fitted, save


def types_of(preprocessing):
    return preprocessing.state()["table"]["types"]


def values_of(preprocessing, name):
    return preprocessing.state()["table"]["categories"][name]["values"]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2.5", "-3e2", "NA", "n/a", "?", "", "\N{MINUS SIGN}4"], "number"),
        (["2", "3", "4", "5more"] * 2, "category"),
        (["007", "12", "300"], "category"),
        (["yes", "no"], "category"),
        ([True, False, None], "category"),
        (["2024-01-31", "2024-02-01T10:30:00+01:00", ""], "date"),
        (["31 Jan 2024", "1 Feb 2024"], "date"),
        ([datetime.datetime(2024, 1, 1, 12), None], "date"),
    ],
)
def test_types_are_inferred(cells, kind):
    assert types_of(fitted({"a": cells})) == {"a": kind}


def test_the_layout_of_an_encoded_row():
    many = [f"v{i:02}" for i in range(20)]
    table = {"n": [1, 3, None, 3, 1] * 8, "few": ["b", "a", "", "a"] * 10, "many": many * 2}
    preprocessing = fitted(table)
    rows = preprocessing.encode({"many": ["v00", "v19"], "few": ["b", None], "n": [4, None]})
    assert rows.tolist() == [[2, 0, 0, 0, 1, 1], [0, 1, 1, 0, 0, 20]]
    assert (preprocessing.width, preprocessing.embedding_sizes) == (6, [21])


def test_na_and_007_stay_text_where_the_column_is_text(tmp_path):
    table = {"country": ["NA", "DE", "NA", ""], "agent": ["007", "7", "07", "007"]}
    preprocessing = fitted(FileProvider(save(tmp_path / "t.csv", table)))
    assert values_of(preprocessing, "country") == [None, "DE", "NA"]
    assert values_of(preprocessing, "agent") == ["007", "07", "7"]


def test_what_pandas_has_made_of_them_is_matched_or_refused(tmp_path):
    pd = pytest.importorskip("pandas")
    path = save(tmp_path / "t.csv", {"country": ["NA", "DE"], "agent": ["007", "012"]})
    data = FileProvider(path)
    preprocessing = fitted(data)
    with pytest.raises(InputError, match="keep_default_na"):
        preprocessing.encode(pd.read_csv(path))
    frame = pd.read_csv(path, keep_default_na=False)
    assert frame["agent"].tolist() == [7, 12]
    assert np.array_equal(preprocessing.encode(frame), preprocessing.encode(everything(data).x))


def test_unseen_categories_and_empty_cells_are_finite_and_counted(caplog):
    preprocessing = fitted({"n": [1, 2, 9], "c": ["a", "b", "a"]})
    rows = preprocessing.encode({"n": [None, 2, None], "c": ["z", None, "A "]})
    assert rows[0, 0] == rows[1, 0] == rows[2, 0]  # the median
    assert rows[:, 1:].tolist() == [[0, 0], [0, 0], [1, 0]]
    preprocessing.report()
    filled, unseen = caplog.messages
    assert filled.endswith("filled in: 2 in n, 1 in c")
    assert unseen.endswith("unknown: 1 in c")


def test_columns_match_by_name_and_a_missing_one_is_named():
    preprocessing = fitted({"age": [20, 40], "daily dose": [1, 3]})
    rows = preprocessing.encode({"Daily_Dose": [3], "AGE ": [20], "id": ["x"]})
    assert rows.tolist() == preprocessing.encode([[20, 3]]).tolist() == [[-1, 1]]
    with pytest.raises(InputError, match="no column 'daily dose', which the model needs"):
        preprocessing.encode({"age": [20], "id": [1]})


def test_types_can_be_stated_and_columns_dropped():
    table = {"zip": [10115, 80331], "code": ["01", "02"], "note": [[1], [2]]}
    preprocessing = fitted(table, columns={"ZIP": "category", "code": "number"}, drop=["note"])
    assert types_of(preprocessing) == {"zip": "category", "code": "number"}
    assert preprocessing.encode({"zip": ["80331.0"], "code": [1]}).tolist() == [[-1, 0, 1]]
    with pytest.raises(InputError, match="neither numbers, text nor dates"):
        fitted(table)
    with pytest.raises(InputError, match=r"given as drop.*did you mean 'note'"):
        fitted(table, drop=["noet"])
    with pytest.raises(InputError, match="not an input"):
        fitted(table, drop=["note"], columns={"note": "date"})


def test_the_overview_and_its_warnings(caplog):
    caplog.set_level(logging.INFO)
    table = customers(40) | {"row": range(40), "mail": [f"{i}@a" for i in range(40)]}
    table |= {"void": [None] * 40, "churn": ["yes", "no", "NA", None] * 10}
    table |= {"rooms": ["1", "2", "3", "-"] * 10}
    preprocessing = fitted(DataProvider(table, target="churn"))
    shown, *warnings = caplog.messages
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in shown.splitlines()}
    assert lines["age"] == f"number 0 {min(table['age'])} to {max(table['age'])}"
    assert lines["joined"] == f"date 0 {min(table['joined'])} to {max(table['joined'])}"
    assert lines["city"] == "category 0 3 values, one-hot"
    assert lines["mail"] == "category 0 left out: no value repeats"
    assert lines["void"] == "number 40 left out: empty"
    assert lines["churn"] == "target 10 'NA', 'no', 'yes'"
    assert [warning.split("'")[1] for warning in warnings] == ["row", "mail", "rooms", "NA"]
    assert not {"mail", "void"} & types_of(preprocessing).keys()


def test_a_wide_table_is_shown_in_short(caplog):
    caplog.set_level(logging.INFO)
    fitted({f"x{i}": [0.5, i] for i in range(100)} | {"kind": ["a", "b"]})
    lines = caplog.messages[0].splitlines()
    assert (len(lines), lines[-1]) == (14, "and 89 more of type number")
    assert lines[-2].startswith("kind")


def test_what_was_stated_of_training_settles_what_later_rows_leave_open(tmp_path):
    table = {"n": ["1.500", "500", "-999"], "day": ["01/02/2024", "05/03/2024", "02/02/2024"]}
    stated = {"decimal": ",", "date_format": "%d/%m/%Y", "missing": -999}
    preprocessing = fitted(FileProvider(save(tmp_path / "t.csv", table, delimiter=";"), **stated))
    preprocessing = Preprocessing.from_state(preprocessing.state())
    typed = {"n": [1500, np.nan], "day": [datetime.date(2024, 2, 1), datetime.date(2024, 1, 13)]}
    for later in (
        {"n": ["1.500", "-999"], "day": ["01/02/2024", "13/01/2024"], "other": ["0,5", "1"]},
        {"n": [1500.0, -999.0], "day": ["02/01/2024", "01/13/2024"]},
    ):
        assert np.array_equal(preprocessing.encode(later), preprocessing.encode(typed))
    first = preprocessing.encode({"n": ["1.500"], "day": ["01/02/2024"]})
    assert np.array_equal(first, preprocessing.encode(typed)[:1])


def test_a_lone_date_is_read_in_the_order_that_training_showed(caplog):
    preprocessing = fitted({"day": ["31.01.2024", "01.03.2024"]})
    lone = preprocessing.encode({"day": ["01.02.2024"]})
    assert np.array_equal(lone, preprocessing.encode({"day": ["2024-02-01"]}))
    assert caplog.messages == ["the frame: the dates in 'day' are read as in training (day first)"]
    with pytest.raises(InputError, match="day first or month first"):
        fitted({"day": ["2024-01-31", "2024-03-01"]}).encode({"day": ["01.02.2024"]})


def test_a_date_gives_its_time_and_its_place_in_the_week():
    days = np.arange("2024-01-01", "2024-01-29", dtype="datetime64[D]")
    rows = fitted({"day": days}, "none").encode({"day": ["2024-01-01", "Jan 8, 2024 6:00 PM"]})
    assert rows[:, 0].tolist() == [19723, 19730.75]
    week = 2 * np.pi * np.array([19723, 19730.75]) / 7
    np.testing.assert_allclose(rows[:, [2, 5]].T, [np.sin(week), np.cos(week)], atol=1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_equal_the_file(tmp_path, library):
    module = pytest.importorskip(library)
    table = customers()
    table["age"][3] = table["city"][4] = table["joined"][5] = table["churn"][6] = None
    frame = (module.table if library == "pyarrow" else module.DataFrame)(table)
    file = FileProvider(save(tmp_path / "t.csv", table), "churn")
    expected = fitted(file).encode(everything(file).x)
    for data in DataProvider(frame, target="churn"), DataProvider(frame, {"churn": frame["churn"]}):
        assert np.array_equal(fitted(data).encode(frame), expected)
        assert everything(data).y["churn"].tolist() == table["churn"]


def test_the_other_types_of_pandas():
    pd = pytest.importorskip("pandas")
    hours = pd.to_timedelta([1, 3], "h")
    frame = pd.DataFrame({"wait": hours.as_unit("s"), "size": pd.cut([1, 9], [0, 5, 10])})
    preprocessing = fitted(frame)
    rows = preprocessing.encode(frame.assign(wait=hours.as_unit("ns")))
    assert rows.tolist() == [[-1, 1, 0], [1, 0, 1]]
    assert preprocessing.encode(everything(DataProvider(frame[:0])).x).shape == (0, 3)


@pytest.mark.parametrize("labels", [["1", "2"], [2**60 + 1, 2**60 + 2], [True, False], [0.5, 1.5]])
def test_a_frames_targets_stay_what_they_are(labels):
    y = everything(DataProvider({"x": [0, 1], "y": labels}, target="y")).y["y"].tolist()
    assert [(type(label), label) for label in y] == [(type(label), label) for label in labels]


@pytest.mark.parametrize("name", ["label", "label ", "class\nlabel", 1])
def test_a_target_that_is_left_in_its_frame_is_no_input(name):
    frame = pytest.importorskip("pandas").DataFrame({"x": [0.5, 1.5], name: [0, 1]})
    for y in frame[name], frame[[name]]:
        assert everything(DataProvider(frame, y)).x.columns == ["x"]
    frame.columns = ["x", "target"]
    assert everything(DataProvider(frame, frame["target"].rename(None))).x.columns == ["x"]


@pytest.mark.parametrize("width", [1, 2])
def test_a_column_with_two_axes_is_refused(width):
    with pytest.raises(InputError, match=rf"one axis, not the shape \(3, {width}\)"):
        DataProvider({"n": np.ones((3, width))})


def test_masked_values_are_missing():
    x = np.ma.masked_equal([[1], [3], [-999]], -999)
    assert fitted(x, "standard").encode(everything(DataProvider(x)).x)[2].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("then", "now", "notice"),
    [
        (["10%", "30%"], ["22", "15"], "far outside training's range.*: 2 in n"),
        (["10%", "30%"], [22, 0.2], "far outside training's range.*: 1 in n"),
        (["$10", "$30"], ["¥20", "¥25"], "has '¥', but had '\\$' in training"),
        ([10, 30], ["22%", "15%"], "has '%', but had no sign in training"),
        (["10%", "30%"], ["0.22", "0.15"], None),
        (["$10", "$30"], ["22", "75"], None),
        ([10, 30], ["$22", "$15"], None),
        ([10, 10], [22, 15], None),
    ],
)
def test_a_change_of_unit_draws_a_warning(then, now, notice, caplog):
    preprocessing = Preprocessing.from_state(fitted({"n": then}, columns={"n": "number"}).state())
    preprocessing.encode({"n": now})
    preprocessing.report()
    assert re.search(notice, caplog.text) if notice else not caplog.text


def test_long_whole_numbers_are_matched_as_categories_exactly():
    codes = 1234567890123456789 + np.arange(3)
    preprocessing = fitted({"code": codes[:2]}, columns={"code": "category"})
    assert preprocessing.encode({"code": codes}).tolist() == [[1, 0], [0, 1], [0, 0]]
