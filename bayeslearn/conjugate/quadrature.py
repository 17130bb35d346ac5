"""Adaptive quadrature of a smooth density in one or two unconstrained dimensions.

A scan over many orders of magnitude finds the modes. Each axis is then stretched by sinh about the
highest, and the trapezoid rule, whose error falls geometrically with its step (Trefethen and
Weideman 2014), is refined until leaving out every second node changes nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

type LogDensity = Callable[[np.ndarray], np.ndarray]  # from points in rows

_DEPTH = 32.0  # nats below the mode at which the grid ends
_TOLERANCE = 3e-7
_MOST_NODES = 2**17
_MOST_MODES = 6
_REACH = 40.0  # of an axis before it is stretched


class Unresolved(ArithmeticError):
    """The message completes the sentence "The density ..."."""


class QuadratureAxis(NamedTuple):
    """Nodes at centre + width * sinh(step * k), for k from `first` to `last`."""

    centre: float
    width: float
    step: float
    first: int
    last: int

    def at(self, index: np.ndarray) -> np.ndarray:
        """Counting from the first node, in whole or part steps."""
        return self.centre + self.width * np.sinh(self.step * (self.first + index))

    @property
    def nodes(self) -> np.ndarray:
        return self.at(np.arange(self.last - self.first + 1))

    @property
    def lengths(self) -> np.ndarray:
        return self.width * self.step * np.cosh(self.step * np.arange(self.first, self.last + 1))

    def halved(self) -> "QuadratureAxis":
        return self._replace(step=self.step / 2, first=2 * self.first, last=2 * self.last)


@dataclass(frozen=True, eq=False)
class QuadratureGrid:
    """A density's integral, and the share of it at each node."""

    axes: Sequence[QuadratureAxis]
    weights: np.ndarray
    log_mass: float

    @cached_property
    def points(self) -> np.ndarray:
        return _rows([axis.nodes for axis in self.axes])

    @property
    def rim(self) -> np.ndarray:
        """Which points are the outermost at which the density is not negligible."""
        alive = self.weights > self.weights.max() * math.exp(-_DEPTH + 2)
        return (~alive & _beside(alive)).ravel()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent points, from the density between the nodes as well as at them."""
        factor = 8 if len(self.axes) == 1 else 2
        fine = _interpolated(self.weights, factor, for_cells=True)
        below = np.cumsum(fine)
        cells = np.unravel_index(np.searchsorted(below, below[-1] * rng.random(count)), fine.shape)
        places = (np.array(cells) + rng.random((len(cells), count)) - 0.5) / factor
        return np.column_stack([axis.at(own) for axis, own in zip(self.axes, places, strict=True)])

    def cdf(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Close points along one axis, and the marginal probability below each."""
        marginal = np.moveaxis(self.weights, axis, 0).reshape(self.weights.shape[axis], -1).sum(1)
        below = np.cumsum(_interpolated(marginal, 64))
        return self.axes[axis].at((np.arange(len(below)) + 0.5) / 64), below / below[-1]


def integrate(log_density: LogDensity, landmarks: Sequence[np.ndarray]) -> QuadratureGrid | None:
    """`landmarks` are values, for each axis, that the scan includes. None if there is no mass."""

    def log_densities(axes: Sequence[np.ndarray]) -> np.ndarray:
        values = log_density(_rows(axes)).reshape([len(axis) for axis in axes])
        return np.where(values < np.inf, values, -np.inf)

    modes = _find_modes(log_densities, landmarks)
    if not modes:
        return None
    axes = [_axis(modes, index) for index in range(len(landmarks))]
    while math.prod(axis.last - axis.first + 1 for axis in axes) <= _MOST_NODES:
        logs = log_densities([axis.nodes for axis in axes])
        logs += np.log(_rows([axis.lengths for axis in axes])).sum(axis=1).reshape(logs.shape)
        alive = logs > logs.max() - _DEPTH
        if (_beside(logs > logs.max() - _DEPTH / 2) & np.isinf(logs)).any():
            raise Unresolved("does not die away before float64 gives out, so it may be improper")
        spans = _spans(alive)
        if (wider := list(map(_widened, axes, spans))) != axes:
            axes = wider
            continue
        weights = np.exp(logs - logs.max())
        rough = [_error(weights, index) > _TOLERANCE for index in range(len(axes))]
        if not any(rough):
            return QuadratureGrid(
                axes, weights / weights.sum(), logs.max() + math.log(weights.sum())
            )
        axes = [_trimmed(axis, span) for axis, span in zip(axes, spans, strict=True)]
        axes = [axis.halved() if own else axis for axis, own in zip(axes, rough, strict=True)]
    raise Unresolved("is too rough for quadrature")


class _Maximum(NamedTuple):
    log_density: float
    centre: np.ndarray
    width: np.ndarray  # about two standard deviations


def _find_modes(log_densities: Callable, landmarks: Sequence[np.ndarray]) -> list[_Maximum]:
    """The modes that may hold mass, in descending order of it."""
    single = len(landmarks) == 1
    offsets = 8 * np.sinh(np.linspace(-2.8, 2.8, 201 if single else 31))
    axes = [np.union1d(offsets, own) for own in landmarks]
    modes = _local_maxima(log_densities, axes, [])
    # The scan is finest near zero. A mode far from zero gets a second scan, centred on it.
    if modes and np.abs(modes[0].centre).max() > 6:
        axes = [centre + offsets for centre in modes[0].centre]
        modes = _local_maxima(log_densities, axes, modes)
    masses = np.array([mode.log_density + np.log(mode.width).sum() for mode in modes])
    return [modes[at] for at in np.argsort(-masses) if masses[at] > masses.max() - _DEPTH / 1.5]


def _local_maxima(
    log_densities: Callable, axes: list[np.ndarray], known: list[_Maximum]
) -> list[_Maximum]:
    scan, modes = log_densities(axes), list(known)
    maxima = np.argwhere(np.isfinite(scan) & (scan >= _beside(scan)))
    for index in maxima[np.argsort(-scan[tuple(maxima.T)])[:_MOST_MODES]]:
        # The box is centred on the local maximum, which may be a landmark on a very narrow mode.
        pairs = zip(axes, index, strict=True)
        around = [
            x[at] + np.diff(x)[max(at - 1, 0) : at + 1].max() * np.array([-1, 1]) for x, at in pairs
        ]
        # The true maximum exceeds a node's value by no more than that exceeds its neighbours'.
        lowest = scan[tuple(slice(max(at - 1, 0), at + 2) for at in index)].min()
        if modes and 2 * scan[tuple(index)] - lowest < max(p.log_density for p in modes) - _DEPTH:
            continue
        if mode := _zoom(log_densities, np.array(around), modes):
            modes.append(mode)
    return sorted(modes, key=lambda mode: -mode.log_density)


def _zoom(log_densities: Callable, box: np.ndarray, known: list[_Maximum]) -> _Maximum | None:
    """Fit a box to the region within 2 of the highest log density. None if the mode is not new."""
    for attempt in range(60):
        # A diagonal ridge passes between the nodes of a coarse grid, so the box would not converge.
        count = 63 if len(box) == 1 else 11 + 10 * min(attempt // 4, 7)
        axes = np.linspace(box[:, 0], box[:, 1], count, axis=1)
        values = log_densities(list(axes))
        top = axes[range(len(box)), np.unravel_index(values.argmax(), values.shape)]
        if any((np.abs(top - mode.centre) < mode.width).all() for mode in known):
            return None
        low, high = np.array([span[:2] for span in _spans(values >= values.max() - 2)]).T
        cell = axes[:, 1] - axes[:, 0]
        if (low > 0).all() and (high < count - 1).all() and (high - low >= 2).all():
            return _Maximum(values.max(), top, (high - low + 1) * cell / 2)
        ends = np.column_stack([low - 1, high + 1])
        if (ends < 0).any() or (ends >= count).any():  # all axes grow, to follow a ridge
            ends = np.column_stack([low - count, high + count])
        box = box[:, :1] + cell[:, None] * ends
    # Rounding makes false maxima far out in the tails, which are too low to hold any mass.
    if known and values.max() < max(mode.log_density for mode in known) - _DEPTH:
        return None
    raise Unresolved("has no peak that float64 can resolve, so it may be improper")


def _axis(modes: list[_Maximum], index: int) -> QuadratureAxis:
    """With a step that resolves every mode, over a range that covers them all."""
    centre, width = modes[0].centre[index], 1.5 * modes[0].width[index]
    gaps = np.array([(mode.centre[index] - centre) / width for mode in modes])
    widths = np.array([mode.width[index] / width for mode in modes])
    step = float(np.min(widths / np.hypot(1, gaps))) / (10 if len(modes[0].centre) == 1 else 5)
    low, high = np.arcsinh([np.min(gaps - 12 * widths), np.max(gaps + 12 * widths)])
    return QuadratureAxis(centre, width, step, math.floor(low / step), math.ceil(high / step))


def _spans(chosen: np.ndarray) -> list[tuple[int, int, int]]:
    """For each axis, the first and last index of any chosen entry, and the axis's length."""
    found = np.nonzero(chosen)
    return [(own.min(), own.max(), length) for own, length in zip(found, chosen.shape, strict=True)]


def _widened(axis: QuadratureAxis, span: tuple[int, int, int]) -> QuadratureAxis:
    low, high, length = span
    if max(-axis.first, axis.last) * axis.step > _REACH:
        raise Unresolved("does not die away, so it may be improper")
    more = math.ceil(max(1 / axis.step, length / 4))
    first, last = axis.first - more * (low == 0), axis.last + more * (high == length - 1)
    return axis._replace(first=int(first), last=int(last))


def _trimmed(axis: QuadratureAxis, span: tuple[int, int, int]) -> QuadratureAxis:
    return axis._replace(first=axis.first + int(span[0]) - 1, last=axis.first + int(span[1]) + 1)


def _error(weights: np.ndarray, axis: int) -> float:
    """The largest error of the rule at twice the step, over Fourier terms along the other axis."""
    along = np.moveaxis(weights, axis, 0)
    return np.abs(along[::2].sum(axis=0) - along[1::2].sum(axis=0)).sum() / weights.sum()


def _interpolated(weights: np.ndarray, factor: int, for_cells: bool = False) -> np.ndarray:
    """Band-limited interpolation, which is as accurate as the rule itself.

    Drawing evenly within cells blurs the density by a box. `for_cells` sharpens it by as much.
    """
    fine, ceiling = weights, 2 * np.maximum(weights, _beside(weights))
    for axis, length in enumerate(weights.shape):
        spectrum = np.moveaxis(np.fft.rfft(fine, axis=axis), axis, -1)
        if for_cells:
            spectrum = spectrum / np.sinc(np.arange(spectrum.shape[-1]) / (factor * length))
        fine = np.moveaxis(factor * np.fft.irfft(spectrum, factor * length), -1, axis)
        ceiling = np.repeat(ceiling, factor, axis)
    return np.clip(fine, 0, ceiling)  # ringing must put no mass in the far tails


def _beside(values: np.ndarray) -> np.ndarray:
    """The greatest of each entry and its neighbours."""
    for axis in range(values.ndim):
        at = np.arange(values.shape[axis])
        sides = (values.take(at + shift, axis, mode="clip") for shift in (-1, 1))
        values = np.maximum(values, np.maximum(*sides))
    return values


def _rows(axes: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
