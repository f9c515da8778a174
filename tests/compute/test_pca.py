import numpy as np
import pytest
from scipy import sparse

from graphshoal.compute.features.pca import PCA


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [40, 1100], ids=["exact", "iterated"])
def test_the_scores_are_those_of_the_centred_rows_svd(columns, form):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(300, 3)) * [9, 5, 3]) @ random.normal(size=(3, columns)) + 7
    rows = (rows + random.normal(size=rows.shape)).astype(np.float32)
    left, values, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    scores = PCA.fit(form(rows), 3).project(form(rows))
    np.testing.assert_allclose(np.abs(scores), np.abs(left[:, :3] * values[:3]), atol=0.05)
