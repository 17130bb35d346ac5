"""The distributions of a regression's response. No code outside this folder asks which it has."""

import numpy as np

from bayeslearn.errors import require_choice
from bayeslearn.families.bernoulli import Bernoulli
from bayeslearn.families.family import Family
from bayeslearn.families.gaussian import Gaussian
from bayeslearn.families.poisson import Poisson

FAMILIES = {family.name: family for family in (Gaussian(), Bernoulli(), Poisson())}


def family_named(name: str) -> Family:
    require_choice("family", name, tuple(FAMILIES))
    return FAMILIES[name]


def assumed_family(y: np.ndarray) -> Family:
    """For a response that no model describes. Only zeros and ones say what their noise is."""
    binary = y.dtype != object and np.isin(y, (0, 1)).all()
    return Bernoulli() if binary else Gaussian()
