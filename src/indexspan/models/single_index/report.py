"""What an index model keeps, and its summary as data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.errors import quote_names
from indexspan.families import FAMILIES
from indexspan.index.bands import Bands
from indexspan.index.record import IndexFit
from indexspan.inference.estimates import Estimates, HypothesisTest
from indexspan.inputs.sample import Schema
from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve
from indexspan.present.summary import Column, Summary, Table

_SIMPLE_MODELS = {"gaussian": "linear", "poisson": "log-linear", "binomial": "logit"}


@dataclass(frozen=True, kw_only=True)
class IndexResult:
    """The optional parts need the training rows. They are computed on demand, and filled in for saving.

    The `n_trimmed` rows were at the index's `trimmed_ends`, or else had extreme predictors.
    """

    fit: IndexFit
    warnings: tuple[str, ...]
    n_trimmed: int
    trimmed_ends: bool
    effects: Estimates | None = None
    bands: Bands | None = None
    linearity: HypothesisTest | None = None
    single_index: HypothesisTest | None = None


def coefficients(fit: IndexFit, schema: Schema) -> Estimates:
    """The index and linear coefficients. A column that was left out has 0, and no standard error."""
    variances = np.diag(fit.covariance).copy()
    variances[fit.omitted] = np.nan
    return Estimates.supported(schema.predictors, fit.coef + fit.linear_coef, variances, fit.n_units * (variances != 0))


def summarise_index(result: IndexResult, schema: Schema, title: str, method: str) -> Summary:
    """The part of the summary that every index model has."""
    fit, scale = result.fit, FAMILIES[result.fit.link.family].scale
    index, linear = (coefficients(fit, schema).take(columns) for columns in (fit.index_columns, fit.linear_columns))
    tables = [Table.of_estimates("coefficients", "Index coefficients", index)]
    record = {"method": method, "coef": _named(index, index.estimate), "std_error": _named(index, index.std_error)}
    if linear.names:
        tables.append(Table.of_estimates("linear", "Linear coefficients" + f" ({scale})" * bool(scale), linear))
        record |= {"linear_coef": _named(linear, linear.estimate)}
    loss, binary = fit.loss if fit.held_out_loss is None else fit.held_out_loss, bool(schema.classes)
    explained = 1 - loss / fit.null_loss if fit.null_loss else 0.0
    facts = {
        "Normalisation": _normalisation(fit, schema),
        "Leave-one-out fit" if fit.held_out_loss is None else "Held-out fit": (
            f"{'pseudo-' * binary}R² {explained:.3f}, {'log loss' if binary else 'mean squared error'} {loss:.4g}"
        ),
    }
    if result.n_trimmed:
        cause = "at the ends of the index" if result.trimmed_ends else "with extreme predictors"
        facts["Trimmed"] = f"{result.n_trimmed:,} row{'s' * (result.n_trimmed > 1)} {cause}"
    figures = {"bandwidth": fit.bandwidth, "loss": fit.loss, "r_squared": explained}
    return Summary(title, facts, tables, _reading(fit, index, schema), result.warnings, record | figures)


def _named(estimates: Estimates, values: Floats) -> dict[str, float]:
    return dict(zip(estimates.names, values.tolist(), strict=True))


def _normalisation(fit: IndexFit, schema: Schema) -> str:
    if not isinstance(fit.normalisation, str):
        return f"the coefficient of {schema.predictors[fit.normalisation]} is 1"
    return (
        "the coefficients have unit length" if fit.normalisation == "unit" else "the index has unit standard deviation"
    )


def _reading(fit: IndexFit, index: Estimates, schema: Schema) -> list[str]:
    response = schema.responses[0]
    subject = f"The chance that {response} is {schema.classes[1]}" if schema.classes else f"The mean of {response}"
    sentences = [f"{subject} {link_shape(fit.link.curve, fit.index_scale)} along the index."]
    if len(index.names) == 1:
        return sentences
    if moves := index_moves(index):
        sentences.append(f"The index {moves}.")
    if unclear := [name for name, p_value in zip(index.names, index.p_value, strict=True) if p_value >= 0.05]:
        sentences.append(f"{quote_names(unclear)} {'are each' if unclear[1:] else 'is'} not significant at 5%.")
    return sentences


def index_moves(index: Estimates) -> str:
    """The significant coefficients in words, the clearest first."""
    strongest = [
        k
        for k in np.argsort(-np.abs(np.nan_to_num(index.z, nan=np.inf)))
        if index.p_value[k] < 0.05 or index.std_error[k] == 0
    ]
    return ", and ".join(
        f"{verb} with {quote_names(names)}"
        for verb, sign in (("rises", 1), ("falls", -1))
        if (names := [index.names[k] for k in strongest if sign * index.estimate[k] > 0])
    )


def link_shape(link: Curve, scale: float = 1.0) -> str:
    """The link's moves across the middle of an index of this standard deviation, less any that are small."""
    heights = link(np.linspace(max(link.knots[0], -1.8 * scale), min(link.knots[-1], 1.8 * scale), 41))
    moves: list[str] = []
    low = high = heights[0]
    for height in heights:
        low, high = min(low, height), max(high, height)
        for move, distance in (("rises", height - low), ("falls", high - height)):
            if distance > 0.2 * np.ptp(heights) and moves[-1:] != [move]:
                moves.append(move)
                low = high = height
                break
    return "rises and falls several times" if len(moves) > 3 else ", then ".join(moves) or "is flat"


def tests_table(tests: Sequence[tuple[str, HypothesisTest]]) -> Table:
    tests = [(label, test) for label, test in tests if not test.reason]
    columns = (
        Column("statistic", "χ²", [test.statistic for _, test in tests], "statistic"),
        Column("df", "df", [test.df for _, test in tests], "statistic"),
        Column("p_value", "p", [test.p_value for _, test in tests], "p_value"),
    )
    return Table("tests", "Specification tests", "null hypothesis", [label for label, _ in tests], columns)


def simple_model(fit: IndexFit, schema: Schema, family: str) -> str:
    """The name of the model that the test of linearity is of."""
    return _SIMPLE_MODELS[fit.link.family if schema.classes or family != "auto" else "gaussian"]


def tests_reading(linearity: HypothesisTest, single_index: HypothesisTest, simple: str) -> list[str]:
    simple = "A logit" if simple == "logit" else f"A {simple} model"
    return [
        _verdict(linearity, "Linearity", f"{simple} is rejected, so the link is needed", f"{simple} is not rejected"),
        _verdict(single_index, "The single index", "One index is not enough", "One index appears to be enough"),
    ]


def _verdict(test: HypothesisTest, name: str, rejected: str, kept: str) -> str:
    if test.reason:
        return f"{name} was not tested: {test.reason}."
    p_value = "< 0.001" if test.p_value < 0.001 else f"= {test.p_value:.3f}"
    return f"{rejected if test.p_value < 0.05 else kept} (p {p_value})."


def effects_reading(effects: Estimates, schema: Schema) -> str:
    if not (effects.p_value < 0.05).any():
        return "No marginal effect is significant at 5%."
    k = int(np.argmax(np.abs(np.nan_to_num(effects.z))))
    lower, upper = effects.interval(0.95)
    outcome = f"the chance that {schema.responses[0]} is {schema.classes[1]}" if schema.classes else schema.responses[0]
    return (
        f"The clearest effect is that of {effects.names[k]!r}: one unit, or the step from its baseline, changes "
        f"{outcome} by {effects.estimate[k]:.3g} on average (95% interval {lower[k]:.3g} to {upper[k]:.3g})."
    )


def link_table(bands: Bands, level: float) -> Table:
    columns = [Column("index", "index", bands.index)]
    for name, prefix, band in (("link", "", bands.link), ("derivative", "derivative_", bands.derivative)):
        keys = [name, *(prefix + key for key in ("std_error", "lower", "upper", "band_lower", "band_upper"))]
        values = (band.curve, band.curve_std_error, *band.limits(level, False), *band.limits(level, True))
        columns += [Column(key, key.replace("_", " "), value) for key, value in zip(keys, values, strict=True)]
    return Table("link", "Link", "", [""] * len(bands.index), columns)
