"""The Fit of a program whose posterior is known through weighted draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslearn.evidence.estimate import Evidence
from bayeslearn.evidence.mean_weight import WeightedSampler, weight_evidence
from bayeslearn.marginals import Marginals, Weighted
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.samplers.weights import Population


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WeightedFit(ProgramFit):
    """`draws` are the rows `chosen` of the population. Summaries and predictions use all of it."""

    population: Population
    chosen: np.ndarray  # (chain, draw)
    sampler: WeightedSampler

    @cached_property
    def weighted_draws(self) -> Mapping[str, np.ndarray]:
        """Each site's values, with a first axis like that of `weights.values`."""
        return self.target.constrain(self.population.positions.reshape(-1, self.target.size))

    def _marginals(self) -> Mapping[str, Marginals]:
        return {site: self._pooled(values) for site, values in self.weighted_draws.items()}

    def _diagnostics(self, marginals: Mapping[str, Marginals]) -> Mapping[str, np.ndarray]:
        shape = self.population.log_weights.shape
        values = np.dstack([self.weighted_draws[site].reshape(*shape, -1) for site in marginals])
        ess = self.population.effective_sizes(values)
        sd = np.concatenate([np.ravel(each.sd) for each in marginals.values()])
        return {"mcse_mean": sd / np.sqrt(ess), "ess": ess}

    def _latent_rows(self) -> Mapping[str, np.ndarray]:
        return {name: self.weighted_draws[name] for name in self.target.trace.layout}

    def _pooled(self, rows: np.ndarray) -> Marginals:
        return Weighted(rows, self.population.weights.ravel())

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.chosen]

    def _estimate(self, se: float, more: bool) -> Evidence:
        sampler = self.sampler if more else None
        rng = self._rng("evidence")
        return weight_evidence(self.population, sampler, se=se, method=self.method, rng=rng)
