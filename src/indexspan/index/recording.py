"""From a whitened fit to its record in the user's units."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.families import Family, Gaussian, Poisson
from indexspan.index.criterion import WIDEST_BANDWIDTH
from indexspan.index.engine import Predictor
from indexspan.index.fitted import Fitted
from indexspan.index.normalisation import Normalisation
from indexspan.index.options import IndexOptions
from indexspan.index.preparation import Prepared, Response
from indexspan.index.record import IndexFit, Link, Noise, Uncertainty
from indexspan.index.rows import Rows
from indexspan.index.selection import Choice
from indexspan.index.weighting import pearson_residuals
from indexspan.inference.variance import error_quantiles
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks
from indexspan.numerics.curve import Curve

_REACHES = (np.inf, 256, 64, 32, 16, 8, 4, 2, 1, 0.5, 0.1)
# The span of the data is rounded outwards to this share of a standard deviation, so that it is no row's own value.
_SPAN_STEP = 0.25


@dataclass(frozen=True)
class Slopes:
    """Coefficients in the user's units with their `covariance`: the index's, on any scale, plus the linear ones."""

    index: Floats
    linear: Floats
    covariance: Floats
    n_units: Floats


def scoring_family(options: IndexOptions) -> Family:
    """The family whose loss is reported: log loss for a binary response, and squared error for any other."""
    return options.family if options.binary and options.family else Gaussian()


def mean_bounds(family: Family, response: Response, options: IndexOptions) -> tuple[float, float]:
    """The family's own or, with none given, 0 and 1 as far as every response keeps to them."""
    if options.family is None and response.low >= 0:
        return 0.0, 1.0 if response.high <= 1 else np.inf
    return family.bounds


def make_link(
    curve: Curve, span: tuple[float, float], family: Family, prepared: Prepared, options: IndexOptions
) -> Link:
    """The link over the `span` of the index."""
    low, high = np.floor(span[0] / _SPAN_STEP) * _SPAN_STEP, np.ceil(span[1] / _SPAN_STEP) * _SPAN_STEP
    inner = curve.knots if len(curve.knots) > 2 else np.zeros(1)
    knots = np.unique([min(low, inner[0]), *inner, max(high, inner[-1])])
    values, slopes = curve.evaluate(knots)
    bounds = mean_bounds(family, prepared.response, options)
    return Link(
        family.name, Curve(knots, values, slopes[:, None]), bounds, options.family is None and bool(family.scale)
    )


def predict(link: Link, predictor: Predictor, rows: Rows) -> Floats:
    """The means at whitened rows."""
    return link.mean(link(predictor.index(rows)) + predictor.beside(rows))


def reaching_far_rows(link: Link, predictor: Predictor, raw: Blocks[Rows], prepared: Prepared, scoring: Family) -> Link:
    """Rows too far out to estimate the coefficients still say how far the trend carries on beyond the others."""
    links = [replace(link, curve=replace(link.curve, reach=reach)) for reach in _REACHES]
    fences, whitening = prepared.fences, prepared.whitening

    def losses(rows: Rows) -> tuple[float, ...]:
        far = whitening.whiten(rows.take(~fences.enclose(rows.x)))
        return tuple(float(far.w @ scoring.loss(far.y, predict(trial, predictor, far))) for trial in links)

    return links[int(np.argmin(raw.total(losses)))]


def slopes_of(fitted: Fitted, blocks: Blocks[Rows]) -> tuple[Slopes, Floats]:
    """The fit's coefficients, with the index's as long as the link is high, and the covariance of its parameters."""
    predictor, (to_index, to_linear) = fitted.predictor, fitted.whitening.parts
    index, jacobian = to_index @ predictor.direction, _to_user(fitted)
    jacobian += np.outer(index, fitted.amplitude())
    covariance, n_units = fitted.covariance(blocks, jacobian.T)
    return Slopes(index, to_linear @ predictor.linear, jacobian @ covariance @ jacobian.T, n_units), covariance


def _to_user(fitted: Fitted) -> Floats:
    """The derivative, in the parameters, of the coefficients of an index of unit variance and of the linear part."""
    (to_index, to_linear), direction = fitted.whitening.parts, fitted.predictor.direction
    turning = (to_index - np.outer(to_index @ direction, direction)) * fitted.turn
    return np.hstack([turning, to_linear, np.zeros((len(to_index), len(fitted.predictor.coef)))])


def make_record(
    fitted: Fitted,
    choice: Choice,
    prepared: Prepared,
    options: IndexOptions,
    link: Link,
    slopes: Slopes,
    parameters: Floats,
    sign: float,
) -> IndexFit:
    """`parameters` is the covariance of the fit's own, and `sign` orients the index. The losses are left blank."""
    whitening, predictor = fitted.whitening, fitted.predictor
    normalisation = Normalisation.named(options.normalize, prepared.covariance)
    unit_index = whitening.parts[0] @ predictor.direction
    coef, in_index = normalisation.apply(unit_index, sign), whitening.parts[0].any(axis=1)
    fixed = normalisation.metric @ coef * in_index
    scale = float(1 / (fixed @ unit_index))

    n_link = len(predictor.coef)
    to_user = np.vstack([_to_user(fitted) * np.where(in_index, scale, 1)[:, None], np.eye(len(parameters))[-n_link:]])
    joint = to_user @ parameters @ to_user.T
    if not fitted.turn:
        turning = normalisation.jacobian(slopes.index)
        joint[: len(coef), : len(coef)] += turning @ slopes.covariance @ turning.T
    uncertainty = Uncertainty(predictor.basis.rescaled(scale), joint, fitted.bending / 3 / abs(scale) ** 3)
    # The width of the Gaussian local line that has as many degrees of freedom.
    bandwidth = min(0.4 * np.ptp(link.curve.knots) / max(fitted.link_freedom - 1.5, 0.1), WIDEST_BANDWIDTH)
    return IndexFit(
        link=replace(link, curve=link.curve.rescaled(scale)),
        centre=whitening.centre,
        coef=coef,
        linear_coef=slopes.linear + 0.0,
        index_columns=whitening.index_columns,
        linear_columns=whitening.linear_columns,
        covariance=normalisation.carry(slopes.index, slopes.covariance, coef, whitening.index_columns),
        n_units=slopes.n_units,
        normalisation=options.normalize,
        fixed=fixed,
        scales=np.sqrt(np.diag(prepared.covariance)),
        index_scale=abs(scale),
        bandwidth=float(abs(scale) * bandwidth),
        loss=np.nan,
        null_loss=np.nan,
        held_out_loss=None,
        noise=None if options.binary else _noise(choice, whitening.matrix),
        uncertainty=uncertainty,
    )


def _noise(choice: Choice, matrix: Floats) -> Noise:
    weighting, rows = choice.weighting, choice.fit.block.rows
    errors = pearson_residuals(choice.fit, weighting.family) / weighting.scale(rows)
    spread = (
        weighting.spread
        if weighting.spread.coef is None
        else replace(weighting.spread, coef=matrix @ weighting.spread.coef)
    )
    power = weighting.family.power if isinstance(weighting.family, Poisson) else 1.0
    return Noise(error_quantiles(errors, rows.w), spread, power)
