"""A Fit for a run that NumPyro has already made."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeslearn.diagnostics import ess_mean
from bayeslearn.errors import DataError, ModelError, quoted
from bayeslearn.evidence.chains import Chains
from bayeslearn.inference.fit import announce
from bayeslearn.inference.job import prepare
from bayeslearn.inference.markov import judged
from bayeslearn.inference.propriety import require_proper
from bayeslearn.inference.result import Fit
from bayeslearn.inference.settings import Settings
from bayeslearn.models.program_model import ProgramModel
from bayeslearn.optimize.objective import DENSITY, Objective
from bayeslearn.optimize.search import search_modes
from bayeslearn.optimize.starts import search_starts
from bayeslearn.program.arguments import Program
from bayeslearn.program.description import require_continuous
from bayeslearn.program.target import Target
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.seeds import choose_seed
from bayeslearn.runtime.threads import Workers

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "num_steps": "n_steps",
    "accept_prob": "acceptance_rate",
}


def from_numpyro(
    mcmc: Any, model: Program, data: Any = None, *, seed: int | None = None, **options: Any
) -> Fit:
    """Wrap a finished `numpyro.infer.MCMC` run, to get its summary, evidence and predictions.

    Args:
        mcmc: The run.
        model, data: Those of the run, given as for `fit`. They are checked against its draws.
        seed: It serves the evidence and the predictions.
        options: `device`, `missing`, `coords` and `dims`, as for `fit`.

    Returns:
        A `Fit` with the run's own draws.

    Example:
        >>> import jax
        >>> def program(y):
        ...     numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)
        >>> run = numpyro.infer.MCMC(
        ...     numpyro.infer.NUTS(program), num_warmup=500, num_samples=4000, progress_bar=False
        ... )
        >>> run.run(jax.random.key(0), y=np.array([0.5, 1.5]))
        >>> bl.from_numpyro(run, program, {"y": [0.5, 1.5]}).draws["mu"].shape
        (1, 4000)
    """
    settings = Settings(seed=choose_seed(seed), **options)
    if getattr(mcmc, "last_state", None) is None:
        raise ModelError("from_numpyro needs a numpyro.infer.MCMC on which run() has been called.")
    job, labels = prepare(model, data, replace(settings, chains=1, draws=4))  # none is to be drawn
    target = job.target
    require_continuous(target.trace, "from_numpyro")
    positions = _positions(target, mcmc.get_samples(group_by_chain=True))
    if knows_density := hasattr(mcmc.last_state, "potential_energy"):
        _require_same_density(target, mcmc.last_state, positions[:, -1])
    with one_blas_thread(), Workers() as workers:
        objective = Objective(target, DENSITY, workers)
        rng = np.random.default_rng(settings.seed)
        modes = search_modes(objective, search_starts(target, positions, 1, rng), (), rng)
        require_proper(objective, positions[0, -1], modes)
        doubts = [] if knows_density else _score_problems(objective, positions)
    fields = mcmc.get_extra_fields(group_by_chain=True)
    stats = {
        ours: np.asarray(fields[theirs]) for theirs, ours in _STATS.items() if theirs in fields
    }
    method = type(mcmc.sampler).__name__.lower()
    chains = Chains(positions, modes, run=None)
    return announce(
        Fit(ProgramModel.of(target, labels), judged(job, method, chains, stats, doubts))
    )


def _positions(target: Target, samples: Any) -> np.ndarray:
    latents = {site.name: site.value.shape for site in target.trace.having("latent")}
    if differing := (latents.keys() - samples.keys()) | (
        samples.keys() - target.trace.sites.keys()
    ):
        raise ModelError(
            f"The run and the program do not both have site {quoted(sorted(differing))}."
        )
    values = {name: np.asarray(samples[name], float) for name in latents}
    for name, shape in latents.items():
        chains, draws, *drawn = values[name].shape
        if tuple(drawn) != shape:
            raise DataError(f"Site {name!r} has shape {tuple(drawn)} in the run, but {shape} here.")
    if draws < 4:
        raise ModelError(f"The run has {draws} draws a chain, and needs at least 4.")
    rows = {name: value.reshape(-1, *latents[name]) for name, value in values.items()}
    positions = target.unconstrain(rows, np.zeros((chains * draws, target.size)))
    if outside := list(target.site_of_coordinate[~np.isfinite(positions).all(axis=0)]):
        raise DataError(
            f"The run has draws of {str(outside[0])!r} on or beyond the edge of its support. If "
            "that is float32 rounding, run it again after numpyro.enable_x64()."
        )
    return positions.reshape(chains, draws, -1)


def _require_same_density(target: Target, last_state: Any, positions: np.ndarray) -> None:
    """Draws from other data would give an evidence that is wrong and looks precise."""
    theirs = -np.ravel(last_state.potential_energy)
    ours = target.log_density(positions)
    tolerance = 1e-4 if theirs.dtype == np.float32 else 1e-9
    if not np.allclose(ours, theirs, rtol=tolerance, atol=100 * tolerance):
        raise DataError(
            f"The run was not made with this program and data: its last draw had log density "
            f"{theirs[0]:.6g}, and here it has {ours[0]:.6g}."
        )


def _score_problems(objective: Objective, positions: np.ndarray) -> list[str]:
    """For a kernel that keeps no density: under the right one, the gradient has mean zero."""
    chains, draws, size = positions.shape
    some = positions[:, :: max(min(chains * draws // 4000, draws // 8), 1)]
    gradients = objective.evaluate(some.reshape(-1, size)).gradients.reshape(some.shape)
    errors = gradients.std(axis=(0, 1)) / np.sqrt(ess_mean(gradients))
    if (np.abs(gradients.mean(axis=(0, 1))) < 6 * errors).all():
        return []
    return ["The draws do not follow this program's density. Was the run made on these data?"]
