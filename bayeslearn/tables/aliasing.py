"""Linear dependence among columns, judged against rounding error.

Each column is scaled to unit length, so units do not matter, and columns count as dependent only
if a change in their last few digits could make them so. A large offset or a high power therefore
passes for as long as float64 still holds the information.
"""

from typing import NamedTuple

import numpy as np


class Dependence(NamedTuple):
    """`aliased` holds the positions of the first dependent set, and is empty if there is none."""

    aliased: tuple[int, ...]
    spans_constant: bool


def dependence(x: np.ndarray) -> Dependence:
    n, p = x.shape
    scaled = np.ones((n, p + 1), order="F")
    scaled[:, :p] = x
    scaled /= np.maximum(np.abs(scaled).max(axis=0), np.finfo(float).tiny)  # Squares overflow.
    scaled /= np.maximum(np.sqrt(np.einsum("ij,ij->j", scaled, scaled)), 1)
    r = np.zeros((p + 1, p + 1))
    r[:n] = np.linalg.qr(scaled, mode="r")
    tolerance = np.finfo(float).eps * max(100, 10 * np.sqrt(n))

    def singular(size: int) -> bool:
        return size > 0 and bool(np.linalg.svdvals(r[:size, :size])[-1] < tolerance)

    if not singular(p):
        return Dependence((), singular(p + 1))
    size = next(size for size in range(1, p + 1) if singular(size))
    weights = np.abs(np.linalg.svd(r[:size, :size]).Vh[-1])
    partners = np.flatnonzero(weights[:-1] > 1e-10).tolist()
    fitted = r[:, :p] @ np.linalg.lstsq(r[:, :p], r[:, p])[0]
    return Dependence((*partners, size - 1), bool(np.linalg.norm(fitted - r[:, p]) < 1e-10))
