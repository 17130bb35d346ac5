"""Linear maps that make a posterior look like a standard normal, and how draws improve them.

A metric is a factor W of the posterior covariance. Its methods take rows of NumPy arrays or
single JAX vectors. Updates minimise the Fisher divergence (Seyboldt, Carlson and Carpenter,
arXiv:2603.18845): along any direction the best scale is (var(draws) / var(gradients))^(1/4).
"""

from typing import Any, NamedTuple

import numpy as np

from bayeslearn.conjugate.factors import has_full_rank

_ALWAYS_DENSE = 40
_RANK = 6


class Dense(NamedTuple):
    factor: Any

    def unwhiten(self, whitened: Any) -> Any:
        return whitened @ self.factor.T

    def whiten(self, displacement: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.factor, displacement.T).T

    def whiten_gradient(self, gradient: Any) -> Any:
        return gradient @ self.factor

    def unwhiten_gradient(self, whitened: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.factor.T, whitened.T).T

    def refined(self, draws: np.ndarray, gradients: np.ndarray) -> "Dense":
        """Work in the present whitened space, so that no precision already won is lost."""
        whitened = self.whiten(draws)
        scales = fisher_scales(whitened, gradients)
        axes, stretch = _principal_axes(whitened / scales, gradients * scales, len(scales))
        factor = (self.factor * scales) @ (np.eye(len(scales)) + (axes * (stretch - 1)) @ axes.T)
        # Along an unidentified ridge, every window would lengthen the same axis.
        return Dense(factor) if has_full_rank(factor) else self


class LowRank(NamedTuple):
    """W = diag(scales) (I + axes' diag(stretch - 1) axes), for a few orthonormal rows of `axes`."""

    scales: Any
    axes: Any
    stretch: Any

    def _stretched(self, vectors: Any, by: Any) -> Any:
        return vectors + ((vectors @ self.axes.T) * (by - 1)) @ self.axes

    def unwhiten(self, whitened: Any) -> Any:
        return self._stretched(whitened, self.stretch) * self.scales

    def whiten(self, displacement: np.ndarray) -> np.ndarray:
        return self._stretched(displacement / self.scales, 1 / self.stretch)

    def whiten_gradient(self, gradient: Any) -> Any:
        return self._stretched(gradient * self.scales, self.stretch)

    def unwhiten_gradient(self, whitened: np.ndarray) -> np.ndarray:
        return self._stretched(whitened, 1 / self.stretch) / self.scales

    def refined(self, draws: np.ndarray, gradients: np.ndarray) -> "LowRank":
        gradients = self.unwhiten_gradient(gradients)
        scales = self.scales * fisher_scales(draws / self.scales, gradients * self.scales)
        axes, stretch = _principal_axes(draws / scales, gradients * scales, _RANK)
        return LowRank(scales, axes.T, stretch)


type Metric = Dense | LowRank


def diagonal(scales: np.ndarray) -> Metric:
    if len(scales) <= _ALWAYS_DENSE:
        return Dense(np.diag(scales))
    return LowRank(scales, np.zeros((_RANK, len(scales))), np.ones(_RANK))


def from_factor(factor: np.ndarray) -> Metric:
    """Dense where that is cheap, or where a few axes cannot describe the correlations."""
    if len(factor) <= _ALWAYS_DENSE:
        return Dense(factor)
    # Given its few hyperparameters, a hierarchical model's effects are nearly independent.
    scales = 1 / np.linalg.norm(np.linalg.inv(factor), axis=0)
    scaled = factor / scales[:, None]
    variances, axes = np.linalg.eigh(scaled @ scaled.T)
    if variances[0] < 1e-9 * variances[-1]:
        return Dense(factor)
    order = np.argsort(-np.abs(np.log(variances)))
    kept, rest = order[:_RANK], variances[order[_RANK:]]
    if rest.max() > 4 * rest.min():
        return Dense(factor)
    return LowRank(scales, axes[:, kept].T, np.sqrt(variances[kept]))


def fisher_scales(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The best scale for each column of centred draws and gradients."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        scales = (np.sum(draws**2, axis=0) / np.sum(gradients**2, axis=0)) ** 0.25
    # A constant gradient, as where the log density is linear, shows only that the scale is too
    # small.
    return np.clip(np.nan_to_num(scales, nan=1.0, posinf=3.0), 1e-3, 1e3)


def _principal_axes(
    draws: np.ndarray, gradients: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `rank` orthonormal directions whose scales are furthest from 1, and those scales.

    Half the draws choose the axes and the other half measure them. An axis that only fitted noise
    then gets a scale near 1, where reusing the draws would stretch it.
    """
    half = len(draws) // 2
    both = np.vstack([draws[:half], gradients[:half]])
    signs = np.repeat([1.0, -1.0], half)
    if len(both) < both.shape[1]:
        basis, coordinates = np.linalg.qr(both.T)
        axes = basis @ np.linalg.eigh((coordinates * signs) @ coordinates.T)[1]
    else:
        axes = np.linalg.eigh((both.T * signs) @ both)[1]
    stretch = fisher_scales(draws[half:] @ axes, gradients[half:] @ axes)
    order = np.argsort(-np.abs(np.log(stretch)))[:rank]
    spare = rank - len(order)
    return np.pad(axes[:, order], ((0, 0), (0, spare))), np.append(stretch[order], np.ones(spare))
