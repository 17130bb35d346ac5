"""One logistic regression under a normal prior, in NumPy: Laplace's method and its correction."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayeslearn.conjugate.lattice import log_sum
from bayeslearn.errors import ModelError
from bayeslearn.samplers.weights import effective_size

_TAIL_SHARE, _TAIL_DF = 0.1, 3  # A Student-t part of the proposal keeps the weights bounded.
_VALUES_PER_BLOCK = 2**16


class Gaussian(NamedTuple):
    mean: np.ndarray
    root: np.ndarray  # Triangular. The covariance is root @ root.T.

    @property
    def log_volume(self) -> float:
        return float(np.log(np.abs(self.root.diagonal())).sum())


class Weighted(NamedTuple):
    """Importance draws, (draw, p). The weights average to the evidence."""

    draws: np.ndarray
    log_weights: np.ndarray

    @property
    def log_evidence(self) -> float:
        return float(log_sum(self.log_weights)) - math.log(len(self.draws))

    @property
    def weights(self) -> np.ndarray:
        return special.softmax(self.log_weights)

    @property
    def ess(self) -> float:
        return effective_size(self.log_weights)

    @property
    def se(self) -> float:
        return math.sqrt(max(1 / self.ess - 1 / len(self.draws), 0))


@dataclass(frozen=True, eq=False)
class Logit:
    """The likelihood is the product of expit(u @ signed), and prior @ u - target is N(0, I).

    Every density leaves out the factor (2 pi)^(-p/2), which cancels.

    Attributes:
        signed: The columns, negated in the rows where the response is 0, (p, rows).
        log_normaliser: Half the log determinant of prior.T @ prior.
    """

    signed: np.ndarray
    prior: np.ndarray
    target: np.ndarray
    log_normaliser: float

    def log_joint(self, u: np.ndarray) -> np.ndarray:
        logits = u @ self.signed
        fit = np.minimum(logits, 0).sum(axis=-1) - np.log1p(np.exp(-np.abs(logits))).sum(axis=-1)
        return fit + self.log_normaliser - np.sum((u @ self.prior.T - self.target) ** 2, -1) / 2

    @cached_property
    def laplace(self) -> Gaussian:
        """By Newton's method, with steps halved until they climb."""
        u = np.zeros(len(self.signed))
        height, precision = self.log_joint(u), self.prior.T @ self.prior
        for _ in range(200):
            misfit = special.expit(-(u @ self.signed))
            slope = self.signed @ misfit + (self.target - self.prior @ u) @ self.prior
            curvature = (self.signed * (misfit * (1 - misfit))) @ self.signed.T + precision
            root = np.linalg.inv(np.linalg.cholesky(curvature)).T
            step = root @ (slope @ root)
            if slope @ step < 1e-12 * (1 + abs(height)):
                return Gaussian(u + step, root)
            while (reached := self.log_joint(u + step)) < height:
                step /= 2
            u, height = u + step, reached
        raise ModelError("A subset's posterior mode was not found. Use a tighter prior.")

    @property
    def laplace_log_evidence(self) -> float:
        return float(self.log_joint(self.laplace.mean)) + self.laplace.log_volume

    def importance(self, size: int, rng: np.random.Generator) -> Weighted:
        """Weighted draws. Pilots, which are discarded, refit the proposal where it is poor."""
        proposal, dimension = self.laplace, len(self.signed)
        pilot_size = size // 4
        for _ in range(5 if pilot_size >= 20 * dimension else 0):
            pilot = self._propose(proposal, pilot_size, rng)
            if pilot.ess > 0.6 * pilot_size:
                break
            trust = pilot.ess / (pilot.ess + 2 * dimension)
            mean = pilot.weights @ pilot.draws
            spread = (pilot.draws - mean).T * pilot.weights @ (pilot.draws - mean)
            covariance = trust * spread + (1 - trust) * proposal.root @ proposal.root.T
            mean = trust * mean + (1 - trust) * proposal.mean
            proposal = Gaussian(mean, np.linalg.cholesky(covariance))
        return self._propose(proposal, size, rng)

    def _propose(self, proposal: Gaussian, size: int, rng: np.random.Generator) -> Weighted:
        dimension, rows = self.signed.shape
        z = rng.standard_normal((size, dimension))
        heavy = rng.random(size) < _TAIL_SHARE
        z[heavy] /= np.sqrt(rng.chisquare(_TAIL_DF, (heavy.sum(), 1)) / _TAIL_DF)
        squares, power = np.sum(z**2, axis=1), (_TAIL_DF + dimension) / 2
        student = math.lgamma(power) - math.lgamma(_TAIL_DF / 2)
        student -= dimension / 2 * math.log(_TAIL_DF / 2)
        log_density = np.logaddexp(
            math.log(1 - _TAIL_SHARE) - squares / 2,
            math.log(_TAIL_SHARE) + student - power * np.log1p(squares / _TAIL_DF),
        )
        draws = proposal.mean + z @ proposal.root.T
        blocks = np.array_split(draws, min(size * rows // _VALUES_PER_BLOCK + 1, size))
        log_joint = np.concatenate([self.log_joint(block) for block in blocks])
        return Weighted(draws, log_joint - log_density + proposal.log_volume)
