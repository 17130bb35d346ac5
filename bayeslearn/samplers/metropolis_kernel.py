"""One Metropolis-Hastings transition (Hastings 1970), and the three ways to propose it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.program.function import Code, Data
from bayeslearn.program.target import Terms
from bayeslearn.samplers.student import Proposal


class MetropolisState(NamedTuple):
    """A candidate is accepted by how its `score` compares with this one."""

    position: Any
    log_density: Any
    score: Any
    log_scale: Any


@dataclass(frozen=True)
class Walk:
    """A normal step. Its tuning is a square root of the step's covariance."""

    width: int

    def noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, self.width))

    def propose(self, factor: Any, state: MetropolisState, noise: jax.Array) -> tuple[Any, Any]:
        return state.position + jnp.exp(state.log_scale) * (factor @ noise), 0.0

    def score(self, terms: Terms, noise: jax.Array) -> Any:
        return sum(terms)


@dataclass(frozen=True)
class Jump:
    """The independence sampler. Its noise is the candidate and its log density."""

    width: int
    proposal: Proposal = field(compare=False)

    def noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        candidates = self.proposal.draw(count, rng)
        return np.column_stack([candidates, self.proposal.log_density(candidates)])

    def propose(self, tuning: None, state: MetropolisState, noise: jax.Array) -> tuple[Any, Any]:
        return noise[:-1], 0.0

    def score(self, terms: Terms, noise: jax.Array) -> Any:
        return sum(terms) - noise[-1]


@dataclass(frozen=True)
class ConditionalMove:
    """A user's proposal given the present values. Its tuning is the data of its `code`."""

    code: Code
    width: int = 2

    def noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(2**32, size=(count, 2)).astype(float)

    def propose(self, data: Data, state: MetropolisState, noise: jax.Array) -> tuple[Any, Any]:
        return self.code(data, noise.astype(jnp.uint32), state.position)

    def score(self, terms: Terms, noise: jax.Array) -> Any:
        # The proposal's density is over the sites' own values, so the posterior's must be too.
        return terms.log_prior + terms.log_likelihood


type Move = Walk | Jump | ConditionalMove


@dataclass(frozen=True)
class MetropolisKernel:
    """`thin` steps. A record is the position, its log density and the mean acceptance rate."""

    code: Code
    size: int
    move: Move
    thin: int

    @property
    def record_size(self) -> int:
        return self.size + 2

    @property
    def noise_size(self) -> int:
        return self.thin * (self.move.width + 1)

    def noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        steps = count * self.thin
        return np.column_stack([self.move.noise(rng, steps), rng.exponential(size=steps)]).reshape(
            count, -1
        )

    def step(
        self, data: Data, tuning: Any, state: MetropolisState, noise: jax.Array, gain: jax.Array
    ) -> tuple[MetropolisState, jax.Array, jax.Array]:
        def attempt(state: MetropolisState, noise: jax.Array) -> tuple[MetropolisState, jax.Array]:
            candidate, correction = self.move.propose(tuning, state, noise[:-1])
            terms = self.code(data, candidate)
            score = self.move.score(terms, noise[:-1])
            possible = jnp.isfinite(score + sum(terms))
            accept = possible & (score - state.score + correction > -noise[-1])
            moved = MetropolisState(candidate, sum(terms), score, state.log_scale)
            return jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, state), accept

        state, accepted = jax.lax.scan(attempt, state, noise.reshape(self.thin, -1))
        rate = jnp.mean(accepted.astype(float))
        # The best rate falls from 0.44 in one dimension to 0.234 (Gelman, Roberts and Gilks 1996).
        state = state._replace(log_scale=state.log_scale + gain * (rate - 0.234 - 0.2 / self.size))
        record = jnp.concatenate([state.position, jnp.stack([state.log_density, rate])])
        return state, record, jnp.asarray(self.thin)
