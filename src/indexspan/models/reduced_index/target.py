"""Any scikit-learn regressor, fitted to reduced responses."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.linear_model import LinearRegression
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from indexspan.models.reduction.estimator import ResponseReducer
from indexspan.numerics.arrays import Floats


class ReducedTargetRegressor(MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Reduce the responses, fit a copy of a regressor to each score, and map its predictions back.

    What the reducer predicts outside its span, such as the effects of adjusted covariates, is added. Missing responses
    are imputed by the reducer.

    scikit-learn's `TransformedTargetRegressor` cannot reduce in this way, since it never shows X to its transformer.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        It gets X as it was given. The default is least squares.
    reducer : ResponseReducer, optional
        The default has that class's own defaults.

    Attributes
    ----------
    reducer_ : ResponseReducer
    regressors_ : list of regressors
        One for each score; none if the predictors explain nothing, in which case the reducer predicts.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> from indexspan.studies.designs import yoo2021
    >>> draw = yoo2021("M3", n=500)
    >>> model = ReducedTargetRegressor(KNeighborsRegressor()).fit(draw.x, draw.y)
    >>> len(model.regressors_), model.predict(draw.x).shape
    (2, (500, 4))
    """

    def __init__(self, regressor: Any = None, *, reducer: ResponseReducer | None = None) -> None:
        self.regressor = regressor
        self.reducer = reducer

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        """Fit to X (n, p) and y (n, r). Both stages get the weights, and the reducer gets the clusters."""
        reducer = ResponseReducer() if self.reducer is None else clone(self.reducer)
        reducer.fit(X, y, sample_weight, clusters=clusters)
        regressor = LinearRegression() if self.regressor is None else self.regressor
        weights = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)}
        scores = reducer.transform_y(reducer.impute_y(X, y))
        self.regressors_ = [clone(regressor).fit(X, score, **weights) for score in scores.T]
        self.reducer_ = reducer
        return self

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return self.reducer_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        check_is_fitted(self)
        return self.reducer_.feature_names_in_

    def predict(self, X: Any) -> Floats:
        """The mean of the responses, (m, r), or (m,) for one."""
        check_is_fitted(self)
        # This checks X as the other estimators do, and is the answer where there are no scores.
        mean = self.reducer_.predict(X)
        if not self.regressors_:
            return mean
        scores = np.column_stack([regressor.predict(X) for regressor in self.regressors_])
        linear = self.reducer_.transform_y(mean.reshape(len(mean), -1))
        return mean + ((scores - linear) @ self.reducer_.components_).reshape(mean.shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
