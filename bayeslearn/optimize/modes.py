"""The distinct peaks of an objective, from many starts."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bayeslearn.errors import ModelError, quoted
from bayeslearn.optimize.newton import MOST_PARAMETERS, NEGLIGIBLE, Peak, curvature, polish
from bayeslearn.optimize.objective import Objective, Points
from bayeslearn.optimize.scan import scanned_peaks
from bayeslearn.optimize.starts import no_finite_start, wider_starts

MOST_MODES = 150  # five exchangeable labels make 120

_MOST_ROUNDS, _PATIENCE = 16, 2
_ENOUGH_HITS = 3
_MOST_IDLE = 12  # ends that are polished to no new peak, or to a light one
_LIGHT = 5.0  # in log mass below the heaviest
_MOST_FAILURES = 2
_MOST_DOUBLINGS = 7
_FALL_AT_ONE_SD = 0.7  # a little over a normal's
_REACHES = 8.0 ** np.arange(1, 10)  # in standard deviations


def find_peaks(
    objective: Objective, starts: np.ndarray, known: Sequence[Peak] = (), every: bool = False
) -> list[Peak]:
    """The `known` peaks and any new ones, highest first. Empty if there are too many parameters.

    With `every`, peaks far too low to hold mass are settled too, as a sign of how many there are.
    """
    if objective.target.size > MOST_PARAMETERS:
        return []
    if objective.target.concave and (only := _only_peak(objective, starts, known)).settled:
        return [only]
    ends = objective.climb(starts)
    ends = ends.take(np.argsort(-ends.values)[: np.isfinite(ends.values).sum()])
    peaks = list(known)
    # Nearness is settled for every peak first, since it takes no evaluations.
    for slopes in (False, True):
        for place, peak in enumerate(peaks):
            ends, peaks[place] = _claim(objective, ends, peak, slopes)
    failures = idle = 0
    while len(ends.values) and idle < _MOST_IDLE and failures < _MOST_FAILURES:
        # A low peak may be wide, but not by more than this in every direction. Even so it counts
        # where the best is seldom reached, since higher ones may then not have been.
        best = max((p for p in peaks if p.settled), key=lambda p: p.value, default=None)
        low = best and ends.values[0] < best.value - 30 - 10 * objective.target.size
        if low and not every and sum(p.hits for p in peaks if p.settled) > len(ends.values) / 4:
            break
        peak, ends = polish(objective, ends.positions[0]), ends.take(slice(1, None))
        peak = _widened(objective, peak) if peak.settled else peak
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


def complete_search(
    objective: Objective,
    peaks: list[Peak],
    more_starts: Callable[[], np.ndarray],
    rng: np.random.Generator,
) -> list[Peak]:
    """Carry on until no new peaks of any mass turn up, or record that they still do."""
    if scanned := scanned_peaks(objective, peaks, rng):
        return scanned
    if sum(peak.settled for peak in peaks) < 2:
        return peaks
    fruitful = 0
    for rounds in range(_MOST_ROUNDS):
        before, starts = _count_heights(peaks), more_starts()
        peaks = find_peaks(objective, starts, peaks, every=True)
        fresh, (modes, _) = _count_heights(peaks) - before, weighty(peaks)
        fruitful = fruitful + 1 if fresh > _MOST_IDLE / 2 else 0
        if fresh <= 1 and min(mode.hits for mode in modes) >= _ENOUGH_HITS:
            return peaks
        # Among countless light peaks, a heavy one that is not soon found again never will be.
        counted = modes if rounds < _PATIENCE else [peak for peak in peaks if peak.settled]
        if len(modes) > MOST_MODES or _likely_count(counted) > 3 * MOST_MODES or fruitful > 4:
            break
    return [peak._replace(search="unfinished") for peak in peaks] if fresh > 1 else peaks


def weighty(peaks: Sequence[Peak], negligible: float = NEGLIGIBLE) -> tuple[list[Peak], np.ndarray]:
    """The settled peaks and their shares, heaviest first, less a `negligible` total share."""
    settled = sorted((peak for peak in peaks if peak.settled), key=lambda peak: -peak.log_mass)
    shares = special.softmax([peak.log_mass for peak in settled]) if settled else np.empty(0)
    count = int(np.sum(np.cumsum(shares[::-1]) > negligible))
    return settled[:count], shares[:count] / shares[:count].sum()


def incomplete_problems(peaks: Sequence[Peak]) -> list[str]:
    """A sentence if there may be higher peaks than these. No sampler makes up for that."""
    if any(peak.search == "unresolved" for peak in peaks):
        return [
            "The likelihood has too many narrow modes for a scan to be sure of the best. Narrow "
            "the priors of periods, frequencies and locations, and measure times from their middle."
        ]
    if any(peak.search == "unfinished" for peak in peaks):
        return [
            f"The search found {len(peaks)} modes and was still finding new ones, so others are "
            "probably missing. Narrow the priors, or order any site that can be relabelled."
        ]
    return []


def find_maximum(objective: Objective, starts: np.ndarray, what: str) -> Peak:
    """The global maximum, to full precision. Refuses one that the search cannot be sure of."""
    target, rng = objective.target, np.random.default_rng(zlib.crc32(starts.tobytes()))
    if target.size > MOST_PARAMETERS:
        raise ModelError(
            f"The {what} is sought for at most {MOST_PARAMETERS} parameters, not {target.size}."
        )
    if not (peaks := find_peaks(objective, starts)):
        raise no_finite_start(target, starts)
    peaks = complete_search(objective, peaks, lambda: wider_starts(target, rng), rng)
    peak = interior_maximum(objective, peaks[0], what)
    if problems := incomplete_problems(peaks):
        raise ModelError(f"The {what} cannot be found. {problems[0]}")
    return peak


def interior_maximum(objective: Objective, near: Peak, what: str) -> Peak:
    """A peak to full precision. Refuses one that is not interior and identified."""
    target = objective.target
    peak = polish(objective, near.position, near.factor, tolerance=1e-13)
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


def is_spike(objective: Objective, peak: Peak) -> bool:
    """Whether the mass at each scale dies away from a peak, and then returns far beyond it.

    A base with the same centre, as a slab has beneath its spike, is not a peak that a climb finds.
    """
    falls = np.array([_falls(objective, peak, reach * peak.factor) for reach in _REACHES])
    masses = np.log(_REACHES)[:, None] - falls.min(axis=1)
    returned = masses > np.minimum.accumulate(masses) + 3
    return bool((returned & (masses > np.log(0.01))).any())


def _count_heights(peaks: Sequence[Peak]) -> int:
    """The settled peaks, less those that are as high as another, as relabellings are."""
    heights = sorted(peak.value for peak in peaks if peak.settled)
    return 1 + int(np.sum(np.diff(heights) > 0.01))


def _likely_count(modes: Sequence[Peak]) -> float:
    """Chao's (1984) estimate of how many modes there are, from those found once and twice."""
    once, twice = (sum(mode.hits == hits for mode in modes) for hits in (1, 2))
    return len(modes) + once * (once - 1) / (2 * twice + 2)


def _only_peak(objective: Objective, starts: np.ndarray, known: Sequence[Peak]) -> Peak:
    """A concave objective's, which any one climb should reach."""
    if known:
        return known[0]
    best = np.argmax(objective.evaluate(starts).values)
    peak = polish(objective, objective.climb(starts[[best]]).positions[0])
    return _widened(objective, peak) if peak.settled else peak


def _widened(objective: Objective, peak: Peak) -> Peak:
    """The curvature at a kink says nothing of its width, and so of its mass. The fall does."""
    factor = peak.factor
    for _ in range(_MOST_DOUBLINGS):
        gentle = _falls(objective, peak, 2 * factor).max(axis=0) < _FALL_AT_ONE_SD
        if not gentle.any():
            break
        factor = factor * (1 + gentle)
    return peak._replace(factor=factor)


def _falls(objective: Objective, peak: Peak, steps: np.ndarray) -> np.ndarray:
    """From the peak to either side of it, along each column of `steps`."""
    ends = objective.evaluate(peak.position + np.vstack([steps.T, -steps.T]))
    return peak.value - ends.values.reshape(2, -1)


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
