"""Search for every mode that carries mass, for longer when there turn out to be several."""

from collections.abc import Sequence

import numpy as np

from bayeslearn.optimize.modes import (
    MOST_MODES,
    complete_search,
    find_peaks,
    incomplete_problems,
    is_spike,
    weighty,
)
from bayeslearn.optimize.newton import MOST_PARAMETERS, NEGLIGIBLE, Peak
from bayeslearn.optimize.objective import DENSITY, LIKELIHOOD, Objective
from bayeslearn.optimize.starts import WIDER_SEARCH, scatter, search_starts, wider_starts
from bayeslearn.program.components import components
from bayeslearn.program.target import Target
from bayeslearn.runtime.threads import Workers

__all__ = ["NEGLIGIBLE", "weighty"]

DIFFUSE = (
    "Part of the posterior is spread thinly over many small modes, as when a signal is weak. "
    "method='smc' can weigh that."
)


def left_out(peaks: Sequence[Peak], negligible: float = NEGLIGIBLE) -> float:
    """The share that `weighty` drops. An estimate may lack it, so its error must cover it."""
    return float(weighty(peaks, 0)[1][len(weighty(peaks, negligible)[0]) :].sum())


def every_peak(
    objective: Objective, starts: np.ndarray, known: Sequence[Peak], rng: np.random.Generator
) -> list[Peak]:
    """Climb from `starts`. With several peaks, or a rugged density, go on until none is new."""
    target = objective.target
    if target.size > MOST_PARAMETERS:
        return []
    if is_scanned(known):
        return list(known)
    if target.concave:
        return find_peaks(objective, starts, known)
    # A prior far from the data makes a mode of its own, in which noise explains everything.
    fitted = objective.of(LIKELIHOOD).climb(starts[:2], evaluations=100)
    starts = np.vstack([starts, fitted.positions, *_in_components(objective, rng)])
    peaks = complete_search(
        objective,
        find_peaks(objective, starts, known),
        lambda: np.vstack([wider_starts(target, rng), *_in_components(objective, rng)]),
        rng,
    )
    if sum(peak.settled for peak in peaks) < 2 and not is_scanned(peaks):
        return [p._replace(spike=p.settled and is_spike(objective, p)) for p in peaks]
    return peaks


def is_scanned(peaks: Sequence[Peak]) -> bool:
    return any(peak.search in ("scanned", "diffuse", "unresolved") for peak in peaks)


def wider_search(
    target: Target,
    positions: np.ndarray,
    known: Sequence[Peak],
    rng: np.random.Generator,
    workers: Workers,
) -> list[Peak]:
    """`every_peak` from more starts than a Markov fit affords. Some are among `positions`."""
    starts = search_starts(target, positions, WIDER_SEARCH, rng)
    return every_peak(Objective(target, DENSITY, workers), starts, known, rng)


def search_problems(peaks: Sequence[Peak]) -> list[str]:
    """What was found only once stands for what was not found at all (Good 1953).

    Chains that move freely between the known modes remove these doubts.
    """
    modes, shares = weighty(peaks)
    if incomplete_problems(peaks):
        return []  # which says it already
    if is_scanned(peaks):
        return [DIFFUSE] * (peaks[0].search == "diffuse" or len(modes) > MOST_MODES)
    if len(modes) == 1 and modes[0].spike:
        return [
            "The posterior is a narrow spike on a far wider base, and the two cannot be weighed. "
            "If it is a mixture, choose the component by a discrete site."
        ]
    lucky = sum(share for mode, share in zip(modes, shares, strict=True) if mode.hits < 2)
    if len(modes) <= MOST_MODES and (
        sum(peak.settled for peak in peaks) < 2 or lucky <= NEGLIGIBLE
    ):
        return []
    return [
        f"The search found {len(peaks)} modes and was still finding ones that matter, so others "
        "are probably missing. If they are relabellings, order the site that is relabelled."
    ]


def _in_components(objective: Objective, rng: np.random.Generator) -> list[np.ndarray]:
    """The top of each component, if the density is a mixture."""
    return [
        Objective(part, DENSITY, objective.workers).climb(scatter(part, 1, 1, rng)).positions
        for part in components(objective.target, rng)
    ]
