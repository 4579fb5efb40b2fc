"""The alternation: smooth each link, take one Newton step in all the directions, and regress for the loadings.

The loadings are profiled out of the Newton step, so it also turns the basis of the span, which is what makes each
score a single index. Responses are in a metric where the errors have unit covariance.
"""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.criterion import Criterion, squared_error
from indexspan.index.kernel import SCORE_SMOOTHER, Targets, smooth
from indexspan.models.reduced_index.data import Data
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import alone
from indexspan.numerics.curve import Curve
from indexspan.numerics.subspaces import orthonormal

_LONGEST_STEP = 0.3
_MOST_STEPS = 40
# Steps are damped as if by this many rows, which holds still a direction that the data leave free.
_DAMPING = 10.0
# What a term as large as the whole fitted mean adds to the sum of squares.
_SIZE_PRICE = 20.0


@dataclass(frozen=True)
class Ridge:
    """A curved link along a unit `direction`. It has `freedom` degrees of freedom beyond a straight line's."""

    direction: Floats
    link: Curve
    bandwidth: float
    freedom: float = 0.0


@dataclass(frozen=True)
class Terms:
    """The functions of z that the mean is linear in: the `curved` ridges, then `straight` indices, (m, p)."""

    curved: tuple[Ridge, ...]
    straight: Floats
    converged: bool = True

    def __len__(self) -> int:
        return len(self.curved) + len(self.straight)

    @property
    def curved_directions(self) -> Floats:
        return np.array([ridge.direction for ridge in self.curved]).reshape(-1, self.straight.shape[1])

    def values(self, z: Floats) -> Floats:
        return np.column_stack([*(ridge.link(z @ ridge.direction) for ridge in self.curved), z @ self.straight.T])


class _Sweep:
    """One pass over the curved links, each smoothed with the others taken out, from the terms' current `values`."""

    def __init__(self, data: Data, terms: Terms, values: Floats, penalty: float) -> None:
        self.data, self.values, self.penalty = data, data.standardised(values), penalty
        self.loadings = data.slopes(self.values, data.y, penalty)
        self.gram = self.loadings @ self.loadings.T + 1e-12 * np.eye(len(terms))
        self.pulls = data.centred(data.y @ self.loadings.T) - self.values @ self.gram
        self.pulls -= penalty * self.values * np.diag(self.gram)
        self.targets: list[Floats] = []
        self.tangents: list[Floats] = []
        self.terms = replace(terms, curved=tuple(self._smooth(k, ridge) for k, ridge in enumerate(terms.curved)))

    def _smooth(self, k: int, ridge: Ridge) -> Ridge:
        z, w = self.data.z, self.data.w
        index, target = z @ ridge.direction, self.values[:, k] + self.pulls[:, k] / self.gram[k, k]
        block = Targets(index, np.column_stack([target, z]), w)
        curves, kernels = smooth(alone(block), SCORE_SMOOTHER, ridge.bandwidth, per_node=4)
        # The smoother's ridge flattens a line a little, so the line is put back.
        tilt = self.data.slopes(index[:, None], target - curves.first()(index))[0]
        curves.values[:, 0] += tilt * curves.knots
        curves.slopes[:, 0] += tilt
        heights, slopes = curves.evaluate(index)
        self.pulls -= np.outer(heights[:, 0] - self.values[:, k], self.gram[k])
        self.values[:, k] = heights[:, 0]
        # The part of a step along the direction itself would do nothing, so it stands for tilting the link.
        tangent = (z - heights[:, 1:]) * slopes[:, None]
        tangent += np.outer(index - tangent @ ridge.direction, ridge.direction)
        self.tangents.append(tangent)
        self.targets.append(target)
        own = Curve(curves.knots, kernels[:, :1].copy(), 0 * kernels[:, :1], 1.0)
        freedom = max(float(np.minimum(w * own(index), 0.8).sum()) - 2, 1.0)
        return replace(ridge, link=curves.first(), freedom=freedom)

    def newton_step(self) -> Floats:
        """A step for each term's direction, (d, p)."""
        (n, p), d = self.data.z.shape, len(self.terms)
        covariance = self.data.covariance(self.values, self.pulls, *self.tangents, self.data.z)
        owners = np.repeat(np.arange(d), p)
        columns = 2 * d + np.minimum(owners, len(self.tangents)) * p + np.tile(np.arange(p), d)
        among, with_values = covariance[np.ix_(columns, columns)], covariance[:d, columns]
        explained = np.linalg.solve(covariance[:d, :d] + (self.penalty + 1e-12) * np.eye(d), with_values)
        hessian = among - with_values.T @ explained + self.penalty * among * (owners[:, None] == owners)
        hessian *= n * self.gram[np.ix_(owners, owners)]
        # The loadings' own gradient, which smoothing has moved off zero.
        stale = covariance[:d, d : 2 * d] + self.penalty * (covariance[:d, :d] * np.diag(self.gram) - self.gram)
        score = n * (covariance[columns, d + owners] - np.sum(explained * stale[:, owners], axis=0))
        step = np.linalg.solve(hessian + np.diag(_DAMPING + 1e-9 * n * np.diag(self.gram)[owners]), score)
        return step.reshape(d, p)

    def moved(self, step: Floats) -> tuple[Terms, Floats]:
        """The terms after a step, with the values that their links are expected to take there."""
        curved, count = [], len(self.tangents)
        for ridge, move in zip(self.terms.curved, step, strict=False):
            turned = ridge.direction * (1 - move @ ridge.direction) + move
            curved.append(replace(ridge, direction=turned / np.linalg.norm(turned)))
        straight = self.terms.straight / np.linalg.norm(self.terms.straight, axis=1, keepdims=True)
        straight = orthonormal((straight + step[count:]).T).T
        heights = [self.values[:, k] + self.tangents[k] @ step[k] for k in range(count)]
        return Terms(tuple(curved), straight), np.column_stack([*heights, self.data.z @ straight.T])


def _penalty(data: Data, values: Floats) -> float:
    """A ridge on the loadings. Without it two terms can grow without end, cancelling to imitate an interaction."""
    values = data.standardised(values)
    signal = np.sum(data.w @ (values @ data.slopes(values, data.y)) ** 2)
    return float(_SIZE_PRICE / (signal + 50 * _SIZE_PRICE))


def alternate(data: Data, terms: Terms, tolerance: float) -> Terms:
    """Refine the terms until a round changes the fit by less than `tolerance` standard errors."""
    if not len(terms):
        return terms
    values, count = terms.values(data.z), len(terms.curved)
    penalty = _penalty(data, values)
    last_step, last_fit, pace = np.zeros((count, data.z.shape[1])), None, 1.0
    for _ in range(_MOST_STEPS):
        sweep = _Sweep(data, terms, values, penalty)
        fit = data.centred(sweep.values @ sweep.loadings)
        change = np.inf if last_fit is None else np.sqrt(np.sum(data.w @ (fit - last_fit) ** 2)) / pace
        if change < tolerance:
            break
        step = sweep.newton_step()
        overshot = np.sum(step[:count] * last_step) < -0.5 * np.sum(last_step**2)
        pace = pace / 2 if overshot else min(1.2 * pace, 1.0)
        terms, values = sweep.moved(step * min(pace, _LONGEST_STEP / (np.linalg.norm(step, axis=1).max() + 1e-300)))
        last_step, last_fit = step[:count], fit
    return replace(sweep.terms, converged=bool(change < max(tolerance, 1)))


def rechoose_bandwidths(data: Data, terms: Terms) -> Terms:
    values = terms.values(data.z)
    targets, curved = _Sweep(data, terms, values, _penalty(data, values)).targets, []
    for ridge, target in zip(terms.curved, targets, strict=True):
        criterion = Criterion(target, data.w, data.groups, SCORE_SMOOTHER, squared_error(target, data.w))
        curved.append(replace(ridge, bandwidth=criterion.choose_bandwidth(data.z @ ridge.direction, ridge.bandwidth)))
    return replace(terms, curved=tuple(curved))
