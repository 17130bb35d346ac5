"""Square roots of covariance matrices."""

import numpy as np

_RESOLVED = 1e14  # the longest axis over the shortest, whatever the units


def has_full_rank(factor: np.ndarray) -> bool:
    """Whether a factor, with a row for each coordinate, is finite and can be solved with."""
    lengths = np.abs(factor).max(axis=1, initial=0)
    if len(factor) < factor.shape[1] or not (np.isfinite(lengths).all() and lengths.all()):
        return False
    return bool(np.linalg.cond(factor / lengths[:, None]) < _RESOLVED)
