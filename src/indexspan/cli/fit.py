"""`indexspan fit`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import indexspan
from indexspan.cli.options import file_options, given, model_options
from indexspan.cli.session import computing, tell
from indexspan.errors import InputError
from indexspan.methods import METHODS

_RENDERERS = {"text": "__str__", "markdown": "to_markdown", "latex": "to_latex", "json": "to_json"}


def _output(_ctx: click.Context, flag: click.Parameter, path: str | None) -> str | None:
    if path is not None and path[:1] in "-":
        raise InputError(f"{flag.opts[0]} needs a file's name, not {path!r}")
    return path


@click.command()
@click.argument("file")
@click.argument("formula")
@click.option("--method", type=click.Choice(list(METHODS)), metavar="NAME", help=f"One of {', '.join(METHODS)}.")
@click.option("--effects", is_flag=True, help="Add the marginal effects, or all of a reduction's coefficients.")
@click.option("--tests", is_flag=True, help="Add the tests of linearity and of the single index.")
@click.option("--format", "form", type=click.Choice(list(_RENDERERS)), help="How to print [default: text].")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--report", callback=_output, metavar="OUT.html", help="Write one page with the tables and plots.")
@click.option("--save", callback=_output, metavar="MODEL.json", help="Write the model, for `indexspan predict`.")
@model_options
@file_options
@click.pass_context
def fit(
    ctx: click.Context,
    file: str,
    formula: str,
    effects: bool,
    tests: bool,
    form: str | None,
    as_json: bool,
    report: str | None,
    save: str | None,
    **options: Any,
) -> None:
    """Fit FORMULA to the data in FILE and print the summary.

    FILE is CSV or TSV (also gzipped, or - for standard input), xlsx, Parquet, Stata or SPSS. One response gets a
    single index, by Klein-Spady if it has two values; several get a response reduction.

    \b
      indexspan fit wages.csv "log(wage) ~ educ + exper + exper^2 + region"
      indexspan fit growth.xlsx "week1..week9 ~ diet + age" --report growth.html
    """
    if as_json and form not in (None, "json"):
        raise InputError(f"--json and --format {form} contradict each other")
    with computing():
        from indexspan.storage.atomic import require_format, require_writable, write_atomically
        from indexspan.storage.reports import report_page, require_parts

        _require_distinct(file, [require_writable(path) for path in (report, save) if path is not None])
        for path, suffix in ((report, ".html"), (save, ".json")):
            if path is not None:
                require_format(path, suffix)
        model = indexspan.fit(formula, file, **given(options))
        parts = {name: True for name, is_wanted in (("effects", effects), ("tests", tests)) if is_wanted}
        require_parts(model, parts, prefix="--")
        summary = model.summary(**parts)
        if report is not None:
            page = report_page(model, ctx.meta.get("command", ctx.command_path), **parts)
    # The files come first, so that a reader of the output who stops early does not lose them.
    if save is not None:
        indexspan.save(model, save)
        tell(f"Saved the model as {save!r}.")
    if report is not None:
        write_atomically(report, page)
        tell(f"Wrote the report {report!r}.")
    click.echo(getattr(summary, _RENDERERS["json" if as_json else form or "text"])().rstrip("\n"))


def _require_distinct(data: str, outputs: list[Path]) -> None:
    if len(set(outputs)) < len(outputs):
        raise InputError("--report and --save name the same file")
    for output in outputs:
        # Data that cannot be looked at are reported when they are read.
        with suppress(OSError, AttributeError):
            source = os.fstat(sys.stdin.fileno()) if data == "-" else Path(data).expanduser().stat()
            if output.is_file() and os.path.samestat(source, output.stat()):
                raise InputError(f"refusing to overwrite the data file {str(output)!r}")
