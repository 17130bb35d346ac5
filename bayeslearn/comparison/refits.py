"""The evidence of a model that differs a little from one that was fitted."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.conjugate.lattice import log_sum
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.inference.result import Fit
from bayeslearn.inference.settings import Settings
from bayeslearn.models import exact
from bayeslearn.models.ready_made import Polynomial
from bayeslearn.models.regression import Regression
from bayeslearn.results.scalars import sampled_part

if TYPE_CHECKING:
    from bayeslearn.results.program_fit import ProgramFit


def evidence_of(fit: Fit, se: float) -> Evidence:
    """With every unknown constant taken as 1. The caller sees to it that they cancel."""
    return fit.evidence(se=se, shared=list(fit.unnormalised))


def refit(like: Fit, program: Any, arguments: Mapping[str, Any], purpose: str) -> "ProgramFit":
    """Its problems raise no warning, and show in its evidence."""
    from bayeslearn.inference.programs import fit_program  # exact fits load no JAX

    return fit_program(program, arguments, refit_settings(like, purpose))


def refit_settings(like: Fit, purpose: str) -> Settings:
    """With a seed that follows from that of `like`, on one device even if that had several."""
    from bayeslearn.runtime.devices import home  # exact fits load no JAX

    seed = int(np.random.default_rng([like.seed, zlib.crc32(purpose.encode())]).integers(2**32))
    device = home(part.target.device) if (part := sampled_part(like)) else None
    return Settings(seed=seed, progress=False, device=device, missing="keep")


def program_evidence(
    like: Fit, program: Any, arguments: Mapping[str, Any], purpose: str, se: float
) -> Evidence:
    """That of a program which may have no latent left."""
    from bayeslearn.program.probing import constant_log_density  # exact fits load no JAX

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
