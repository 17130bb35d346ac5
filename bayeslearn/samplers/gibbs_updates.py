"""The updates of a Gibbs sweep. Each leaves the posterior invariant, and is reversible.

An update has `units`, which a scan may put in any order: one, or one for each element of a site
whose elements depend on each other. `apply` changes one unit.
"""

from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayeslearn.program.structure.discrete import defined
from bayeslearn.program.structure.factor_graph import STATIC, Free, Total, pytree
from bayeslearn.program.structure.gaussian import GaussianBlock

_WIDTH_IN_JUMPS = 12.0  # wide enough for nearly independent draws, at about four evaluations
_LEAST_WHOLE_WIDTH = 4.0
_MOST_SHRINKS = 200


class GibbsState(NamedTuple):
    free: Free
    widths: Free  # of the slice sampler's first interval, for the sites that it updates


@pytree
class Draw:
    """A draw from a conditional that is known in closed form."""

    conditional: Any
    units = 1

    def apply(self, state: GibbsState, unit: Any, key: jax.Array, gain: jax.Array) -> GibbsState:
        return state._replace(free=state.free | self.conditional.draw(state.free, key)[0])


@pytree
class WithoutBlock:
    """A log density with a Gaussian block integrated out. The block must then be drawn afresh."""

    total: Total
    block: GaussianBlock

    def __call__(self, free: Free) -> jax.Array:
        return self.total.integrated(free, [self.block.centre(free)])[1]


@pytree
class Enumerate:
    """One element at a time, from the density at each of its levels."""

    density: Any
    levels: Any
    name: str = field(metadata=STATIC)
    units: int = field(metadata=STATIC)

    def apply(self, state: GibbsState, unit: Any, key: jax.Array, gain: jax.Array) -> GibbsState:
        def at(level: jax.Array) -> Free:
            return state.free | {self.name: _with(state.free[self.name], unit, level)}

        table = defined(jax.vmap(lambda level: self.density(at(level)))(self.levels))
        return state._replace(free=at(self.levels[jax.random.categorical(key, table)]))


@pytree
class Slice:
    """Slice sampling by shrinkage (Neal 2003), from an interval whose width warm-up learns.

    With one unit, `density` has a term for each element, and all move at once. An integer site,
    marked `whole`, is sampled as the floor of a real variable.
    """

    density: Any
    name: str = field(metadata=STATIC)
    units: int = field(metadata=STATIC)
    whole: bool = field(metadata=STATIC)

    def apply(self, state: GibbsState, unit: Any, key: jax.Array, gain: jax.Array) -> GibbsState:
        values, widths = state.free[self.name], state.widths[self.name]
        old, width = (x.reshape(self.units, -1)[unit] for x in (values, widths))

        def at(point: jax.Array) -> Free:
            point = jnp.floor(point) if self.whole else point
            return state.free | {self.name: _with(values, unit, point, self.units)}

        key, own = jax.random.split(key)
        start = old + jax.random.uniform(own, old.shape) if self.whole else old
        new = _shrink(lambda point: defined(self.density(at(point))), start, width, key)
        width += gain * (_WIDTH_IN_JUMPS * jnp.abs(new - start) - width)
        width = jnp.maximum(width, _LEAST_WHOLE_WIDTH) if self.whole else width
        return GibbsState(
            at(new), state.widths | {self.name: _with(widths, unit, width, self.units)}
        )


def _shrink(density: Any, start: jax.Array, width: jax.Array, key: jax.Array) -> jax.Array:
    key, first, second = jax.random.split(key, 3)
    level = density(start) - jax.random.exponential(first, start.shape)
    low = start - width * jax.random.uniform(second, start.shape)

    def attempt(carry: tuple) -> tuple:
        count, low, high, point, waiting = carry
        share = jax.random.uniform(jax.random.fold_in(key, count), start.shape)
        point = jnp.where(waiting, low + share * (high - low), point)
        waiting &= ~(density(point) > level)
        below = point < start
        return (
            count + 1,
            jnp.where(below, point, low),
            jnp.where(below, high, point),
            point,
            waiting,
        )

    *_, point, waiting = jax.lax.while_loop(
        lambda carry: carry[-1].any() & (carry[0] < _MOST_SHRINKS),
        attempt,
        (0, low, low + width, start, jnp.ones(start.shape, bool)),
    )
    return jnp.where(waiting, start, point)


def _with(values: jax.Array, unit: Any, new: jax.Array, units: int = -1) -> jax.Array:
    rows = values.reshape(units, 1 if units < 0 else -1)
    return rows.at[unit].set(new).reshape(values.shape)


@pytree
class ThenDraw:
    """An update that integrated a block out, and then that block's draw."""

    update: Enumerate | Slice
    block: Draw

    @property
    def units(self) -> int:
        return self.update.units

    def apply(self, state: GibbsState, unit: Any, key: jax.Array, gain: jax.Array) -> GibbsState:
        first, second = jax.random.split(key)
        return self.block.apply(self.update.apply(state, unit, first, gain), 0, second, gain)


type Update = Draw | Enumerate | Slice | ThenDraw
