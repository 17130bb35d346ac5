"""Whether two runs of a program give some rows the same distribution."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import numpy as np

from bayeslearn.program.graph import evaluate
from bayeslearn.program.simulation import Simulation

type Latents = Mapping[str, np.ndarray]
type Key = tuple[str, str]  # a site and one of its parameters, or "" for a deterministic site

_MOST_LEVELS = 8


class Values(NamedTuple):
    """A run's parameters and deterministic sites on so many `rows`, at each of a few draws."""

    arrays: Mapping[Key, np.ndarray]
    rows: int


def trial_draws(latents: Latents) -> list[Latents]:
    """One draw, and a copy for each discrete value, since those can switch terms off."""
    first = {name: values[0] for name, values in latents.items()}
    ranges = {n: (x.min(), x.max()) for n, x in latents.items() if x.dtype.kind in "iub"}
    if not ranges:
        return [first]
    least, most = np.min([*ranges.values()]), np.max([*ranges.values()])
    levels = np.unique(np.linspace(least, most, _MOST_LEVELS).round())
    return [first] + [
        first | {n: np.full_like(first[n], np.clip(level, *ends)) for n, ends in ranges.items()}
        for level in levels
    ]


def values_of(
    run: Simulation, rows: int, draws: list[Latents], whole: Collection[str] = ()
) -> Values:
    """Each site that the run would draw is given one value for all rows, unless it is `whole`."""
    nodes = run.parameters | {(name, ""): node for name, node in run.deterministic.items()}
    words, *inputs = run.inputs

    def at(latents: Latents) -> list[np.ndarray]:
        given = dict(zip(inputs, jax.tree.leaves(dict(latents)), strict=False))
        for name, node in run.drawn.items():
            value = latents.get(name, np.zeros(1))
            fits = name in whole and value.shape == node.shape
            given[node] = np.broadcast_to(value if fits else value.flat[0], node.shape)
        given = {node: np.asarray(value, node.dtype) for node, value in given.items()}
        return evaluate(list(nodes.values()), given | {words: np.zeros(2, np.uint32)})

    found = zip(*map(at, draws), strict=True)
    return Values({key: np.array(x, float) for key, x in zip(nodes, found, strict=True)}, rows)


class Judge(NamedTuple):
    """Compares runs. The run on the fitted rows sets the row axes and the tolerance."""

    fitted: Values
    other: Values  # on another number of rows, if the program allows that

    def differences(
        self, first: Values, ours: np.ndarray, second: Values, theirs: np.ndarray
    ) -> set[Key]:
        """What differs between some rows of one run and as many rows of another."""
        keys = first.arrays.keys() & second.arrays.keys() & self.fitted.arrays.keys()
        return {
            key
            for key in keys
            if not self._same(key, self._part(key, first, ours), self._part(key, second, theirs))
        }

    def _part(self, key: Key, run: Values, rows: np.ndarray) -> np.ndarray | None:
        values, shape = run.arrays[key], self.fitted.arrays[key].shape
        other = self.other.arrays.get(key, values).shape
        flat = values.reshape(len(values), -1)
        if (flat == flat[:, :1]).all():  # one value for all rows, however it is broadcast
            return flat[:, :1]
        if not len(shape) == len(other) == values.ndim:
            return None
        axes = [axis for axis in range(1, len(shape)) if shape[axis] != other[axis]]
        if self.other.rows == self.fitted.rows:
            axes = [axis for axis in range(1, len(shape)) if shape[axis] == run.rows][:1]
        for axis in axes:
            each, rest = divmod(values.shape[axis], run.rows)
            if rest:
                return None
            values = values.take(spread_over(rows, each), axis)
        return values

    def _same(self, key: Key, first: np.ndarray | None, second: np.ndarray | None) -> bool:
        if first is None or second is None:
            return False
        first, second = (x.reshape(len(x), -1) for x in (first, second))
        if first.shape != second.shape and 1 not in (first.shape[1], second.shape[1]):
            return False
        fitted = self.fitted.arrays[key]
        finite = fitted[np.isfinite(fitted)]
        spread = np.ptp(finite) if finite.size else 0
        return np.allclose(first, second, rtol=1e-10, atol=1e-7 * spread, equal_nan=True)


def spread_over(rows: np.ndarray, each: int) -> np.ndarray:
    """The places of these rows along an axis on which each has so many entries."""
    return (rows[:, None] * each + np.arange(each)).ravel()
