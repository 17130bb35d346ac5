"""Whether draws cover every mode that carries mass. Evidence and summaries both need them to."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from bayeslearn.optimize.modes import incomplete_problems
from bayeslearn.optimize.newton import Peak
from bayeslearn.optimize.search import NEGLIGIBLE, weighty
from bayeslearn.samplers.student import Students

_ENOUGH_CROSSINGS = 40
_STRANDED = 0.01  # of the draws, on the side of the mode that has nearly all the mass


def at_modes(peaks: Sequence[Peak], negligible: float = NEGLIGIBLE) -> Students | None:
    """A proposal with a component at each mode that matters. None if no peak has settled."""
    modes, shares = weighty(peaks, negligible)
    if not modes:
        return None
    return Students(
        shares, np.array([m.position for m in modes]), np.array([m.factor for m in modes])
    )


def mode_problems(
    peaks: Sequence[Peak], positions: np.ndarray, owners: np.ndarray, negligible: float = NEGLIGIBLE
) -> list[str]:
    """A sentence if the chains do not move freely between the modes that matter.

    No draws are known to cover the modes if the search for them was not completed.
    """
    if incomplete := incomplete_problems(peaks):
        return incomplete
    modes, shares = weighty(peaks, negligible)
    for mode in modes[1:]:
        if not visited(modes[0], mode, positions):
            gaps = np.abs(mode.position - modes[0].position) / np.linalg.norm(mode.factor, axis=1)
            return [
                f"The posterior has at least {len(modes)} modes, with about {in_percent(shares)} "
                "of its mass, and the chains do not move between them, so the draws weight them "
                "wrongly. They differ most in "
                f"{str(owners[np.argmax(gaps)])!r}. If they are relabellings, order that site; if "
                "it is an angle, use CircularReparam. method='auto' weighs modes where it can."
            ]
    for peak in peaks if len(modes) == 1 else ():
        light = peak.settled and peak is not modes[0]
        if light and np.mean(across(modes[0], peak, positions) < 0) < _STRANDED:
            return ["The draws lie in a mode with almost no mass, and never reach the main one."]
    return []


def in_percent(shares: np.ndarray) -> str:
    return ", ".join([f"{share:.1%}" for share in shares[:6]] + ["..."] * (len(shares) > 6))


def visited(heavier: Peak, lighter: Peak, positions: np.ndarray) -> bool:
    """Whether chains go to and fro between two modes often enough to weigh them."""
    beyond = across(heavier, lighter, positions) > 0
    share = special.expit(lighter.log_mass - heavier.log_mass)
    crossings = np.sum(beyond[:, 1:] != beyond[:, :-1])
    return bool(crossings >= min(_ENOUGH_CROSSINGS, share * beyond.size / 5))


def across(first: Peak, second: Peak, positions: np.ndarray) -> np.ndarray:
    """How far each position is on the second's side of the plane that best parts two modes."""
    gap = second.position - first.position
    root = np.linalg.qr(np.vstack([first.factor.T, second.factor.T]), mode="r")
    normal = linalg.cho_solve((root, False), gap)
    near, far = (np.linalg.norm(normal @ peak.factor) for peak in (first, second))
    return (positions - first.position) @ normal - gap @ normal * near / (near + far)
