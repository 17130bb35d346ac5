"""All that a normal likelihood needs from the rows: one QR factor of [X y]."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg


class LeastSquares(NamedTuple):
    """|y - X theta|^2 = residual + |effects - factor @ theta|^2.

    Attributes:
        factor: Upper triangular, (p, p). Singular only if there are no more rows than columns.
        effects: Q'y, (p,).
        residual: The residual sum of squares.
    """

    rows: int
    factor: np.ndarray
    effects: np.ndarray
    residual: float

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, *, intercept: bool) -> "LeastSquares":
        """`intercept` says that the first column is 1, so that y can be centred to save digits."""
        rows, size = x.shape
        level = y.mean() if intercept else 0.0
        factor = np.zeros((size + 1, size + 1))
        factor[:rows] = np.linalg.qr(np.column_stack([x, y - level]), mode="r")
        factor[np.diag(factor) < 0] *= -1
        effects = factor[:size, size] + level * factor[:size, 0]
        return cls(rows, factor[:size, :size], effects, float(factor[size, size] ** 2))

    def leading(self, size: int) -> "LeastSquares":
        """The regression on the first `size` columns alone."""
        residual = self.residual + float(np.sum(self.effects[size:] ** 2))
        return LeastSquares(self.rows, self.factor[:size, :size], self.effects[:size], residual)

    @property
    def identified(self) -> bool:
        """Whether the columns are independent, beyond rounding error."""
        lengths = np.linalg.norm(self.factor, axis=0)
        return bool(lengths.all() and (np.linalg.svdvals(self.factor / lengths) > 1e-14).all())

    def solve(self, right: np.ndarray) -> np.ndarray:
        """factor^-1 @ right. The least-squares theta is `solve(effects)`."""
        return linalg.solve_triangular(self.factor, right, check_finite=False)

    def total(self, theta: np.ndarray) -> float:
        """|y - X theta|^2."""
        return self.residual + float(np.sum((self.effects - self.factor @ theta) ** 2))

    def log_likelihood(self, theta: np.ndarray, variance: float) -> float:
        return -(self.rows * math.log(2 * math.pi * variance) + self.total(theta) / variance) / 2
