"""The kept draws of a sampler that needs no gradient, and the state from which to draw more."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.program.target import Target
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers.runner import Kernel, Runner


class KernelRecords(NamedTuple):
    positions: np.ndarray
    lp: np.ndarray


@dataclass(frozen=True, eq=False)
class KernelRun:
    """A sampler at the end of its last transitions.

    Attributes:
        thin: Steps or sweeps in each transition.
        rows: Their records: a position, its log density, and any acceptance rate.
    """

    target: Target
    kernel: Kernel
    state: Any
    tuning: Any
    thin: int
    rows: Any = None

    def onward(self, draws: int, rng: np.random.Generator, workers: Workers) -> "KernelRun":
        """The next `draws` of each chain."""
        rngs = rng.spawn(len(self.rows))
        runner = Runner(self.kernel, self.target.density, rngs, workers, Progress(shown=False))
        return self.advanced(runner, np.zeros(draws))

    def advanced(self, runner: Runner, gains: np.ndarray) -> "KernelRun":
        state, rows = runner.advance(self.state, self.tuning, gains)
        return replace(self, state=state, rows=rows)

    @property
    def records(self) -> KernelRecords:
        return KernelRecords(self.rows[..., : self.target.size], self.rows[..., self.target.size])

    @property
    def stats(self) -> dict[str, np.ndarray]:
        scalars = np.moveaxis(self.rows[..., self.target.size :], -1, 0)
        named = dict(zip(("lp", "acceptance_rate"), scalars, strict=False))
        return named | {"n_steps": np.full(self.rows.shape[:2], self.thin)}
