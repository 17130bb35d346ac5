"""The evidence as the mean of importance weights, or of independent SMC runs."""

from typing import Protocol

import numpy as np
from scipy import special

from bayeslearn.evidence.estimate import Evidence
from bayeslearn.samplers.weights import Population, effective_size, pareto_k

_MOST_DRAWS = 2_000_000
_MOST_WORK = 1e11
_VALUES_PER_ROUND = 2**22
_MARGIN = 1.4  # on the number of groups that a pilot asks for, since its own error is uncertain
_FEWEST_FRESH = 160  # with fewer, stopping once the error is met favours runs that understate it
_FEWEST_EFFECTIVE = 15
_ENOUGH_FOR_A_TAIL = 500


class WeightedSampler(Protocol):
    """A frozen sampler, whose groups are independent of each other and of its tuning."""

    @property
    def work_per_group(self) -> float: ...

    def groups_for(self, draws: int) -> int: ...

    def population(self, groups: int, rng: np.random.Generator) -> Population: ...


def weight_evidence(
    population: Population,
    more: WeightedSampler | None,
    *,
    se: float,
    method: str,
    rng: np.random.Generator,
) -> Evidence:
    """Estimate from `population`. If that misses `se`, it sizes a fresh run of `more`."""
    groups, members, size = population.positions.shape
    estimate = _estimate(population.group_log_weights, method)
    if more is None:
        return estimate
    budget = int(min(_MOST_DRAWS / members, _MOST_WORK / more.work_per_group))
    fresh, basis = np.empty(0), groups
    while se < estimate.se < np.inf and basis < budget:
        goal = min(max(int(_MARGIN * basis * (estimate.se / se) ** 2), _FEWEST_FRESH), budget)
        while len(fresh) < goal:
            count = min(goal - len(fresh), max(_VALUES_PER_ROUND // (members * size), 1))
            fresh = np.append(fresh, more.population(count, rng).group_log_weights)
        estimate, basis = _estimate(fresh, method), goal
    return estimate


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
        and effective < 0.9 * count
        and (k := pareto_k(log_weights)) > 0.5
    ):
        problems.append(f"The weights are too heavy-tailed for an error bar (Pareto k {k:.2f}).")
    return Evidence(log, float(se), method, tuple(problems))
