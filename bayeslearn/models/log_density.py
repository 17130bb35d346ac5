"""A bare log density as a program."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from bayeslearn.errors import ModelError
from bayeslearn.program.arguments import Program


def around(start: Any) -> Any:
    """A base for a density over all the reals, which only says where to start."""
    return dist.Normal(np.asarray(start, float), 1).mask(False)


def density_program(log_density: Callable[[Any], Any], base: Any) -> Program:
    """A program whose posterior is the density, over the support of the distribution `base`."""

    def density() -> None:
        x = numpyro.sample("x", base)
        value = log_density(x)
        if np.shape(value):
            raise ModelError(f"log_density must give a scalar, not shape {np.shape(value)}.")
        numpyro.factor("log_density", value - base.log_prob(x).sum())

    return density
