"""A user's own conditional, and the test that any conditional is the program's."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp

from bayeslearn.program.function import Code, Data
from bayeslearn.program.proposals import conditional_draw
from bayeslearn.program.structure.factor_graph import STATIC, FactorGraph, Free, pytree
from bayeslearn.program.target import Target
from bayeslearn.program.tracing import FrozenLayout, flatten, unflatten


@pytree
class UserConditional:
    """A conditional that the user gave. Its density is over the site's constrained values."""

    data: Data
    code: Code = field(metadata=STATIC)
    layout: FrozenLayout = field(metadata=STATIC)

    def draw(self, free: Free, key: jax.Array) -> tuple[Free, jax.Array]:
        words, layout = jax.random.bits(key, (2,), jnp.uint32), dict(self.layout)
        position, log_density = self.code(self.data, words, flatten(free, layout))
        return unflatten(position, layout), log_density


def own_conditional(graph: FactorGraph, name: str, given: Callable[[Any], Any]) -> UserConditional:
    function = conditional_draw(graph.target, name, given)
    return UserConditional(function.arrays, function.code, tuple(graph.target.trace.layout.items()))


@pytree
class Mismatch:
    """Tests conditionals: under the right one, joint over conditional is equal at every draw."""

    conditionals: list[Any]
    data: Data
    code: Code = field(metadata=STATIC)
    layout: FrozenLayout = field(metadata=STATIC)

    @staticmethod
    def of(target: Target, conditionals: list[Any]) -> "Mismatch":
        layout = tuple(target.trace.layout.items())
        return Mismatch(conditionals, target.density.arrays, target.density.code, layout)

    def __call__(self, position: jax.Array, key: jax.Array) -> jax.Array:
        """For each conditional, how far that ratio's log varies, beside what rounding allows."""
        layout = dict(self.layout)
        free = unflatten(position, layout)

        def log_ratio(conditional: Any, key: jax.Array) -> jax.Array:
            drawn, log_density = conditional.draw(free, key)
            prior, likelihood, jacobian = self.code(self.data, flatten(free | drawn, layout))
            jacobian = 0 if isinstance(conditional, UserConditional) else jacobian
            return prior + likelihood + jacobian - log_density

        def gap(conditional: Any) -> jax.Array:
            logs = jax.vmap(lambda own: log_ratio(conditional, own))(jax.random.split(key, 4))
            return jnp.ptp(logs) / (10 + 1e-4 * jnp.abs(logs[0]))

        return jnp.stack([gap(each) for each in self.conditionals])
