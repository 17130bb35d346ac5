"""A running mean of blocks of values, its standard error, and the reasons to doubt that error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.montecarlo.importance import Weighted
from bayeslearn.montecarlo.tails import FEW, has_heavy_tail, skewness_of_mean

FEWEST_HITS = 10
_EXTREMES = 4  # values at each end, beyond which a run has seen too little
_GLIMPSE = 1024


class Tally:
    """Running means and centred cross-products (Chan, Golub and LeVeque 1983).

    Each block is an equal run of rows from each of the independent `groups`.
    """

    def __init__(self, groups: int) -> None:
        self.hits, self.is_binary, self._rows = 0, True, 0
        self.departures, self._usual = 0, 0.0  # values that are not the median of the first ones
        self._evaluations, self._step = 0, 0.0
        self._mean: Any = 0.0
        self._products: Any = 0.0
        self._unit: Any = 0.0  # of each column, so that squares neither overflow nor vanish
        self._groups, self._group_sums = groups, np.zeros((groups, 1))
        self._early: list[np.ndarray] = []
        self._mix = np.ones(1)  # makes a row's residual from its regression on the controls
        self._cubes, self._fourths = 0.0, 0.0  # sums of powers of the residuals
        self._extremes: list[np.ndarray] = []

    def add(self, twins: Sequence[np.ndarray]) -> None:
        block = twins[0] if len(twins) == 1 else np.mean(twins, axis=0)
        self._extremes = [_extremes(np.vstack([*self._extremes, *map(_extremes, twins)]))]
        block = np.asfortranarray(block)  # NumPy reduces across short rows slowly
        values = block[:, 0]
        self.hits += sum(int(np.count_nonzero(twin[:, 0])) for twin in twins)
        if not self._rows:
            glimpse = twins[0][:_GLIMPSE, 0]
            self._usual, self._step = np.median(glimpse), _smallest_step(glimpse)
        self._evaluations += len(twins) * len(block)
        self.departures += sum(int(np.count_nonzero(twin[:, 0] != self._usual)) for twin in twins)
        if self.is_binary:
            self.is_binary = block.shape[1] == 1 and bool(np.all((values == 0) | (values == 1)))
        if self._rows < 2**18:
            self._early.append(values)
        unit = np.maximum(np.maximum(np.abs(block).max(axis=0), self._unit), 1e-300)
        shrink, self._unit = self._unit / unit, unit
        sums = block.T.reshape(block.shape[1], self._groups, -1).sum(axis=2).T
        mean, total = sums.sum(axis=0) / len(block), self._rows + len(block)
        centred, shift = (block - mean) / unit, (mean - self._mean) / unit
        self._products = self._products * np.outer(shrink, shrink) + centred.T @ centred
        self._products += np.outer(shift, shift) * self._rows * len(block) / total
        self._mean, self._rows = self._mean + (mean - self._mean) * len(block) / total, total
        self._group_sums = self._group_sums + sums
        slopes = np.linalg.pinv(self._products[1:, 1:], hermitian=True) @ self._products[1:, 0]
        self._mix = np.append(1.0, -slopes)
        squares = (residuals := centred @ self._mix) ** 2
        self._cubes = self._cubes * shrink[0] ** 3 + squares @ residuals
        self._fourths = self._fourths * shrink[0] ** 4 + squares @ squares

    def estimate(self) -> tuple[float, float, int, float]:
        """The mean less its regression on the controls, its se, degrees of freedom and skewness."""
        unit, groups, mix = self._unit, self._groups, self._mix
        value = float(self._mean / unit @ mix * unit[0]) if len(mix) > 1 else float(self._mean[0])
        if groups > 1:
            means = self._group_sums * groups / self._rows / unit @ mix
            variance, freedom = means.var(ddof=1) / groups, groups - 1
            skewness = skewness_of_mean(means)
        elif (freedom := self._rows - len(mix)) >= 1:
            squares = max(mix @ self._products @ mix, 0)
            variance = squares / freedom / self._rows
            skewness = float(np.clip(self._cubes / max(squares**1.5, 1e-300), -1, 1))
        else:
            raise ModelError(f"{len(mix) - 1} controls need more points than {self._rows}.")
        # Pairs or scrambles of a function in steps may all agree, yet one more point could differ.
        step = 1.0 if self.is_binary and not self.departures else self._step
        se = float(max(unit[0] * np.sqrt(variance), step / self._evaluations))
        return value, se, freedom, skewness

    def precision(self) -> float:
        """The standard error, or for a mean that is exact, a size that is negligible beside it."""
        return max(self.estimate()[1], 1e-9 * self._unit[0], 1e-9 * np.ptp(self._extremes[0][:, 0]))

    def excess(self, probes: Weighted) -> np.ndarray:
        """How far each probe lies beyond the values seen, weighted and in standard errors."""
        masses, extremes = probes.masses[:, None], self._extremes[0]
        low, high = extremes[len(extremes) // 2 - 1 :][:2]
        with np.errstate(all="ignore"):
            excess = probes.values - np.clip(probes.values, masses * low, masses * high)
            excess = np.abs(excess / self._unit @ self._mix) * (self._unit[0] / self.precision())
        return np.where(np.isfinite(excess), excess, 0)

    def misses(self, probes: Weighted) -> bool:
        """Whether values beyond those seen would move both the mean and its error.

        Under a heavy tail the error is in doubt, so it is enough that the probes reach further.
        """
        excess = self.excess(probes)
        with np.errstate(all="ignore"):
            variance = np.mean(np.where(excess > 0, excess**2 / probes.masses, 0))
        matters = excess.mean() > 0.2 and variance > 0.5 * self._evaluations
        return bool(matters or (np.mean(excess > 0) > 0.005 and self.has_heavy_tail()))

    def is_ruled_by(self, count: int) -> bool:
        """Whether the variance comes from fewer than about so many values."""
        return bool((self._mix @ self._products @ self._mix) ** 2 < count * self._fourths)

    def has_heavy_tail(self) -> bool:
        return self.is_ruled_by(FEW) and has_heavy_tail(np.concatenate(self._early))

    def scarcity(self) -> list[str]:
        """The problem, if too few values differ for there to be a standard error."""
        if self.hits < min(FEWEST_HITS, self._rows / 2):
            return [
                f"Only {self.hits} of {self._rows:,} values were not 0, too few for a standard "
                "error. Use more points, a proposal, or rare_event."
            ]
        if not self.departures:
            return [
                f"All {self._evaluations:,} values were {self._usual:.6g}, which gives no standard "
                "error. Unless f is constant, use more points, or a proposal."
            ]
        if self.departures < min(FEWEST_HITS, self._rows / 100) and not self.is_binary:
            return [
                f"Only {self.departures} of {self._rows:,} values were not {self._usual:.6g}, too "
                "few for a standard error. Use more points, or a proposal."
            ]
        return []


def _smallest_step(values: np.ndarray) -> float:
    """The least gap between values that mostly repeat, and otherwise 0."""
    gaps = np.diff(np.unique(values))
    return float(gaps.min()) if 0 < len(gaps) < len(values) / 2 else 0.0


def _extremes(block: np.ndarray) -> np.ndarray:
    """The few least and greatest values of each column, in ascending order."""
    if len(block) <= 2 * _EXTREMES:
        return np.sort(block, axis=0)
    # A partition at one place is several times faster than at two.
    least = np.partition(block.T, _EXTREMES)[:, :_EXTREMES]
    greatest = np.partition(block.T, -_EXTREMES)[:, -_EXTREMES:]
    return np.sort(np.hstack([least, greatest])).T
