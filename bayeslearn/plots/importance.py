"""Importance sampling at work: the prior, the likelihood, the proposal and the weighted draws."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from bayeslearn.drawing import marginals as panels
from bayeslearn.drawing.densities import Curve
from bayeslearn.drawing.layout import Section
from bayeslearn.errors import ModelError
from bayeslearn.models.model import Model
from bayeslearn.plots import marginals, parameters
from bayeslearn.posterior.base import Posterior
from bayeslearn.samplers.weights import tempering_exponent

if TYPE_CHECKING:
    from bayeslearn.program.target import Target

_MOST_PANELS = 12
_FEWEST = 50  # effective draws
_STEPS = 2 * np.sinh(np.linspace(-4, 4, 301))  # in posterior sds, and closest near 0


def applies(posterior: Posterior) -> bool:
    return posterior.method == "importance" and posterior.point_axes == 1


def section(model: Model[Any], posterior: Any, names: Sequence[str]) -> Section:
    if not applies(posterior):
        raise ModelError("This plot needs a fit by method='importance', with its model at hand.")
    every = parameters.select(model, posterior, names)
    groups = parameters.first(every, _MOST_PANELS)
    shown = marginals.scalars(model, posterior, groups)
    # A proposal outside the support is stored as a row of zeros, with no weight.
    positions, log_weights = (part[:, 0] for part in posterior.population)
    real = positions.any(axis=1) | (log_weights > -np.inf)
    positions, log_weights = positions[real], log_weights[real]
    weights = special.softmax(log_weights)
    proposed = _values(posterior.target, groups, positions)
    lines = _regression_lines(positions, log_weights, proposed)
    heights = posterior.target.density.map(lines.reshape(-1, posterior.target.size)).log_likelihood
    along = np.diagonal(_values(posterior.target, groups, lines), axis1=0, axis2=2).T
    drawn = [
        partial(panels.importance, scalar=scalar, proposed=x, weights=weights, likelihood=curve)
        for scalar, x, curve in zip(
            shown, proposed.T, map(Curve, along, heights.reshape(along.shape)), strict=True
        )
    ]
    worth = (
        f"The {len(real):,} weighted draws are worth {posterior.weights.ess:,.0f} independent ones."
    )
    left_out = marginals.caption(shown, parameters.count(every))
    return Section(drawn, True, f"{worth}\n{left_out}".strip())


def _values(
    target: "Target", groups: Sequence[parameters.Group], positions: np.ndarray
) -> np.ndarray:
    """The groups' scalars at positions shaped (..., size), along a last axis."""
    from bayeslearn.program.rows import picked  # which loads JAX

    picks = parameters.picks_of(groups)
    nodes = {site: picked(target.trace.sites[site].value, at) for site, at in picks.items()}
    values = target.compute(nodes, positions)
    scalars = [values[site][..., place] for site, place in parameters.places(groups)]
    return np.stack(scalars, axis=-1, dtype=float)


def _regression_lines(
    positions: np.ndarray, log_weights: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """For each scalar, the line of the positions that are expected given it: (scalar, step, size).

    Along it a normal posterior has that scalar's marginal shape, which a slice would understate.
    """
    kept = log_weights > -np.inf
    positions, values = positions[kept], np.nan_to_num(values[kept], posinf=0, neginf=0)
    # A few heavy weights would give no direction.
    weights = special.softmax(tempering_exponent(log_weights, _FEWEST) * log_weights[kept])
    centre, offsets = weights @ positions, values - weights @ values
    sds = np.sqrt(weights @ offsets**2)
    slopes = (offsets.T * weights) @ (positions - centre) / np.where(sds > 0, sds, 1)[:, None]
    return centre + _STEPS[:, None] * slopes[:, None]
