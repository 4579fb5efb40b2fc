"""The smallest estimators on the shared base class, so that its tests depend on no real method."""

from dataclasses import dataclass

import numpy as np

from indexspan.estimator import Estimator
from indexspan.numerics.arrays import Floats
from indexspan.present.panels import Chart, Intervals
from indexspan.present.summary import Summary
from indexspan.scoring import Accuracy, RSquared


@dataclass(frozen=True)
class Plane:
    intercept: Floats
    slopes: Floats


class _LeastSquares(Estimator[Plane]):
    def _estimate(self, sample):
        root = np.ones(len(sample.x)) if sample.weights is None else np.sqrt(sample.weights)
        design = np.column_stack([np.ones(len(root)), sample.x])
        solution = np.linalg.lstsq(design * root[:, None], (sample.y.T * root).T)[0]
        return Plane(np.asarray(solution[0]), solution[1:])

    def _mean(self, x):
        return x @ self.result_.slopes + self.result_.intercept

    def _summarise(self):
        return Summary("Least squares", {"Slopes": str(len(self.result_.slopes))}, [], record={"method": "ols"})

    def _panels(self, sample):
        panels = {"slopes": Intervals("Slopes", "slope", self.schema_.predictors, self.result_.slopes)}
        if sample is not None:
            panels["fit"] = Chart("Fit", "fitted", "observed", points=(self._mean(sample.x), sample.y))
        return panels


class Regressor(RSquared, _LeastSquares):
    _response_kind = "numeric"

    def predict(self, X):
        return self._mean(self._read_x(X))


class MultipleRegressor(Regressor):
    _response_kind = "multiple"

    def predict(self, X):
        mean = super().predict(X)
        return mean[:, 0] if mean.shape[1] == 1 else mean


class Classifier(Accuracy, _LeastSquares):
    _response_kind = "binary"

    @property
    def classes_(self):
        return np.array(self.schema_.classes)

    def predict(self, X):
        mean = self._mean(self._read_x(X))
        return self.classes_[(mean > 0.5).astype(int)]

    def predict_proba(self, X):
        mean = self._mean(self._read_x(X))
        return np.column_stack([1 - mean, mean])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
