"""Newton's method for a mode and its curvature, in coordinates that each step whitens further.

Only a square root of the covariance is ever formed, so a posterior whose Hessian has a condition
number of 1e32, as with a predictor near 1e8, is within reach of float64.
"""

from typing import Literal, NamedTuple

import numpy as np

from bayeslearn.conjugate.factors import has_full_rank
from bayeslearn.errors import ModelError
from bayeslearn.optimize.objective import Objective
from bayeslearn.program.target import Target

MOST_PARAMETERS = 500  # the Hessian is dense
NEGLIGIBLE = 0.002  # of the posterior's mass: a fifth of the default error in the log evidence

# How the search that found a mode ended. Ordinary starts either stopped finding new modes
# ("multistart") or did not ("unfinished"). A scan of a rugged density found all of the mass in its
# modes ("scanned"), or some spread between them ("diffuse"), or ran out of nodes ("unresolved").
type Search = Literal["multistart", "unfinished", "scanned", "diffuse", "unresolved"]

# Finite differences over a quarter of a standard deviation smooth over kinks, such as a Laplace
# prior's. If Newton's method stalls with those, the mode lies on a curved ridge, which only a short
# stencil stays on.
_STENCILS = (0.25, 0.02)
# Multiples of the Newton step that the line search tries, all in one batch.
_LENGTHS = np.array([4, 2, 1, 0.5, 0.25, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-6])


class Mode(NamedTuple):
    """A local maximum. Its Laplace approximation is `position + factor @ N(0, I)`.

    `value` is the log density there. If it has not `converged`, the search found no smooth interior
    maximum and stopped here. `hits` counts the starts that led to it. A `spike` stands on a far
    wider base that has mass too.
    """

    position: np.ndarray
    value: float
    factor: np.ndarray
    converged: bool
    hits: int = 1
    spike: bool = False
    search: Search = "multistart"

    @property
    def log_mass(self) -> float:
        """The Laplace approximation to the log of the density's integral about this mode."""
        volume = np.linalg.slogdet(self.factor)[1] + len(self.position) * np.log(2 * np.pi) / 2
        return float(self.value + volume)

    def distances(self, positions: np.ndarray) -> np.ndarray:
        """From the mode to each row, in standard deviations."""
        with np.errstate(over="ignore"):
            whitened = np.linalg.solve(self.factor, (positions - self.position).T)
            return np.linalg.norm(whitened, axis=0)


@np.errstate(over="ignore", invalid="ignore")
def polish(
    objective: Objective,
    start: np.ndarray,
    factor: np.ndarray | None = None,
    tolerance: float = 1e-3,
) -> Mode:
    """Newton's method from `start`, until a step would gain less than `tolerance`.

    It moves only along the columns of `factor`, which may be fewer than the coordinates.
    """
    here = objective.evaluate(start[None]).take(0)
    if factor is None:
        factor = np.diag(0.01 * np.maximum(np.abs(start), 1))
    stalls, moving = 0, factor.any(axis=1)
    for _ in range(int(np.clip(4000 // len(start), 8, 80))):
        hessian = curvature(objective, here.positions, factor, _STENCILS[stalls > 2])
        gain = 0.0
        if not np.isfinite(hessian).all():
            factor = factor / 10
        else:
            eigenvalues, axes = np.linalg.eigh(hessian)
            usable = np.maximum(np.abs(eigenvalues), max(1e-12 * np.abs(eigenvalues).max(), 1e-8))
            factor = factor @ (axes / np.sqrt(usable)) @ axes.T
            slope = here.gradients @ factor
            if slope @ slope / 2 > tolerance:
                trials = objective.evaluate(here.positions + np.outer(_LENGTHS, factor @ slope))
                best = trials.take(np.argmax(trials.values))
                gain = best.values - here.values
                here = best if gain > 0 else here
            if gain <= tolerance and eigenvalues.min() > 1 / 3 and eigenvalues.max() < 3:
                # Far out along a flat ridge, rounding errors can look like curvature.
                resolved = has_full_rank(factor[moving])
                return Mode(here.positions, float(here.values), factor, converged=resolved)
        stalls = stalls + 1 if gain <= tolerance else 0
        if stalls > 9:
            break
    return Mode(here.positions, float(here.values), factor, converged=False)


def refined_mode(objective: Objective, mode: Mode) -> Mode:
    """The mode to full precision, with the curvature at that point. Unchanged if it is a kink."""
    top = polish(objective, mode.position, mode.factor, tolerance=1e-13)
    hessian = curvature(objective, top.position, top.factor, stencil=1e-3)
    if not (top.converged and np.isfinite(hessian).all()):
        return mode
    eigenvalues, axes = np.linalg.eigh(hessian)
    smooth = eigenvalues[0] > 1 / 3 and eigenvalues[-1] < 3
    return top._replace(factor=top.factor @ (axes / np.sqrt(eigenvalues))) if smooth else mode


def require_few_parameters(target: Target, what: str) -> None:
    if target.size > MOST_PARAMETERS:
        raise ModelError(f"{what} takes at most {MOST_PARAMETERS} parameters, not {target.size}.")


@np.errstate(over="ignore", invalid="ignore")
def curvature(
    objective: Objective, position: np.ndarray, factor: np.ndarray, stencil: float
) -> np.ndarray:
    """Minus the Hessian along the columns of `factor`, by central differences of the gradient.

    It is NaN if the stencil is too long to measure it.
    """
    steps = stencil * factor.T
    points = objective.evaluate(position + np.vstack([-steps, steps, 0 * position]))
    gradients = np.where(np.isfinite(points.values)[:, None], points.gradients, np.nan)
    backward, forward = np.split(gradients[:-1], 2)
    hessian = (backward - forward) @ factor / (2 * stencil)
    # The gradients limit how far a concave log density can drop. A larger drop means that the
    # stencil has stepped off a spike, and the spike's density together with the width of its
    # surroundings would overstate its mass.
    drops = points.values[-1] - points.values[:-1].reshape(2, -1).mean(axis=0)
    if (drops > 1 + 2 * np.abs(np.diag(hessian)) * stencil**2).any():
        return np.full_like(hessian, np.nan)
    return (hessian + hessian.T) / 2
