"""Marginals that are averages of known conditionals over the nodes of a quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayeslearn.conjugate.mixtures import invert
from bayeslearn.marginals import Interval, Marginals

SCORES = np.linspace(-6, 6, 4801)  # the normal scores at which a quantile function is tabulated

_LEAST_SPREAD = 0.25  # of a conditional, beside the spread between them, for a smooth mixture
# A moment is taken not to exist if the outermost nodes hold more than this share.
_AT_THE_RIM = 1e-3


class Nodes(NamedTuple):
    """Quadrature weights. `rim` marks the outermost nodes, beyond which the tails are cut off.

    If none is marked, the nodes are the values of a discrete posterior.
    """

    weights: np.ndarray
    rim: np.ndarray

    def average(self, values: np.ndarray) -> np.ndarray:
        """Over the last axis. Infinite where the tails, which the nodes cut off, would dominate."""
        with np.errstate(invalid="ignore", over="ignore"):
            sizes = np.abs(values) * self.weights
            endless = sizes[..., self.rim].sum(axis=-1) > _AT_THE_RIM * sizes.sum(axis=-1)
            return np.where(endless, np.inf, values @ self.weights)


@dataclass(frozen=True, eq=False)
class Integrated(Marginals):
    """Exact moments, from each node's, with the quantiles of `exact`.

    Conditionals much narrower than the gaps between nodes would give a staircase of a CDF, so those
    entries take their quantiles from `drawn`.
    """

    nodes: Nodes
    means: np.ndarray  # (..., node)
    variances: np.ndarray
    drawn: Marginals
    exact: Marginals | None = None

    @cached_property
    def mean(self) -> np.ndarray:
        # Measured from one node, so that rounding in the weights does not scale an offset.
        origin = np.nan_to_num(self.means[..., self.nodes.weights.argmax()], posinf=0)
        mean = origin + self.nodes.average(self.means - origin[..., None])
        with np.errstate(invalid="ignore"):
            reach = np.sqrt(self.variances) * np.isfinite(self.variances)
        spread = self.nodes.average(np.abs(self.means) + np.nan_to_num(reach))
        positive = (self.means > 0).all(axis=-1)
        if np.isinf(spread).any():
            positive &= self.drawn.quantile(0.0) > 0
        plain = self.means @ self.nodes.weights
        endless = np.where(positive, np.inf, np.nan)
        return np.where(np.isinf(spread), endless, np.where(np.isinf(mean), plain, mean))

    @cached_property
    def _between(self) -> np.ndarray:
        return (self.means - np.nan_to_num(self.mean, posinf=0)[..., None]) ** 2

    @property
    def sd(self) -> np.ndarray:
        sd = np.sqrt(self.nodes.average(self.variances + self._between))
        return np.where(np.isinf(self.mean), np.inf, sd)

    def quantile(self, level: ArrayLike) -> np.ndarray:
        return self._from_either(lambda source: source.quantile(level))

    def shortest(self, prob: float) -> Interval:
        return Interval(*self._from_either(lambda source: np.array(source.shortest(prob))))

    def _from_either(self, read: Callable[[Marginals], np.ndarray]) -> np.ndarray:
        if self.exact is None or self._rough.all():
            return read(self.drawn)
        if not self._rough.any():
            return read(self.exact)
        return np.where(self._rough, read(self.drawn), read(self.exact))

    @cached_property
    def _rough(self) -> np.ndarray:
        if isinstance(self.exact, Monotone) or not self.nodes.rim.any():
            return np.asarray(False)
        with np.errstate(invalid="ignore"):
            within, between = (
                np.sqrt(x) @ self.nodes.weights for x in (self.variances, self._between)
            )
        return within < _LEAST_SPREAD * between


@dataclass(frozen=True, eq=False)
class Monotone(Marginals):
    """Monotone functions of scalars, from their values at the scalars' quantiles at `SCORES`."""

    values: np.ndarray  # (score, ...), ascending along the first axis

    @cached_property
    def mean(self) -> np.ndarray:
        return np.average(self.values, axis=0, weights=np.exp(-(SCORES**2) / 2))

    @property
    def sd(self) -> np.ndarray:
        squares = (self.values - self.mean) ** 2
        return np.sqrt(np.average(squares, axis=0, weights=np.exp(-(SCORES**2) / 2)))

    def quantile(self, level: ArrayLike) -> np.ndarray:
        scores = np.broadcast_to(special.ndtri(level), self.values.shape[1:])
        rank = np.interp(scores, SCORES, np.arange(len(SCORES)))
        below, above = (
            np.take_along_axis(self.values, np.asarray(side(rank), int)[None], axis=0)[0]
            for side in (np.floor, np.ceil)
        )
        return below + (above - below) * (rank % 1)


@dataclass(frozen=True, eq=False)
class FamilyMixture(Marginals):
    """Mixtures of one of SciPy's families, whose `parameters` are shaped (..., component)."""

    weights: np.ndarray
    family: Any
    parameters: dict[str, np.ndarray]

    @cached_property
    def mean(self) -> np.ndarray:
        return self.family.mean(**self.parameters) @ self.weights

    @property
    def sd(self) -> np.ndarray:
        means, variances = self.family.stats(**self.parameters)
        return np.sqrt((variances + (means - self.mean[..., None]) ** 2) @ self.weights)

    def quantile(self, level: ArrayLike) -> np.ndarray:
        shape = self.parameters["a"].shape[:-1]
        levels = np.broadcast_to(level, shape).ravel()
        flat = {name: x.reshape(len(levels), -1) for name, x in self.parameters.items()}

        def evaluate(points: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own = {name: x[at] for name, x in flat.items()}
            cdf, density = (f(points[:, None], **own) for f in (self.family.cdf, self.family.pdf))
            return cdf @ self.weights, density @ self.weights

        each = self.family.ppf(levels[:, None], **flat)
        return invert(evaluate, levels, each, each @ self.weights).reshape(shape)
