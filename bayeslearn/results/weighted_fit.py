"""The Fit of a program whose posterior is known through weighted draws."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayeslearn.evidence.estimate import Evidence, best
from bayeslearn.evidence.mean_weight import WeightedSampler, weight_evidence
from bayeslearn.marginals import Marginals, Weighted, nearest_turn
from bayeslearn.optimize.search import left_out
from bayeslearn.results.blocked import Blocked, in_blocks, read_all
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.runtime.blas import one_blas_thread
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
        return self._sites_at(self.population.positions.reshape(-1, self.target.size))

    def _marginals(self) -> Mapping[str, Marginals]:
        sites = in_blocks(self.weighted_draws, 1)
        return {site: x.marginals(self._pool(site, self._pooled)) for site, x in sites.items()}

    def _diagnostics(self, marginals: Mapping[str, Marginals]) -> Mapping[str, np.ndarray]:
        sites = in_blocks(self.weighted_draws, 1)
        for site in self._angles.keys() & marginals.keys():
            turned = nearest_turn(self.weighted_draws[site], marginals[site].mean)
            sites[site] = Blocked.of(turned, 1)
        return self._errors([sites[site] for site in marginals])

    def _errors(self, sites: list[Blocked]) -> Mapping[str, np.ndarray]:
        """`_diagnostics` for any sites that are laid out like `weighted_draws`."""

        def columns(values: np.ndarray) -> np.ndarray:
            by_group = values.reshape(*self.population.log_weights.shape, -1)
            ess = self.population.effective_sizes(by_group)
            return np.array([self._pooled(values).sd / np.sqrt(ess), ess])

        return dict(zip(("mcse_mean", "ess"), read_all(sites, columns), strict=True))

    def _latent_rows(self) -> Mapping[str, np.ndarray]:
        return self.target.latents(self.population.positions.reshape(-1, self.target.size))

    def _pooled(self, rows: np.ndarray) -> Marginals:
        return Weighted(rows, self.population.weights.ravel())

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.chosen]

    @one_blas_thread()
    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        if method not in ("auto", self.method):
            return super()._estimate_evidence(se, method)
        # More draws would only sharpen a number that is not to be trusted.
        wanted, rng = math.inf if self.problems else se, self._evidence_rng("own")
        own = weight_evidence(self.population, self.sampler, se=wanted, method=self.method, rng=rng)
        own = replace(own.doubted(*self.problems), se=math.hypot(own.se, left_out(self._all_peaks)))
        if method != "auto" or self.problems or (own.reliable and own.se <= se):
            return own
        return best([own, super()._estimate_evidence(se, method)])
