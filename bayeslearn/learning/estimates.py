"""A number with its standard error, and what every tool here does with seeds and functions."""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslearn.errors import require_count
from bayeslearn.inference.entry import choose_seed


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """`seed` repeats the result. It is None where nothing was random."""

    value: float
    se: float
    seed: int | None = None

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


def checked_seed(seed: int | None) -> int:
    seed = choose_seed(seed)
    require_count("seed", seed, 0)
    return seed


def in_float64() -> AbstractContextManager[Any]:
    """For calling a user's function. One that uses JAX has loaded it, and others need not."""
    return sys.modules["jax"].enable_x64(True) if "jax" in sys.modules else nullcontext()
