"""The estimates along a range of bandwidths, as a table and as plots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from indexspan.errors import InputError
from indexspan.index.normalisation import Normalisation
from indexspan.index.record import IndexFit
from indexspan.inference.estimates import normal_quantile
from indexspan.inputs.sample import Schema
from indexspan.models.average_derivative.estimation import Differentiator
from indexspan.models.average_derivative.report import DerivativeResult
from indexspan.models.average_derivative.result import DerivativeFit, VectorEstimate
from indexspan.numerics.arrays import Floats
from indexspan.present.panels import Chart, Line, Panel

_MOST_LINES = 6


@dataclass(frozen=True)
class BandwidthPath:
    """The `fits` and their normalised `coefs`, narrowest first, beside the `chosen` fit.

    `deviations` (p,) are the predictors' standard deviations, which put them on one axis.
    """

    names: tuple[str, ...]
    deviations: Floats
    chosen: DerivativeFit
    fits: Sequence[DerivativeFit]
    coefs: Sequence[VectorEstimate]

    def to_frame(self) -> pd.DataFrame:
        blocks = []
        for fit, coef in zip(self.fits, self.coefs, strict=True):
            block = {"bandwidth": fit.bandwidth, "predictor": self.names, "width": fit.bandwidth * fit.widths}
            vectors = {"coef": coef, "slope": fit.slope, "density_slope": fit.density_slope, "delta": fit.delta}
            for key, vector in vectors.items():
                block |= {key: vector.value, f"{key}_std_error": vector.std_error}
            blocks.append(pd.DataFrame(block | {"shrinkage": fit.shrinkage}))
        return pd.concat(blocks, ignore_index=True)

    def panels(self) -> list[Panel]:
        """Dashed lines mark the bandwidths that the fit used."""
        doublings = np.log2([fit.bandwidth for fit in self.fits])
        used = np.log2([self.chosen.bandwidth, self.chosen.delta_bandwidth])
        first, last = math.floor(min(*used, doublings[0])), math.ceil(max(*used, doublings[-1]))
        ticks = [str(Fraction(2) ** power) for power in range(first, last + 1)]
        places, (for_coef, for_delta) = doublings - first, used - first
        shown = np.sort(np.argsort(-np.abs(self.chosen.slope.value) * self.deviations)[:_MOST_LINES])

        def estimates(vectors: Sequence[VectorEstimate], labels: Sequence[str]) -> list[Line]:
            values = np.array([vector.value for vector in vectors]) * self.deviations
            margins = normal_quantile(0.95) * np.array([vector.std_error for vector in vectors]) * self.deviations
            lower, upper = values - margins, values + margins
            return [Line(places, values[:, j], labels[j], (lower[:, j], upper[:, j])) for j in shown]

        def chart(title: str, y_label: str, lines: Sequence[Line], mark: float) -> Chart:
            x_label = "bandwidth, in standard deviations"
            return Chart(title, x_label, y_label, lines, x_ticks=ticks, x_reference=mark)

        errors = np.array([coef.std_error for coef in self.coefs]) * self.deviations
        spreads = [Line(places, errors[:, j]) for j in shown]
        kept = Line(places, np.array([fit.shrinkage for fit in self.fits]), markers=True)
        rescaled = estimates([fit.density_slope for fit in self.fits], self.names)
        # One legend serves all the panels. It stands beside δ, whose shrinkage leaves a corner empty.
        coefs = estimates(self.coefs, [""] * len(self.names))
        scale = "for one standard deviation"
        return [
            chart("Index coefficients, with 95% intervals", f"index {scale}", coefs, for_coef),
            chart("Rescaled δ, with 95% intervals", f"slope {scale}", rescaled, for_delta),
            chart("Standard errors of the coefficients", f"index {scale}", spreads, for_coef),
            chart("Shrinkage of δ", "share of a linear slope kept", [kept], for_delta),
        ]


def trace_path(
    differentiator: Differentiator,
    result: DerivativeResult,
    rule: Normalisation,
    schema: Schema,
    bandwidths: Floats | None,
) -> BandwidthPath:
    chosen, deviations = result.derivatives, differentiator.coordinates.scales
    used = [chosen.bandwidth, chosen.delta_bandwidth]
    listed = [*differentiator.ladder(), *used] if bandwidths is None else bandwidths[bandwidths > 0]
    fits = differentiator.along(np.unique(listed).tolist(), chosen.order, chosen.delta_order)
    if bandwidths is None:
        # Where the noise outgrows the slope, it would squash the rest of a plot.
        size = np.linalg.norm(chosen.slope.value * deviations)
        noise = [np.linalg.norm(fit.density_slope.std_error * deviations) for fit, _ in fits]
        fits = [it for it, error in zip(fits, noise, strict=True) if error < size or it[0].bandwidth >= min(used)]
    if not fits:
        raise InputError("the bandwidths are all too small: too few pairs of rows are within reach of each other")
    coefs = [
        _normalised(
            (fit.slope if result.settings.instrumental else fit.density_slope).value, covariance, rule, result.fit
        )
        for fit, covariance in fits
    ]
    return BandwidthPath(schema.predictors, deviations, chosen, [fit for fit, _ in fits], coefs)


def _normalised(slope: Floats, covariance: Floats, rule: Normalisation, fit: IndexFit) -> VectorEstimate:
    """Scaled like the fit's coefficients, and pointing their way."""
    coef = rule.apply(slope, -1 if slope @ rule.metric @ fit.coef < 0 else 1)
    return VectorEstimate.of(coef, rule.carry(slope, covariance, coef, fit.index_columns))
