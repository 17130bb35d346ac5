"""The Bayes factor of a statement about a fit's parameters."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from scipy import special

from bayeslearn.comparison import verdicts
from bayeslearn.comparison.bayes_factors import BayesFactor
from bayeslearn.comparison.hypotheses.claims import Claim, read_claims
from bayeslearn.comparison.hypotheses.ratios import Ratio
from bayeslearn.comparison.hypotheses.ready_made import DegreeTests, RegressionTests
from bayeslearn.errors import ModelError, as_names, quoted
from bayeslearn.inference.result import Fit
from bayeslearn.models.priors import require_number
from bayeslearn.models.regression_model import RegressionModel
from bayeslearn.reports.page import Block, Line

_RIVALS = ("opposite", "point", "fit")
_OPPOSITES = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}
_THE_FIT = "the fitted model"


class _Tests(Protocol):
    def point(self, claims: list[Claim]) -> Ratio: ...

    def odds(self, claim: Claim) -> tuple[Ratio, Ratio]: ...


@dataclass(frozen=True, repr=False, kw_only=True)
class Hypothesis(BayesFactor):
    """The Bayes factor of `statement` over `against`: a positive `log` favours the statement.

    Attributes:
        method: "exact", or what the error comes from: "evidence", "draws" or both.
        probability, prior_probability: Of a one-sided statement, within the fitted model.

    Example:
        >>> rising = bl.hypothesis(line, "x > 0")
        >>> rising.against, rising.prior_probability
        ('x <= 0', 0.5)
    """

    statement: str
    against: str
    method: str
    probability: float = math.nan
    prior_probability: float = math.nan

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if not self.reliable:
            return f"The Bayes factor of {self.statement} is unreliable, so there is no verdict."
        return verdicts.between(self.statement, self.against, self.log, self.se)

    def _page(self) -> list[Block]:
        what = f"{self.statement} against {self.against}: log Bayes factor"
        moved = f"Its probability goes from {self.prior_probability:.3g} to {self.probability:.4g}."
        return [
            Line(self._worded(what, f" ({self.method})")),
            Line("" if math.isnan(self.probability) else moved),
            Line(self.verdict, strong=True),
        ]


def hypothesis(
    fit: Fit,
    statement: str | Sequence[str] | Mapping[str, Any],
    *,
    against: Literal["opposite", "point", "fit"] | None = None,
    se: float = 0.01,
    shared: Collection[str] = (),
) -> Hypothesis:
    """The Bayes factor for a statement about a fit's parameters.

    Args:
        fit: The model in which the parameters are free.
        statement: "mu = 0" or "beta[1] > 0", with a name from the summary, a site or a term.
            A list of equalities, or a mapping from names to values, fixes several at once.
        against: The rival of a one-sided statement: its "opposite" (the default), the "point" at
            its threshold, or the whole "fit". A point's rival is always the fit.
        se: The standard error wanted of each estimate that goes into the result.
        shared: Factors and scaled sites that belong to the likelihood, and not to the prior.

    Returns:
        A `Hypothesis`. For a program, a point is tested by the Savage-Dickey ratio (Dickey 1971)
        and a side by the ratio of its posterior to its prior odds (Klugkist et al. 2005).

    Raises:
        ModelError: If the statement has no Bayes factor, as under an improper prior.

    Example:
        >>> bl.hypothesis(line, "x = 0").log < 0  # the data speak against a flat line
        True
    """
    require_number("se", se, positive=True)
    tests, claims = _tests(fit, se, frozenset(as_names("shared", shared))), read_claims(statement)
    claim, text = claims[0], ", ".join(map(str, claims))
    rivals = _RIVALS[2:] if claim.relation == "=" else _RIVALS
    if not isinstance(against, str | None) or against not in (None, *rivals):
        raise ModelError(f"{text} is tested against one of {quoted(rivals)}, not {against!r}.")
    if claim.relation == "=":
        return _result(tests.point(claims), text, _THE_FIT)
    posterior, prior = tests.odds(claim)
    ratio, rival = posterior.probability().over(prior.probability()), _THE_FIT
    if against == "point":
        point = claim._replace(relation="=")
        null = tests.point([point])
        # Both use the fit's own evidence, so their errors may add up.
        ratio, rival = ratio.over(null)._replace(se=ratio.se + null.se), str(point)
    elif against != "fit":
        ratio = posterior.over(prior)
        rival = str(claim._replace(relation=_OPPOSITES[claim.relation]))
    after, before = special.expit([posterior.log, prior.log]).tolist()
    return _result(ratio, text, rival, probability=after, prior_probability=before)


def _tests(fit: Fit, se: float, shared: frozenset[str]) -> _Tests:
    if not isinstance(fit, Fit):
        raise ModelError(f"hypothesis takes a fit from bl.fit, not a {type(fit).__name__}.")
    if stray := shared - fit.unnormalised.keys():
        raise ModelError(f"shared names {quoted(sorted(stray))}, which is not an improper site.")
    if isinstance(model := fit.bound, RegressionModel):
        degrees = model.degrees
        return DegreeTests(degrees) if degrees else RegressionTests(fit, model.regression, se)
    if not fit.posterior.of_program:
        raise ModelError(
            "A hypothesis needs the fit's program. If the fit was saved, give that to bl.load."
        )
    from bayeslearn.comparison.hypotheses.programs import ProgramTests  # exact fits load no JAX

    return ProgramTests(fit, se, shared)


def _result(ratio: Ratio, statement: str, against: str, **probabilities: float) -> Hypothesis:
    method = " and ".join(sorted(ratio.methods)) or "exact"
    return Hypothesis(
        ratio.log,
        ratio.se,
        ratio.problems,
        statement=statement,
        against=against,
        method=method,
        **probabilities,
    )
