"""The one chain runner: a compiled block of transitions, driven from Python.

Chains go in lanes. On a CPU each lane has a thread, and holds one chain unless they are many. On a
GPU or a mesh a lane is as many chains as fit, under `vmap`, so that a likelihood is one matrix
product. A block ends when it has spent a budget of work, sized to a tenth of a second, so that
progress shows and Ctrl-C is heard. The random numbers are drawn beforehand, so where blocks end has
no effect on the draws.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.program.function import Data, Function
from bayeslearn.runtime.compilation import compiled
from bayeslearn.runtime.devices import batch_size, in_lockstep
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.sharding import Team, side_by_side
from bayeslearn.runtime.threads import CORES, Workers

_BLOCK_SECONDS = 0.1
_VALUES_PER_BUFFER = 2**16
# The work in a block where several processes must agree on its end, and so cannot use a clock.
_UNTIMED_WORK = 2e9
_LONG_ARRAYS = 1e6  # the work in one density from which XLA's own threads are of use
_WORTH_A_THREAD = 2e5  # work over a run of transitions


class Kernel(Protocol):
    """A Markov transition. It is hashable, and equal kernels share one compilation."""

    def noise(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The random numbers of `count` transitions, a row for each."""

    def step(
        self, data: Data, tuning: Any, state: Any, noise: jax.Array, gain: jax.Array
    ) -> tuple[Any, jax.Array, jax.Array]:
        """The next state, a row that records it, and the number of density evaluations.

        `gain` is the learning rate of anything that the kernel tunes itself. It is 0 once frozen.
        """

    @property
    def record_size(self) -> int: ...

    @property
    def noise_size(self) -> int: ...

    def __hash__(self) -> int: ...


class Runner:
    """Advances chains. A state is a pytree of NumPy arrays whose first axis is the chain."""

    def __init__(
        self,
        kernel: Kernel,
        density: Function,
        rngs: Sequence[np.random.Generator],
        workers: Workers,
        progress: Progress,
        work: int | None = None,
        per_lane: int = 1,
    ) -> None:
        """Take the `work` of one unit of the kernel's cost, which is by default the density's.

        A CPU's lanes hold up to `per_lane` chains, which pays if their transitions cost the same.
        """
        self.kernel, self.progress = kernel, progress
        self._density, self._rngs, self._workers = density, rngs, workers
        device, chains = density.device, len(rngs)
        self._lockstep, self._timed = in_lockstep(device), not isinstance(device, Team)
        room = batch_size(device, density.width, chains) if self._lockstep else per_lane
        size = max(n for n in range(1, min(room, chains) + 1) if chains % n == 0)
        self._batched = self._lockstep or size > 1
        self._lanes: list[Any] = [
            slice(first, first + size) if self._batched else first
            for first in range(0, chains, size)
        ]
        # XLA's own threads pay only where the chains leave cores idle and the arrays are long.
        serial = density.work < _LONG_ARRAYS or 2 * len(self._lanes) > CORES
        self._block = compiled(_block, device, kernel, self._batched, serial=serial)
        self.work = work or density.work
        width = size * max(kernel.record_size, kernel.noise_size)
        self._rows = int(np.clip(_VALUES_PER_BUFFER // width, 16, 1024))
        self._budget = max(int((2e7 if self._timed else _UNTIMED_WORK) // (size * self.work)), 1)

    def advance(self, state: Any, tuning: Any, gains: np.ndarray) -> tuple[Any, np.ndarray]:
        """One transition for each gain. Gives the last state and records (chain, draw, field)."""
        records = np.empty((len(self._rngs), len(gains), self.kernel.record_size))

        def drive(lane: Any) -> Any:
            own = jax.tree.map(lambda field: field[lane], state)
            for first in range(0, len(gains), self._rows):
                span = slice(first, first + self._rows)
                own = self._fill(own, tuning, gains[span], self._rngs[lane], records[lane, span])
            return own

        lane_work = self.work * len(gains) * len(self._rngs) / len(self._lanes)
        threaded = lane_work > _WORTH_A_THREAD and not self._lockstep
        ends = (self._workers.each if threaded else map)(drive, self._lanes)
        join = np.concatenate if self._batched else np.stack
        return jax.tree.map(lambda *fields: join(fields), *ends), records

    def prepare(self, state: Any, tuning: Any) -> Future | None:
        """Start compiling for arguments like these, without drawing anything."""
        lane = self._lanes[0]
        own = jax.tree.map(lambda field: field[lane], state)
        idle = self._noise(self._rngs[lane], 0), np.zeros(self._rows), np.zeros(3, int)
        return self._block.prepare(self._workers, self._density.data, tuning, own, *idle)

    def _fill(self, state: Any, tuning: Any, gains: np.ndarray, rngs: Any, out: np.ndarray) -> Any:
        noise, padded = self._noise(rngs, len(gains)), np.resize(gains, self._rows)
        done = 0
        while done < len(gains):
            self._workers.checkpoint()
            began = time.perf_counter()
            limits = np.array([done, len(gains), self._budget])
            state, records, (reached, spent) = self._block(
                self._density.data, tuning, state, noise, padded, limits
            )
            if self._timed:
                self._budget = int(spent * _BLOCK_SECONDS / (time.perf_counter() - began)) + 1
            out[..., done:reached, :] = np.moveaxis(records[done:reached], 0, -2)
            self.progress.advance(int(reached - done) * (len(rngs) if self._batched else 1))
            done = reached
        return state

    def _noise(self, rngs: Any, count: int) -> np.ndarray:
        if isinstance(rngs, Sequence):
            return np.stack([self._noise(rng, count) for rng in rngs], axis=1)
        noise = self.kernel.noise(rngs, count)
        return np.concatenate([noise, np.zeros((self._rows - count, noise.shape[1]))])


def _block(
    kernel: Kernel,
    batched: bool,
    data: Data,
    tuning: Any,
    state: Any,
    noise: jax.Array,
    gains: jax.Array,
    limits: jax.Array,
) -> tuple[Any, jax.Array, jax.Array]:
    first, last, budget = limits

    def step(common: tuple, state: Any, noise: jax.Array) -> tuple:
        data, tuning, gain = common
        return kernel.step(data, tuning, state, noise, gain)

    advance = partial(side_by_side, step) if batched else step

    def transition(carry: tuple) -> tuple:
        row, spent, state, records = carry
        own, gain = (jax.lax.dynamic_index_in_dim(x, row, keepdims=False) for x in (noise, gains))
        state, record, cost = advance((data, tuning, gain), state, own)
        records = jax.lax.dynamic_update_index_in_dim(records, record, row, 0)
        return row + 1, spent + jnp.max(cost), state, records

    blank = jnp.zeros((*noise.shape[:-1], kernel.record_size))
    row, spent, state, records = jax.lax.while_loop(
        lambda carry: (carry[0] < last) & (carry[1] < budget), transition, (first, 0, state, blank)
    )
    return state, records, jnp.stack([row, spent])
