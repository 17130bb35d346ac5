"""The likelihood along one coordinate: whether it is rugged, and a grid that resolves it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from bayeslearn.optimize.objective import LIKELIHOOD, PRIOR, Objective
from bayeslearn.program.graph import evaluate
from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.structure.nonlinear import locations, nonlinear_sites, predictors

_MOST_AXES = 12
_SEGMENT = 32  # nodes that are judged, and refined, together
_PRIOR_DEPTH = 9.0  # a prior's range ends where its log density is this far below its maximum
# The mean squared difference of neighbours over the variance (von Neumann 1941). It is 2 for
# unrelated values, and 1 for a wave with six nodes to a cycle.
_RESOLVED = 1.0
# The least prior mass between nodes. Without it, a period whose prior reaches zero would be refined
# for ever.
_FINEST = 3e-8


class ScanAxis(NamedTuple):
    """A coordinate of the position, with its prior's distribution function at some `knots`.

    `landmarks` are the prior's levels at the data, if the coordinate is a location among them.
    """

    coordinate: int
    knots: np.ndarray
    levels: np.ndarray
    landmarks: np.ndarray

    def quantile(self, levels: np.ndarray | float) -> np.ndarray:
        return np.interp(levels, self.levels, self.knots)

    def through(self, position: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Copies of a position, moved to these quantiles of the prior."""
        positions = np.tile(position, (len(levels), 1))
        positions[:, self.coordinate] = self.quantile(levels)
        return positions


class ScanGrid(NamedTuple):
    """Nodes along an axis, which leave a share `unresolved` of its prior too coarsely covered."""

    nodes: np.ndarray
    maxima: int
    unresolved: float


def nonlinear_axes(objective: Objective, position: np.ndarray) -> list[ScanAxis]:
    """The coordinates in which the program's structure does not rule out many modes."""
    target = objective.target
    graph = FactorGraph(target)
    indices = np.flatnonzero(np.isin(target.site_of_coordinate, nonlinear_sites(graph)))
    if not 0 < len(indices) <= _MOST_AXES:
        return []
    met = list(locations(graph, [x for own in predictors(graph).values() for x in own]))
    columns = dict(reversed(met))  # each site's first column, since a later one is the response
    prior = objective.of(PRIOR)
    return [
        _axis(prior, position, int(at), columns.get(target.site_of_coordinate[at]))
        for at in indices
    ]


def probe(
    objective: Objective, axis: ScanAxis, position: np.ndarray, rng: np.random.Generator
) -> tuple[int, bool]:
    """How many maxima a coarse slice has, and whether it moves by steps, with no gradient."""
    levels = _first_levels(axis, rng)
    points = objective.of(LIKELIHOOD).evaluate(axis.through(position, levels))
    values, finite = _rounded(points.values), np.isfinite(points.values)
    stepped = len(set(values[finite])) > 2 and not points.gradients[finite, axis.coordinate].any()
    return _count_maxima(values), stepped


def resolving_grid(
    objective: Objective, axis: ScanAxis, position: np.ndarray, most: int, rng: np.random.Generator
) -> ScanGrid:
    """Halve the spacing wherever neighbouring values are unrelated, for up to `most` nodes.

    Noise passes through the same model as the signal does, so the local maxima that it causes are
    as wide as the mode that is sought. That gives the resolution before the mode has been seen.
    """
    likelihood = objective.of(LIKELIHOOD)

    def at(levels: np.ndarray) -> np.ndarray:
        return _rounded(likelihood.evaluate(axis.through(position, levels)).values)

    levels = _first_levels(axis, rng)
    values = at(levels)
    while True:
        gaps, rough = np.diff(levels), _rough_gaps(values)
        split = np.flatnonzero(rough & (gaps > _FINEST))
        split = split[np.argsort(-gaps[split])[: max(most - len(levels), 0)]]
        if not len(split):
            # Steps add small local maxima on the sides of the real ones, which the filter removes.
            maxima = _count_maxima(ndimage.maximum_filter1d(values, 4))
            return ScanGrid(axis.quantile(levels), maxima, float(gaps[rough].sum()))
        # Evenly spaced nodes could alias a periodic likelihood, and show it as smooth.
        fresh = levels[split] + gaps[split] * rng.uniform(0.4, 0.6, len(split))
        values = np.insert(values, split + 1, at(fresh))
        levels = np.insert(levels, split + 1, fresh)


def _axis(prior: Objective, position: np.ndarray, index: int, data: np.ndarray | None) -> ScanAxis:
    target = prior.target
    site = target.trace.sites[target.site_of_coordinate[index]]

    def moved(knots: np.ndarray) -> np.ndarray:
        return np.where(np.arange(target.size) == index, knots[:, None], position)

    centre, spread = (each[index] for each in target.prior_range)
    ends = centre + spread * np.array([-8, 8]) if np.isfinite(centre + spread) else (-24, 24)
    for _ in range(6):
        knots = np.linspace(ends[0], ends[1], _SEGMENT + 1)
        values = 0 * knots if site.improper else prior.evaluate(moved(knots)).values
        inside = np.flatnonzero(values >= values.max() - _PRIOR_DEPTH)
        ends = knots[max(inside[0] - 1, 0)], knots[min(inside[-1] + 1, _SEGMENT)]
        if len(inside) > _SEGMENT / 3:
            break
    fine = np.linspace(ends[0], ends[1], 8 * _SEGMENT)
    masses = special.softmax(np.interp(fine, knots, np.nan_to_num(values, neginf=-1e300)))
    marks = np.empty(0)
    if data is not None:
        marks = np.quantile(data, np.linspace(0, 1, _SEGMENT))
        if not site.unbounded:
            own = index - np.argmax(target.site_of_coordinate == site.name)
            given = ({target.trace.position: row} for row in moved(fine))
            constrained = [evaluate([site.value], each)[0].flat[own] for each in given]
            marks = np.interp(marks, constrained, fine)
        elif site.improper:
            fine = np.linspace(min(fine[0], marks[0]), max(fine[-1], marks[-1]), len(fine))
    levels = np.append(0, np.cumsum(masses[1:] + masses[:-1]))
    levels /= levels[-1]
    return ScanAxis(index, fine, levels, np.interp(marks, fine, levels))


def _first_levels(axis: ScanAxis, rng: np.random.Generator) -> np.ndarray:
    """Prior quantiles for a first grid: even, in the tails, and at the data, for a vague prior."""
    even = (np.arange(_SEGMENT) + rng.uniform(0.2, 0.8, _SEGMENT)) / _SEGMENT
    tails = np.array([0, 3e-4, 1e-3, 3e-3])
    return np.unique(np.r_[even, tails, 1 - tails, axis.landmarks])


def _rough_gaps(values: np.ndarray) -> np.ndarray:
    """Which gaps between nodes lie in a segment whose neighbouring values are unrelated."""
    last = len(values) - _SEGMENT
    rows = np.r_[0 : last : _SEGMENT // 2, last][:, None] + np.arange(_SEGMENT)
    # Ranks, so that one very deep trough does not make the rest look level.
    ranks = (values[rows][:, :, None] > values[rows][:, None, :]).sum(axis=2)
    unrelated = np.mean(np.diff(ranks) ** 2, axis=1) > _RESOLVED * ranks.var(axis=1)
    # That ratio misses oscillation beside a trend or a plateau, so turning points count too.
    turns = np.sum(np.diff(ranks)[:, 1:] * np.diff(ranks)[:, :-1] < 0, axis=1)
    unrelated |= (turns > _SEGMENT / 2) | _beside_plateau(ranks, turns)
    rough = np.zeros(len(values) - 1, bool)
    rough[rows[unrelated, :-1]] = True
    return rough


def _beside_plateau(ranks: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Which segments are mostly constant, and oscillate where they are not."""
    commonest = (ranks[:, :, None] == ranks[:, None, :]).sum(axis=2).max(axis=1)
    return (commonest > _SEGMENT / 4) & (turns > (_SEGMENT - commonest) / 2)


def _count_maxima(values: np.ndarray) -> int:
    distinct = np.r_[-np.inf, values[np.r_[True, values[1:] != values[:-1]]], -np.inf]
    return int(np.sum((distinct[1:-1] > distinct[:-2]) & (distinct[1:-1] > distinct[2:])))


def _rounded(values: np.ndarray) -> np.ndarray:
    """To about ten digits, so that rounding errors on a plateau are not taken for maxima."""
    return np.round(np.arcsinh(values / 1e4), 10)
