"""A number with its standard error."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayeslearn.montecarlo.conventions import tails
from bayeslearn.runtime.pickling import Portable


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Portable):
    """`seed` repeats the result. It is None where nothing was random."""

    value: float
    se: float
    seed: int | None = None

    @property
    def relative_error(self) -> float:
        """se / |value|, and infinite for an estimate of 0."""
        return self.se / abs(self.value) if self.value else math.inf

    def interval(self, prob: float = 0.95) -> np.ndarray:
        """The value, give or take so many standard errors."""
        return self.value + self.se * special.ndtri(tails(prob))

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.6g} (se {self.se:.2g})"

    def __repr__(self) -> str:
        seed = "" if self.seed is None else f", seed {self.seed}"
        return f"{type(self).__name__}: {self.value:.6g} (se {self.se:.2g}){seed}"


def average(terms: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """The mean and its standard error, if the terms, or their `groups`, are independent."""
    mean = float(terms.mean())
    if not math.isfinite(mean):
        return mean, math.nan
    sums = terms - mean if groups is None else np.bincount(groups, terms - mean)
    if len(sums) < 2:
        return mean, math.nan
    return mean, float(np.linalg.norm(sums)) / len(terms) / math.sqrt(1 - 1 / len(sums))
