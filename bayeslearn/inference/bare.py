"""Sample a log density that belongs to no model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from bayeslearn.errors import ModelError, require_options
from bayeslearn.inference.entry import announce
from bayeslearn.inference.programs import fit_program
from bayeslearn.inference.settings import OPTIONS, Settings
from bayeslearn.program.arguments import Program
from bayeslearn.results.fit import Fit
from bayeslearn.runtime.seeds import choose_seed
from bayeslearn.samplers.options import SMC


def sample(
    log_density: Callable[[Any], Any], start: Any, *, seed: int | None = None, **options: Any
) -> Fit:
    """Draw from the density proportional to `exp(log_density(x))`. The site is named "x".

    Args:
        log_density: A JAX function from an array to a scalar.
        start: An array near which the mass lies, or a NumPyro distribution that covers it. The
            latter also sets the support, and is what SMC and `proposal="prior"` draw from.
        options: Those of `fit`, such as `method`, `chains` and `draws`.

    The result's `evidence()` is the log of the density's integral.
    """
    require_options("sample", options, OPTIONS)
    if not callable(log_density):
        raise ModelError(f"log_density is a function of one array, not {log_density!r:.60}.")
    settings = Settings(seed=choose_seed(seed), **options)
    if isinstance(start, dist.Distribution):
        base = start
    elif np.asarray(start).dtype.kind not in "fiu":
        raise ModelError(f"start is an array of numbers or a NumPyro distribution, not {start!r}.")
    elif settings.method == "smc" or isinstance(settings.method, SMC):
        raise ModelError("SMC needs start to be a NumPyro distribution that covers the density.")
    else:
        base = dist.Normal(np.asarray(start, float), 1).mask(False)
    fit = fit_program(density_program(log_density, base), {}, settings)
    return announce(replace(fit, priors={}, unnormalised={}, of_log_density=True))


def density_program(log_density: Callable[[Any], Any], base: Any) -> Program:
    """A program whose posterior is the density, over the support of the distribution `base`."""

    def density() -> None:
        x = numpyro.sample("x", base)
        height = log_density(x)
        if np.shape(height):
            raise ModelError(f"log_density must give a scalar, not shape {np.shape(height)}.")
        numpyro.factor("log_density", height - base.log_prob(x).sum())

    return density
