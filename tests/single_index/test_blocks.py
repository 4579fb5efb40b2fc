import numpy as np
import pytest
from numpy.testing import assert_allclose

import indexspan as ix
from indexspan.index import rows


@pytest.mark.parametrize("n_clusters", [6, 3000])
def test_clustered_errors_do_not_depend_on_the_blocks(n_clusters, monkeypatch):
    rng = np.random.default_rng(0)
    x, clusters = rng.standard_normal((20_000, 3)), rng.integers(n_clusters, size=20_000)
    y = np.tanh(x.sum(axis=1)) + rng.standard_normal(len(x)) + rng.standard_normal(n_clusters)[clusters] * x[:, 0] / 4
    whole = ix.SingleIndexRegressor().fit(x, y, clusters=clusters)
    monkeypatch.setattr(rows, "_BLOCK_CELLS", 1)
    assert len(rows.in_blocks(x, y, None, clusters, 1).blocks) > 3
    split = ix.SingleIndexRegressor().fit(x, y, clusters=clusters)
    assert_allclose(split.coef_table(), whole.coef_table(), rtol=1e-6, atol=1e-12)
