import numpy as np
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import indexspan as ix
from validation.reduced_index import error, ridges


def test_least_squares_on_the_scores_is_the_reducers_own_prediction():
    x, y, new_x, *_ = ridges(["line", "line"], 200, 4, 6, np.random.default_rng(0), serial=0.6)
    weights = np.random.default_rng(1).uniform(0.5, 2, 200)
    model = ix.ReducedTargetRegressor(reducer=ix.ResponseReducer(method="upfrr", n_components=2)).fit(x, y, weights)
    assert_allclose(model.predict(new_x), model.reducer_.predict(new_x), atol=1e-9)


def test_a_regressor_of_one_response_gains_from_the_reduction():
    x, y, new_x, mean, _ = ridges(["sigmoid"], 300, 3, 10, np.random.default_rng(0))
    booster = GradientBoostingRegressor(n_estimators=40, random_state=0)
    reduced, separate = ix.ReducedTargetRegressor(booster).fit(x, y), MultiOutputRegressor(booster).fit(x, y)
    assert error(reduced.predict(new_x), mean) < 0.5 * error(separate.predict(new_x), mean)


def test_both_stages_can_be_tuned():
    x, y, *_ = ridges(["sigmoid", "line"], 300, 2, 6, np.random.default_rng(0), size=2)
    model = ix.ReducedTargetRegressor(KNeighborsRegressor(), reducer=ix.ResponseReducer())
    search = GridSearchCV(model, {"regressor__n_neighbors": [1, 10], "reducer__n_components": [0, 2]}, cv=3).fit(x, y)
    assert search.best_params_ == {"regressor__n_neighbors": 10, "reducer__n_components": 2}


def exemptions(estimator):
    exempt = {"check_regressor_multioutput": "its 11 rows and 10 predictors leave nothing to estimate the errors from"}
    exempt["check_sample_weight_equivalence_on_dense_data"] = "sampling weights do not count repeated rows"
    return exempt


@parametrize_with_checks([ix.ReducedIndexRegressor(), ix.ReducedTargetRegressor()], expected_failed_checks=exemptions)
def test_scikit_learn(estimator, check):
    check(estimator)
