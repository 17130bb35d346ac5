"""NUTS warm-up: windows of draws that refine the metric until it is stable, then fix the step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayeslearn.samplers.metric import Metric, fisher_scales
from bayeslearn.samplers.nuts_kernel import Records, State, Tuning
from bayeslearn.samplers.options import NUTS
from bayeslearn.samplers.runner import Runner

_WINDOWS = (10, 20, 30, 45, 65, 95, 135, 200, 300, 500)  # their sum is the cap
_FLOOR = 2  # windows that always run
_STEP_WINDOW = 40
_EARLY_TREE_DEPTH = 5  # long trajectories under a poor metric teach little for their cost
_STABLE = 0.25  # a metric that gains less than this is not worth another window

# Oddness (see `_refine`) is 1 for a normal posterior. These are the levels at which it matters.
_NORMAL = 1.1
_CORRELATED = 1.25  # a draw is worth about half an independent one
_ODD = np.array([1.7, 5, 20])  # each adds a window, since rare narrow parts take longer to meet

_TARGETS = (0.8, 0.9, 0.95)
_RISKS = np.array([0.35, 1.5])  # (oddness - 1) step^2 at which the next target is taken
_CHEAP = 3e5  # work in a transition: tens of microseconds
_DECORRELATING_LENGTH = 2.0


class Warm(NamedTuple):
    state: State
    tuning: Tuning
    restarts: int = 0
    oddness: float = np.nan
    diverged: bool = False
    thin: int = 1


def warm_up(runner: Runner, state: State, metric: Metric, options: NUTS) -> Warm:
    """Tune on all chains together. Nothing that is returned adapts any further."""
    tuning = Tuning(metric, options.target_accept or _TARGETS[0], options.max_tree_depth)
    final = _STEP_WINDOW if options.warmup is None else min(options.warmup // 2, 3 * _STEP_WINDOW)
    warm = _learn_metric(runner, Warm(state, tuning), options.warmup, final)
    if options.target_accept is None:
        risk = (warm.oddness - 1) * np.exp(2 * np.median(warm.state.log_step))
        caution = min(int(np.sum(risk > _RISKS)) + warm.diverged, len(_TARGETS) - 1)
        warm = _retarget(warm, _TARGETS[caution])
    warm = _learn_step(runner, warm, final) if final else warm
    return warm._replace(thin=options.thin or warm.thin)


def _learn_metric(runner: Runner, warm: Warm, warmup: int | None, final: int) -> Warm:
    for number, length in enumerate(_windows(warmup, final)):
        tuning = warm.tuning
        depth = min(_EARLY_TREE_DEPTH + number, tuning.max_tree_depth)
        gains = 2.5 / (np.arange(length) + 2) ** 0.7
        state, records = _window(runner, warm.state, tuning._replace(max_tree_depth=depth), gains)
        # The start of a window may still be on its way to the typical set.
        records = records.take(np.s_[:, length // 4 :])
        state, kept = _restart_stuck_chains(state, records, tuning.metric)
        records = records.take(kept)
        state, metric, gain, oddness = _refine(state, records, tuning.metric)
        restarts, diverged = warm.restarts + int(np.sum(~kept)), bool(records.diverging.any())
        warm = Warm(state, tuning._replace(metric=metric), restarts, oddness, diverged)
        long_enough = warmup is None and number + 1 >= _FLOOR + np.sum(oddness > _ODD)
        if long_enough and gain < _STABLE and kept.all() and not _drifting(records.lp):
            break
    return warm


def _learn_step(runner: Runner, warm: Warm, length: int) -> Warm:
    """One step size for all chains, and what follows from it."""
    tuning = warm.tuning
    # The acceptance rate answers to the step more weakly as it nears 1.
    gains = np.sqrt(0.2 / (1 - tuning.target_accept)) * 2 / (np.arange(length) + 5)
    state, records = _window(runner, warm.state, tuning, gains)
    log_step = np.median(np.log(records.step_size[:, length // 2 :]).mean(axis=1))
    if warm.oddness < _NORMAL:
        # On a standard normal, a trajectory that runs on to its U-turn ends opposite its start,
        # at twice the cost and with the same distance from the centre.
        depth = int(np.ceil(np.log2(1 + _DECORRELATING_LENGTH / np.exp(log_step))))
        tuning = tuning._replace(max_tree_depth=min(max(depth, 2), tuning.max_tree_depth))
    cheap = runner.work * records.n_steps.mean() < _CHEAP
    return warm._replace(
        state=state._replace(log_step=np.full(len(state.log_step), log_step)),
        tuning=tuning,
        thin=2 if cheap and warm.oddness > _CORRELATED else 1,
    )


def _windows(warmup: int | None, final: int) -> Iterator[int]:
    if warmup is None:
        yield from _WINDOWS
        return
    left = warmup - final
    for length in _WINDOWS:
        if left < 2.5 * length:
            break
        yield length
        left -= length
    if left:
        yield left


def _window(
    runner: Runner, state: State, tuning: Tuning, gains: np.ndarray
) -> tuple[State, Records]:
    runner.progress.begin("warm-up", len(gains) * len(state.position))
    state, rows = runner.advance(state, tuning, gains)
    return state, Records.read(rows)


def _refine(state: State, records: Records, metric: Metric) -> tuple[State, Metric, float, float]:
    """A better metric, the log of what it gains, and how far from normal it leaves the posterior.

    The last, the oddness, is 1 / r^2 for the weakest correlation r between a whitened coordinate
    and its gradient. Only for a standard normal is each minus the other.
    """
    draws, gradients = (_pooled(field) for field in (records.positions, records.gradients))
    if len(draws) < 4 or not draws.any():
        return state, metric, np.inf, np.inf
    refined = metric.refined(draws, gradients)

    def regraded(whitened: np.ndarray) -> np.ndarray:
        return refined.whiten_gradient(metric.colour_gradient(whitened))

    before = np.sum(metric.whiten(draws) ** 2) * np.sum(gradients**2)
    draws, gradients = refined.whiten(draws), regraded(gradients)
    spread, steepness = np.sum(draws**2, 0), np.sum(gradients**2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = np.log(before / (spread.sum() * steepness.sum()))
        alignment = np.sum(draws * gradients, 0)
        oddness = np.max(spread * steepness / alignment**2)
    return state._replace(gradient=regraded(state.gradient)), refined, gain, oddness


def _pooled(field: np.ndarray) -> np.ndarray:
    """Each chain about its own mean, so that chains in different modes still share a shape."""
    centred = field - field.mean(axis=1, keepdims=True)
    return centred.reshape(-1, field.shape[-1])


def _drifting(log_density: np.ndarray) -> bool:
    """Whether the chains still differ from each other, or from their earlier selves."""
    half = log_density.shape[1] // 2
    halves = np.vstack([log_density[:, :half], log_density[:, -half:]])
    return bool(halves.mean(axis=1).std() > 1.2 * np.median(halves.std(axis=1)))


def log_masses(records: Records, metric: Metric) -> np.ndarray:
    """Roughly the mass about each chain: height times width, as a funnel's neck is only high."""
    pairs = zip(records.positions, records.gradients, strict=True)
    widths = [fisher_scales(metric.whiten(x - x.mean(0)), g - g.mean(0)) for x, g in pairs]
    return records.lp.mean(axis=1) + np.log(widths).sum(axis=1)


def negligible_gap(records: Records) -> float:
    """How far below another a log mass must be to mean nothing, allowing for its noise."""
    return float(8 + 3 * np.median(records.lp.std(axis=1)))


def _restart_stuck_chains(
    state: State, records: Records, metric: Metric
) -> tuple[State, np.ndarray]:
    """Move each chain whose surroundings hold negligible mass to a draw of the best chain."""
    chains, length = records.lp.shape
    kept = np.ones(chains, bool)
    margin = negligible_gap(records)
    if length < 20 or np.ptp(records.lp.mean(axis=1)) < margin:
        return state, kept
    masses = log_masses(records, metric)
    best = np.argmax(masses)
    kept = masses > masses[best] - margin
    rows = np.linspace(0, length - 1, chains, endpoint=False).astype(int)
    draws = State(
        records.positions[best, rows],
        records.lp[best, rows],
        records.gradients[best, rows],
        np.log(records.step_size[best, rows]),
    )
    return State(*(np.where(kept, a.T, b.T).T for a, b in zip(state, draws, strict=True))), kept


def _retarget(warm: Warm, target: float) -> Warm:
    # The rejection rate goes as the square of the step.
    shrink = np.log((1 - target) / (1 - warm.tuning.target_accept)) / 2
    state = warm.state._replace(log_step=warm.state.log_step + shrink)
    return warm._replace(state=state, tuning=warm.tuning._replace(target_accept=target))
