"""The evidence of a model that differs a little from one that was fitted."""

import warnings
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bayeslearn.conjugate.lattice import log_sum
from bayeslearn.errors import FitWarning
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.inference import entry
from bayeslearn.models import exact
from bayeslearn.models.descriptions import Polynomial
from bayeslearn.models.regression import Regression
from bayeslearn.results.fit import Fit
from bayeslearn.results.scalars import sampled_part

if TYPE_CHECKING:
    from bayeslearn.results.program_fit import ProgramFit


def evidence_of(fit: Fit, se: float) -> Evidence:
    """With every unknown constant taken as 1. The caller sees to it that they cancel."""
    return fit.evidence(se=se, shared=list(fit.unnormalised))


def refit(like: Fit, program: Any, arguments: Mapping[str, Any], purpose: str) -> "ProgramFit":
    """A fit whose seed follows from that of `like`. Its problems show in its evidence."""
    seed = int(np.random.default_rng([like.seed, zlib.crc32(purpose.encode())]).integers(2**32))
    device = part.target.device if (part := sampled_part(like)) else None
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fit = entry.fit(
            program, arguments, seed=seed, progress=False, device=device, missing="keep"
        )
    return cast("ProgramFit", fit)


def program_evidence(
    like: Fit, program: Any, arguments: Mapping[str, Any], purpose: str, se: float
) -> Evidence:
    """That of a program which may have no latent left."""
    from bayeslearn.program.ancestry import constant_log_density  # exact fits load no JAX

    log = constant_log_density(program, arguments)
    if log is None:
        return evidence_of(refit(like, program, arguments, purpose), se)
    return Evidence(log, 0.0, "exact")


def exact_evidence(problem: Regression) -> Evidence | None:
    """That of a ready-made model. None if it has no exact path."""
    model = problem.model
    weights, parts = np.ones(1), [problem]
    if isinstance(model, Polynomial) and model.degree is None:
        (degrees,) = model.degree_weights().nonzero()
        weights, parts = (
            model.degree_weights()[degrees],
            [problem.at_degree(int(d)) for d in degrees],
        )
    logs = [posterior.log_evidence for part in parts if (posterior := exact.posterior(part))]
    return Evidence(float(log_sum(np.log(weights) + logs)), 0.0, "exact") if logs else None
