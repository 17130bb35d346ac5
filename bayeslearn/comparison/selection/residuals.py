"""Least squares for many subsets of columns at once, by orthogonal transformations only.

Everything starts from `r`, the triangular factor of the centred [X y], so no cost depends on the
number of rows. A subset of X's columns is a row of booleans.
"""

from collections.abc import Iterator

import numpy as np

_VALUES_PER_BLOCK = 2**20


def unexplained(r: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """1 - R^2 for each subset."""
    if len(subsets) > 256:  # Only an enumeration asks for so many, and its subsets are sorted.
        residuals, length = _by_gram_schmidt, _VALUES_PER_BLOCK // len(r)
    else:
        residuals, length = _by_qr, _VALUES_PER_BLOCK // r.size + 1
    blocks = (subsets[first : first + length] for first in range(0, len(subsets), length))
    residual = np.concatenate([residuals(r, block) for block in blocks])
    return residual / (r[:, -1] @ r[:, -1])


def factorised(
    r: np.ndarray, subsets: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """In blocks of equal size: the subsets' rows, their columns, and the R of each [X_subset y]."""
    sizes = subsets.sum(axis=1)
    block = _VALUES_PER_BLOCK // r.size + 1
    for size in np.unique(sizes):
        group = np.flatnonzero(sizes == size)
        for rows in np.split(group, range(block, len(group), block)):
            columns = np.nonzero(subsets[rows])[1].reshape(len(rows), size)
            with_y = np.column_stack([columns, np.full(len(rows), -1)])
            yield rows, columns, np.linalg.qr(r.T[with_y].mT, mode="r")


def _by_qr(r: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Residual sums of squares by one QR each. Columns after y fill all to the same width."""
    sizes = subsets.sum(axis=1)
    ranks = np.column_stack([2 * ~subsets, np.ones(len(subsets), int)])
    order = np.argsort(ranks, axis=1, kind="stable")[:, : sizes.max() + 1]
    packed, _ = np.linalg.qr(r.T[order].mT, mode="raw")
    return packed[np.arange(len(sizes)), sizes, sizes] ** 2


def _by_gram_schmidt(r: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Residual sums of squares by modified Gram-Schmidt, which is as stable as QR (Bjorck 1967).

    Neighbouring subsets that agree on their first columns share the work on those columns.
    """
    remaining = r.T[None]  # (branch, column, row)
    branch = np.zeros(len(subsets), dtype=int)
    opens = np.arange(len(subsets)) == 0
    for included in subsets.T:
        opens[1:] |= included[1:] != included[:-1]
        firsts = np.flatnonzero(opens)
        pivots, parents = remaining[:, 0], branch[firsts]
        pivots = pivots / np.sqrt(np.einsum("br,br->b", pivots, pivots))[:, None]
        pivots, remaining = pivots[parents], remaining[parents, 1:]
        overlaps = np.einsum("bcr,br->bc", remaining, pivots) * included[firsts, None]
        remaining -= overlaps[:, :, None] * pivots[:, None]
        branch = np.cumsum(opens) - 1
    return np.einsum("br,br->b", remaining[:, 0], remaining[:, 0])[branch]
