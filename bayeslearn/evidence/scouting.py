"""Look for missed modes with short chains, where the optimiser cannot.

In a funnel every climb falls into the neck, and with very many parameters there is no Hessian to
weigh a peak by. A chain needs neither.
"""

from collections.abc import Sequence

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.optimize.newton import Peak
from bayeslearn.optimize.objective import DENSITY, Objective
from bayeslearn.optimize.search import weighty
from bayeslearn.optimize.starts import affordable_starts, dispersed
from bayeslearn.program.target import Target
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import hamiltonian, metric
from bayeslearn.samplers.options import NUTS
from bayeslearn.samplers.trajectories import Records
from bayeslearn.samplers.windows import log_masses, negligible_gap

ANOTHER_MODE = (
    "A chain started elsewhere settled in another mode, which the draws never visit and which may "
    "hold real mass."
)

_LENGTHS = (45, 180)  # a scout that is only slow to arrive gets a second, longer run
_BEYOND = 2.0  # standard deviations past the furthest draw


def needs_scouts(peaks: Sequence[Peak]) -> bool:
    return not peaks or not all(peak.settled for peak in peaks)


def scout_problems(
    run: hamiltonian.Run, positions: np.ndarray, rng: np.random.Generator, workers: Workers
) -> list[str]:
    """A sentence if a scout settles where `positions` never go, in a region that may hold mass."""
    target = run.target
    objective = Objective(target, DENSITY, workers)
    try:
        scattered = dispersed(objective, affordable_starts(target), rng)
    except ModelError:  # only the user's own starting point was finite
        return []
    # Half of the scouts keep the scales of a real draw, so that they need not cross the funnel.
    draws = rng.choice(positions.reshape(-1, target.size), len(scattered.positions))
    moved = np.where(np.isfinite(target.prior_range[1]), scattered.positions, draws)
    starts = objective.climb(np.vstack([scattered.positions[::2], moved[1::2]]), evaluations=10)
    starts = starts.take(np.isfinite(starts.values))
    for length in _LENGTHS:
        scouts = run.scout(hamiltonian.Start(*starts, run.tuning.metric), length, rng, workers)
        beyond = _beyond(run, scouts, positions)
        if not (away := beyond.max(axis=1) >= _BEYOND).any():
            return []
        starts = objective.evaluate(scouts.positions[away, -1])
    site = str(target.owners[beyond.max(axis=0).argmax()])
    return [f"{ANOTHER_MODE} It differs most in {site!r}."]


def _beyond(run: hamiltonian.Run, scouts: Records, positions: np.ndarray) -> np.ndarray:
    """How far past the draws each scout ended, in each coordinate. Zero where it found no mass."""
    length = scouts.lp.shape[1]
    scouts, own = (each.take(np.s_[:, -length // 3 :]) for each in (scouts, run.records))
    gap = negligible_gap(own, longer=length / _LENGTHS[0])
    theirs, ours = (log_masses(each, run.tuning.metric) for each in (scouts, own))
    low, high = positions.min(axis=(0, 1)), positions.max(axis=(0, 1))
    past = np.maximum(low - scouts.positions, scouts.positions - high).min(axis=1)
    spread = np.maximum(positions.std(axis=(0, 1)), 1e-150)
    return (theirs > np.median(ours) - gap)[:, None] * past / spread


def resume(
    target: Target,
    positions: np.ndarray,
    peaks: Sequence[Peak],
    draws: int,
    rng: np.random.Generator,
    workers: Workers,
) -> hamiltonian.Run:
    """Carry on, with our own sampler, from where another one stopped."""
    modes, _ = weighty(peaks)
    points = Objective(target, DENSITY, workers).evaluate(positions[:, -1])
    # Chains that never moved say nothing of a coordinate's scale.
    scales = np.where(np.ptp(positions, axis=(0, 1)) > 0, positions.std((0, 1)), 1.0)
    first = metric.from_factor(modes[0].factor) if modes else metric.diagonal(scales)
    start = hamiltonian.Start(*points, first)
    return hamiltonian.sample(target, start, NUTS(), draws, rng, workers, Progress(shown=False))
