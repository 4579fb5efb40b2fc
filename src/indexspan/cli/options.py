"""The flags that stand for the library's options. A flag that is left out leaves the library's default."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

from indexspan.errors import InputError

Command = TypeVar("Command", bound=Callable[..., Any])


def _number_or_name(_ctx: click.Context, _flag: click.Parameter, text: str | None) -> Any:
    """A whole number, a real one, several separated by commas, or else the text itself."""
    if text is not None:
        for convert in (int, float, lambda text: [float(part) for part in text.split(",")]):
            with suppress(ValueError):
                return convert(text)
    return text


def _terms(_ctx: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    """Terms separated by commas; those inside brackets, as in poly(age, 2), separate nothing."""
    return [term.strip() for text in texts for term in re.split(r",(?![^(]*\))", text) if term.strip()] or None


def _one(_ctx: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> str | None:
    """For a flag that users may repeat in the belief that both count, where click would keep only the last."""
    if len(texts) > 1:
        raise InputError(f"{flag.opts[0]} takes one column, but is given {len(texts)} times")
    return texts[0] if texts else None


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


file_options = _together(
    click.option("--encoding", metavar="NAME", help="The text's encoding, such as cp949 or latin-1."),
    click.option("--sep", metavar="CHAR", help="What separates the columns: a character, 'tab' or 'space'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark; the other separates thousands."),
    click.option("--skip", type=int, metavar="N", help="The number of lines above the header."),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet [default: the first with the columns]."),
    click.option("--missing", multiple=True, metavar="CODE", help="A further code for a missing value; repeatable."),
    click.option("--keep", multiple=True, metavar="LABEL", help="A label to keep as it is, such as NA; repeatable."),
    click.option("--fill", is_flag=True, default=None, help="Take a row with too few fields to lack its last values."),
)

model_options = _together(
    click.option("--keep-totals", is_flag=True, default=None, help="Take rows that look like totals as data."),
    click.option("--weights", metavar="COLUMN", help="The rows' weights."),
    click.option("--variance", metavar="COLUMN", help="The rows' error variances, up to a common factor (sls)."),
    click.option("--clusters", multiple=True, callback=_one, metavar="COLUMN", help="Groups with correlated errors."),
    click.option("--frequencies", multiple=True, callback=_one, metavar="COLUMN", help="Counts of repeated rows."),
    click.option(
        "--offset", multiple=True, callback=_one, metavar="COLUMN", help="A known term, on the family's scale."
    ),
    click.option(
        "--subject", multiple=True, callback=_one, metavar="COLUMN", help="In long data, whose visit a row is."
    ),
    click.option("--occasion", multiple=True, callback=_one, metavar="COLUMN", help="In long data, which visit it is."),
    click.option("--family", metavar="NAME", help="The response's family, such as gaussian, poisson or binomial."),
    click.option("--monotone", is_flag=True, default=None, help="Let the link only rise."),
    click.option("--adjust", multiple=True, callback=_terms, metavar="TERMS", help="Terms outside the reduction: a,b."),
    click.option("--linear", multiple=True, callback=_terms, metavar="TERMS", help="Terms that enter linearly: a,b."),
    click.option("--kernel", metavar="NAME", help="The kernel, such as gaussian or gaussian4."),
    click.option("--degree", type=int, metavar="0|1", help="A local constant or a local linear link."),
    click.option("--bandwidth", callback=_number_or_name, metavar="H", help="A number; for wade also h1,h2 or a rule."),
    click.option("--trim", callback=_number_or_name, metavar="SHARE", help="The share of rows to trim, 0 or auto."),
    click.option(
        "--refine/--no-refine", default=None, help="Finish on the efficient score [default: unless degree 0]."
    ),
    click.option("--weighting", metavar="NAME", help="auto, equal or efficient (sls); density or equal (wade)."),
    click.option("--bandwidth-offset", type=float, metavar="H", help="Added to the bandwidth cv (wade)."),
    click.option("--rescale", metavar="NAME", help="iv or density: how derivatives become slopes (wade)."),
    click.option("--normalize", metavar="NAME", help="std, unit, or the column whose coefficient is 1."),
    click.option("--cov-type", metavar="NAME", help="small-bandwidth or classical standard errors (wade)."),
    click.option("--discrete", multiple=True, callback=_terms, metavar="TERMS", help="The discrete predictors (wade)."),
    click.option("--max-pairs", callback=_number_or_name, metavar="N", help="The most pairs of rows to sum (wade)."),
    click.option("--alpha", type=float, metavar="LEVEL", help="The level of the tests of dimension."),
    click.option("--correlation", metavar="NAME", help="trace or vector: how psrr compares two spans."),
    click.option(
        "--n-components", callback=_number_or_name, metavar="D", help="A number, or auto, test, aic, bic, cv."
    ),
    click.option("--basis", metavar="NAME", help="The functions of the predictors in a response reduction."),
    click.option("--seed", "random_state", type=int, metavar="N", help="The seed of any random choices."),
    click.option("--jobs", "n_jobs", type=int, metavar="N", help="The number of threads [default: every core]."),
)
