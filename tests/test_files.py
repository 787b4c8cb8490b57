import re
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recourse_graph.cli.files import match_columns, read_table

CLEAN = """id,Age,Temp °C,Na,Pain,Awake
007,71,37.5,140,None,True
012,64,,138,Légère,False
130,80,38.125,,Sévère,True
"""
EXPECTED = pd.DataFrame(
    {
        "id": ["007", "012", "130"],
        "Age": [71, 64, 80],
        "Temp °C": [37.5, np.nan, 38.125],
        "Na": [140, 138, np.nan],
        "Pain": ["None", "Légère", "Sévère"],
        "Awake": [True, False, True],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_FORMS = {
    "clean": CLEAN,
    "european": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": CLEAN.replace("37.5", '"37,5"').replace("38.125", '"38,125"'),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + EUROPEAN,
    "title": "Ward 3, night shift\n\n" + EUROPEAN,
    "padded titles": "Ward 3,,,,,\nYear,2024,,,,\n,,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing delimiter": CLEAN.replace("\n", ",\n").replace("Awake,", "Awake"),
    "stray spaces": CLEAN.replace(",", " , "),
    "NUL padding": CLEAN.replace("None", "None\0"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "capital booleans": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    "accents apart": CLEAN.replace("é", "e\u0301"),
    "row numbers": EXPECTED.to_csv(),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(text, saved_as="utf-8", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(saved_as))
        return read_table(path, **options)

    return save_and_read


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_same_frame(read, form):
    assert_frame_equal(read(SAVED_FORMS[form], text_columns=[" ID", "absent"]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings_give_the_same_frame(read, encoding):
    assert_frame_equal(read(EUROPEAN, saved_as=encoding, text_columns=["id"]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_the_file(read, encoding):
    assert read("a,b\n" + "1,mild\n" * 50_000 + "2,Sévère\n", encoding)["b"].iloc[-1] == "Sévère"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["Temp °C", "Créatinine", "Bilirubin µmol/L", "Größe", "Coût €"])
def test_one_accent_above_many_numbers(read, name, encoding):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        values = rng.normal(50, 9, (rng.choice([2, 20, 400]), 3)).round(1)
        table = pd.DataFrame(values, columns=rng.permutation(["HR", "MAP", name]))
        text = table.to_csv(index=False, sep=rng.choice([",", ";", "\t"]))
        assert list(read(text, encoding)) == list(table)


@pytest.mark.parametrize(
    ("name", "encoding"), [("Tętno", "cp1250"), ("Пульс", "cp1251"), ("体温", "shift_jis")]
)
def test_other_encodings_are_read_when_named(read, name, encoding):
    assert list(read(f"Age,{name}\n71,80\n", encoding, encoding=encoding)) == ["Age", name]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1,234;x\n", {"decimal": ","}, [1.234]),
        ("a;b\n1,234;x\n", {"decimal": "."}, [1234]),
        ("a;b\n1,234;0,5\n", {}, [1.234]),
        ("a;b\n1.234;0,5\n", {}, [1234]),
        ("a,b\n1.234,x\n", {}, [1.234]),
        ('a,b\n"1,234.5",x\n-2e-3,y\n', {}, [1234.5, -0.002]),
        ("a;b\n1\u00a0234,5;x\n\u22122;y\n", {}, [1234.5, -2]),
        ("a\n0,5\n1,5\n", {"delimiter": ";"}, [0.5, 1.5]),
        ("a\nvery ill\nwell\n", {}, ["very ill", "well"]),
        ("a,b\n12345678901234567891,x\n", {}, ["12345678901234567891"]),
        ("a,b\n<=50K,1\n>50K,2\n", {}, ["<=50K", ">50K"]),
        ("a,b\n<5,1\n7,2\n", {"text_columns": "a"}, ["<5", "7"]),
        ("a,b\nTRUE,1\n,2\n", {}, [True, pd.NA]),
        ("a,2020,2021\nx,1,2\n", {}, ["x"]),
    ],
)
def test_values(read, text, options, expected):
    assert read(text, **options)["a"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n7;x\n1,234;y\n", r"line 3 has '1,234' in column 'a'.*give the decimal mark"),
        ("a;b\n1.234;x\n", r"line 2 has '1.234'.*give the decimal mark"),
        ("a;b\n1,5;x\n2.5;y\n", r"line 3 has '2.5'.*one mark"),
        ('a,b\n7,"two\nlines"\n\n<5,y\n', r"line 5 has '<5' in column 'a'.*plain number"),
        ("a,b\n40%,x\n50%,y\n", r"line 2 has '40%'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", r"line 4 has 3 cells.*has 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", r"line 3 has 2 cells.*has 3"),
        ("a,b\n1,2,3\n4,5,6\n", r"line 2 has 3 cells.*has 2"),
        ("a,b, a\n1,2,3\n", r"line 1 names 2 columns 'a'"),
        ("a,,c\n1,2,3\n", r"column 2 holds '2' but has no name"),
        ("71,male,37.5\n64,female,38\n", r"line 1 has the number '71'.*add a header"),
        ('a,b\n1,"x\n2,y\n', r"line 2 has a stray or unclosed quote"),
        ("a,b\nx,1\ny,2\nTotal,3\n", r"line 4 is a summary \('Total'\)"),
        ("a,b\nmale,1\nMale,2\n", r"line 3 has 'Male'.*also holds 'male'"),
        ("a,b\n", "no rows"),
        ("", "empty"),
    ],
)
def test_ambiguous_files_are_refused_in_one_line(read, text, message):
    with pytest.raises(ValueError, match=rf"^table\.csv: .*{message}") as caught:
        read(text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decimal": ";"}, "decimal must be"),
        ({"delimiter": "tab"}, "delimiter must be"),
        ({"encoding": "no-such"}, "not a known encoding"),
        ({"encoding": "ascii"}, "line 1 is not ascii"),
        ({"decimal": ","}, "line 2 has '37.5'"),
    ],
)
def test_wrong_options_are_named(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)


def test_workbook_with_a_cover_a_title_and_formatted_ids(tmp_path):
    pytest.importorskip("openpyxl")
    path = tmp_path / "table.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Exported": ["Monday"]}).to_excel(writer, sheet_name="Cover")
        EXPECTED.astype({"id": int}).to_excel(writer, index=False, startrow=2, startcol=1)
        sheet = writer.sheets["Sheet1"]
        sheet["A1"] = "Ward 3"
        for cell in sheet["B"]:
            cell.number_format = "000"
    for decimal in (None, ","):
        assert_frame_equal(read_table(path, text_columns=["id"], decimal=decimal), EXPECTED)


def workbook_with_a_formula(folder, stored, calculated):
    """A workbook whose cell B3 is a formula, with `stored` as its type and value in the XML."""
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in (["HR", "Index", "K", "Na"], [80, 0, None, 140], [90, "=A3/100", 4, 138]):
        book.active.append(row)
    book.create_sheet("Notes")["A1"] = "=TODAY()"
    book.calculation.fullCalcOnLoad = None if calculated else True
    book.save(folder / "draft.xlsx")
    cell = '<c r="B3" t="{}"><f>A3/100</f><v>{}</v></c>'.format(*stored)
    with (
        zipfile.ZipFile(folder / "draft.xlsx") as draft,
        zipfile.ZipFile(folder / "table.xlsx", "w") as table,
    ):
        for name in draft.namelist():
            table.writestr(name, re.sub('<c r="B3".*?</c>', cell, draft.read(name).decode()))
    return folder / "table.xlsx"


@pytest.mark.parametrize(
    ("stored", "calculated"), [(("n", ""), False), (("n", ""), True), (("n", 0), False)]
)
def test_a_formula_without_a_stored_value_is_named(tmp_path, stored, calculated):
    with pytest.raises(ValueError, match=r"cell B3 of sheet 'Sheet' is a formula.*Excel.*save"):
        read_table(workbook_with_a_formula(tmp_path, stored, calculated))


@pytest.mark.parametrize(
    ("stored", "calculated", "expected"),
    [
        (("n", 0.9), True, 0.9),
        (("n", 0.9), False, 0.9),
        (("n", 0), True, 0),
        (("str", ""), True, np.nan),
        (("e", "#N/A"), True, np.nan),
    ],
)
def test_a_formula_gives_its_stored_value(tmp_path, stored, calculated, expected):
    table = read_table(workbook_with_a_formula(tmp_path, stored, calculated))
    np.testing.assert_array_equal(table["Index"], [0, expected])


def test_parquet_keeps_a_named_index_as_a_column(tmp_path):
    pytest.importorskip("pyarrow")
    path = tmp_path / "table.parquet"
    EXPECTED.set_index("id").to_parquet(path)
    assert_frame_equal(read_table(path), EXPECTED)
    assert read_table(path, text_columns=["na"])["Na"].dropna().tolist() == ["140", "138"]


@pytest.mark.parametrize(("suffix", "module"), [("xlsx", "openpyxl"), ("parquet", "pyarrow")])
def test_damaged_files_and_missing_extras_are_named(tmp_path, monkeypatch, suffix, module):
    pytest.importorskip(module)
    path = tmp_path / f"table.{suffix}"
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=path.name):
        read_table(path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"recourse_graph\[files\]"):
        read_table(path)


def test_match_columns_renames_a_copy():
    frame = pd.DataFrame(columns=[" age ", "heart  RATE", "k", "K", 0])
    matched = match_columns(frame, ["Age", "Heart rate", "K", "absent"])
    assert list(matched) == ["Age", "Heart rate", "k", "K", 0]
    assert frame.columns[0] == " age "


@pytest.mark.parametrize(("columns", "names"), [(["hr", "Hr"], ["HR"]), (["hr"], ["HR", "Hr"])])
def test_match_columns_refuses_to_guess(columns, names):
    with pytest.raises(ValueError, match="could"):
        match_columns(pd.DataFrame(columns=columns), names)
