"""NUTS from start to kept draws, and onward from there whenever more are needed."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayeslearn.program.target import Target
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers.metric import Metric, diagonal
from bayeslearn.samplers.nuts_kernel import NUTSKernel, Records, State, Tuning
from bayeslearn.samplers.options import NUTS
from bayeslearn.samplers.runner import Runner
from bayeslearn.samplers.warmup import warm_up

_RETRY_SHRINK = 0.5
_SCOUT_TREE_DEPTH = 4
_VALUES_PER_STRETCH = 2**22


class Start(NamedTuple):
    """A position for each chain, with its log density and gradient, and a first metric."""

    positions: np.ndarray
    log_density: np.ndarray
    gradients: np.ndarray
    metric: Metric

    @property
    def factor(self) -> np.ndarray:
        """The metric as a square root of the covariance."""
        return self.metric.colour(np.eye(self.positions.shape[1])).T


@dataclass(frozen=True, eq=False)
class Run:
    """Kept draws, and the frozen sampler at the end of them."""

    target: Target
    records: Records
    state: State
    tuning: Tuning
    thin: int
    max_tree_depth: int  # the user's limit, which the tuning may lie below
    notes: tuple[str, ...] = ()

    def onward(self, draws: int, rng: np.random.Generator, workers: Workers) -> "Run":
        """The next `draws` of each chain."""
        chains = len(self.state.position)
        with Progress(shown=False) as progress:
            runner = _runner(self.target, self.max_tree_depth, rng.spawn(chains), workers, progress)
            state, records = _draw(runner, self.state, self.tuning, draws, self.thin)
        return replace(self, records=records, state=state, notes=())

    def scout(
        self, start: Start, length: int, rng: np.random.Generator, workers: Workers
    ) -> Records:
        """Short chains from other points, each of which finds a step size of its own."""
        rngs, quiet = rng.spawn(len(start.positions)), Progress(shown=False)
        runner = _runner(self.target, self.max_tree_depth, rngs, workers, quiet)
        tuning = Tuning(start.metric, 0.7, min(_SCOUT_TREE_DEPTH, self.max_tree_depth))
        gains = 2.5 / np.sqrt(np.arange(length) + 2)
        return Records.read(runner.advance(_first_state(start), tuning, gains)[1])

    @property
    def stats(self) -> dict[str, np.ndarray]:
        """ArviZ's `sample_stats`."""
        floats = ("lp", "energy", "acceptance_rate", "step_size")
        return {
            **{name: getattr(self.records, name) for name in floats},
            "n_steps": self.records.n_steps.astype(int),
            "tree_depth": self.records.tree_depth.astype(int),
            "diverging": self.records.diverging.astype(bool),
            "reached_max_treedepth": self.records.tree_depth >= self.max_tree_depth,
        }


def sample(
    target: Target,
    start: Start,
    options: NUTS,
    draws: int,
    rng: np.random.Generator,
    workers: Workers,
    progress: Progress,
) -> Run:
    """Warm up and draw. If trajectories diverge, discard the draws and try a smaller step, once."""
    chains = len(start.positions)
    runner = _runner(target, options.max_tree_depth, rng.spawn(chains), workers, progress)
    warm = warm_up(runner, _first_state(start), start.metric, options)
    notes = []
    if warm.restarts:
        notes.append(f"Warm-up restarted a chain {warm.restarts} times, from a region of no mass.")
    progress.begin("sampling", chains * draws * (warm.thin - 1))
    state, records = _draw(runner, warm.state, warm.tuning, draws, warm.thin)
    if divergences := int(records.diverging.sum()):
        notes.append(
            f"A first run had {divergences} divergences, and was redone with a smaller step."
        )
        progress.begin("sampling again", chains * draws * warm.thin)
        state = state._replace(log_step=state.log_step + np.log(_RETRY_SHRINK))
        state, records = _draw(runner, state, warm.tuning, draws, warm.thin)
    return Run(target, records, state, warm.tuning, warm.thin, options.max_tree_depth, tuple(notes))


def precompile(target: Target, options: NUTS, chains: int, workers: Workers) -> Future | None:
    """Compile the sampler in a worker, so that this thread can look for a start meanwhile."""
    zeros, metric = np.zeros((chains, target.size)), diagonal(np.ones(target.size))
    rngs = [np.random.default_rng(0)] * chains
    runner = _runner(target, options.max_tree_depth, rngs, workers, Progress(shown=False))
    state = _first_state(Start(zeros, np.zeros(chains), zeros, metric))
    return runner.prepare(state, Tuning(metric, 0.8, options.max_tree_depth))


def _draw(
    runner: Runner, state: State, tuning: Tuning, draws: int, thin: int
) -> tuple[State, Records]:
    """Kept draws, in stretches, so that the transitions between them need little memory."""
    stretch = max(_VALUES_PER_STRETCH // (thin * state.position.size), 1)
    parts = []
    for first in range(0, draws, stretch):
        state, rows = runner.advance(state, tuning, np.zeros(thin * min(stretch, draws - first)))
        parts.append([field.copy() for field in Records.read(rows).thinned(thin)])
    return state, Records(*(np.concatenate(fields, axis=1) for fields in zip(*parts, strict=True)))


def _runner(
    target: Target,
    depth: int,
    rngs: list[np.random.Generator],
    workers: Workers,
    progress: Progress,
) -> Runner:
    kernel = NUTSKernel(target.density.code, target.size, depth)
    return Runner(kernel, target.density, rngs, workers, progress)


def _first_state(start: Start) -> State:
    chains, size = start.positions.shape
    gradients = start.metric.whiten_gradient(start.gradients)
    # The best step for a standard normal falls with the fourth root of the dimension.
    return State(start.positions, start.log_density, gradients, np.full(chains, -np.log(size) / 4))
