"""CSV and TSV files as people save them."""

import numpy as np
import pytest

from ipuc.errors import Error
from ipuc.runtime.tables import reading
from ipuc.runtime.tables.reading import Table
from ipuc.runtime.tables.writing import write_table

CLEAN = [[1, 2.5, -3], [4, 5, 6]]


@pytest.fixture(params=["cell by cell", "in bulk"])
def table(tmp_path, request, monkeypatch):
    if request.param == "in bulk":
        monkeypatch.setattr(reading, "_BULK_FROM", 0)

    def read(text, has_header=None):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return Table(tmp_path / "t.csv", has_header)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1,2.5,-3\n4,5,6",
        "\ufeffa,b,c\r\n1,2.5,-3\r\n4,5,6\r\n",
        "\na,b,c\n\n1,2.5,-3\n,,\n  \n4,5,6\n\n",
        '"a","b","c"\n"1","2.5","-3"\n"4","5","6"\n',
        "sep=;\na;b;c\n1;2.5;-3\n4;5;6\n",
        "a\tb\tc\n1\t2.5\t-3\n4\t5\t6\n",
        "A, B, C\n1, 2.5, \N{MINUS SIGN}3\n4, 5, 6\n",
        "Results of 2024,,\n\na,b,c\n1,2.5,-3\n4,5,6\n",
        "a,b,c,\n1,2.5,-3,\n4,5,6,\n",
        "a,b,c\n1,2.5,-3,\n4,5,6\n",
        ",a,b,c\n0,1,2.5,-3\n1,4,5,6\n",
        "# a b c\n1.0e+00 2.5e+00 -3.0e+00\n4.0e+00 5.0e+00 6.0e+00\n",
    ],
)
def test_ordinary_forms_give_the_clean_result(table, text):
    assert table(text).columns().tolist() == CLEAN
    assert table(text).columns(["c", "a..b"]).tolist() == [[-3, 1, 2.5], [6, 4, 5]]


@pytest.mark.parametrize("title", ["", "Results\n"])
def test_no_header(table, title):
    read = table(f"{title}1,2.5,-3\n4,5,6\n")
    assert read.columns().tolist() == CLEAN
    assert read.columns(["1..-1"]).tolist() == [[2.5, -3], [5, 6]]
    with pytest.raises(Error, match="has no header"):
        read.columns(["a"])


def test_one_column(table):
    assert table("Export 2024\nmy value\n1\n2\n3\n").columns(["my value"]).tolist() == [
        [1],
        [2],
        [3],
    ]


@pytest.mark.parametrize("text", ["x\n5\n7\n\n\n", "x\n\n5\n7", "x\n\n5\n\n7", "5\n\n7\n\n"])
def test_blank_rows_that_hide_no_value_in_one_column(table, text):
    assert table(text).columns().tolist() == [[5], [7]]


def test_header_settles_a_first_row_of_text_and_numbers(table):
    assert table("id,1,0\n9,2,3", True).columns(["1"]).tolist() == [[2]]
    assert table("id,1,0\n9,2,3", False).columns(["1"]).tolist() == [[1], [2]]
    assert table("cat,1,0\ndog,2,3").columns(["1"]).tolist() == [[1], [2]]


def test_columns_that_are_not_chosen_may_hold_anything(table):
    assert table('name,x\n"Doe, J",1\n# Roe,9\n#2,2\n').columns(["x"]).tolist() == [[1], [2]]
    assert table("x,y\n1,5\n2,\n").columns(["x"]).tolist() == [[1], [2]]


def test_a_quoted_cell_may_have_several_lines(table):
    assert table('1,"Dear A,\nthanks"\n2,ok\n3,ok\n').columns(["0"]).tolist() == [[1], [2], [3]]


@pytest.mark.parametrize("below", ["4,ok\n5,ok\n", '4,ok\n5,"\n6,ok\n'])
def test_a_stray_quote_loses_no_rows(table, below):
    with pytest.raises(Error, match=r"t.csv:4:1: error: a quote in this row is not closed"):
        table(f'x,note\n1,ok\n2,ok\n3,"tall\n{below}').columns(["x"])


def test_a_quote_after_a_space_opens_a_cell(table):
    with pytest.raises(Error, match=r"t.csv:3:1: error: a quote in this row is not closed"):
        table('x, note\n1, ok\n2, "sizes\n3, 4"\n5, ok\n').columns(["x"])


def test_values_are_exact(table):
    assert np.signbit(table("0.5,-0\n").columns()).tolist() == [[False, True]]
    read = table(f"id,x,ok\n{2**64 - 1},0.5,TRUE\n{2**53 + 1},nan,false\n")
    assert read.columns(["id", "ok"]).tolist() == [[2**64 - 1, 1], [2**53 + 1, 0]]


def test_a_header_of_numbers_can_be_declared(table):
    text = "0,1,2\n0.5,1.5,2.5\n"
    assert table(text, True).columns().tolist() == [[0.5, 1.5, 2.5]]
    assert len(table(text, False).columns()) == 2


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("a;b\n1,5;2\n3;4\n", "2:1", "comma may mark decimals"),
        ("a\n1,5\n2,5\n", "2:1", "a comma inside a number"),
        ("a,b\n1,2\n\n3,\n", "4:3", "column `b` is empty"),
        ('a\n1\n""\n2\n', "3:1", "is empty"),
        ("a,b\n1,2\n3\n", "3:1", "has 1 cell, but the one on line 2 has 2"),
        ("a,b\n1,2\n3,4,5\n", "3:1", "has 3 cells"),
        ("a,b\nNA,NA\n1,2\n", "2:1", "'NA', which is not a number"),
        ("a,b\n1,2\n#N/A,2\n", "3:1", "not a number"),
        ("1,x\n1,2\n3,4\n", "1:3", "if this row is a header"),
        ("id,1,0\n9,2,3", "1:1", "if this row is a header"),
        ("1,NA\n1,2\n3,4\n", "1:3", "if this row is a header"),
        ("x\n5\n\n7", "3:1", "may be a missing value"),
        ("x\n5\n6\n\n7\n\n", "4:1", "may be a missing value"),
        ("0,1,2\n0.5,1.5,2.5\n", "1:1", "a header that numbers the columns"),
        ("a,b\n1,2\n0xFFFFFFFFFFFFFFFF,3\n", "3:1", "not a number"),
        ("name,b\nx,2\ny,3\nTotal,5\n", "4:1", "totals"),
    ],
)
def test_an_ambiguous_file_names_the_row_and_the_cause(table, text, place, cause):
    with pytest.raises(Error) as caught:
        table(text).columns()
    assert f"t.csv:{place}: error" in str(caught.value)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("selector", "message"),
    [("lable", "did you mean `label`"), ("x", "2 columns named"), ("y..label", "comes after")],
)
def test_bad_columns(table, selector, message):
    with pytest.raises(Error, match=message):
        table("label,x,x,y\n1,2,3,4\n").columns([selector])


@pytest.mark.parametrize("name", ["t.csv", "t.TSV"])
def test_what_is_written_reads_back(tmp_path, name):
    array = np.array([[[0.1, np.inf]], [[1e-30, -2]]], np.float32)
    write_table(tmp_path / name, array)
    read = Table(tmp_path / name).columns().astype(np.float32)
    np.testing.assert_array_equal(read, array[:, 0])


@pytest.mark.parametrize(
    "row",
    [
        "{0},{1},{0},né",
        "{0};{1};{0};",
        '"{0}", {1} ,{0},"a, b"',
        "{0} {1} {0} a",
        " {0:6} {1:9} {0:6} a ",
    ],
)
def test_a_large_file_is_not_read_cell_by_cell(tmp_path, monkeypatch, row):
    wanted = [[n, n / 4] for n in range(100_000)]
    lines = ["Résultats", *(row.format(*each) for each in wanted)]
    (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.delattr(Table, "_parse_cell")
    assert Table(tmp_path / "t.csv").columns(["0..1"]).tolist() == wanted


def test_an_empty_file_has_no_header_to_declare(tmp_path):
    (tmp_path / "t.csv").write_text("\n")
    with pytest.raises(Error, match="has no rows of numbers"):
        Table(tmp_path / "t.csv", True)
