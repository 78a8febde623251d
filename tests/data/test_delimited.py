import csv
import io
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

CLEAN = "id,city,age,score\n007,Zürich,31,1.5\n8,007,4200,2234.25\n"
ROWS = [
    {"id": "007", "AGE": 31, "CITY": ["Zürich"], "SCORE": [1.5]},
    {"id": "8", "AGE": 4200, "CITY": ["007"], "SCORE": [2234.25]},
]
SEMICOLONS = CLEAN.replace(",", ";")
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("4200", "4.200").replace("2234", "2.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("2234", "2\xa0234"),
    "thousands commas": CLEAN.replace("2234.25", '"2,234.25"').replace("4200", '"4,200"'),
    "quoted decimal commas": CLEAN.replace("2234.25", '"2234,25"').replace("1.5", '"1,5"'),
    "title": "Scores by city, 2024\n\n" + CLEAN,
    "padded title": "City,,,\n,,,\n" + CLEAN,
    "hint for Excel": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "bare separators": CLEAN + ",,,\n",
    "header case and spaces": CLEAN.replace("id,city,age,score", "ID, City ,AGE ,Score"),
    "order": "score,age,city,id\n1.5,31,Zürich,007\n2234.25,4200,007,8\n",
    "spaces around cells": CLEAN.replace(",", " , "),
    "quotes": '"id","city","age","score"\n"007", "Zürich","31","1.5"\n"8","007","4200","2234.25"\n',
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "other spellings": CLEAN.replace("31", "31.0").replace("4200", "4.2e3").replace("1.5", "１.５"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(run, form):
    assert run("a.CSV", FORMS[form], "--keep", "id") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", ""), "row 2, column 'score': the cell is empty"),
        ("Title\n\n" + CLEAN.replace("Zürich", ""), "row 4, column 'city': the cell is empty"),
        (CLEAN.replace("4200", "n/a"), "row 3, column 'age': 'n/a' is not a number"),
        (CLEAN.replace("4200", "42_00"), "'42_00' is not a number"),
        (CLEAN.replace("4200", "4.5"), "not a whole number"),
        (CLEAN.replace("4200", "9" * 20), "outside the range of int64"),
        (CLEAN.replace("1.5", "1,5"), "row 2 has 5 cells"),
        (CLEAN.replace("1.5", "1,5").replace("8,007", "8"), "row 2 has 5 cells"),
        (CLEAN.replace("1.5", '"1,5"'), "where the decimal mark is '.'"),
        ("city;age;score\na;1;1.234\n", "'1.234' may have a decimal mark or a thousands separator"),
        ('city,age,score\na,1,"1,234"\n', "--decimal"),
        (CLEAN.replace("8,007", '8,"007'), "row 3: a quote opens and never closes"),
        (CLEAN.replace("id,", "score,"), "2 columns could be 'score'"),
        (CLEAN.replace("age", "years"), "has no column for 'age'"),
        (CLEAN + "Total,,4231,2235.75\n", "row 4 looks like a row of totals"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("", "is empty"),
    ],
)
def test_faults_are_named(run, text, message):
    assert message in run.error("a.csv", text)


def test_options(run):
    assert run("a.csv", CLEAN.encode("utf-16"), "--keep=id", "--encoding=utf-16") == ROWS
    assert run("a.csv", CLEAN.replace("age", "years"), "--keep=id", "--map=age=Years") == ROWS
    assert run("a.csv", CLEAN.replace("1.5", ""), "--keep=id", "--default=score=1.5") == ROWS
    assert run("-", CLEAN, "--keep=id") == ROWS
    assert run("a.csv", "city,age,score\n") == []
    (row,) = run("a.csv", "city;age\n a ;1.234\n", "--decimal=,", "--verbatim", "--default=score=0.5")
    assert row == {"AGE": 1234, "CITY": [" a "], "SCORE": [0.5]}


def test_rows_keep_their_numbers_and_order_across_tables(run):
    lines = [f'"line\n{row}",{row},0' if row % 1000 == 0 else f"c,{row},0" for row in range(3000)]
    lines[1022] = '"spans\nthe\nend of a table",1022,0'
    text = "city,age,score\n" + "\n".join(lines)
    assert [row["AGE"] for row in run("a.csv", text)] == list(range(3000))
    assert "row 3002, column 'age'" in run.error("a.csv", text + "\nc,x,0")


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('ab ,;"\n\t漢', min_size=1), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_quoted_text_is_read_exactly(run, cities, separator):
    text = io.StringIO()
    rows = [["city", "age", "score"], *([city, 1, 2] for city in cities)]
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    assert [row["CITY"][0] for row in run("a.csv", text.getvalue())] == cities


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b,c\n1,2,3.5\n", []),
        ("1,2,3.5\n", []),
        ("1;2;3,5\n", []),
        ("Measured today\n\nname,a,b,c\nfirst,1,2,3.5\n", []),
        (",a,b,c\n0,1,2,3.5\n", []),
        ("0,1,2\n1,2,3.5\n", []),
        ("x_2,label,x_0,x_1\n3.5,9,1,2\n", []),
        ("f3,f1,f2\n3.5,1,2\n", []),
        ('x\n"[1, 2, 3.5]"\n', []),
        ("x,label\n[1.  2.  3.5],9\n", []),
        ("c,id,a,b\n3.5,9,1,2\n", ["--map=x=a,b,c"]),
        ("id,a,b,c\n9,1,2,3.5\n", ["--keep=id"]),
        ("first,1,2,3.5\n", ["--header-row=0"]),
    ],
)
def test_numeric_columns_fill_a_vector(run, text, options):
    assert [row["X"] for row in run("a.csv", text, "--signature=vector", *options)] == [[1, 2, 3.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b,c\n9,1,2,3\n", "its 4 numeric columns do not fill it"),
        ("id,a,b,c\n9,n/a,2,3\n9,1,2,3\n", "its 4 numeric columns do not fill it"),
        ("first,1,2,3\nsecond,4,5,6\n", "may be a header or data"),
        ("1,,3\n4,5,6\n7,8,9\n", "row 1, column '2': the cell is empty"),
    ],
)
def test_a_vector_is_never_guessed(run, text, message):
    assert message in run.error("a.csv", text, "--signature=vector")


def test_a_later_file_fills_a_vector_in_the_same_order(run, tmp_path):
    (tmp_path / "b.csv").write_text("c,a,b\n3,1,2\n")
    assert run("a.csv", "a,b,c\n1,2,3\n", tmp_path / "b.csv", "--signature=vector") == [{"X": [1, 2, 3]}] * 2


def test_a_cell_that_spells_an_inputs_name_is_no_header(run):
    assert run("a.csv", ",text\n0,text\n1,text\n", "--signature=text") == [{"TEXT": "text"}] * 2
    assert run("a.csv", "a,b,c,axis\n1,2,3,y\n1,2,3,x\n", "--signature=vector") == [{"X": [1, 2, 3]}] * 2


def test_one_column_may_hold_separators(run):
    assert run("a.csv", "Text\nwell, yes; no\n", "--signature=text") == [{"TEXT": "well, yes; no"}]
    assert "may be a header or data" in run.error("a.csv", "good\nbad\n", "--signature=text")
