"""A workbook gives what the same table gives as CSV, however its sheet is laid out."""

import datetime

import pytest

from hebelnet.core.errors import InputError
from hebelnet.data import FileProvider
from tests.tables import customers, encoded, save

openpyxl = pytest.importorskip("openpyxl")
TABLE = customers(40) | {
    "code": ["007", "010", 12, None] * 10,
    "member": [True, False] * 20,
    "seen": [datetime.datetime(2024, 1, 1, i % 3) for i in range(40)],
}
TABLE["age"][3] = None
ROWS = [list(TABLE), *map(list, zip(*TABLE.values(), strict=True))]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Customers of 2024"], ["Exported", datetime.date(2025, 1, 1)], [], *ROWS],
        [["Group", None, "of", "most", "of", "the", "columns"], *ROWS],
        [[], [], *([None, *row] for row in ROWS)],
        [ROWS[0], [], *ROWS[1:9], [], [" "], *ROWS[9:], [], [""]],
        [[*row[:2], None, *row[2:]] for row in ROWS],
    ],
)
def test_titles_and_empty_rows_and_columns_change_nothing(tmp_path, rows):
    path = workbook(tmp_path / "t.xlsx", Empty=[], Data=rows)
    assert encoded(path, "churn") == encoded(save(tmp_path / "t.csv", TABLE), "churn")


@pytest.mark.parametrize(
    "title",
    [
        [["Report"], ["Author:", "Jo"], ["Date:", "today"], []],
        [["Report", "ACME", "draft"], []],
        [["Report", "draft"]],
        [["Exported", datetime.date(2025, 1, 1)], []],
        [],
    ],
)
@pytest.mark.parametrize("header", [["a", "b", "y"], [2023, "b", "y"]])
def test_a_narrow_table_under_a_title_as_wide(tmp_path, title, header):
    rows = [*title, header, [], ["NA", "x", 1], *([i, "z", i / 2] for i in range(9))]
    provider = FileProvider(workbook(tmp_path / "t.xlsx", A=rows), "y")
    assert (len(provider), provider.contents.inputs) == (10, [str(header[0]), "b"])


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = workbook(tmp_path / "t.xlsx", Notes=[["a"], [1]], Data=ROWS)
    assert len(FileProvider(path, "churn", sheet="data")) == 40
    with pytest.raises(InputError, match=r"'Notes', 'Data'; name one as sheet \(data.sheet"):
        FileProvider(path, "churn")
    with pytest.raises(InputError, match="no sheet 'Date'"):
        FileProvider(path, "churn", sheet="Date")
    with pytest.raises(InputError, match="sheet must be left out"):
        FileProvider(save(tmp_path / "t.csv", TABLE), "churn", sheet="Data")


def test_a_header_in_doubt_is_asked_for(tmp_path):
    numbers = workbook(tmp_path / "n.xlsx", A=[[1, 2], [3, 4]])
    grouped = workbook(tmp_path / "g.xlsx", A=[list("abc"), list("defgh"), list("ijklm")])
    for path, header, rows in (numbers, 0, 2), (grouped, 2, 1):
        with pytest.raises(InputError, match="cannot tell which row"):
            FileProvider(path)
        assert len(FileProvider(path, header=header)) == rows


def test_a_bad_cell_is_named_by_its_row_in_the_sheet(tmp_path):
    rows = [["Title"], [], *ROWS[:30], ["old", *ROWS[30][1:]]]
    with pytest.raises(InputError, match="row 33, column 'age': 'old'"):
        encoded(workbook(tmp_path / "t.xlsx", A=rows), "churn")


def test_a_row_of_totals_is_refused(tmp_path):
    with pytest.raises(InputError, match="row 43: the last row begins with 'Total'"):
        FileProvider(workbook(tmp_path / "t.xlsx", A=[*ROWS, [], ["Total", 1e6]]))


def test_a_stray_cell_and_a_damaged_file_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "a", 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="reaches to the cell XFD1000000"):
        FileProvider(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="not a workbook"):
        FileProvider(save(tmp_path / "t.xlsx", TABLE))


def test_durations_are_seconds(tmp_path):
    waits = [["wait", "y"], *([datetime.timedelta(seconds=90 * i), i % 2] for i in range(1, 9))]
    rows = FileProvider(workbook(tmp_path / "t.xlsx", Data=waits), "wait")
    assert rows.read_targets(0, 2)["wait"].tolist() == [90, 180]
