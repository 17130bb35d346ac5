"""Exact marginals of one posterior, or of an average over several for the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslearn.conjugate.directions import AffineMap
from bayeslearn.conjugate.mixtures import InverseChiMixture, StudentMixture, Tabulated
from bayeslearn.conjugate.posterior import Conditional, IndependentOfNoise, LinearPosterior
from bayeslearn.conjugate.thinning import thinned
from bayeslearn.marginals import Marginals

_DEPTH = 25.0  # components lighter than exp(-25) = 1e-11 are left out
_ERROR = 1e-10  # that thinning one posterior may add to a CDF


@dataclass(frozen=True, eq=False)
class Average:
    """Posteriors of one kind, with their probabilities.

    `thin` spends a little time on finding fewer components, which pays for many marginals.
    """

    posteriors: Sequence[LinearPosterior]
    probabilities: Sequence[float]
    thin: bool = False

    @cached_property
    def _components(self) -> tuple[np.ndarray, list[Conditional]]:
        weights, conditionals = [], []
        for posterior, probability in zip(self.posteriors, self.probabilities, strict=True):
            log_g, within = posterior.nodes(_DEPTH + math.log(probability))
            if self.thin and len(log_g) > 1:
                log_g, within = thinned(
                    posterior, log_g, within / within.sum(), _ERROR / probability
                )
            weights.append(probability * within)
            conditionals.append(posterior.given(log_g))
        joined = np.concatenate(weights)
        return joined / joined.sum(), conditionals

    @property
    def size(self) -> int:
        """The number of components."""
        return len(self._components[0])

    def linear(self, maps: Sequence[AffineMap], *, noisy: bool = False) -> StudentMixture:
        """The marginals of a function of each posterior's z, with a new error added if `noisy`."""
        weights, conditionals = self._components
        loc, scale = [], []
        for function, at in zip(maps, conditionals, strict=True):
            loc.append(function(at.mean))
            scale.append(np.sqrt(at.variance[:, None] * (at.spread @ function.matrix.T**2 + noisy)))
        return StudentMixture(weights, self.posteriors[0].df, np.vstack(loc).T, np.vstack(scale).T)

    def sigma(self) -> Marginals:
        """The marginal of a sigma that is not fixed."""
        tabulated = [
            (probability, posterior)
            for probability, posterior in zip(self.probabilities, self.posteriors, strict=True)
            if isinstance(posterior, IndependentOfNoise)
        ]
        if not tabulated:
            weights, conditionals = self._components
            variance = np.concatenate([at.variance for at in conditionals])
            return InverseChiMixture(weights, self.posteriors[0].df, variance)
        log_g = np.unique(np.concatenate([part.log_g_cdf[0] for _, part in tabulated]))[::-1]
        above = sum(share * np.interp(log_g, *part.log_g_cdf) for share, part in tabulated)
        first, second = (
            sum(share * math.exp(part.log_sigma_moment(order)) for share, part in tabulated)
            for order in (1, 2)
        )
        return Tabulated(np.exp(-log_g / 2), 1 - np.asarray(above), first, second)
