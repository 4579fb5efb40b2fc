"""Subspace algebra. A basis is an (r, d) matrix whose columns span the subspace."""

import numpy as np

from indexspan.numerics.arrays import Floats, Ints

_DEPENDENT_SHARE = 1e-10
_NULL_EIGENVALUE = 1e-12


def orthonormal(basis: Floats) -> Floats:
    return np.linalg.qr(basis)[0]


def complement(basis: Floats) -> Floats:
    """An orthonormal basis of the directions at right angles to `basis`."""
    return np.linalg.qr(basis, mode="complete")[0][..., basis.shape[-1] :]


def trace_correlation(first: Floats, second: Floats) -> float:
    """The root mean square cosine of the angles between two orthonormal bases.

    >>> trace_correlation(np.array([[1.0], [0.0]]), np.array([[0.6], [0.8]]))
    0.6
    """
    return float(np.sqrt(np.sum((first.T @ second) ** 2) / first.shape[1])) if first.size else 1.0


def vector_correlation(first: Floats, second: Floats) -> float:
    """The product of the cosines of the angles between two orthonormal bases."""
    return float(abs(np.linalg.det(first.T @ second)))


def eigen_descending(matrix: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    return values[..., ::-1], vectors[..., ::-1]


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    """The diagonal of rows @ matrix @ rows.T: the variance of each combination, where `matrix` is a covariance."""
    return np.einsum("ij,ij->i", rows @ matrix, rows)


def align(basis: Floats, target: Floats) -> Floats:
    """The orthonormal basis of the same span that lies closest to `target`."""
    left, _, right = np.linalg.svd(basis.T @ target)
    return basis @ left @ right


def independent_columns(covariance: Floats) -> Ints:
    """The columns that are neither constant nor linear in earlier ones."""
    variances = np.diag(covariance)
    factor = np.zeros_like(covariance)
    kept = []
    for j, variance in enumerate(variances):
        left = covariance[j, j:] - factor[:j, j] @ factor[:j, j:]
        if variance > 0 and left[0] > _DEPENDENT_SHARE * variance:
            factor[j, j:] = left / np.sqrt(left[0])
            kept.append(j)
    return np.array(kept, dtype=np.int64)


def null_directions(covariance: Floats, scales: Floats) -> Floats:
    """An orthonormal basis of the combinations without variance, after each column is divided by its scale."""
    values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return vectors[:, values <= _NULL_EIGENVALUE * len(values)]
