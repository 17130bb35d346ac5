"""The Bayes factor between two fits."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from bayeslearn.comparison.refits import evidence_of
from bayeslearn.comparison.rules import Entrant, admit
from bayeslearn.evidence.estimate import Evidence, LogEstimate
from bayeslearn.inference.result import Fit
from bayeslearn.models.priors import require_number
from bayeslearn.reports.page import Block, Line, Shown


@dataclass(frozen=True, repr=False)
class BayesFactor(LogEstimate, Shown):
    """A ratio of evidences, as `bl.bayes_factor` gives it.

    Attributes:
        log: Its natural log.
        se: The Monte Carlo standard error of that, which is 0 if both evidences are exact.
        problems: Reasons not to trust it. It is `reliable` if there are none.

    Example:
        >>> same = bl.bayes_factor(line, line)
        >>> same.log, same.se, same.reliable
        (0.0, 0.0, True)
    """

    log: float
    se: float
    problems: tuple[str, ...] = ()

    def _page(self) -> list[Block]:
        return [Line(self._worded("log Bayes factor"))]


def bayes_factor(a: Any, b: Any, *, se: float = 0.01, shared: Collection[str] = ()) -> BayesFactor:
    """The evidence of fit `a` over that of fit `b`: a positive `log` favours `a`.

    Args:
        a, b: Fits to the same data, or their DataTrees.
        se: The standard error wanted of each log evidence.
        shared: Improper sites that both models have with the same meaning, so that they cancel.

    Returns:
        A `BayesFactor` (Kass and Raftery 1995).

    Example:
        >>> flat = bl.fit(bl.Linear("y ~ 1"), table)
        >>> bl.bayes_factor(line, flat).log > 0
        True
    """
    require_number("se", se, positive=True)
    first, second = (_evidence(e, se) for e in admit({"a": a, "b": b}, shared).values())
    problems = tuple(dict.fromkeys(first.problems + second.problems))
    return BayesFactor(first.log - second.log, math.hypot(first.se, second.se), problems)


def _evidence(entrant: Entrant, se: float) -> Evidence:
    return evidence_of(entrant, se) if isinstance(entrant, Fit) else entrant.evidence
