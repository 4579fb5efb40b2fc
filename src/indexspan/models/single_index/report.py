"""What an index model keeps, and its summary as data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.errors import quote_names
from indexspan.families import FAMILIES
from indexspan.index.bands import Bands
from indexspan.index.record import IndexFit
from indexspan.inference.effects import Effects
from indexspan.inference.estimates import Estimates, HypothesisTest
from indexspan.inference.wald import wald_test
from indexspan.inputs.design import Design, Factor
from indexspan.inputs.expressions import Call, Constant, Expression, Transform, Variable, variables_of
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
    effects: Effects | None = None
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
    return Summary(title, facts, tables, [_link_reading(result, schema)], result.warnings, record | figures)


def _named(estimates: Estimates, values: Floats) -> dict[str, float]:
    return dict(zip(estimates.names, values.tolist(), strict=True))


def _normalisation(fit: IndexFit, schema: Schema) -> str:
    if not isinstance(fit.normalisation, str):
        return f"the coefficient of {schema.predictors[fit.normalisation]} is 1"
    return (
        "the coefficients have unit length" if fit.normalisation == "unit" else "the index has unit standard deviation"
    )


def outcome(schema: Schema) -> str:
    response = schema.responses[0]
    return f"the chance that {response} is {schema.classes[1]}" if schema.classes else f"the mean of {response}"


def _has_signal(result: IndexResult) -> bool:
    return not any(warning.startswith("No clear signal") for warning in result.warnings)


def _link_reading(result: IndexResult, schema: Schema) -> str:
    fit, subject = result.fit, outcome(schema)
    if not _has_signal(result):
        return f"There is no clear evidence that {subject} changes along the index."
    curve, scale = fit.link.curve, FAMILIES[fit.link.family].scale
    is_straight = np.ptp(curve.slopes) <= 1e-9 * np.abs(curve.slopes).max()
    remark = (", in a straight line" + f" on the {scale} scale" * bool(scale)) * bool(is_straight)
    return f"T{subject[1:]} {link_shape(curve, fit.index_scale)} along the index{remark}."


def variables_reading(result: IndexResult, schema: Schema, ties: Sequence[Sequence[str]]) -> list[str]:
    """A direction for each variable that one coefficient speaks for, and a joint test for any other."""
    fit, table = result.fit, coefficients(result.fit, schema)
    if not _has_signal(result) or len(table.names) == 1:
        return []
    alone, joint, unclear = [], [], []
    for name, (columns, is_alone) in _columns_by_variable(schema, ties).items():
        if not (columns := [j for j in columns if j not in fit.omitted]):
            continue
        p_values = np.where(table.std_error[columns] == 0, 0, table.p_value[columns])
        if is_alone:
            alone += columns
            unclear += [table.names[columns[0]]] * bool(p_values[0] >= 0.05)
        elif np.isfinite(p_values).all():
            restrictions, zeros = np.eye(len(table.names))[columns], np.zeros(len(columns))
            test = wald_test(table, fit.covariance, restrictions, zeros, "", schema.n_clusters)
            # Beside a significant coefficient, a joint test that finds nothing goes unmentioned.
            if test.p_value < 0.05 or (test.reason and (p_values < 0.05).any()):
                joint.append(name)
            elif (p_values >= 0.05).all() and test.p_value >= 0.05:
                unclear.append(name)
    sentences = []
    in_index = fit.index_columns if len(fit.index_columns) > 1 else fit.index_columns[:0]
    for subject, part in (("The index", in_index), (f"Beside the index, {outcome(schema)}", fit.linear_columns)):
        if moves := index_moves(table.take(np.intersect1d(alone, part).astype(int))):
            sentences.append(f"{subject} {moves}.")
    if joint:
        verb, own = ("matter", "their") if joint[1:] else ("matters", "its")
        sentences.append(f"{quote_names(joint)} {verb}, by a joint test; {own} marginal effects give the direction.")
    if unclear:
        sentences.append(f"{quote_names(unclear)} {'are each' if unclear[1:] else 'is'} not significant at 5%.")
    return sentences


def _columns_by_variable(schema: Schema, ties: Sequence[Sequence[str]]) -> dict[str, tuple[list[int], bool]]:
    """Each variable's columns, and whether it has one that only rises with it and holds no other."""
    design = schema.design or Design.of_numbers([Factor(name, Variable(name)) for name in schema.predictors])
    sources = {follower: rest for follower, *rest in ties}
    found: dict[str, tuple[list[int], bool]] = {}
    for term, span in zip(design.terms, design.spans, strict=True):
        expressions = [design.factors[f].expression for f in term.factors]
        held = [name for expression in expressions for name in variables_of(expression)]
        is_simple = len(span) == len(expressions) == 1 and _only_rises(expressions[0]) and held[0] not in sources
        for name in dict.fromkeys(source for it in held for source in sources.get(it, [it])):
            found[name] = ([*found[name][0], *span], False) if name in found else (list(span), is_simple)
    return found


def _only_rises(expression: Expression) -> bool:
    match expression:
        case Call("log" | "log1p" | "log2" | "log10" | "sqrt" | "arcsinh" | "exp" | "floor", (inner,)):
            return _only_rises(inner)
        case (
            Transform("scale" | "center", inner) | Call("+", (Constant(), inner)) | Call("+" | "-", (inner, Constant()))
        ):
            return _only_rises(inner)
        case Call("*" | "/" | ">" | ">=", (inner, Constant(float(size)))) if size > 0:
            return _only_rises(inner)
    return isinstance(expression, Variable)


def effects_notes(result: IndexResult) -> tuple[str, ...]:
    return ("The averages leave out the trimmed rows.",) * bool(result.n_trimmed)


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
    """The link's large moves over the data and over the middle of an index of this standard deviation."""
    low, high = link.knots[[0, -1]]
    whole, middle = link(np.linspace(low, high, 201)), link(np.linspace(max(low, -2 * scale), min(high, 2 * scale), 81))
    moves = max(_moves(middle, 0.1), _moves(whole, 0.1), key=len)
    if len(moves) == 1 and len(_moves(whole, 0.02)) > 1:
        return f"mostly {moves[0]}"
    return "rises and falls several times" if len(moves) > 3 else ", then ".join(moves) or "is flat"


def _moves(heights: Floats, least: float) -> list[str]:
    """The rises and falls that exceed this share of the range."""
    moves: list[str] = []
    low = high = heights[0]
    threshold = least * np.ptp(heights)
    for height in heights:
        low, high = min(low, height), max(high, height)
        for move, distance in (("rises", height - low), ("falls", high - height)):
            if distance > threshold and moves[-1:] != [move]:
                moves.append(move)
                low = high = height
                break
    return moves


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
        _verdict(linearity, "Linearity", f"{simple} is rejected", f"{simple} is not rejected"),
        _verdict(single_index, "The single index", "One index is not enough", "One index is not rejected"),
    ]


def _verdict(test: HypothesisTest, name: str, rejected: str, kept: str) -> str:
    if test.reason:
        return f"{name} was not tested: {test.reason}."
    p_value = "< 0.001" if test.p_value < 0.001 else f"= {test.p_value:.3f}"
    return f"{rejected if test.p_value < 0.05 else kept} (p {p_value})."


def link_table(bands: Bands, level: float) -> Table:
    columns = [Column("index", "index", bands.index)]
    for name, prefix, band in (("link", "", bands.link), ("derivative", "derivative_", bands.derivative)):
        keys = [name, *(prefix + key for key in ("std_error", "lower", "upper", "band_lower", "band_upper"))]
        values = (band.curve, band.curve_std_error, *band.limits(level, False), *band.limits(level, True))
        columns += [Column(key, key.replace("_", " "), value) for key, value in zip(keys, values, strict=True)]
    return Table("link", "Link", "", [""] * len(bands.index), columns)
