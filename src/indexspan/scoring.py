"""scikit-learn's two mixins, with a `score` that reads y as an estimator's other methods do."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from indexspan.errors import InputError
from indexspan.inputs.matrices import require_same_length
from indexspan.numerics.arrays import Floats


class RSquared(RegressorMixin):
    def score(self: Any, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R² on the scale of the formula's left side, averaged over the responses. Missing values are left out.

        After a fit to a formula, a frame that holds the responses too is enough for `X`.
        """
        X, y, weights = self._read_pairs(X, y, sample_weight)
        mean = self.predict(X, **_offset_of(self, X, offset))
        require_same_length(len(mean), len(y))
        pairs = zip(y.reshape(len(y), -1).T, mean.reshape(len(y), -1).T, strict=True)
        known = [_known(observed, predicted, weights) for observed, predicted in pairs if not np.isnan(observed).all()]
        if not known:
            raise InputError("X and y have no complete row")
        return float(np.mean([r2_score(seen, predicted, sample_weight=w) for seen, predicted, w in known]))


class Accuracy(ClassifierMixin):
    def score(self: Any, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of the complete rows whose class is predicted rightly.

        After a fit to a formula, a frame that holds the response too is enough for `X`.
        """
        X, y, weights = self._read_pairs(X, y, sample_weight)
        chance = self.predict_proba(X, **_offset_of(self, X, offset))[:, 1]
        require_same_length(len(chance), len(y))
        y, chance, weights = _known(y, chance, weights)
        return float(np.average((chance > 0.5) == y, weights=weights))


def _offset_of(model: Any, X: Any, offset: Any) -> dict[str, Any]:
    """The argument for `predict`, which has no such keyword where the estimator takes no offset."""
    model._read_offset(X, offset)
    return {} if offset is None else {"offset": offset}


def _known(observed: Floats, predicted: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats | None]:
    kept = ~np.isnan(observed + predicted)
    if not kept.any():
        raise InputError("X and y have no complete row")
    return observed[kept], predicted[kept], None if weights is None else weights[kept]
