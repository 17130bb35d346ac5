"""The distinct peaks of an objective, from many starts."""

from collections.abc import Sequence

import numpy as np

from bayeslearn.errors import ModelError, quoted
from bayeslearn.optimize.newton import MOST_PARAMETERS, Peak, curvature, polish
from bayeslearn.optimize.objective import Objective, Points

_MOST_IDLE = 12  # ends that are polished to no new peak, or to a light one
_LIGHT = 5.0  # in log mass below the heaviest
_MOST_FAILURES = 2


def find_peaks(objective: Objective, starts: np.ndarray, known: Sequence[Peak] = ()) -> list[Peak]:
    """The `known` peaks and any new ones, highest first. Empty if there are too many parameters."""
    if objective.target.size > MOST_PARAMETERS:
        return []
    ends = objective.climb(starts)
    ends = ends.take(np.argsort(-ends.values)[: np.isfinite(ends.values).sum()])
    peaks = list(known)
    # Nearness is settled for every peak first, since it takes no evaluations.
    for slopes in (False, True):
        for place, peak in enumerate(peaks):
            ends, peaks[place] = _claim(objective, ends, peak, slopes)
    failures = idle = 0
    while len(ends.values) and idle < _MOST_IDLE and failures < _MOST_FAILURES:
        # A low peak may be wide, but not by more than this in every direction.
        floor = max((p.value for p in peaks if p.settled), default=-np.inf)
        if ends.values[0] < floor - 30 - 10 * objective.target.size:
            break
        peak, ends = polish(objective, ends.positions[0]), ends.take(slice(1, None))
        for slopes in (False, True):
            ends, peak = _claim(objective, ends, peak, slopes)
        failures += not peak.settled
        heaviest = max((p.log_mass for p in peaks if p.settled), default=-np.inf)
        same = [p.settled and p.distances(peak.position[None])[0] <= 1 for p in peaks]
        if any(same):
            place = same.index(True)
            peaks[place] = peaks[place]._replace(hits=peaks[place].hits + peak.hits)
        else:
            peaks.append(peak)
        idle += any(same) or not peak.settled or peak.log_mass < heaviest - _LIGHT
    return sorted(peaks, key=lambda peak: -peak.value)


def find_maximum(objective: Objective, starts: np.ndarray, what: str) -> Peak:
    """The global maximum, to full precision. Refuses one that is not interior and identified."""
    target = objective.target
    peaks = find_peaks(objective, starts)
    if not peaks:
        raise ModelError(
            f"The {what} is sought for at most {MOST_PARAMETERS} parameters, not {target.size}."
        )
    peak = polish(objective, peaks[0].position, peaks[0].factor, tolerance=1e-13)
    # On a plateau or a curved ridge, the curvature vanishes as the stencil shrinks.
    hessian = curvature(objective, peak.position, peak.factor, stencil=0.01)
    if not (peak.settled and np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 0.2):
        widths = np.nan_to_num(np.abs(peak.factor).max(axis=1), nan=np.inf)
        loose = dict.fromkeys(target.owners[widths >= widths.max() / 10])
        raise ModelError(
            f"The {what} is not a single interior point: {quoted(loose)} runs to a boundary, sits "
            "on a kink or is not identified. Separated classes, Laplace priors, aliased columns "
            "and hierarchical models all do this."
        )
    return peak


def _claim(objective: Objective, ends: Points, peak: Peak, slopes: bool) -> tuple[Points, Peak]:
    """Count as hits the ends that are near this peak, or on `slopes` to it, and give the rest."""
    if not peak.settled or not len(ends.values):
        return ends, peak
    own = _on_slope(objective, ends, peak) if slopes else peak.distances(ends.positions) < 1
    return ends.take(~own), peak._replace(hits=peak.hits + int(own.sum()))


def _on_slope(objective: Objective, ends: Points, peak: Peak) -> np.ndarray:
    fractions = np.array([0.001, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85])[:, None, None]
    path = ends.positions + fractions * (peak.position - ends.positions)
    heights = objective.evaluate(path.reshape(-1, path.shape[-1])).values.reshape(path.shape[:2])
    heights = np.vstack([ends.values, heights, np.full(len(ends.values), peak.value)])
    return ~(heights[1:] < heights[:-1] - 1e-3).any(axis=0)
