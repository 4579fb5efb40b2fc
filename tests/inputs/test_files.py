import gzip
import io
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from indexspan import InputError
from indexspan.inputs import delimited
from tests.inputs.helpers import assert_same_sample, people, read_file, sample_of

FORMULA = "y ~ age + income + region"
FRAME = people().astype({"age": "Int64"})
FRAME.loc[5, "age"] = FRAME.loc[8, "income"] = FRAME.loc[13, "region"] = None
CLEAN = sample_of(FORMULA, FRAME)
TEXT = FRAME.to_csv(index=False)
HEADER, *LINES = TEXT.splitlines()
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def with_cell(value, column="income", row=20, **options):
    frame = FRAME.astype(object)
    frame.loc[row, column] = value
    return frame.to_csv(index=False, **options)


FORMS = {
    "clean": TEXT,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "decimal commas and dots for missing": FRAME.to_csv(index=False, sep=";", decimal=",", na_rep="."),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "byte-order mark and quotes": FRAME.to_csv(index=False, quoting=1).encode("utf-8-sig"),
    "UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "UTF-16, big-endian": b"\xfe\xff" + TEXT.encode("utf-16-be"),
    "gzip": gzip.compress(TEXT.encode()),
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "title rows": "Survey of age, 2020\nOutcome:,y\n\n" + TEXT,
    "padded title rows": "Survey, first wave;;;;\n;;;;\n" + EUROPEAN,
    "Excel's separator line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n".join([HEADER, "", *LINES[:9], ",,,,", "   ", *LINES[9:], ",,,,", "", ""]),
    "totals": TEXT + "Total,,30,,12.5\n\n",
    "Korean totals": TEXT + "합 계,,30,,12.5\n",
    "totals above the rows": "\n".join([HEADER, "전체,1.2,0.5,,0.1", *LINES]),
    "totals with no label": TEXT + f"{FRAME.age.sum()},{FRAME.income.sum():.1f},30,,{FRAME.y.sum():.2f}\n",
    "statistics and a note below": TEXT + "Mean,1.2,0.5,,0.1\nSD,0.6,0.5,,0.7\n\nSource: our own survey\n",
    "Stata's missing values": FRAME.to_csv(index=False, na_rep=".b"),
    "SPSS's missing values": FRAME.to_csv(index=False, na_rep="#NULL!"),
    "stray spaces": TEXT.replace(",", " , ").replace("\n", " \n"),
    "no-break spaces": TEXT.replace(",", "\u00a0,"),
    "separators at the line ends": TEXT.replace("\n", ",\n"),
    "separators after the data only": "\n".join([HEADER, *(line + ",,," for line in LINES)]),
    "header case": "\n".join([HEADER.upper(), *LINES]),
    "label case": TEXT.replace("south", "SOUTH", 3).replace("north", "North", 1),
    "NA": FRAME.to_csv(index=False, na_rep="NA"),
    "padded n/a": FRAME.to_csv(index=False, na_rep=" n/a "),
    "dots for missing": FRAME.to_csv(index=False, na_rep="."),
    "minus signs": TEXT.replace("-", "−"),
    "row names": FRAME.to_csv(),
    "notes over several lines": FRAME.assign(**{"free\ntext": 'a, "b";\nc'}).to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(write, form):
    assert_same_sample(read_file(FORMULA, write(FORMS[form])), CLEAN)


@pytest.mark.parametrize(
    "form", ["clean", "empty rows", "totals", "totals above the rows", "label case", "padded n/a", "decimal commas"]
)
def test_a_file_reads_the_same_in_small_parts(write, monkeypatch, form):
    monkeypatch.setattr(delimited, "rows_in_a_part", lambda width: 7)
    assert_same_sample(read_file(FORMULA, write(FORMS[form])), CLEAN)


@pytest.mark.parametrize("rows_in_a_part", [60, 1000])
def test_a_last_row_is_a_total_only_if_no_row_above_has_its_word(write, monkeypatch, rows_in_a_part):
    monkeypatch.setattr(delimited, "rows_in_a_part", lambda width: rows_in_a_part)
    text = FRAME.replace("east", "Average")[["region", "age", "income", "y"]].to_csv(index=False)
    assert len(read_file(FORMULA, write(text + "Total,40,1,0\n")).x) == len(CLEAN.x)
    assert len(read_file(FORMULA, write(text + "Average,40,1,0\n")).x) == len(CLEAN.x) + 1


@pytest.mark.parametrize("content", [TEXT.encode(), gzip.compress(EUROPEAN.encode("utf-16"))])
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert_same_sample(read_file(FORMULA, "-"), CLEAN)


@pytest.mark.parametrize("n_rows", [4, 60])
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *((encoding, ["나이", "소득", "남자", "여자"]) for encoding in ("utf-8", "cp949", "utf-16")),
        ("cp1251", ["возраст", "доход", "Москва", "Казань"]),
        ("cp1250", ["věk", "příjem", "Plzeň", "Třebíč"]),
        ("cp932", ["年齢", "所得", "東京", "大阪"]),
        ("gbk", ["年龄", "收入", "北京", "上海"]),
        ("cp1252", ["age", "income", "Genève", "São Paulo"]),
        *((encoding, ["âge", "Größe", "Genève", "Zürich"]) for encoding in ("utf-8", "cp1252")),
    ],
)
def test_encodings(write, encoding, names, n_rows):
    x, y, *labels = names
    frame = pd.DataFrame({x: np.arange(n_rows) + 0.5, y: np.arange(n_rows) ** 2, "g": np.resize(labels, n_rows)})
    formula = f"{y} ~ {x} + g"
    assert_same_sample(read_file(formula, write(frame.to_csv(index=False).encode(encoding))), sample_of(formula, frame))


def test_the_encoding_is_found_from_a_letter_far_down_the_file(write, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)
    frame = people().assign(region=["east"] * 50 + ["Genève"] * 10)
    assert_same_sample(read_file(FORMULA, write(frame.to_csv().encode("cp1252"))), sample_of(FORMULA, frame))


@pytest.mark.parametrize(("note", "end"), [("NA", ""), ("", ""), ("-99", ""), ("x", ",")])
def test_an_extra_field_is_refused_whatever_it_reads(write, note, end):
    lines = [line + end for line in people().assign(note=note).to_csv(index=False).splitlines()]
    lines[7] = "1," + lines[7]
    with pytest.raises(InputError, match="line 8 has more fields"):
        read_file(FORMULA, write("\n".join(lines)), missing=("-99",))


@pytest.mark.parametrize("others", [[1, 2, 3], [0.5, 1.25, 3]])
@pytest.mark.parametrize("sep", [",", "\t"])
def test_thousands_points_among_whole_numbers_are_queried_wherever_they_are(write, monkeypatch, sep, others):
    monkeypatch.setattr(delimited, "rows_in_a_part", lambda width: 50)
    frame = pd.DataFrame({"y": np.resize(others, 6000), "x": ["987", "650"] * 2999 + ["1.150", "12.000"]})
    path = write(frame.to_csv(index=False, sep=sep))
    with pytest.raises(InputError, match=r"'1.150' in column 'x', line 6000, is ambiguous"):
        read_file("y ~ x", path)
    assert read_file("y ~ x", path, decimal=".").x[-2] == 1.15


@pytest.mark.parametrize(("n_above", "gap"), [(10, ""), (10, "500"), (6000, "500")])
def test_round_thousands_among_whole_numbers_are_queried(write, n_above, gap):
    frame = pd.DataFrame({"x": ["750"] * n_above + ["2.000", gap]}).assign(y=lambda rows: rows.index + 0.5)
    with pytest.raises(InputError, match=rf"'2.000' in column 'x', line {n_above + 2}, is ambiguous"):
        read_file("y ~ x", write(frame.to_csv(index=False)))
    assert read_file("y ~ x", write(frame.replace("2.000", "2.0").to_csv(index=False))).x.min() == 2


def test_a_wrong_guess_between_cp949_and_cp1252_changes_no_number(write):
    """The two agree on separators and digits, and each keeps different labels apart."""
    frame = people().replace({"east": "µg", "north": "°C", "south": "it’s"})
    path = write(frame.to_csv(index=False).encode("cp1252"))
    wrong, right = (read_file(FORMULA, path, encoding=encoding) for encoding in ("cp949", "cp1252"))
    assert_same_sample(right, sample_of(FORMULA, frame))
    assert np.linalg.matrix_rank(np.column_stack([wrong.x, right.x, np.ones(60)])) == 5


@pytest.mark.parametrize("sep", [",", "\t", " "])
def test_a_lost_separator_is_refused_though_the_last_column_is_not_used(write, sep):
    text = people()[["y", "female", "age", "income"]].to_csv(index=False, sep=sep).splitlines()
    text[9] = text[9].replace(sep, "", 1)
    with pytest.raises(InputError, match=r"line 11 has only 3 of the header's 4.*--fill"):
        read_file("y ~ age", write("\n".join(["Title", *text])), sep=sep)


def test_fill_takes_short_rows_to_lack_their_last_values(write):
    text = FRAME.assign(note=np.resize(["seen", "", ""], 60)).to_csv(index=False)
    assert_same_sample(read_file(FORMULA, write(text)), CLEAN)
    assert_same_sample(read_file(FORMULA, write(text.replace(",\n", "\n")), fill=True), CLEAN)


def test_a_last_row_that_is_only_large_or_named_like_a_statistic_stays(write):
    assert len(read_file("y ~ age + income", write(TEXT + "9000,500,1,east,0.3\n")).x) == 59
    text = FRAME[["region", "age", "income", "y"]].to_csv(index=False)
    assert len(read_file("y ~ age + income", write(text + "SD,40,1,0\nTotal,40,1,0\n")).x) == 59


def test_codes_for_missing_values_in_one_text_are_refused(write):
    with pytest.raises(InputError, match="repeat --missing"):
        read_file(FORMULA, write(TEXT), missing=("-99,-98",))
    european = write(with_cell(99.9, sep=";").replace(".", ","))
    assert read_file(FORMULA, european, missing=("99,9",)).schema.n_dropped == 4


def test_decomposed_korean_names_are_found(write):
    path = write(unicodedata.normalize("NFD", "소득,나이,성별\n1,2,남\n3,5,여\n4,9,남\n"))
    assert read_file("소득 ~ .", path).schema.predictors == ("나이", "성별[여]")


def test_the_unnamed_column_of_row_names_is_no_part_of_the_dot(write):
    assert read_file("y ~ .", write(FRAME.to_csv())).schema.variables == ("age", "income", "female", "region")


def test_labels_that_only_case_tells_apart_stay_apart(write):
    path = write(FRAME.assign(gene=np.resize(["AA", "Aa", "aa"], 60)).to_csv(index=False))
    assert read_file("y ~ gene", path).schema.predictors == ("gene[Aa]", "gene[aa]")


def test_none_is_a_label(write):
    path = write(FRAME.assign(drug=np.resize(["Aspirin", "None"], 60)).to_csv(index=False))
    assert read_file("y ~ drug", path).schema.predictors == ("drug[None]",)


def test_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"About": ["Read me"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=1, index=False, na_rep="NA")
        book.sheets["Data"]["A1"] = "A title"
        FRAME[:30].to_excel(book, sheet_name="Half", index=False)
    assert_same_sample(read_file(FORMULA, tmp_path / "book.XLSX"), CLEAN)
    assert_same_sample(read_file(FORMULA, tmp_path / "book.XLSX", sheet="half"), sample_of(FORMULA, FRAME[:30]))
    with pytest.raises(InputError, match="no sheet 'Dta'; did you mean 'Data'"):
        read_file(FORMULA, tmp_path / "book.XLSX", sheet="Dta")


def test_a_hidden_sheet_yields_to_a_visible_one(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="openpyxl") as book:
        FRAME[:30].to_excel(book, sheet_name="Old", index=False)
        FRAME.to_excel(book, sheet_name="Final", index=False)
        book.sheets["Old"].sheet_state = "hidden"
    assert_same_sample(read_file(FORMULA, tmp_path / "book.xlsx"), CLEAN)


def test_statas_single_precision_numbers_are_those_that_were_typed(tmp_path):
    frame = people().assign(dose=np.resize([0.1, 0.2, 0.3, 99.9], 60))
    frame.astype({"dose": np.float32}).to_stata(tmp_path / "data.dta")
    formula = "y ~ C(dose) + I(dose > 0.2)"
    found = read_file(formula, tmp_path / "data.dta", missing=("99.9",))
    assert_same_sample(found, sample_of(formula, frame.replace(99.9, np.nan)))


def test_an_old_stata_file_takes_an_encoding(tmp_path):
    frame = people().replace({"east": "동부", "north": "북부", "south": "남부"})
    stored = frame.assign(region=[text.encode("cp949").decode("latin-1") for text in frame.region])
    stored.to_stata(tmp_path / "old.dta", version=114)
    assert_same_sample(read_file(FORMULA, tmp_path / "old.dta", encoding="cp949"), sample_of(FORMULA, frame))
    frame.to_stata(tmp_path / "new.dta", version=118)
    with pytest.raises(InputError, match="Stata 14 onwards"):
        read_file(FORMULA, tmp_path / "new.dta", encoding="cp949")


def test_parquet(tmp_path):
    FRAME.set_axis(np.arange(60)[::-1] ** 2).to_parquet(tmp_path / "data.parquet", row_group_size=7)
    assert_same_sample(read_file("y ~ . - female", tmp_path / "data.parquet"), CLEAN)


def test_stata_keeps_labelled_numbers_as_numbers(tmp_path):
    frame = FRAME.astype({"age": float}).fillna({"region": ""})
    frame.to_stata(tmp_path / "data.dta", write_index=False, value_labels={"age": {int(FRAME.age[0]): "first"}})
    assert_same_sample(read_file(FORMULA, tmp_path / "data.dta"), CLEAN)


def test_spss_keeps_labelled_numbers_and_drops_declared_missing_codes(tmp_path):
    import pyreadstat

    frame = FRAME.astype({"age": float}).fillna({"region": "", "age": 999})
    labels = {"age": {float(FRAME.age[0]): "first"}}
    pyreadstat.write_sav(frame, str(tmp_path / "data.sav"), variable_value_labels=labels, missing_ranges={"age": [999]})
    assert_same_sample(read_file(FORMULA, tmp_path / "data.sav"), CLEAN)


@pytest.mark.parametrize(
    ("module", "suffix", "extra"),
    [("python_calamine", "xlsx", "excel"), ("pyarrow.parquet", "parquet", "parquet"), ("pyreadstat", "sav", "spss")],
)
def test_a_missing_reader_names_its_extra(write, monkeypatch, module, suffix, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"indexspan\[{extra}\]"):
        read_file(FORMULA, write("", f"data.{suffix}"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta", "sav"])
def test_a_damaged_binary_file_is_refused(write, suffix):
    with pytest.raises(InputError, match="cannot read"):
        read_file(FORMULA, write(TEXT, f"data.{suffix}"))


@pytest.mark.parametrize(
    ("content", "mark", "expected"),
    [
        ('y,x\n1.5,"1,234"\n2,987\n3,5\n', ".", [1234, 987, 5]),
        ("y;x\n1;1,234\n2;987\n3;5\n", ",", [1.234, 987, 5]),
        ("y;x\n1;1.234\n2;987\n3;5\n", ",", [1234, 987, 5]),
        ("y;x\n1,5;1.234\n2;987\n3;5\n", ",", [1234, 987, 5]),
    ],
)
def test_an_ambiguous_number_names_the_flag_that_settles_it(write, content, mark, expected):
    with pytest.raises(InputError, match=r"'1.234' in column 'x', line 2, is ambiguous.*--decimal"):
        read_file("y ~ x", write(content))
    assert read_file("y ~ x", write(content), decimal=mark).x.ravel().tolist() == expected


@pytest.mark.parametrize("cell", ['"1,234.5"', '"1.234,5"', "1 234.5", "1'234.5", "１２３４.５"])
def test_thousands_are_read_where_they_are_clear(write, cell):
    assert read_file("y ~ x", write(f"y,x\n1,{cell}\n2,987\n3,5\n")).x.ravel().tolist() == [1234.5, 987, 5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("unknown"), "'income' should hold plain numbers, but line 22 has 'unknown'"),
        (FRAME.assign(income=["?", "tbd", "-", *[0, 1] * 28, 0]).to_csv(), "line 2 has '\\?'"),
        ("Title\n\n" + with_cell("#DIV/0!"), "line 24 has '#DIV/0!'"),
        (with_cell("#REF!", "region"), "'region' has the spreadsheet error '#REF!' in line 22"),
        (with_cell("10³"), "line 22 has '10³'"),
        (TEXT.rsplit(",", 1)[0], "line 61 has only 4 of the header's 5 fields"),
        (TEXT + "4", "line 62 has only 1 of"),
        (TEXT.replace("\n", '\n"', 1), "quote mark in or after line 2 "),
        (FRAME.assign(note=np.resize(["a", '"', '"'], 60)).to_csv(sep="\t", quoting=3), "quote mark in line 3"),
        (FRAME.assign(note=np.resize(["a", '"', "b", '"'], 60)).to_csv(quoting=3), "quote mark in line 3"),
        (with_cell("inf"), "'income' is infinite in line 22"),
        (FRAME.assign(income=np.resize(["5%", "10%"], 60)).to_csv(), "line 2 has '5%'"),
        (FRAME.assign(income=np.resize(["2020-01-05", "2021-03-04"], 60)).to_csv(), "line 2 has '2020-01-05'"),
        (with_cell("1@234").replace("@", ","), "line 22 has more fields"),
        (with_cell("1@234@567").replace("@", ","), "line 22 has more fields"),
        (with_cell("1@234@567", row=0).replace("@", ","), "line 2 has more fields"),
        (TEXT + "\n".join(LINES * 50) + ",1,2,3", "line 3061 has more fields"),
        (with_cell("@").replace("@", '"'), "cannot read.*quote mark in or after line 22"),
        (TEXT.replace("female", "age"), "columns 1 and 3 are both named 'age'"),
        ("a,b\n1,2\n", "no column 'y'.*--encoding, --sep and --skip.*'a' and 'b'"),
        (FRAME.assign(income=None).to_csv(), "no row is complete; values are missing in 'income'"),
        (HEADER + "\n", "no rows"),
        ("", "empty"),
        (gzip.compress(TEXT.encode())[:-30], "cannot read"),
    ],
    ids=lambda value: value[:25] if len(value) < 70 and isinstance(value, str) else "",
)
def test_mistakes_are_named(write, content, message):
    with pytest.raises(InputError, match=message):
        read_file(FORMULA, write(content))


def test_options_settle_what_cannot_be_found(write):
    content = "age income region y\n" + FRAME.to_csv(index=False, sep=" ", na_rep="-99").replace("south", "юг")
    sample = read_file(
        FORMULA, write(content.encode("koi8-r")), encoding="koi8-r", sep="space", skip=1, missing=("-99",)
    )
    assert_same_sample(sample, sample_of(FORMULA, FRAME.replace("south", "юг")))


def test_mixed_numbers_and_words_are_categories_on_request(write):
    path = write(FRAME.assign(kids=np.resize(["0", "1", "10", "2", "3+"], 60)).to_csv())
    assert read_file("y ~ C(kids)", path).schema.predictors == ("kids[1]", "kids[2]", "kids[10]", "kids[3+]")


def test_an_option_of_another_format_is_refused(write):
    with pytest.raises(InputError, match="sheet does not apply to a text file"):
        read_file(FORMULA, write(TEXT), sheet="Data")


_PIECES = st.sampled_from([b",", b";", b"\t", b'"', b"\n", b"\r", b" ", b".", b"NA", b"1e999", b"\0", b"\xff", b"age"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["clean", "decimal commas", "UTF-16", "gzip", "title rows"]),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 40), _PIECES | st.binary(max_size=4)), max_size=4),
    st.integers(0, 2000),
)
def test_any_damage_gives_a_finite_sample_or_one_line(tmp_path_factory, form, edits, length):
    content = bytearray(FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form])[: 2000 - length]
    for start, size, piece in edits:
        content[start : start + size] = piece
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(content)
    try:
        outcome = np.isfinite(read_file(FORMULA, path).x).all()
    except InputError as error:
        outcome = "\n" not in str(error)
    assert outcome
