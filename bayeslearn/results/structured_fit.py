"""Fits of programs whose structure was used: with discrete latents, or known exactly."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayeslearn.errors import ModelError, quoted
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.marginals import Marginals
from bayeslearn.program.description import require_continuous
from bayeslearn.program.sites import included
from bayeslearn.program.structure.dependence import Dependence
from bayeslearn.program.structure.discrete import row_labels, summed_rows
from bayeslearn.results.blocked import Blocked
from bayeslearn.results.evaluation import Evaluation
from bayeslearn.results.fit import Peak
from bayeslearn.results.integrated import exact_marginals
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

    def _in_blocks(self, site: str) -> Blocked:
        """Where each row has a label, that is summed out: a row left out takes its label along."""
        graph = Dependence(self.target)
        labels = row_labels(graph, site)
        if not labels or self._pointwise.terms(site) is not graph.sites[site].pointwise:
            return super()._in_blocks(site)
        at = Evaluation.at(self.target, self.chains.positions)
        inputs, terms = summed_rows(graph, labels, included(graph.sites[site]).shape)
        given = {node: at.given[graph.latents[name].free] for name, node in inputs.items()}  # type: ignore[index]
        return replace(at, given=given).blocked(terms)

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
    def _drawn(self) -> Mapping[str, Marginals]:
        return super()._marginals()

    @cached_property
    def _known(self) -> Mapping[str, Marginals]:
        known = exact_marginals(self.integral, self.chains.positions[0, 0], self._drawn)
        return {site: marginal for site, marginal in known.items() if site not in self._angles}

    def _marginals(self) -> Mapping[str, Marginals]:
        return {**self._drawn, **self._known}

    def _diagnostics(self, marginals: Mapping[str, Marginals]) -> Mapping[str, np.ndarray]:
        """A site that is not linear in the conjugate ones is summarised from the draws."""
        if self._known.keys() >= marginals.keys():
            return {}
        root = np.sqrt(self.chains.positions[..., 0].size)
        errors = [np.where(site in self._known, 0, x.sd / root) for site, x in marginals.items()]
        return {"mcse_mean": np.concatenate([np.ravel(each) for each in errors])}
