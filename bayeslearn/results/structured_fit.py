"""Fits of programs whose structure was used: with discrete latents, or known exactly."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslearn.errors import ModelError, quoted
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.marginals import Drawn, Marginals
from bayeslearn.program.description import require_continuous
from bayeslearn.program.sites import included
from bayeslearn.program.structure.dependence import Dependence
from bayeslearn.program.structure.discrete import row_labels, summed_rows
from bayeslearn.results.fit import Peak
from bayeslearn.results.integrated import exact_marginals
from bayeslearn.results.loo import Block, Pointwise
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.samplers.independent import Integral


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StructuredFit(ProgramFit):
    """`continuous` is the same posterior with its discrete latents summed out, if they can be."""

    continuous: ProgramFit | None = None

    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        if inner := self.continuous:
            return inner.evidence(se=se, method=method, shared=list(inner.unnormalised))
        if discrete := self.target.trace.discrete:
            raise ModelError(
                f"The evidence cannot be estimated, because the discrete site {quoted(discrete)} "
                "was not summed out. That needs values that are few, or that are bounded and each "
                "enter terms of their own."
            )
        return super()._estimate_evidence(se, method)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        return {**super().log_likelihood(), **self._without_labels}

    def _in_blocks(self, site: str) -> Pointwise:
        if (terms := self._without_labels.get(site)) is None:
            return super()._in_blocks(site)
        flat = terms.reshape(*terms.shape[:2], -1)
        return Pointwise(terms.shape[2:], iter([Block(np.arange(flat.shape[2]), flat)]))

    @cached_property
    def _without_labels(self) -> Mapping[str, np.ndarray]:
        """The log likelihood where each row has a label. A row left out takes its label along."""
        graph, positions, found = Dependence(self.target), self.chains.positions, {}
        for name in self.observed:
            if labels := row_labels(graph, name):
                terms = summed_rows(self.target, labels, positions.reshape(-1, self.target.size))
                shape = included(graph.sites[name]).shape
                found[name] = terms.reshape(positions.shape[:2] + shape)
        return found

    def _peak_position(self, at: Peak) -> np.ndarray:
        require_continuous(self.target.trace, "a mode, an MLE, BIC or AIC")
        return super()._peak_position(at)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntegratedFit(StructuredFit):
    """Its draws are independent, and its evidence and summary come from the `integral`."""

    integral: Integral

    def _exact_evidence(self) -> float:
        return self.integral.log_evidence

    @cached_property
    def _known(self) -> Mapping[str, Marginals]:
        return exact_marginals(self.integral, self.chains.positions[0, 0], self.draws)

    def _marginals(self) -> Mapping[str, Marginals]:
        return {site: self._known.get(site) or Drawn(x) for site, x in self.draws.items()}

    def _diagnostics(self, marginals: Mapping[str, Marginals]) -> Mapping[str, np.ndarray]:
        """A site that is not linear in the conjugate ones is summarised from the draws."""
        if self._known.keys() >= marginals.keys():
            return {}
        root = np.sqrt(self.chains.positions[..., 0].size)
        errors = [np.where(site in self._known, 0, x.sd / root) for site, x in marginals.items()]
        return {"mcse_mean": np.concatenate([np.ravel(each) for each in errors])}
