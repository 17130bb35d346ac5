"""A posterior that was read from a file without its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from bayeslearn.errors import ModelError, NoSuchMember
from bayeslearn.evidence.estimate import Evidence, best
from bayeslearn.marginals import Marginals
from bayeslearn.posterior.base import Columns, Posterior, Sites


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recorded(Posterior):
    """Its summary is the saved one, if that was not simply the summary of its draws.

    Attributes:
        marginals, columns: The saved summary's rows, and its Monte Carlo errors.
    """

    saved: Sites
    log_evidence: float | None
    marginals: Mapping[str, Marginals]
    columns: Columns | None

    @property
    def draws(self) -> Sites:
        return self.saved

    @property
    def exact_log_evidence(self) -> float | None:
        return self.log_evidence

    def log_prior_density(self) -> NoReturn:
        raise needs_model("The log prior")

    def estimate_evidence(self, se: float, method: str) -> Evidence:
        """The best that was saved, as if the budget were spent. Its own `se` says how good."""
        if suited := [
            found
            for found in self.evidences.values()
            if found.method == method or (method == "auto" and not found.approximate)
        ]:
            return best(suited)
        raise needs_model(f"No evidence by method {method!r} was saved, and computing one")


def needs_model(what: str) -> ModelError:
    return NoSuchMember(
        f"{what} needs the model, and a file holds no code. Use bl.load(path, model=...)."
    )
