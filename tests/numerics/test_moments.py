from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from indexspan.numerics.moments import moments_of


@pytest.mark.parametrize("n", [2, 50, 70_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_match_numpy(n, weighted):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(n, 3)), rng.exponential(size=(n, 2))
    weights = rng.uniform(0.1, 3, n) if weighted else None
    moments = moments_of(x, y, weights=weights)
    assert_allclose(moments.mean, np.average(np.hstack([x, y]), axis=0, weights=weights), atol=1e-13)
    assert_allclose(moments.covariance, np.cov(np.hstack([x, y]).T, aweights=weights, bias=True), atol=1e-12)


def test_merged_chunks_lose_nothing_at_a_large_offset():
    far = 1e8 + np.random.default_rng(0).normal(size=(5000, 4))
    merged = reduce(lambda a, b: a.merge(b), map(moments_of, np.array_split(far, [1, 3, 700, 4000])))
    assert_allclose(merged.covariance, np.cov((far - 1e8).T, bias=True), atol=1e-13)
    assert merged.n_rows == merged.size == 5000


def test_a_constant_column_has_no_variance():
    x = np.column_stack([np.full(999, 0.1), np.arange(999.0)])
    assert_array_equal(moments_of(x, weights=np.linspace(0.3, 2, 999)).covariance[0], 0)


def test_threads_give_the_same_bits():
    x = np.random.default_rng(1).normal(size=(60_000, 40))
    assert_array_equal(moments_of(x, n_jobs=1).covariance, moments_of(x, n_jobs=2).covariance)


def test_frequencies_count_rows_and_weights_are_relative():
    x = np.arange(4.0)[:, None]
    counts = np.array([1.0, 2, 3, 4])
    assert moments_of(x, frequencies=counts).size == 10
    assert moments_of(x, weights=counts).size == pytest.approx(100 / 30)
    assert moments_of(x, weights=counts, frequencies=counts).size == pytest.approx(900 / 100)
    assert moments_of(x, weights=np.full(4, 0.01)).size == pytest.approx(4)
