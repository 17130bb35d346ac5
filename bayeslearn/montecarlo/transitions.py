"""A chain's matrix: checked, and kept dense or sparse as suits its zeros."""

from typing import Any

import numpy as np
from scipy import sparse

from bayeslearn.errors import DataError, ModelError
from bayeslearn.montecarlo.conventions import aligned, floats, labels_of

type Matrix = Any  # an array, or a CSR array with no stored zeros

_MAX_DENSITY = 0.05  # with more entries than this share, dense products are faster


def nonnegative_matrix(name: str, given: Any) -> Matrix:
    """A square matrix with no negative entry. A dense one may share the caller's memory."""
    table = given if sparse.issparse(given) else floats(name, aligned(given, labels_of(given)))
    if table.ndim != 2 or table.shape[0] != table.shape[1] or not (size := table.shape[0]):
        raise ModelError(f"{name} must be a square matrix, not of shape {table.shape}.")
    if sparse.issparse(table):
        table = sparse.csr_array(table, dtype=float, copy=True)
        table.sum_duplicates()
        table.eliminate_zeros()
    entries: Any = table.data if sparse.issparse(table) else table
    if not 0 <= entries.min(initial=1) <= entries.max(initial=1) < np.inf:
        found = sparse.coo_array(table)
        bad = np.argmax(~np.isfinite(found.data) | (found.data < 0))
        raise (ModelError if np.isfinite(found.data[bad]) else DataError)(
            f"{name}[{found.row[bad]}, {found.col[bad]}] is {found.data[bad]}, but no entry may be "
            "negative, infinite or NaN."
        )
    is_dense = np.count_nonzero(entries) >= _MAX_DENSITY * size**2
    return as_dense(table) if is_dense else as_sparse(table)


def as_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def as_sparse(matrix: Matrix) -> sparse.csr_array:
    return matrix if sparse.issparse(matrix) else sparse.csr_array(matrix)


def normalised(matrix: Matrix, totals: np.ndarray) -> Matrix:
    """Each row over its total. A sparse matrix is changed in place, and a dense one is copied."""
    if not sparse.issparse(matrix):
        return matrix / totals[:, None]
    matrix.data /= np.repeat(totals, np.diff(matrix.indptr))
    matrix.eliminate_zeros()
    return matrix
