"""Importance weights, and a defensive mixture (Hesterberg 1995) for what a plain run cannot reach.

A run's own values cannot show a contribution that it never drew. So a few probes are drawn far out
in the tails, and from the target as well as the proposal. If they find that the run missed
something, it is made again with points of that kind.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from bayeslearn.montecarlo.distributions import Distribution
from bayeslearn.samplers.weights import tempering_exponent

type Columns = Callable[[np.ndarray], np.ndarray]
"""From draws to the values of f, and beside them the controls less their means."""

# The standard normals behind a draw are all scaled, or one of them is, or they are shifted.
_SCALES, _SINGLE_SCALE = np.array([1, 1.3, 1.8, 2.6]), 4.0
_SHARES = np.array([0.35, 0.08, 0.08, 0.08, 0.21, 0.2])
_REACH = 8.0  # in sd. Beyond it, float64 cannot tell a probability from 1.


class Integrand(NamedTuple):
    """The integral of the columns against a density, and the `source` that points come from.

    Attributes:
        log_target: That density, unless it is the source's own.
        cover: A distribution that reaches all of the target, if the source may not.
    """

    columns: Columns
    source: Distribution
    log_target: Columns | None = None
    cover: Distribution | None = None

    def values(self, draws: np.ndarray, log_source: Columns | None = None) -> np.ndarray:
        """The columns times their importance weights. Outside the target, f is not evaluated."""
        if self.log_target is None:
            return self.columns(draws)
        log_source, log_densities = log_source or self.source.log_densities, self.log_target(draws)
        if not len(inside := np.flatnonzero(log_densities != -np.inf)):
            return np.zeros((len(draws), self.columns(draws[:1]).shape[1]))
        values = self.columns(draws if len(inside) == len(draws) else draws[inside])
        products = np.zeros((len(draws), values.shape[1]))
        if len(hits := np.flatnonzero(values.any(axis=1))):  # no other row needs a weight
            rows, values = inside[hits], values[hits]
            with np.errstate(all="ignore"):
                weights = np.exp(log_densities[rows] - log_source(draws[rows]))
                products[rows] = np.where(values == 0, 0, values * weights[:, None])
        return products


class Weighted(NamedTuple):
    """Points of a defensive mixture, one a row.

    Attributes:
        values: Their means are the integrals.
        masses: Each point's weight as a draw from the source. Their mean is 1.
        normals: The standard normals behind each point, or 0 where there are none.
        parts: 0 for a point from the source, and 1 for one from the cover.
    """

    values: np.ndarray
    masses: np.ndarray
    normals: np.ndarray
    parts: np.ndarray

    @property
    def is_outermost(self) -> np.ndarray:
        """Whether each point lies within one sd of the mixture's reach."""
        return np.abs(self.normals).max(axis=1) > _REACH - 1


class DefensiveMixture:
    """The source and the cover in equal shares, each with its tails widened where they can be.

    A point is made from a row of standard normals, the first of which picks the component. So
    antithetic pairs and Sobol points serve here too.
    """

    def __init__(self, integrand: Integrand, rng: np.random.Generator) -> None:
        self._integrand, self._rng = integrand, rng
        self._parts = [part for part in (integrand.source, integrand.cover) if part is not None]
        self._can_widen = [part.can_widen() for part in self._parts]
        self._shape = np.shape(integrand.source.example())
        self.dimension = 1 + int(np.prod(self._shape))
        self.reaches_further = len(self._parts) > 1 or self._can_widen[0]
        self._shifts = np.zeros((len(self._parts), self.dimension - 1))

    def aim(self, probes: Weighted, sizes: np.ndarray) -> None:
        """Centre each part's shifted component on the probes whose `sizes` are large.

        In many dimensions a wider scale alone gives weights that are too uneven.
        """
        for index, shift in enumerate(self._shifts):
            if len(own := np.flatnonzero((probes.parts == index) & (sizes > 0))):
                logs = np.log(sizes[own])
                shift[:] = special.softmax(tempering_exponent(logs, 8) * logs) @ probes.normals[own]

    def __call__(self, normals: np.ndarray) -> Weighted:
        # Antithetic twins share a component, and its sign is that of the shift.
        uniforms = np.minimum(special.erf(np.abs(normals[:, 0]) / np.sqrt(2)), 1 - 1e-12)
        uniforms, picks = np.modf(uniforms * len(self._parts))
        rows = [np.flatnonzero(picks == index) for index in range(len(self._parts))]
        found = [
            self._of_part(index, uniforms[own], normals[own])
            for index, own in enumerate(rows)
            if len(own)
        ]
        order = np.argsort(np.concatenate(rows))
        return Weighted(*(np.concatenate(each)[order] for each in zip(*found, strict=True)))

    def _of_part(self, index: int, uniforms: np.ndarray, normals: np.ndarray) -> Weighted:
        part, count = self._parts[index], len(normals)
        if self._can_widen[index]:
            normals, weights = _widened(
                uniforms, normals[:, 1:], np.sign(normals[:, 0]), self._shifts[index]
            )
            draws = part.transform(normals.clip(-_REACH, _REACH).reshape(count, *self._shape))
        else:
            draws, weights = part.sample(self._rng, count), np.ones(count)
            normals = np.zeros_like(normals[:, 1:])
        with np.errstate(all="ignore"):
            if len(self._parts) == 1:
                values, masses = self._integrand.values(draws), weights
            else:
                values = self._integrand.values(draws, self._log_density)
                log_source = self._integrand.source.log_densities(draws)
                masses = weights * np.exp(log_source - self._log_density(draws))
            return Weighted(values * weights[:, None], masses, normals, np.full(count, index))

    def _log_density(self, draws: np.ndarray) -> np.ndarray:
        return np.logaddexp(*(part.log_densities(draws) for part in self._parts)) - np.log(2)


def _widened(
    uniforms: np.ndarray, normals: np.ndarray, signs: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from the mixture, and the standard normal's density over theirs."""
    size, single, edges = normals.shape[1], len(_SCALES), np.cumsum(_SHARES)
    components = np.searchsorted(edges[:-1], uniforms)
    normals = normals * np.append(_SCALES, [1, 1])[components, None]
    rows = np.flatnonzero(components == single)
    coordinates = (edges[single] - uniforms[rows]) / _SHARES[single] * size
    normals[rows, coordinates.astype(int).clip(max=size - 1)] *= _SINGLE_SCALE
    rows = np.flatnonzero(components > single)
    normals[rows] += signs[rows, None] * shift
    squares, along = normals**2, normals @ shift
    with np.errstate(over="ignore"):
        ratios = [
            *(np.exp(squares.sum(1) * (1 - s**-2) / 2 - size * np.log(s)) for s in _SCALES),
            np.exp(squares * (1 - _SINGLE_SCALE**-2) / 2).mean(axis=1) / _SINGLE_SCALE,
            np.exp(np.logaddexp(along, -along) - shift @ shift / 2) / 2,
        ]
        return normals, 1 / (_SHARES @ ratios)
