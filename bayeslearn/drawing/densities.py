"""Density curves from draws, over a range that suits the posterior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Density = Callable[[np.ndarray], np.ndarray]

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


def kde(draws: np.ndarray, span: Span) -> Curve:
    """ArviZ's kernel density estimate, from the draws about `span`.

    Distant draws would leave its grid too coarse there. Under a vague prior no draw need be in the
    span, and then the nearest ones set the level.
    """
    # Imported here because using ArviZ loads JAX, which the plots of exact fits do without.
    from arviz_stats.base import array_stats

    distances = np.abs(draws - (span.low + span.high) / 2)
    near = draws[distances <= max(span.width, np.quantile(distances, _FEWEST_NEARBY))]
    low, width = near.min(), np.ptp(near)
    if not max(1e-12 * np.abs(near).max(), 1e-200) < width:
        return Curve(np.empty(0), np.empty(0))
    # On the unit interval no variance can overflow.
    x, height, _ = array_stats.kde((near - low) / width)
    return Curve(low + width * x, height / width * len(near) / len(draws))
