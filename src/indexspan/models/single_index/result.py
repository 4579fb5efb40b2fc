"""A fitted single index, as plain data."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.models.single_index.noise import Noise
from indexspan.models.single_index.normalisation import Normalisation
from indexspan.models.single_index.trimming import Trimming
from indexspan.models.single_index.whitening import Whitening
from indexspan.models.single_index.working import Mean, Working
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.curve import Curve
from indexspan.numerics.parallel import row_blocks

# Few enough to stay in the processor's cache.
_PREDICTED_ROWS = 8192


@dataclass(frozen=True)
class IndexFit:
    """E(y|x) = link(index) + linear part, with the estimates' covariance.

    `mean` holds the link that predicts. `score_link` is the less biased one at which the score equations hold,
    and `covariance` is that of the whitened direction and linear part together. `loss` is the leave-one-out
    criterion and `null_loss` that of a constant, both in the response's units.
    """

    whitening: Whitening
    normalisation: Normalisation
    trimming: Trimming
    working: Working
    mean: Mean
    score_link: Curve
    covariance: Floats
    noise: Noise | None
    loss: float
    null_loss: float
    n_trimmed: int
    converged: bool

    @property
    def binary(self) -> bool:
        return self.working.odds is not None

    @property
    def linear_columns(self) -> Ints:
        return np.setdiff1d(np.arange(len(self.covariance)), self.whitening.index_columns)

    @property
    def scale(self) -> float:
        """The normalised index is this multiple of the whitened one, plus a constant."""
        return self.normalisation.scale(self.whitening.matrix @ self.mean.direction)

    @property
    def coef(self) -> Floats:
        """The normalised index coefficients, (p,), with zeros in the linear columns."""
        coef = self.whitening.matrix @ self.mean.direction * self.scale + 0.0
        if self.normalisation.column is not None:
            coef[self.normalisation.column] = 1.0
        return coef

    @property
    def linear_coef(self) -> Floats:
        """The linear coefficients, (p,), with zeros in the index columns."""
        return self.whitening.matrix @ self.mean.linear * self.whitening.y_scale

    @property
    def jacobian(self) -> Floats:
        """The derivative of `coef + linear_coef` in the whitened direction and linear part."""
        matrix, n_index = self.whitening.matrix, self.whitening.n_index
        jacobian = matrix * self.whitening.y_scale
        jacobian[:, :n_index] = self.normalisation.jacobian(matrix @ self.mean.direction) @ matrix[:, :n_index]
        return jacobian * (np.arange(len(matrix)) >= 1) if n_index == 1 else jacobian

    @property
    def joint_cov(self) -> Floats:
        """The covariance of `coef + linear_coef`."""
        jacobian = self.jacobian
        cov = jacobian @ self.covariance @ jacobian.T
        return (cov + cov.T) / 2

    def reflected(self) -> "IndexFit":
        """The same fit, with the index running the other way."""
        signs = np.where(np.arange(len(self.covariance)) < self.whitening.n_index, -1.0, 1.0)
        mean = replace(self.mean, direction=-self.mean.direction, link=self.mean.link.mirror())
        covariance = self.covariance * np.outer(signs, signs)
        return replace(self, mean=mean, score_link=self.score_link.mirror(), covariance=covariance)

    def whitened_jacobian(self, beta: Floats) -> Floats:
        """The derivative of the whitened direction in coefficients β that point along it, or against it."""
        inverse, direction = np.linalg.inv(self.whitening.matrix), self.mean.direction
        return (inverse - np.outer(direction, direction @ inverse)) / (direction @ inverse @ beta)

    def user_index(self, index: Floats) -> Floats:
        """Whitened index values on the scale of `X @ coef`."""
        return index * self.scale + self.whitening.centre @ self.coef

    def predictor(self, x: Floats) -> Floats:
        """The fitted mean at rows in the user's units, or the log-odds for a binary response."""
        whitening, value = self.whitening, np.empty(len(x))
        direction, linear = whitening.matrix @ self.mean.direction, whitening.matrix @ self.mean.linear
        for rows in row_blocks(len(x), _PREDICTED_ROWS):
            centred = x[rows] - whitening.centre
            value[rows] = whitening.y_centre + whitening.y_scale * (
                self.mean.link(centred @ direction) + centred @ linear
            )
        return value

    def prediction_limits(self, x: Floats, level: float) -> Floats:
        """The lower and upper limits for a new numeric response at each row, (m, 2)."""
        assert self.noise is not None
        margins = self.noise.interval((x - self.whitening.centre) @ self.whitening.matrix, level)
        return self.predictor(x)[:, None] + self.whitening.y_scale * margins
