"""The exact posterior of a normal regression, or a mixture of such. It uses no JAX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import special

from bayeslearn.conjugate import posterior as conjugate
from bayeslearn.conjugate.averages import Average
from bayeslearn.conjugate.lattice import log_sum
from bayeslearn.conjugate.mixtures import Discrete, StudentMixture
from bayeslearn.errors import ModelError
from bayeslearn.marginals import Marginals
from bayeslearn.posterior.base import Posterior, Sites

_POSTERIOR, _PRIOR = range(2)  # independent random streams of one seed
_NEGLIGIBLE = 1e-16  # a component's probability


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClosedForm(Posterior):
    """Its sites are `beta`, the working coefficients `theta`, `sigma` and any `degree`.

    Attributes:
        components: One, or one for each degree of a polynomial, on that many leading columns.
        degree_prior: The prior probability of each, if the degree is unknown.
        shape: (chains, draws).
        saved: The draws that a file held, of the whole and then of any components.
    """

    components: Sequence[conjugate.LinearPosterior]
    degree_prior: np.ndarray | None = None
    shape: tuple[int, int] = (1, 0)
    saved: Sequence[Sites] = ()

    def at_degree(self, degree: int) -> "ClosedForm":
        only, saved = [self.components[degree]], self.saved[1 + degree : 2 + degree]
        return replace(self, components=only, degree_prior=None, saved=saved, evidences={})

    @cached_property
    def log_evidences(self) -> np.ndarray:
        return np.array([component.log_evidence for component in self.components])

    @cached_property
    def log_prior(self) -> np.ndarray:
        weights = np.ones(1) if self.degree_prior is None else self.degree_prior
        return special.xlogy(1, weights[: len(self.components)])  # log(0), without a warning

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Those of the components."""
        return special.softmax(self.log_prior + self.log_evidences)

    @property
    def exact_log_evidence(self) -> float:
        return float(log_sum(self.log_prior + self.log_evidences))

    def estimate_evidence(self, se: float, method: str) -> NoReturn:
        raise ModelError(f"Estimating the evidence by {method!r} needs the model's program.")

    @cached_property
    def draws(self) -> Sites:
        return self.saved[0] if self.saved else self._drawn(_POSTERIOR)

    def prior_draws(self) -> Sites:
        """As many draws from the prior, which must be proper."""
        return self._drawn(_PRIOR)

    def _drawn(self, stream: int) -> Sites:
        rng, degrees = np.random.default_rng([self.seed, stream]), np.zeros(self.shape, int)
        if self.degree_prior is not None:
            weights = (
                self.probabilities if stream == _POSTERIOR else special.softmax(self.log_prior)
            )
            degrees = rng.choice(len(weights), self.shape, p=weights)
        theta, beta = np.zeros((2, *self.shape, self._size))
        sigma = np.empty(self.shape)
        for degree in np.unique(degrees):
            at, component = degrees == degree, self.components[degree]
            sample = component.sample if stream == _POSTERIOR else component.sample_prior
            drawn = self._sites(component, *sample(rng, int(at.sum())))
            theta[at], beta[at], sigma[at] = drawn.values()
        return self._with_degree(degrees, {"theta": theta, "beta": beta, "sigma": sigma})

    def log_prior_density(self) -> Sites:
        """With g integrated out, as it is from the draws."""
        draws, terms = self.draws, np.empty(self.shape)
        degrees = draws.get("degree", np.zeros(self.shape, int))
        for degree in np.unique(degrees):
            at, component = degrees == degree, self.components[degree]
            offset, matrix = component.directions.theta
            z = np.linalg.solve(matrix, (draws["theta"][at][:, : len(offset)] - offset).T).T
            density = component.log_prior_density(z, draws["sigma"][at] ** 2)
            terms[at] = self.log_prior[degree] + density
        return {"parameters": terms}

    def mode(self) -> Sites:
        """That of the most probable component."""
        degree = int(self.probabilities.argmax())
        component = self.components[degree]
        return self._with_degree(np.asarray(degree), self._sites(component, *component.mode()))

    def _sites(
        self, component: conjugate.LinearPosterior, z: np.ndarray, variance: object
    ) -> Sites:
        """Coefficients are 0 beyond a component's own columns."""
        theta, beta = component.directions.theta(z), component.directions.beta(z)
        higher = [(0, 0)] * (z.ndim - 1) + [(0, self._size - z.shape[-1])]
        sigma = np.sqrt(np.asarray(variance))
        return {"theta": np.pad(theta, higher), "beta": np.pad(beta, higher), "sigma": sigma}

    def _with_degree(self, degrees: np.ndarray, sites: Sites) -> Sites:
        return sites if self.degree_prior is None else {"degree": degrees, **sites}

    @property
    def _size(self) -> int:
        return len(self.components[-1].directions.theta.offset)

    @cached_property
    def average(self) -> Average:
        possible = np.flatnonzero(self.probabilities > _NEGLIGIBLE).tolist()
        weights = self.probabilities[possible].tolist()
        return Average([self.components[degree] for degree in possible], weights)

    @cached_property
    def known_marginals(self) -> Mapping[str, Marginals]:
        """A power's coefficient means something else at each degree, so its average is left out."""
        first, known = self.components[0], dict[str, Marginals]()
        if self.degree_prior is not None:
            known["degree"] = Discrete(np.arange(len(self.components)), self.probabilities)
        elif self._size:
            known["beta"] = self.average.linear([first.directions.beta])
        return known if first.noise.fixed else known | {"sigma": self.average.sigma()}

    def mean_coefficients(self) -> np.ndarray:
        """The posterior mean of theta."""
        theta = np.zeros(self._size)
        for weight, part in zip(self.average.probabilities, self.average.posteriors, strict=True):
            log_g, within = part.nodes()
            mean = part.directions.theta(within @ part.given(log_g).mean / within.sum())
            theta[: len(mean)] += weight * mean
        return theta


def predictive(
    average: Average, features: np.ndarray, offset: float, noisy: bool
) -> StudentMixture:
    """The exact distribution of the mean at rows of the working columns, or of a new response."""
    maps = [part.directions.theta for part in average.posteriors]
    means = [theta.then(features[:, : len(theta.offset)]) for theta in maps]
    return average.linear([x._replace(offset=x.offset + offset) for x in means], noisy=noisy)
