"""What the fits of all ready-made regressions have in common."""

import copy
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayeslearn.conjugate.mixtures import InBlocks
from bayeslearn.errors import ModelError, quoted
from bayeslearn.marginals import Drawn
from bayeslearn.models import statement
from bayeslearn.models.descriptions import ReadyMade
from bayeslearn.models.regression import Parameters, Regression
from bayeslearn.results.fit import Fit, Maximum, Peak
from bayeslearn.results.labels import Labels
from bayeslearn.results.loo import Block, Pointwise, row_blocks
from bayeslearn.results.observations import Observed
from bayeslearn.results.prediction import Prediction

# Independent random streams of one seed.
POSTERIOR, PRIOR, ERRORS = range(3)


def described(problem: Regression) -> dict[str, Any]:
    """The fields of a fit that the model and the data decide."""
    dims = {"beta": ["term"], "y": ["row"]}
    return {
        "problem": replace(problem, model=_unshared(problem.model)),
        "name": str(problem.model),
        "priors": statement.in_words(problem),
        "notes": list(problem.design.notes),
        "observed": {"y": Observed(problem.design.y, discrete=problem.binary)},
        "dropped_rows": problem.design.dropped_rows,
        "unnormalised": statement.unnormalised(problem),
        "labels": Labels(dims, {"term": problem.columns}, bare=frozenset({"beta"})),
    }


def _unshared[T](given: T) -> T:
    """A model or a prior that a later edit to the user's lists, dicts and arrays cannot reach."""
    own = copy.copy(given)
    for name, value in vars(given).items():
        if name == "prior":
            vars(own)[name] = _unshared(value)
        elif name != "learned_on":
            vars(own)[name] = dict(value) if isinstance(value, Mapping) else copy.deepcopy(value)
    return own


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Fit):
    """Its sites are `beta` and `sigma`, or `mu` and `sigma` for `Normal`, on every path."""

    problem: Regression

    @property
    def model(self) -> ReadyMade:
        return self.problem.model

    @property
    @abstractmethod
    def _sample(self) -> Parameters:
        """Posterior draws, with leading axes (chain, draw)."""

    @abstractmethod
    def _prior_sample(self) -> Parameters:
        """The same from the prior, which is proper."""

    @abstractmethod
    def _mode(self) -> Parameters: ...

    @cached_property
    def draws(self) -> Mapping[str, np.ndarray]:
        return self.problem.sites(self._sample)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        return {"y": self._pointwise(self._sample)}

    def _in_blocks(self, site: str) -> Pointwise:
        shape, at = self.problem.design.y.shape, self._sample
        blocks = row_blocks(shape[0], math.prod(at.theta.shape[:2]))
        return Pointwise(shape, (Block(rows, self._pointwise(at, rows)) for rows in blocks))

    def _prior_draws(self) -> Mapping[str, np.ndarray]:
        self._require_proper_prior()
        at = self._prior_sample()
        return {**self.problem.sites(at), "y": self._simulate(at, self.problem.design.x)}

    def prior_predictive(self, new: Any = None) -> Prediction:
        self._require_proper_prior()
        return self._drawn_prediction(self._prior_sample(), self.problem.rows(new))

    def _pointwise(self, at: Parameters, rows: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        design = self.problem.design
        y, linear = design.y[rows], self._linear(at, design.x[rows])
        if at.sigma is None:
            return special.log_expit((2 * y - 1) * linear)
        sigma = at.sigma[..., None]
        return -(((y - linear) / sigma) ** 2 + math.log(2 * math.pi)) / 2 - np.log(sigma)

    def _linear(self, at: Parameters, rows: np.ndarray) -> np.ndarray:
        return self.problem.offset + at.theta @ self.problem.basis.features(rows).T

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

    def _expected(self, at: Parameters, rows: np.ndarray) -> np.ndarray:
        linear = self._linear(at, rows)
        return special.expit(linear) if self.problem.binary else linear

    def _simulate(self, at: Parameters, rows: np.ndarray) -> np.ndarray:
        expected, rng = self._expected(at, rows), self._rng(ERRORS)
        if at.sigma is None:
            return rng.binomial(1, expected)
        return rng.normal(expected, at.sigma[..., None])

    def _drawn_prediction(self, at: Parameters, rows: np.ndarray) -> Prediction:
        expected = InBlocks(len(rows), lambda block: Drawn(self._expected(at, rows[block])))
        return Prediction(expected, lambda: self._simulate(at, rows))

    def _require_proper_prior(self) -> None:
        if self.unnormalised:
            raise ModelError(
                f"The prior of {quoted(self.unnormalised)} is improper, so nothing can be drawn "
                "from it. Use a proper one, such as bl.priors.Normal(0, 10, shape=2, rate=1)."
            )

    def _mle(self) -> Parameters:
        problem, squares = self.problem, self.problem.squares
        if not squares.identified or (problem.free_sigma and problem.noiseless):
            raise ModelError(
                "The likelihood has no unique maximum, so there is no MLE, BIC or AIC: the rows "
                "are too few, or do not vary enough, or are fitted exactly."
            )
        theta = squares.solve(squares.effects)
        variance = problem.noise.fixed or squares.residual / squares.rows
        return Parameters(theta, problem.basis.to_beta @ theta, np.sqrt(variance))

    def _peak(self, at: Peak) -> Mapping[str, np.ndarray]:
        return self.problem.sites(self._mle() if at == "mle" else self._mode())

    def _maximum(self, at: Peak) -> Maximum:
        best = self._mle()  # even at the mode, a criterion is valid only if this exists
        if at == "map":
            best = self._mode()
        problem = self.problem
        if best.sigma is None:
            height = float(self._pointwise(best).sum())
        else:
            height = problem.squares.log_likelihood(best.theta, float(best.sigma) ** 2)
        return Maximum(height, len(problem.columns) + problem.free_sigma, problem.squares.rows)
