"""The log evidence as it is reported, and the priors that leave it undefined."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_APPROXIMATIONS = ("laplace", "bic")
METHODS = ("auto", "exact", "importance", "bridge", "smc", *_APPROXIMATIONS)


class LogEstimate:
    """A natural log with its standard error, and any reasons not to trust that error."""

    log: float
    se: float
    problems: tuple[str, ...]

    @property
    def reliable(self) -> bool:
        return not self.problems

    def _worded(self, what: str, how: str = "") -> str:
        verdict = "" if self.reliable else ". Unreliable: " + " ".join(self.problems)
        return f"{what} {self.log:.4f} ± {self.se:.4f}{how}{verdict}"


@dataclass(frozen=True)
class Evidence(LogEstimate):
    """The log of p(data | model). `se` is 0 if it is exact, and NaN if it is `approximate`."""

    log: float
    se: float
    method: str
    problems: tuple[str, ...] = ()

    @property
    def approximate(self) -> bool:
        return self.method in _APPROXIMATIONS

    def __str__(self) -> str:
        if self.approximate:
            return f"log evidence about {self.log:.4f} ({self.method}). {' '.join(self.problems)}"
        return self._worded("log evidence", f" ({self.method})")


def approximation(log: float, method: str) -> Evidence:
    """A formula's value. No amount of work shrinks its error, so it has no `se`."""
    doubt = f"Method {method!r} is an approximation, whose error is unknown."
    return Evidence(log, math.nan, method, (doubt,))


class Unnormalised(NamedTuple):
    """A part of a model whose density has an unknown constant.

    `cause` completes the sentence "Site 'name' ...". A `conventional` part, which is a
    ready-made model's flat intercept or 1/sigma^2, cancels against its like without being named
    in `shared=`. Parts cancel only if they have the same `form`: support, shape and scale.
    """

    cause: str
    conventional: bool = False
    form: str = ""
