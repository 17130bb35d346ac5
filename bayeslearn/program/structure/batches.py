"""Compile a function of a `pytree`, and evaluate it at many rows."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayeslearn.runtime.compilation import compiled
from bayeslearn.runtime.devices import Device, computing_on
from bayeslearn.runtime.threads import Workers

_WORK_PER_BATCH = 2**21
_WORTH_THREADS = 2e7


class Batched:
    """`function(owner, *row)` at each row of the inputs, in batches of one size."""

    def __init__(self, function: Callable[..., Any], owner: Any, work: int, device: Device) -> None:
        leaves, structure = jax.tree.flatten(owner)
        with computing_on(device):
            self._leaves = jax.device_put(leaves, device)
        self._run = compiled(_each, device, function, structure, serial=True)
        self._size, self._work = int(np.clip(_WORK_PER_BATCH // max(work, 1), 1, 512)), work

    def __call__(self, *inputs: np.ndarray) -> Any:
        count = len(inputs[0])

        def batch(first: int) -> Any:
            rows = np.minimum(np.arange(first, first + self._size), count - 1)
            return self._run(self._leaves, *(each[rows] for each in inputs))

        firsts = range(0, count, self._size)
        parts = [batch(0)]  # which compiles, if anything does
        if self._work * count > _WORTH_THREADS:
            with Workers() as workers:
                parts += workers.each(batch, firsts[1:])
        else:
            parts += map(batch, firsts[1:])
        return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)


def _each(function: Callable[..., Any], structure: Any, leaves: list, *inputs: jax.Array) -> Any:
    owner = jax.tree.unflatten(structure, leaves)
    return jax.vmap(lambda *row: function(owner, *row))(*inputs)
