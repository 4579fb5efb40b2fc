import io
import json
import shlex
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import indexspan as ix
from indexspan.cli import main
from indexspan.methods import METHODS, estimator_class
from tests.inputs.helpers import people

FRAME = people(200).assign(works=lambda frame: np.where(frame.y + np.sin(np.arange(200)) > 0, "=yes", "+no"))
FORMULA = "y ~ age + income + region"
PROGRAM = [sys.executable, "-c", "from indexspan.cli import main; main()"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)
    return tmp_path


def run(*arguments, input=None):
    return CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)


def test_json_is_the_fit_of_the_library_with_the_same_options():
    flags = "--json --degree 0 --bandwidth 8 --trim 0.02 --normalize age --weights age --clusters age --seed 3 --jobs 1"
    result = run("fit", "data.csv", FORMULA, *flags.split())
    options = {"degree": 0, "bandwidth": 8, "trim": 0.02, "normalize": "age", "weights": "age", "clusters": "age"}
    assert json.loads(result.stdout) == ix.fit(FORMULA, FRAME, random_state=3, **options).summary().to_dict()


def test_every_option_of_every_estimator_has_a_flag():
    flags = {parameter.name for parameter in main.commands["fit"].params}
    for name in set(METHODS.values()).intersection(dir(ix)):
        assert estimator_class(name)().get_params(deep=False).keys() <= flags


def test_one_line_says_what_was_read_and_dropped():
    holed = FRAME.assign(income=FRAME.income.where(FRAME.index > 2))
    result = run("fit", "-", FORMULA, input="A title\n" + holed.to_csv(index=False, sep=";", decimal=","))
    assert result.stderr.splitlines()[0] == (
        "Read 200 rows from standard input (utf-8, semicolons, decimal commas, header in line 2); "
        "dropped 3 incomplete (missing 'income')."
    )
    assert "197 (3 incomplete dropped)" in result.stdout


@pytest.mark.parametrize(("form", "sign"), [("markdown", "| estimate |"), ("latex", r"\begin{tabular}")])
def test_formats_with_effects_and_tests(form, sign):
    flags = ["--format", form, "--effects", "--tests", "--linear", "region,female"]
    output = " ".join(run("fit", "data.csv", "y ~ age + income", *flags).stdout.split())
    assert all(text in output for text in (sign, "marginal effects", "single index", "female"))


def test_the_report_names_its_command(folder):
    assert run("fit", "data.csv", "y + income ~ age", "--report", "out.html").exit_code == 0
    assert "indexspan fit data.csv" in (folder / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("formula", [FORMULA, "y + income ~ age + region"])
def test_predictions_keep_one_row_for_each_input_row(formula):
    run("fit", "data.csv", formula, "--save", "model.json")
    new = FRAME[["region", "income", "age"]][:6].astype(object)
    new.iloc[1, 0] = new.iloc[3] = None
    result = run("predict", "model.json", "-", input=new.to_csv(index=False, sep="\t") + "\n\t\t\n")
    expected = ix.fit(formula, FRAME).predict(new).reshape(6, -1)
    assert np.isnan(expected[:, 0]).tolist() == [False, True, False, True, False, False]
    assert_allclose(pd.read_csv(io.StringIO(result.stdout)), expected)


def test_a_blank_line_in_a_file_of_one_column_is_a_row():
    run("fit", "data.csv", "y ~ age", "--save", "model.json")
    output = run("predict", "model.json", "-", input="age\n30,5\n\n50\n\n").stdout
    assert_allclose(
        pd.read_csv(io.StringIO(output)).prediction, ix.load("model.json").predict({"age": [30.5, None, 50]})
    )


def test_a_classifier_gives_labels_that_a_spreadsheet_keeps_as_text():
    run("fit", "data.csv", "works ~ age + income", "--save", "model.json")
    table = pd.read_csv(io.StringIO(run("predict", "model.json", "data.csv").stdout))
    model = ix.load("model.json")
    assert table.prediction.tolist() == ["'" + label for label in model.predict(FRAME)]
    assert_allclose(table["probability_=yes"], model.predict_proba(FRAME)[:, 1])


def test_an_unseen_level_is_named_and_nothing_is_printed():
    run("fit", "data.csv", FORMULA, "--save", "model.json")
    result = run("predict", "model.json", "-", input="age,income,region\n30,1,SOUTH\n30,1,west\n")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "'region' is 'west' in data row 2" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "none.csv", FORMULA], "cannot read 'none.csv': No such file"),
        (["fit", ".", FORMULA], "cannot read '.'"),
        (["fit", "data.csv", "y ~ \x1b[2J"], "no column"),
        (["fit", "data.csv", FORMULA, "--encoding", "klingon"], "unknown encoding"),
        (["fit", "data.csv", FORMULA, "--basis", "linear"], "no option 'basis'"),
        (["fit", "data.csv", FORMULA, "--bandwidth", "wide"], "bandwidth must be"),
        (["fit", "data.csv", "y + income ~ age", "--tests"], "--tests does not apply"),
        (["fit", "data.csv", FORMULA, "--json", "--format", "latex"], "contradict"),
        (["fit", "data.csv", FORMULA, "--save", "./data.csv"], "refusing to overwrite the data"),
        (["fit", "data.csv", FORMULA, "--save", "a", "--report", "a"], "the same file"),
        (["fit", "data.csv", FORMULA, "--save", "a", "--report", "no/a"], "folder does not exist"),
        (["fit", "data.csv", FORMULA, "--save", "--json"], "--save needs a file's name"),
        (["fit", "data.csv", FORMULA, "--save", "results.csv"], "the content is JSON"),
        (["fit", "data.csv", FORMULA, "--save", "a", "--report", "paper.pdf"], "the content is HTML"),
        (["fit", "data.csv", FORMULA, "--clusters", "age", "--clusters", "region"], "takes one column"),
        (["predict", "data.csv", "data.csv"], "not a model"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(folder, arguments, message):
    before = (folder / "data.csv").read_bytes()
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert message in line
    assert line.isprintable()
    assert [path.read_bytes() for path in folder.iterdir()] == [before]


def test_the_data_are_not_overwritten_under_another_name(folder, monkeypatch):
    data = (folder / "data.csv").rename("data.txt")
    before = data.read_bytes()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    assert "refusing to overwrite" in run("fit", "~/data.txt", FORMULA, "--save", "data.txt").stderr
    with data.open("rb") as file:
        result = subprocess.run([*PROGRAM, "fit", "-", FORMULA, "--save", "data.txt"], stdin=file, capture_output=True)
    assert b"refusing to overwrite" in result.stderr
    assert data.read_bytes() == before


def test_short_rows_are_predicted_only_with_fill():
    run("fit", "data.csv", FORMULA, "--save", "model.json")
    rows = "age,income,region,note\n30,1,south\n40,2,east,x\n"
    refused = run("predict", "model.json", "-", input=rows)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert len(run("predict", "model.json", "-", "--fill", input=rows).stdout.splitlines()) == 3


def test_a_saved_model_keeps_how_its_data_were_read(folder):
    frame = FRAME.assign(age=FRAME.age.mask(FRAME.index == 1, -99)).replace("east", "NA")
    (folder / "odd.txt").write_text("Title\n" + frame.to_csv(index=False, sep=" "))
    frame.to_csv("plain.csv", index=False)
    flags = ["--missing", "-99", "--keep", "NA", "--sep", "space", "--skip", "1", "--save", "model.json"]
    assert run("fit", "odd.txt", FORMULA, *flags).exit_code == 0
    expected = ix.load("model.json").predict(frame)
    assert np.flatnonzero(np.isnan(expected)).tolist() == [1]
    for file in ("odd.txt", "plain.csv"):
        output = io.StringIO(run("predict", "model.json", file).stdout)
        assert_allclose(pd.read_csv(output, skip_blank_lines=False).prediction, expected)


def test_long_data_are_predicted_on_every_occasion():
    long = FRAME.assign(who=range(200)).melt(["who", "age"], ["income", "y"], "visit")
    long.to_csv("long.csv", index=False)
    fitted = run("fit", "long.csv", "value ~ age", "--subject", "who", "--occasion", "visit", "--save", "model.json")
    assert "400 rows" in fitted.stderr
    table = pd.read_csv(io.StringIO(run("predict", "model.json", "long.csv").stdout))
    assert list(table) == ["value[income]", "value[y]"]
    assert_allclose(table, ix.fit("income + y ~ age", FRAME).predict(long))


@pytest.mark.skipif(sys.platform != "linux", reason="uses a shell and /dev/full")
@pytest.mark.parametrize("redirection", ["data.csv >&-", "data.csv >/dev/full", "- <&-"])
def test_a_closed_stream_gets_no_traceback(redirection):
    run("fit", "data.csv", "y + income ~ age", "--save", "model.json")
    result = subprocess.run(f"{shlex.join(PROGRAM)} predict model.json {redirection}", shell=True, capture_output=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(b"Error: ")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigterm_during_a_write_leaves_no_temporary_file(folder):
    code = (
        "import os, signal; from indexspan.storage.atomic import write_atomically;"
        "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM); write_atomically('out.html', 'text')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM
    assert [path.name for path in folder.iterdir()] == ["data.csv"]


def test_help_imports_no_heavy_library():
    code = "import sys, indexspan.cli; print({'numpy', 'pandas', 'numba', 'sklearn', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_compiling_is_announced_once(capsys):
    import numba

    from indexspan.cli.session import computing

    with computing():
        assert numba.njit(lambda x: x + 1)(1) + numba.njit(lambda x: x + 2)(1) == 5
    assert capsys.readouterr().err.count("Compiling") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_command_and_leaves_no_file(folder):
    with subprocess.Popen(
        [*PROGRAM, "fit", "-", FORMULA, "--save", "model.json"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # More than a pipe holds, so that this returns only once the command is reading.
        process.stdin.write(b"1,2\n" * 100_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        # This closes the pipe, as Ctrl-C does by also stopping the program that feeds it.
        assert process.communicate(timeout=60)[1].strip() == b"Interrupted."
        assert process.returncode == 130
    assert [path.name for path in folder.iterdir()] == ["data.csv"]
