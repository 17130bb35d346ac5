"""The evidence along a path of a program's arguments: by reweighting, or else by refitting."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import special

from bayeslearn.comparison.refits import evidence_of, refit
from bayeslearn.diagnostics import ess_mean
from bayeslearn.errors import DataError, ModelError
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.program import description
from bayeslearn.program.arguments import Arguments
from bayeslearn.program.target import Target, build_target
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.samplers.weights import effective_size, pareto_k

_HEAVIEST_TAIL = 0.5  # Pareto k: above it the weights have no variance
_LEAST_EFFECTIVE_SHARE = 0.2
_AGREEMENT = 3.0  # standard errors


def evidence_path(
    fit: ProgramFit, path: Callable[[int], dict[str, Any]], length: int, start: int, se: float
) -> list[Evidence]:
    """The evidence at the arguments of each step, outwards from `start`, the nearest to the fit."""
    fitted = fit.target
    fitted.require_unchanged()

    @lru_cache(maxsize=2)  # each holds a copy of the data
    def target_at(at: int) -> Target:
        target = build_target(fitted.program, Arguments(path(at)), fitted.device)
        _require_same_data(fitted, target)
        return target

    for end in (0, length - 1):  # the likeliest to be refused
        target_at(end)
    own = _Anchor(fit, se)
    found: dict[int, Evidence] = {}

    def fit_at(at: int) -> _Anchor:
        same = target_at(at).density.same_as(fitted.density)
        anchor = own if same else _Anchor(refit(fit, fitted.program, path(at), f"value {at}"), se)
        exact = same or anchor.evidence.method == "exact"
        found[at] = anchor.evidence if exact else replace(anchor.evidence, method="refitted")
        return anchor

    # Pareto k cannot see mass that no draw is near, such as a second mode that a wider prior lets
    # in. So each run of reweighted values ends in a refit, which must bear out the last of them.
    for side in (range(start, length), range(start - 1, -1, -1)):
        anchor, run = own, []
        for at in side:
            fresh = at == side[-1] or target_at(at).density.same_as(fitted.density)
            if not fresh and (estimate := anchor.reweighted(target_at(at))):
                found[at] = estimate
                run.append(at)
                continue
            anchor = witness = fit_at(at)
            while run:
                last = run.pop()
                earlier = found[last]
                if _agree(earlier, witness.reweighted(target_at(last))):
                    break
                witness = fit_at(last)
                if _agree(earlier, witness.evidence):
                    break
            run = []
    return [found[at] for at in range(length)]


class _Anchor:
    """A fit whose draws serve as an importance sample for its neighbours."""

    def __init__(self, fit: ProgramFit, se: float) -> None:
        self._fit, self._se = fit, se
        self._positions = fit.chains.positions.reshape(-1, fit.target.size)
        self.evidence = evidence_of(fit, se / 3)

    def reweighted(self, target: Target) -> Evidence | None:
        """None where the weights cannot be trusted, and where a refit would be exact."""
        base, fit = self.evidence, self._fit
        if (
            base.method == "exact"
            or base.problems
            or target.trace.layout != fit.target.trace.layout
        ):
            return None
        # Both densities are of the same positions, so the transforms to the sites may differ.
        density = target.log_density(self._positions)
        log_weights = density - self._density
        share = effective_size(log_weights) / len(log_weights)
        if share < _LEAST_EFFECTIVE_SHARE or (
            share < 0.999 and pareto_k(log_weights) > _HEAVIEST_TAIL
        ):
            return None
        if len(self._holes) and np.isfinite(target.log_density(self._holes)).any():
            return None
        weights = special.softmax(log_weights).reshape(*fit.chains.positions.shape[:2], 1)
        count = np.fmin(ess_mean(weights)[0], weights.size)
        variance = max(1 / share - 1, 0) * (1 / count + (1 / fit.weights.ess if fit.weights else 0))
        se = math.sqrt(variance + base.se**2)
        log = base.log + float(special.logsumexp(log_weights)) - math.log(len(log_weights))
        return Evidence(log, se, "reweighted") if se <= self._se else None

    @cached_property
    def _density(self) -> np.ndarray:
        return self._fit.target.log_density(self._positions)

    @cached_property
    def _holes(self) -> np.ndarray:
        """Positions just beyond the draws with no density. No weight can give them mass."""
        positions = self._positions
        wider = 2 * positions - positions.mean(axis=0)
        whole = (positions == positions.round()).all(axis=0)
        wider = np.where(whole, wider.round(), wider)
        return wider[np.isinf(self._fit.target.log_density(wider))]


def _agree(first: Evidence, second: Evidence | None) -> bool:
    if second is None or second.problems:
        return False
    return abs(first.log - second.log) <= _AGREEMENT * math.hypot(first.se, second.se)


def _require_same_data(fitted: Target, varied: Target) -> None:
    before, after = (description.observations(target.trace) for target in (fitted, varied))
    if before.keys() != after.keys() or any(
        not np.array_equal(before[name], after[name]) for name in before
    ):
        raise DataError("That argument changes the observed data. Vary a setting of the prior.")
    forms = [
        {name: description.form(t.trace.sites[name]) for name in description.unnormalised(t.trace)}
        for t in (fitted, varied)
    ]
    if forms[0] != forms[1]:
        raise ModelError("That argument changes an improper part, whose constant is unknown.")
