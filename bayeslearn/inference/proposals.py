"""The independent proposal that a user's option names, and whether it reaches the posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.evidence.coverage import at_modes
from bayeslearn.optimize.newton import Mode
from bayeslearn.program.proposals import fixed_proposal, prior_proposal
from bayeslearn.program.target import Target
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import metropolis
from bayeslearn.samplers.hamiltonian import Start
from bayeslearn.samplers.importance import ImportanceSampler, tune
from bayeslearn.samplers.metropolis_kernel import Walk
from bayeslearn.samplers.options import Metropolis
from bayeslearn.samplers.student import Proposal

# Of a walk's draws. By chance, 400 effective draws leave about 0.005 outside their range.
_BEYOND_BY_CHANCE = 0.025


def independent_sampler(
    target: Target, option: str | Mapping[str, Any], modes: Sequence[Mode], rng: np.random.Generator
) -> ImportanceSampler:
    proposal: Proposal | None
    if isinstance(option, Mapping):
        proposal = fixed_proposal(target, option)
    else:
        proposal = prior_proposal(target) if option == "prior" else at_modes(modes)
    if proposal is None:
        raise ModelError(
            "The posterior has no smooth mode at which to centre a Student t proposal, as happens "
            "in a funnel. Pass a proposal of your own, or use NUTS."
        )
    return tune(target, proposal, rng)


def reach_problems(
    target: Target,
    start: Start,
    proposal: Proposal | None,
    positions: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> list[str]:
    """Check a user's proposal against a short random walk, which can go anywhere.

    Neither weights nor chains can reveal a region that is never proposed. A `proposal` with a
    density is asked directly; any other is judged by the range of the `positions` that it gave.
    """
    walk, options = (Walk(target.size), start.factor), Metropolis(warmup=100)
    quiet = Progress(shown=False)
    run = metropolis.sample(
        target, start.positions, *walk, options, 2000 // len(start.positions), rng, workers, quiet
    )
    probes = run.records.positions.reshape(-1, target.size)
    if proposal is None:
        outside = (probes < positions.min(axis=(0, 1))) | (probes > positions.max(axis=(0, 1)))
        lost, allowed = outside.mean(axis=0).max(), _BEYOND_BY_CHANCE
    else:
        lost, allowed = np.isneginf(proposal.log_density(probes)).mean(), 0.001
    if lost <= allowed:
        return []
    return [f"The proposal does not reach about {lost:.1%} of the posterior. Widen its support."]
