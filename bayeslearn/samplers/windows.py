"""What both Hamiltonian samplers learn from a window of warm-up draws."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayeslearn.samplers.metric import Metric, diagonal, fisher_scales
from bayeslearn.samplers.runner import Runner
from bayeslearn.samplers.trajectories import HamiltonianState, Records, Tuning

EARLY_DEPTH = 5  # long trajectories under a poor metric teach little for their cost
TARGETS = (0.8, 0.9, 0.95)
FEWEST_TO_JUDGE = 20  # draws from a chain, before it may be called stuck

_FEWEST_WINDOWS = 2  # windows that always run
_STABLE = 0.25  # a metric that gains less than this is not worth another window
_NONNORMAL = np.array(
    [1.7, 5, 20]
)  # each adds a window, since rare narrow parts take longer to meet
_FUNNEL_NONNORMALITY, _MANY_DIVERGENCES = 20, 0.02  # an nonnormality, and a share of divergences
_FUNNEL_TARGET = 0.98
_MILD_CONDITION = 30  # the longest axis of standardised draws over their shortest
_RISKS = np.array([0.35, 1.5])  # (nonnormality - 1) step^2 at which the next target is taken


class Warmup(NamedTuple):
    """Warm-up so far.

    Attributes:
        gain: The log of what the last window's metric gained on the one before.
        nonnormality: 1 / r^2 for the weakest correlation r between a whitened coordinate and its
            gradient. It is 1 only for a standard normal, where each is minus the other.
    """

    state: HamiltonianState
    tuning: Tuning
    restarts: int = 0
    gain: float = np.inf
    nonnormality: float = np.nan
    diverged: bool = False
    funnelled: bool = False
    thin: int = 1

    def under(self, metric: Metric) -> "Warmup":
        gradient = metric.whiten_gradient(self.tuning.metric.unwhiten_gradient(self.state.gradient))
        state = self.state._replace(gradient=gradient)
        return self._replace(state=state, tuning=self.tuning._replace(metric=metric))

    def stable(self, number: int) -> bool:
        """Whether the metric may be kept after the window of this number."""
        return bool(
            number + 1 >= _FEWEST_WINDOWS + np.sum(self.nonnormality > _NONNORMAL)
            and self.gain < _STABLE
        )


def lengths(usual: Sequence[int], warmup: int | None, final: int) -> Iterator[int]:
    """The `usual` windows, or as many of them as fill `warmup` but for its `final` draws."""
    if warmup is None:
        yield from usual
        return
    left = warmup - final
    for length in usual:
        if left < 2.5 * length:
            break
        yield length
        left -= length
    if left:
        yield left


def run(
    runner: Runner, state: HamiltonianState, tuning: Tuning, gains: np.ndarray
) -> tuple[HamiltonianState, Records]:
    runner.progress.begin("warm-up", len(gains) * len(state.position))
    state, rows = runner.advance(state, tuning, gains)
    return state, Records.read(rows)


def refined(warm: Warmup, records: Records, restarts: int) -> Warmup:
    """With a better metric, from a window that ran under the present one."""
    warm = warm._replace(restarts=warm.restarts + restarts, diverged=bool(records.diverging.any()))
    draws, gradients = (pooled(field) for field in (records.positions, records.gradients))
    # Chains that run off along a ridge reach values whose squares overflow.
    measurable = all(np.abs(field).max(initial=0) < 1e150 for field in (draws, gradients))
    if len(draws) < 4 or not (draws.any() and measurable):
        return warm._replace(gain=np.inf, nonnormality=np.inf)
    old = warm.tuning.metric
    new = old.refined(draws, gradients)
    before = np.sum(old.whiten(draws) ** 2) * np.sum(gradients**2)
    draws, gradients = new.whiten(draws), new.whiten_gradient(old.unwhiten_gradient(gradients))
    draw_squares, gradient_squares = np.sum(draws**2, 0), np.sum(gradients**2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return warm.under(new)._replace(
            gain=np.log(before / (draw_squares.sum() * gradient_squares.sum())),
            nonnormality=np.max(
                draw_squares * gradient_squares / np.sum(draws * gradients, 0) ** 2
            ),
        )


def with_funnel_metric(warm: Warmup, records: Records) -> Warmup:
    """With the draws' own scales as metric, if the last window met funnels and little correlation.

    There a few huge gradients set the Fisher metric. It then slows the very coordinates that have
    funnels to cross, and allows a step that the funnels do not.
    """
    if not (
        warm.nonnormality > _FUNNEL_NONNORMALITY and records.diverging.mean() > _MANY_DIVERGENCES
    ):
        return warm
    draws = pooled(records.positions)
    scales = draws.std(axis=0)
    mild = len(draws) > len(scales) and scales.all() and np.isfinite(scales).all()
    mild = mild and np.linalg.cond(draws / scales) < _MILD_CONDITION
    return (warm.under(diagonal(scales)) if mild else warm)._replace(funnelled=True)


def with_adapted_target(warm: Warmup) -> Warmup:
    """With a higher target and so a smaller step, as far as the posterior seems to need one."""
    risk = (warm.nonnormality - 1) * np.exp(2 * np.median(warm.state.log_step))
    target = TARGETS[min(int(np.sum(risk > _RISKS)) + warm.diverged, len(TARGETS) - 1)]
    target = _FUNNEL_TARGET if warm.funnelled else target
    # The rejection rate goes as the square of the step.
    shrink = np.log((1 - target) / (1 - warm.tuning.target_accept)) / 2
    state = warm.state._replace(log_step=warm.state.log_step + shrink)
    return warm._replace(state=state, tuning=warm.tuning._replace(target_accept=target))


def pooled(field: np.ndarray) -> np.ndarray:
    """Each chain about its own mean, so that chains in different modes still share a shape."""
    centred = field - field.mean(axis=1, keepdims=True)
    return centred.reshape(-1, field.shape[-1])


def log_masses(records: Records, metric: Metric) -> np.ndarray:
    """Roughly the mass about each chain: height times width, as a funnel's neck is only high."""
    pairs = zip(records.positions, records.gradients, strict=True)
    widths = [fisher_scales(metric.whiten(x - x.mean(0)), g - g.mean(0)) for x, g in pairs]
    return records.lp.mean(axis=1) + np.log(widths).sum(axis=1)


def negligible_gap(records: Records, longer: float = 1) -> float:
    """How far below another a log mass must be to mean nothing, allowing for its noise.

    The noise falls if the records are some times `longer` than the shortest that are judged.
    """
    return float(8 + 3 * np.median(records.lp.std(axis=1)) / np.sqrt(longer))


def restart_stuck_chains(
    state: HamiltonianState, records: Records, metric: Metric
) -> tuple[HamiltonianState, np.ndarray]:
    """Move each chain whose surroundings hold negligible mass to a draw of the best chain."""
    chains, length = records.lp.shape
    kept = np.ones(chains, bool)
    margin = negligible_gap(records)
    if length < FEWEST_TO_JUDGE or np.ptp(records.lp.mean(axis=1)) < margin:
        return state, kept
    masses = log_masses(records, metric)
    best = np.argmax(masses)
    kept = masses > masses[best] - margin
    rows = np.linspace(0, length - 1, chains, endpoint=False).astype(int)
    draws = HamiltonianState(
        records.positions[best, rows],
        records.lp[best, rows],
        records.gradients[best, rows],
        np.log(records.step_size[best, rows]),
    )
    return HamiltonianState(
        *(np.where(kept, a.T, b.T).T for a, b in zip(state, draws, strict=True))
    ), kept
