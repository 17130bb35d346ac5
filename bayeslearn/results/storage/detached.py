"""Loaded fits that answer from their record."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.evidence.estimate import Evidence, best
from bayeslearn.marginals import Marginals
from bayeslearn.results.fit import Fit, Peak
from bayeslearn.results.storage import summaries
from bayeslearn.results.storage.container import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecordedFit(Fit):
    """Its summary and any exact evidence are those that were saved."""

    record: Record

    def _exact_evidence(self) -> float | None:
        return self.record["exact_log_evidence"]

    def _marginals(self) -> Mapping[str, Marginals]:
        if summary := self.record["summary"]:
            saved = summaries.marginals(summary, self.draws)
            # A file that does not list its angles has summarised them as numbers.
            stale = saved.keys() & (self._angles.keys() - self.record.get("angles", {}).keys())
            return saved | {site: self._pool(site)(self.draws[site]) for site in stale}
        return super()._marginals()

    def _diagnostics(self, marginals: Mapping[str, Marginals]) -> Mapping[str, np.ndarray]:
        if summary := self.record["summary"]:
            return summary["columns"] if marginals.keys() == summary["marginals"].keys() else {}
        return super()._diagnostics(marginals)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DetachedFit(RecordedFit):
    """A fit that was loaded without its model. It refuses whatever would have to run that."""

    @cached_property
    def draws(self) -> Mapping[str, np.ndarray]:
        return self.record["draws"]

    @property
    def _angles(self) -> Mapping[str, float]:
        return self.record.get("angles", {})

    def predict(self, new: Any = None, *, site: str | None = None) -> NoReturn:
        raise _needs_model("Predicting")

    def prior_predictive(self, new: Any = None, *, site: str | None = None) -> NoReturn:
        raise _needs_model("Drawing from the prior")

    def log_likelihood(self) -> NoReturn:
        raise _needs_model("The log likelihood")

    def bic(self, at: Peak = "mle") -> float:
        return self._criterion("bic") if at == "mle" else super().bic(at)

    def aic(self, at: Peak = "mle") -> float:
        return self._criterion("aic") if at == "mle" else super().aic(at)

    def _criterion(self, name: str) -> float:
        if refusal := self.record["criteria"]["refusal"]:
            raise ModelError(refusal)
        return self.record["criteria"][name]

    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        """The best that was saved, as if the budget were spent. Its own `se` says how good."""
        saved = self._evidences.values()
        suited = [
            e for e in saved if e.method == method or (method == "auto" and not e.approximate)
        ]
        if suited:
            return best(suited)
        raise _needs_model(f"No evidence by method {method!r} was saved, and computing one")

    def _in_blocks(self, site: str) -> NoReturn:
        raise _needs_model("LOO")

    def _prior_draws(self) -> NoReturn:
        raise _needs_model("Drawing from the prior")

    def _replicates(self) -> NoReturn:
        raise _needs_model("Predicting")

    def _peak(self, at: Peak) -> NoReturn:
        raise _needs_model("Finding a maximum")

    def _maximum(self, at: Peak) -> NoReturn:
        raise _needs_model("Finding a maximum")


def _needs_model(what: str) -> ModelError:
    return ModelError(
        f"{what} needs the model, and a file holds no code. Use bl.load(path, model=...)."
    )
