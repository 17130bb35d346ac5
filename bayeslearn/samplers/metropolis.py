"""Run Metropolis-Hastings: warm-up, kept draws, and further draws whenever more are needed."""

from typing import Any

import numpy as np

from bayeslearn.conjugate.factors import has_full_rank
from bayeslearn.program.target import Target
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers.metropolis_kernel import MetropolisKernel, MetropolisState, Move, Walk
from bayeslearn.samplers.options import Metropolis
from bayeslearn.samplers.runner import Runner
from bayeslearn.samplers.runs import KernelRun

_WARMUP = 300
_WINDOW_ENDS = np.array([0, 0.1, 0.25, 0.45, 0.8, 1])  # the last window tunes the scale alone
_MOST_THIN = 200


def sample(
    target: Target,
    positions: np.ndarray,
    move: Move,
    tuning: Any,
    options: Metropolis,
    draws: int,
    rng: np.random.Generator,
    workers: Workers,
    progress: Progress,
) -> KernelRun:
    """Warm up from `positions` and draw. Only a random walk without a `scale` adapts."""
    chains, size = positions.shape
    # A tuned random walk needs about 3 steps a dimension for each independent draw.
    kernel = MetropolisKernel(
        target.density.code, size, move, options.thin or min(4 + 3 * size, _MOST_THIN)
    )
    runner = Runner(kernel, target.density, rng.spawn(chains), workers, progress)
    adapts = isinstance(move, Walk) and options.scale is None
    # With no score yet, the first possible candidate is accepted.
    unknown = np.full(chains, -np.inf)
    known = target.log_density(positions)
    log_scale = np.full(chains, np.log(2.38 / np.sqrt(size)) if adapts else 0.0)
    state = MetropolisState(
        positions, known, known if isinstance(move, Walk) else unknown, log_scale
    )
    warmup = _WARMUP if options.warmup is None else options.warmup
    progress.begin("warm-up", chains * warmup)
    lengths = np.diff((_WINDOW_ENDS * warmup).astype(int))
    for number, length in enumerate(lengths, 1):
        gains = adapts * 3 / (np.arange(length) + 2) ** 0.8
        state, rows = runner.advance(state, tuning, gains) if length else (state, np.empty(0))
        if adapts and length >= 10 and number < len(lengths):
            tuning = _reshaped(tuning, rows[:, length // 4 :, :size])
    state = state._replace(log_scale=np.full(chains, np.median(state.log_scale)))
    progress.begin("sampling")
    return KernelRun(target, kernel, state, tuning, kernel.thin).advanced(runner, np.zeros(draws))


def _reshaped(factor: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Shrink a covariance's square root towards that of the draws, the more so for more draws."""
    size = len(factor)
    centred = (positions - positions.mean(axis=1, keepdims=True)).reshape(-1, size)
    whitened = np.linalg.solve(factor, centred.T).T
    scales = whitened.std(axis=0)
    if not (scales.all() and np.isfinite(scales).all()):
        return factor
    trust = len(whitened) / (len(whitened) + 10 * size)
    correlation = (whitened / scales).T @ (whitened / scales) / len(whitened)
    moved = (factor * scales) @ np.linalg.cholesky(trust * correlation + (1 - trust) * np.eye(size))
    return moved if has_full_rank(moved) else factor
