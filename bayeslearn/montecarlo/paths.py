"""A finite chain's paths, in one compiled loop that NumPy feeds with uniforms."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bayeslearn.runtime.compilation import compiled
from bayeslearn.runtime.devices import choose_device, computing_on

_BLOCK = 2**15  # steps in each call of the compiled loop


class Simulator:
    """Inverse-transform tables for the rows of a CSR matrix, with no stored zeros."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        starts, lengths = matrix.indptr[:-1], np.diff(matrix.indptr)
        # Each row's 1 is taken off again, so that one running sum keeps its digits in every row.
        steps = matrix.data.copy()
        steps[starts[1:]] -= 1
        totals = np.cumsum(steps)
        edges = totals - np.repeat(totals[starts] - matrix.data[starts], lengths)
        lasts = starts + lengths - 1
        edges[lasts] = 2.0
        # A step goes from entry to entry: each holds its target's row, which saves a look-up.
        targets = matrix.indices
        self._starts, self._lasts, self._targets = starts, lasts, targets.astype(np.int64)
        tables = (edges, starts[targets].astype(np.int64), lasts[targets].astype(np.int64))
        device = choose_device("cpu")  # a path is sequential, so a GPU would only slow it
        with computing_on(device):
            self._tables = jax.device_put([_padded(table) for table in tables], device)
        self._stride = 2 ** int(lengths.max() - 1).bit_length() // 2
        self._advance = compiled(_advance, device, serial=True)

    def blocks(self, state: int, steps: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The `steps` states that follow `state`."""
        for first in range(0, steps, _BLOCK):
            uniforms, count = np.empty(_BLOCK), min(_BLOCK, steps - first)
            rng.random(out=uniforms[:count])
            row = np.array([self._starts[state], self._lasts[state], count, self._stride], np.int64)
            states = self._targets[self._advance(self._tables, row, uniforms)[:count]]
            state = states[-1]
            yield states


def _padded(table: np.ndarray) -> np.ndarray:
    """To a power of two, so that chains of like size share one compilation."""
    return np.pad(table, (0, max(2 ** len(table).bit_length(), 256) - len(table)))


def _advance(tables: list[jax.Array], row: jax.Array, uniforms: jax.Array) -> jax.Array:
    edges, starts, lasts = tables

    def step(index: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        entry, last, entries = carry
        uniform = uniforms[index]

        def halve(search: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            entry, stride = search
            probe = jnp.minimum(entry + stride - 1, last)
            return jnp.where(edges[probe] <= uniform, probe + 1, entry), stride >> 1

        # Unrolled, the binary search is too long for XLA to compile the loop into one kernel.
        entry, _ = jax.lax.while_loop(lambda search: search[1] > 0, halve, (entry, row[3]))
        return starts[entry], lasts[entry], entries.at[index].set(entry)

    return jax.lax.fori_loop(0, row[2], step, (row[0], row[1], jnp.zeros(_BLOCK, jnp.int64)))[2]
