"""A finished fit in whitened units, from which its covariance and all further inference follow."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.engine import Engine, Linearised, Predictor, Solution
from indexspan.index.preparation import Whitening
from indexspan.index.rows import Rows
from indexspan.index.selection import Choice
from indexspan.index.trimming import Trimming
from indexspan.index.weighting import Weighting
from indexspan.inference.sandwich import Sandwich, Scores, effective_units, pair_products
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks


@dataclass(frozen=True)
class Fitted:
    """It holds no rows. Scores have `dispersion` times the variance that the `weighting` expects,
    and this `correlation` within a cluster.

    `information` is that of the normal equations, without the penalty. The direction's variance is larger by the
    share `blur`, since the link's slope at each row is taken at an index that is itself in error.
    """

    whitening: Whitening
    trimming: Trimming
    weighting: Weighting
    predictor: Predictor
    information: Floats
    sandwich: Sandwich
    dispersion: float
    correlation: float
    blur: float
    monotone: bool
    turn: bool
    clustered: bool

    @classmethod
    def of(
        cls, whitening: Whitening, trimming: Trimming, choice: Choice, solution: Solution, clustered: bool
    ) -> "Fitted":
        weighting, engine, predictor = choice.weighting, choice.engine, solution.predictor
        expected = weighting.expected(choice.fit.block)
        squares = choice.fit.block.working.score**2 / (1 - choice.fit.leverage)
        dispersion = weighting.family.dispersion or float(squares.sum() / expected.sum())
        if weighting.family.dispersion is None:
            kurtosis = np.mean((squares / expected) ** 2) / (np.mean(squares / expected) ** 2 + 1e-300)
        else:
            kurtosis = 1 / (weighting.mean * (1 - weighting.mean)) - 3
        correlation = 0.0
        if clustered:
            codes, score = choice.fit.block.rows.local_group, choice.fit.block.working.score
            pairs = pair_products(np.sqrt(dispersion * expected), codes)
            correlation = float(np.clip(pair_products(score, codes) / (pairs + 1e-300), 0, 1))
        # A fit that chose its curve or its weights has been flattered by more than its leverage shows.
        is_plain = predictor.is_straight and not weighting.precision
        sandwich = Sandwich(
            engine.root(predictor, solution.equations),
            0.5 if is_plain else 1.0,
            float(kurtosis),
            weighting.family.dispersion is not None,
        )
        scale = dispersion * expected.sum() / choice.fit.block.working.information.sum()
        blur = _blur(predictor, choice.fit.block, scale, sandwich.root) if engine.turn else 0.0
        information, rest = solution.equations.information, (engine.monotone, engine.turn, clustered)
        return cls(
            whitening, trimming, weighting, predictor, information, sandwich, dispersion, correlation, blur, *rest
        )

    def engine(self, blocks: Blocks[Rows]) -> Engine:
        return Engine(blocks, self.weighting.family, self.monotone, self.turn)

    def held(self, engine: Engine, solution: Solution) -> "Fitted":
        """Another link along the same direction, which is taken as known."""
        root = replace(engine, turn=False).root(solution.predictor, solution.equations)
        information, sandwich = solution.equations.information, replace(self.sandwich, root=root)
        return replace(
            self, predictor=solution.predictor, information=information, sandwich=sandwich, turn=False, blur=0.0
        )

    def scores(self, rows: Rows) -> Scores:
        block = Linearised.at(self.predictor, self.weighting.family, rows)
        expected, clusters = (
            self.dispersion * self.weighting.expected(block),
            rows.local_group if self.clustered else None,
        )
        return Scores(
            block.design, block.working.score, block.working.information, expected, clusters, self.correlation
        )

    @property
    def link_freedom(self) -> float:
        """The link's effective number of coefficients, which is 2 for a line."""
        bends = self.sandwich.root[self.predictor.n_columns + 2 :]
        return len(self.predictor.coef) - self.predictor.penalty * float(np.sum(bends**2))

    @property
    def bending(self) -> float:
        """The prior variance of each of the link's bends."""
        return self.dispersion / self.predictor.penalty if self.predictor.penalty else 0.0

    def covariance(self, blocks: Blocks[Rows], contrasts: Floats) -> tuple[Floats, Floats]:
        """The covariance of the parameters, and the effective units of `contrasts` (q, k), from the engine's rows."""
        covariance, *shares = blocks.total(lambda rows: self.sandwich.sums(self.scores(rows), contrasts))
        widening = self._widening()
        return widening @ covariance @ widening.T + self._smoothing_bias(), effective_units(*shares)

    def contrast_covariance(self, blocks: Blocks[tuple[Rows, Floats]], contrasts: Floats) -> tuple[Floats, Floats]:
        """The same for the contrasts alone. With each block comes what its rows add to their error by themselves."""
        widened = self._widening().T @ contrasts
        covariance, *shares = blocks.total(
            lambda part: self.sandwich.contrast_sums(self.scores(part[0]), widened, part[1])
        )
        return covariance + contrasts.T @ self._smoothing_bias() @ contrasts, effective_units(*shares)

    def _widening(self) -> Floats:
        """The map that stretches errors in the direction for the `blur`, with all that moves along with them."""
        root, n_index = self.sandwich.root, len(self.predictor.direction)
        widening = np.eye(len(root))
        if self.blur:
            inverse = root[:n_index] @ root.T
            widening[:, :n_index] += (np.sqrt(1 + self.blur) - 1) * np.linalg.solve(inverse[:, :n_index], inverse).T
        return widening

    def _smoothing_bias(self) -> Floats:
        """The penalty's mean squared bias, over the prior that it stands for."""
        root = self.sandwich.root
        pulled = root @ root[self.predictor.n_columns + 2 :].T
        return self.dispersion * self.predictor.penalty * pulled @ pulled.T

    def amplitude(self) -> Floats:
        """The gradient, in the parameters, of the logarithm of the link's standard deviation over the rows."""
        first, coef = self.predictor.n_columns, self.predictor.coef
        information = self.information[first:, first:]
        centred = information[1:, 1:] - np.outer(information[0, 1:], information[0, 1:]) / information[0, 0]
        image = centred @ coef[1:]
        return np.append(np.zeros(first + 1), image / (image @ coef[1:] + 1e-300))


def _blur(predictor: Predictor, block: Linearised, dispersion: float, root: Floats) -> float:
    """The variance of the index's error, times the link's mean squared curvature over its mean squared slope."""
    if predictor.is_straight or len(predictor.direction) == 1:
        return 0.0
    turns, index = root[: len(predictor.direction)], predictor.index(block.rows)
    variance = dispersion * (np.sum(turns**2) - np.sum((predictor.direction @ turns) ** 2))
    below, above = (predictor.link.evaluate(index + step)[1] for step in (-1e-4, 1e-4))
    weights = block.working.information
    return min(float(variance * (weights @ ((above - below) / 2e-4) ** 2) / (weights @ above**2 + 1e-300)), 2.0)
