"""The independent proposal that a user's option names, and whether it reaches the posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.evidence.coverage import weighty
from bayeslearn.optimize.newton import Peak
from bayeslearn.program.proposals import fixed_proposal, prior_proposal
from bayeslearn.program.target import Target
from bayeslearn.samplers.importance import ImportanceSampler, tune
from bayeslearn.samplers.student import Proposal, Students


def independent_sampler(
    target: Target, option: str | Mapping[str, Any], peaks: Sequence[Peak], rng: np.random.Generator
) -> ImportanceSampler:
    proposal: Proposal | None
    if isinstance(option, Mapping):
        proposal = fixed_proposal(target, option)
    else:
        proposal = prior_proposal(target) if option == "prior" else _at_modes(peaks)
    if proposal is None:
        raise ModelError(
            "The posterior has no smooth mode at which to centre a Student t proposal, as happens "
            "in a funnel. Pass a proposal of your own, or use NUTS."
        )
    return tune(target, proposal, rng)


def reach_problems(
    target: Target, proposal: Proposal, peaks: Sequence[Peak], rng: np.random.Generator
) -> list[str]:
    """No weight can reveal a region that is never proposed, so look from outside."""
    around = _at_modes(peaks)
    if around is None or isinstance(proposal, Students):
        return []
    probe = ImportanceSampler(target, around).population(4000, rng)
    unreached = np.isneginf(proposal.log_density(probe.positions[:, 0]))
    if (lost := probe.weights[unreached].sum()) < 1e-3:
        return []
    return [f"The proposal cannot reach about {lost:.1%} of the posterior. Widen its support."]


def _at_modes(peaks: Sequence[Peak]) -> Students | None:
    modes, shares = weighty(peaks)
    if not modes:
        return None
    return Students(
        shares, np.array([m.position for m in modes]), np.array([m.factor for m in modes])
    )
