"""Whether draws cover every mode that carries mass. Evidence and summaries both need them to."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayeslearn.optimize.newton import Peak

_NEGLIGIBLE = 0.002  # of the posterior's mass: a fifth of the default error in the log evidence
_ENOUGH_CROSSINGS = 40


def weighty(peaks: Sequence[Peak]) -> tuple[list[Peak], np.ndarray]:
    """The settled peaks whose mass matters, heaviest first, and the share of each."""
    settled = sorted((peak for peak in peaks if peak.settled), key=lambda peak: -peak.log_mass)
    shares = special.softmax([peak.log_mass for peak in settled]) if settled else np.empty(0)
    count = int(np.sum(shares > _NEGLIGIBLE))
    return settled[:count], shares[:count] / shares[:count].sum()


def mode_problems(peaks: Sequence[Peak], positions: np.ndarray, owners: np.ndarray) -> list[str]:
    """A sentence if the chains do not move freely between the modes that matter."""
    modes, shares = weighty(peaks)
    if len(modes) < 2:
        return []
    draws = positions.shape[0] * positions.shape[1]
    for mode, share in zip(modes[1:], shares[1:], strict=True):
        if _crossings(modes[0], mode, positions) < min(_ENOUGH_CROSSINGS, share * draws / 5):
            gaps = np.abs(mode.position - modes[0].position) / np.linalg.norm(mode.factor, axis=1)
            return [
                f"The posterior has at least {len(modes)} modes, with about "
                f"{', '.join(f'{part:.1%}' for part in shares[:6])} of its mass, and the chains do "
                f"not move between them, so the draws weight them wrongly. They differ most in "
                f"{str(owners[np.argmax(gaps)])!r}. If they are relabellings, order that site; if "
                "it is an angle, use CircularReparam."
            ]
    return []


def _crossings(first: Peak, second: Peak, positions: np.ndarray) -> int:
    """How often chains cross the plane that best separates two modes."""
    gap = second.position - first.position
    root = np.linalg.qr(np.vstack([first.factor.T, second.factor.T]), mode="r")
    normal = np.linalg.solve(root, np.linalg.solve(root.T, gap))
    near, far = (np.linalg.norm(normal @ peak.factor) for peak in (first, second))
    beyond = (positions - first.position) @ normal > gap @ normal * near / (near + far)
    return int(np.sum(beyond[:, 1:] != beyond[:, :-1]))
