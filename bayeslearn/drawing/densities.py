"""Density curves from draws, over a range that suits the posterior."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

_BINS = 400
_FEWEST_NEARBY = 0.05  # of the draws
_WIDEST = 4  # of a range, in multiples of the posterior's own


class Curve(NamedTuple):
    x: np.ndarray
    height: np.ndarray


class Span(NamedTuple):
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def padded(self, share: float) -> "Span":
        return Span(self.low - share * self.width, self.high + share * self.width)

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.low, other.low), max(self.high, other.high))

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (self.low <= values) & (values <= self.high)


def bulk(draws: np.ndarray, outside: float = 0.001) -> Span:
    """Where the draws lie, less so much of heavy tails as would squeeze the rest into a line."""
    levels = np.array([outside, 0.1, 0.9, 1 - outside])
    low, lower, upper, high = np.quantile(draws, levels, method="nearest").astype(float)
    reach = 2.5 * (upper - lower) or np.inf
    span = Span(max(low, lower - reach), min(high, upper + reach))
    room = max(abs(low), 1e-100) * 1e-12  # for as many distinct numbers as there are bins
    return span if span.width > room else Span(low - room, high + room)


def window(posterior: Span, other: np.ndarray | None) -> Span:
    """With room for most of the `other` draws, unless that would squeeze the posterior."""
    own = posterior.padded(0.12)
    if other is None:
        return own
    both = own.joined(bulk(other, 0.03))
    return both if both.width < _WIDEST * posterior.width else posterior.padded(0.3)


def smoothed(draws: np.ndarray, span: Span) -> Curve:
    """A kernel estimate about `span`, which is reflected where the draws meet a bound.

    Under a vague prior no draw need be in the span, and then the nearest ones set the level.
    """
    distances = np.abs(draws - (span.low + span.high) / 2)
    near = np.sort(draws[distances <= max(span.width, np.quantile(distances, _FEWEST_NEARBY))])
    distinct = np.unique(near)
    if not max(1e-12 * np.abs(near).max(), 1e-200) < np.ptp(near):
        return Curve(np.empty(0), np.empty(0))
    # Draws that repeat, as resampled and rejected ones do, count once.
    bandwidth = 1.2 * _densest_scale(near) * len(distinct) ** -0.2
    # Draws crowd against a bound, and thin out in a tail.
    below, above = (
        3 * bandwidth * (np.ptp(x) > bandwidth / 4) for x in (distinct[:5], distinct[-5:])
    )
    low = max(near[0] - below, 0) if near[0] > 0 else near[0] - below
    counts, edges = np.histogram(near, _BINS, (low, near[-1] + above))
    step = (edges[-1] - low) / _BINS
    height = ndimage.gaussian_filter1d(counts / (len(draws) * step), max(bandwidth / step, 1))
    return Curve(np.linspace(low, edges[-1], _BINS), height)


def _densest_scale(ordered: np.ndarray) -> float:
    """The sd, for normal draws. The sd itself would blur separate modes."""
    count = max(int(0.3 * len(ordered)), 1)
    return np.min(ordered[count:] - ordered[:-count]) / (2 * special.ndtri(0.65))
