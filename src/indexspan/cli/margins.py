"""`indexspan margins`."""

from contextlib import suppress
from typing import Any

import click

import indexspan
from indexspan.cli.options import file_options, given, model_options
from indexspan.cli.session import computing
from indexspan.errors import InputError
from indexspan.methods import METHODS

_RENDERERS = {"text": "__str__", "markdown": "to_markdown", "latex": "to_latex", "html": "to_html"}


def _value(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text.strip()


def _settings(_ctx: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    if flag.name == "at" and texts == ("means",):
        return "means"
    settings: dict[str, list[float | str]] = {}
    for text in texts:
        name, sign, values = text.partition("=")
        if not sign:
            raise InputError(f"{flag.opts[0]} takes a variable and its values, as in age=30,40, not {text!r}")
        settings.setdefault(name.strip(), []).extend(map(_value, values.split(",")))
    return settings or None


@click.command()
@click.argument("file")
@click.argument("formula")
@click.option("--method", type=click.Choice(list(METHODS)), metavar="NAME", help="The method, as for `fit`.")
@click.option("--variable", "variables", multiple=True, metavar="NAME", help="Only this one's effect; repeatable.")
@click.option("--at", multiple=True, callback=_settings, metavar="NAME=VALUES", help="As in age=30,40; or means.")
@click.option("--by", multiple=True, metavar="NAME", help="Average within this variable's groups; repeatable.")
@click.option("--among", multiple=True, callback=_settings, metavar="NAME=VALUES", help="Only the rows with these.")
@click.option("--kind", metavar="NAME", help="effect, elasticity, semi-elasticity or dyex [default: effect].")
@click.option("--predictions", is_flag=True, help="Print the adjusted predictions instead of the effects.")
@click.option("--format", "form", type=click.Choice([*_RENDERERS, "csv"]), default="text", help="How to print.")
@model_options
@file_options
def margins(file: str, formula: str, predictions: bool, form: str, **options: Any) -> None:
    """Fit FORMULA to the data in FILE, and print its marginal effects or adjusted predictions.

    \b
      indexspan margins loans.csv "deny ~ debt + race + age" --variable race --at age=30,50
      indexspan margins loans.csv "deny ~ debt + race + age" --predictions --at debt=0.2,0.4 --by race
    """
    asked = given({name: options.pop(name) for name in ("variables", "at", "by", "among", "kind")})
    if predictions and asked.keys() & {"variables", "kind"}:
        raise InputError("--variable and --kind apply to effects, not to --predictions")
    with computing():
        from indexspan.present.effects import margins_table

        model = indexspan.fit(formula, file, **given(options))
        frame = model.adjusted_predictions(**asked) if predictions else model.marginal_effects(**asked)
    kind = asked.get("kind", "effect")
    title = "Adjusted predictions" if predictions else "Average marginal effects" + f" ({kind})" * (kind != "effect")
    text = (
        frame.to_csv(lineterminator="\n") if form == "csv" else getattr(margins_table(frame, title), _RENDERERS[form])()
    )
    click.echo(text.rstrip("\n"))
