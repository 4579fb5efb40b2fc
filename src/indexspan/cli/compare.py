"""`indexspan compare`."""

from typing import Any

import click

import indexspan
from indexspan.cli.options import file_options, given, model_options
from indexspan.cli.session import computing
from indexspan.errors import InputError
from indexspan.methods import METHODS

_RENDERERS = {"text": "__str__", "markdown": "to_markdown", "latex": "to_latex", "html": "to_html", "json": "to_json"}


@click.command()
@click.argument("file")
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(list(METHODS)),
    metavar="NAME",
    help="A method for each formula; repeatable.",
)
@click.option("--boosting", is_flag=True, help="Add scikit-learn's gradient boosting, to see what an index misses.")
@click.option("--cv", type=int, default=10, metavar="N", help="The number of folds [default: 10].")
@click.option("--table", type=click.Choice(["errors", "effects", "coefficients", "linear"]), help="Print only this.")
@click.option(
    "--format", "form", type=click.Choice(list(_RENDERERS)), default="text", help="How to print [default: text]."
)
@model_options
@file_options
def compare(
    file: str,
    formulas: tuple[str, ...],
    methods: tuple[str, ...],
    boosting: bool,
    cv: int,
    table: str | None,
    form: str,
    **options: Any,
) -> None:
    """Fit each FORMULA to the data in FILE, and set the fits beside the plain linear, logit or Poisson model.

    It prints their cross-validated errors, marginal effects and coefficients.

    \b
      indexspan compare wages.csv "log(wage) ~ educ + exper" --method sls --method wade --boosting
      indexspan compare loans.csv "deny ~ debt" "deny ~ debt + race" --table effects --format latex
    """
    if table and form == "json":
        raise InputError("--format json holds every table, so leave out --table")
    if file == "-" and len(formulas) * len(methods or [None]) > 1:
        raise InputError("standard input can be read only once, so several fits need a file")
    with computing():
        options, models = given(options), {}
        for number, formula in enumerate(formulas, start=1):
            for method in methods or [None]:
                model = indexspan.fit(formula, file, method, **options)
                models[model.summary().record["method"] + f" ({number})" * (len(formulas) > 1)] = model
        seed = options.get("random_state", 0)
        if boosting:
            models["boosting"] = _boosting(model, seed)
        comparison = indexspan.compare(models, normalize=options.get("normalize"), cv=cv, random_state=seed)
        shown = comparison.table(table) if table else comparison
    click.echo(getattr(shown, _RENDERERS[form])().rstrip("\n"))


def _boosting(model: Any, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.multioutput import MultiOutputRegressor

    settings = {"early_stopping": True, "learning_rate": 0.05, "max_iter": 500, "max_depth": 4, "random_state": seed}
    if model._response_kind == "binary":
        return HistGradientBoostingClassifier(**settings)
    loss = "poisson" if getattr(model, "family", "") == "poisson" else "squared_error"
    regressor = HistGradientBoostingRegressor(loss=loss, **settings)
    return MultiOutputRegressor(regressor) if model._response_kind == "multiple" else regressor
