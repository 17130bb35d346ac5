"""SciPy's distributions, through either of its two interfaces."""

from collections.abc import Callable
from typing import Any

import numpy as np


def method(distribution: Any, *names: str) -> Any:
    """The first of these that a distribution has, since SciPy's two interfaces differ. Or None."""
    return next((getattr(distribution, n) for n in names if hasattr(distribution, n)), None)


def is_discrete(distribution: Any) -> bool:
    # In SciPy's newer interface every distribution has both a pmf and a pdf.
    kinds = {kind.__name__ for kind in type(distribution).__mro__}
    if "ContinuousDistribution" in kinds or "Mixture" in kinds:
        return False
    return hasattr(distribution, "logpmf")


def log_density_of(distribution: Any) -> Callable[[np.ndarray], np.ndarray]:
    return distribution.logpmf if is_discrete(distribution) else distribution.logpdf
