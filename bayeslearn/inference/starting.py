"""Where chains start: overdispersed about the modes that matter, or else at scattered points."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from bayeslearn.errors import ModelError, suggestion
from bayeslearn.inference.propriety import require_proper
from bayeslearn.optimize.modes import dominant_modes
from bayeslearn.optimize.newton import Mode
from bayeslearn.optimize.objective import DENSITY, Objective, Points
from bayeslearn.optimize.search import search_modes
from bayeslearn.optimize.starts import affordable_starts, around, dispersed, no_finite_start
from bayeslearn.program.target import Target
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import metric
from bayeslearn.samplers.hamiltonian import Start


def read_init(target: Target, init: Mapping[str, ArrayLike], chains: int) -> dict[str, np.ndarray]:
    """A user's starting values, with a row for each chain."""
    values = {}
    for name, value in init.items():
        if name not in target.trace.layout:
            hint = suggestion(name, target.trace.layout)
            raise ModelError(f"init names {name!r}, which is not a latent site.{hint}")
        shape = (chains, *target.trace.sites[name].value.shape)
        own = np.ndim(value) < len(shape) or np.shape(value) == shape
        try:
            values[name] = np.broadcast_to(np.asarray(value if own else None, float), shape)
        except ValueError:
            own = False
        if not own:
            raise ModelError(
                f"init for {name!r} has shape {np.shape(value)}, not {shape[1:]} or {shape}."
            )
    return values


def find_start(
    target: Target,
    init: Mapping[str, np.ndarray],
    chains: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Start, list[Mode]]:
    """The chains' start, and the modes found on the way. Refuses an improper posterior."""
    objective = Objective(target, DENSITY, workers)
    if init:
        given = _with_init(objective, init, rng.uniform(-1, 1, (chains, target.size)))
    try:
        scattered = dispersed(objective, max(affordable_starts(target), chains), rng)
    except ModelError:
        if not init:
            raise
        scattered = given
    starts = np.vstack([scattered.positions, given.positions]) if init else scattered.positions
    modes = search_modes(objective, starts, (), rng)
    dominant, shares = dominant_modes(modes)
    if dominant:
        chosen = np.searchsorted(np.cumsum(shares), (np.arange(chains) + 0.5) / chains)
        points = around(objective, [dominant[index] for index in chosen], rng)
        first_metric = metric.from_factor(dominant[0].factor)
    else:
        points = _without_mode(objective, scattered, chains)
        steepness = np.abs(points.gradients).mean(axis=0)
        first_metric = metric.diagonal(1 / np.sqrt(np.maximum(steepness, 1)))
    if init:
        points = (
            given
            if init.keys() == target.trace.layout.keys()
            else _with_init(objective, init, points.positions)
        )
    require_proper(objective, points.positions[0], modes)
    return Start(*points, first_metric), modes


def _without_mode(objective: Objective, scattered: Points, chains: int) -> Points:
    """Starts for a density with no smooth mode, such as a funnel."""
    best = np.argsort(-scattered.values)[:chains]
    # A few steps leave the far tails, and are too few to fall deep into a funnel.
    return objective.maximize(scattered.positions[best], evaluations=10)


def _with_init(objective: Objective, init: Mapping[str, np.ndarray], others: np.ndarray) -> Points:
    target = objective.target
    positions = target.unconstrain(init, others)
    if outside := list(target.site_of_coordinate[~np.isfinite(positions).all(axis=0)]):
        raise ModelError(f"init for {str(outside[0])!r} is not inside that site's support.")
    points = objective.evaluate(positions)
    if not np.isfinite(points.values).all():
        raise no_finite_start(target, positions[~np.isfinite(points.values)])
    return points
