"""The normal distribution whose log density is minus half a sum of squared affine residuals.

It is solved by orthogonal steps alone, so no condition number is squared. Coefficients that share
no residual, as the effects of groups do, are projected out first, each in time linear in its rows.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

_MOST_UNROLLED = 4  # up to here a call to LAPACK costs more than the arithmetic


class GroupedRows(Protocol):
    def total(self, entries: jax.Array) -> jax.Array: ...

    def spread(self, elements: jax.Array) -> jax.Array: ...


class ResidualRows(NamedTuple):
    """Residuals: `dense @ shared + offset + own * (the effect of the row's group)`."""

    dense: jax.Array  # (rows, shared)
    offset: jax.Array
    own: jax.Array
    groups: GroupedRows | None


class Eliminated(NamedTuple):
    """The coefficients are the groups' effects and then the shared ones."""

    precisions: Any  # (groups,), given the shared coefficients
    regressions: Any  # (groups, shared + 1), of each group on the shared columns and the offset
    triangle: Any  # (shared, shared + 1), the factor of what is left of those

    @property
    def size(self) -> int:
        return len(self.precisions) + len(self.triangle)

    @property
    def log_at_mode(self) -> jax.Array:
        """The normalised log density at the mean."""
        halves = jnp.sum(jnp.log(self.precisions)) - self.size * math.log(2 * math.pi)
        return halves / 2 + jnp.sum(jnp.log(jnp.abs(jnp.diagonal(self.triangle))))

    def at(self, noise: jax.Array) -> jax.Array:
        """The affine map from standard normal noise to a draw."""
        own, rest = jnp.split(noise, [len(self.precisions)])
        shared = _back_substitute(self.triangle[:, :-1], rest - self.triangle[:, -1])
        fitted = jnp.sum(self.regressions * jnp.append(shared, 1.0), axis=1)
        return jnp.concatenate([own / jnp.sqrt(self.precisions) - fitted, shared])


def eliminate(pieces: Sequence[ResidualRows]) -> Eliminated:
    columns = [jnp.column_stack([piece.dense, piece.offset]) for piece in pieces]
    grouped = [(p.groups, p.own, x) for p, x in zip(pieces, columns, strict=True) if p.groups]
    precisions: Any = jnp.zeros(0)
    regressions: Any = jnp.zeros((0, columns[0].shape[1]))
    if grouped:
        precisions = sum(groups.total(own**2) for groups, own, _ in grouped)
        products = sum(groups.total(own[:, None] * x) for groups, own, x in grouped)
        regressions = products / precisions[:, None]
        columns = [
            x - piece.own[:, None] * piece.groups.spread(regressions) if piece.groups else x
            for piece, x in zip(pieces, columns, strict=True)
        ]
    return Eliminated(precisions, regressions, _triangle(jnp.concatenate(columns)))


def _triangle(columns: jax.Array) -> jax.Array:
    """All but the last row of R. Modified Gram-Schmidt is as stable for that (Björck 1967)."""
    rows, width = columns.shape
    if width - 1 > _MOST_UNROLLED:
        return jnp.linalg.qr(jnp.pad(columns, ((0, max(width - rows, 0)), (0, 0))), mode="r")[:-1]
    rest, found = columns.T, [jnp.zeros((0, width))]
    for done in range(width - 1):
        products = jnp.sum(rest * rest[0], axis=1)
        found.append(jnp.pad(products / jnp.sqrt(products[0]), (done, 0))[None])
        rest = rest[1:] - (products[1:] / products[0])[:, None] * rest[0]
    return jnp.concatenate(found)


def _back_substitute(triangle: jax.Array, target: jax.Array) -> jax.Array:
    if len(target) > _MOST_UNROLLED:
        return solve_triangular(triangle, target)
    solved = jnp.zeros(0)
    for row in reversed(range(len(target))):
        rest = jnp.sum(triangle[row, row + 1 :] * solved)
        solved = jnp.append((target[row] - rest) / triangle[row, row], solved)
    return solved
