"""The log evidence as it is reported, and the priors that leave it undefined."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Evidence:
    """The natural log of p(data | model), with its Monte Carlo standard error (0 if exact)."""

    log: float
    se: float
    method: str
    problems: tuple[str, ...] = ()

    @property
    def reliable(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        verdict = "" if self.reliable else ". Unreliable: " + " ".join(self.problems)
        return f"log evidence {self.log:.4f} ± {self.se:.4f} ({self.method}){verdict}"


class Unnormalised(NamedTuple):
    """A part of a model whose density has an unknown constant.

    `cause` completes the sentence "Site 'name' ...". A `conventional` part, which is a
    ready-made model's flat intercept or 1/sigma^2, cancels against its like without being named
    in `shared=`.
    """

    cause: str
    conventional: bool = False
