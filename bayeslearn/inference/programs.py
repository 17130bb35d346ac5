"""Fit a NumPyro program by the method that was asked for."""

from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.inference import markov, weighted
from bayeslearn.inference.assembly import prepare
from bayeslearn.inference.settings import Settings
from bayeslearn.optimize.newton import MOST_PARAMETERS
from bayeslearn.program.arguments import Program
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers.options import NUTS, SAMPLERS, SMC, Importance, Metropolis

_FITTERS: dict[type, Any] = {
    NUTS: markov.by_nuts,
    Metropolis: markov.by_metropolis,
    Importance: weighted.by_importance,
    SMC: weighted.by_smc,
}


@one_blas_thread()
def fit_program(program: Program, data: Any, settings: Settings) -> ProgramFit:
    method = settings.method
    if method == "exact":
        raise ModelError("method='exact' is for ready-made models. A program needs a sampler.")
    options = SAMPLERS.get(method, NUTS)() if isinstance(method, str) else method
    job = prepare(program, data, settings)
    if job.target.size > MOST_PARAMETERS and not isinstance(options, NUTS):
        raise ModelError(
            f"{type(options).__name__} takes at most {MOST_PARAMETERS} parameters, and the program "
            f"has {job.target.size}. Use NUTS."
        )
    with Workers() as workers:
        return _FITTERS[type(options)](job, options, np.random.default_rng(settings.seed), workers)
