"""The evidence as the mean of importance weights, or of independent SMC runs."""

from typing import Protocol

import numpy as np
from scipy import special

from bayeslearn.evidence.estimate import Evidence
from bayeslearn.evidence.sizing import refine
from bayeslearn.samplers.thresholds import NEARLY_EQUAL_WEIGHTS, PARETO_K_FOR_AN_ERROR
from bayeslearn.samplers.weights import Population, effective_size, pareto_k

_MOST_DRAWS = 2_000_000
_MOST_WORK = 1e11
# With fewer groups, stopping once the error is met would favour runs that understate it.
_FEWEST_FRESH = 160
# This many draws cost so little that they are taken even if `se` needs fewer.
_CHEAP_DRAWS, _CHEAP_WORK = 10_000, 1e8
_FEWEST_EFFECTIVE = 15  # weights, for their variance to estimate the error
_ENOUGH_FOR_A_TAIL = 500  # weights, for their Pareto shape to be estimated


class WeightedSampler(Protocol):
    """A frozen sampler, whose groups are independent of each other and of its tuning."""

    @property
    def work_per_group(self) -> float: ...

    def groups_for(self, draws: int) -> int: ...

    def population(self, groups: int, rng: np.random.Generator) -> Population: ...


def weight_evidence(
    population: Population,
    more: WeightedSampler,
    *,
    se: float,
    method: str,
    rng: np.random.Generator,
) -> Evidence:
    """The evidence from fresh draws of `more`. The pilot `population` decides how many."""
    groups, members, size = population.positions.shape
    cheap = min(_CHEAP_DRAWS / members, _CHEAP_WORK / more.work_per_group)
    pilot = _estimate(population.group_log_weights, method)
    ample = pilot.se < se / 5  # then no fresh run is likely to miss `se`, so a short one is safe
    return refine(
        pilot,
        lambda count: more.population(count, rng).group_log_weights,
        lambda rounds: _estimate(np.concatenate(rounds), method),
        se=se,
        basis=groups,
        least=max(_FEWEST_FRESH * (not ample), groups, int(cheap)),
        most=max(int(min(_MOST_DRAWS / members, _MOST_WORK / more.work_per_group)), groups),
        width=members * size,
    )


def _estimate(log_weights: np.ndarray, method: str) -> Evidence:
    count, effective = len(log_weights), effective_size(log_weights)
    log = float(special.logsumexp(log_weights) - np.log(count))
    se = np.hypot(np.sqrt(max(count / effective - 1, 0) / (count - 1)), 1e-9)
    problems = []
    if effective < _FEWEST_EFFECTIVE:
        problems.append(f"About {effective:.0f} weights carry the estimate, too few for its error.")
    # A long tail matters only if the weights vary at all.
    elif (
        count >= _ENOUGH_FOR_A_TAIL
        and effective < NEARLY_EQUAL_WEIGHTS * count
        and (k := pareto_k(log_weights)) > PARETO_K_FOR_AN_ERROR
    ):
        problems.append(f"The weights are too heavy-tailed for an error bar (Pareto k {k:.2f}).")
    return Evidence(log, float(se), method, tuple(problems))
