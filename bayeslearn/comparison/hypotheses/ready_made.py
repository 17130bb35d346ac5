"""Hypotheses about a ready-made model's coefficients, its sigma or its degree."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayeslearn.comparison.hypotheses.claims import Claim, Place, locate, read_pins
from bayeslearn.comparison.hypotheses.ratios import Ratio
from bayeslearn.comparison.refits import (
    evidence_of,
    exact_evidence,
    program_evidence,
    refit,
)
from bayeslearn.errors import ModelError, quoted
from bayeslearn.models import exact, prior_summary, priors, tails, variants
from bayeslearn.results.polynomial_fit import PolynomialFit
from bayeslearn.results.regression_fit import RegressionFit
from bayeslearn.results.scalars import sampled_part


@dataclass(frozen=True)
class RegressionTests:
    fit: RegressionFit
    se: float

    def point(self, claims: list[Claim]) -> Ratio:
        """The evidence of the smaller model, under its own prior, over that of the fit."""
        fit, problem = self.fit, self.fit.problem
        pins = read_pins(claims, self._places, {"beta": (len(problem.columns),), "sigma": ()})
        beta = pins.get("beta", np.empty(0))
        fixed = {at: float(value) for at, value in enumerate(beta) if not np.isnan(value)}
        null = variants.smaller(problem, fixed, float(pins["sigma"]) if "sigma" in pins else None)
        remaining = prior_summary.unnormalised(null)
        lost = {f"beta[{term}]" for term, at in problem.terms.items() if fixed.keys() & {*at}}
        lost |= {
            site for site, part in prior_summary.unnormalised(problem).items()
            if remaining.get(site) != part
        }  # fmt: skip
        self._require_proper(lost, [claim.name for claim in claims])
        evidence = exact_evidence(null)
        if evidence is None:
            from bayeslearn.models import program_arguments  # exact fits load no JAX

            arguments = program_arguments.arguments(null)
            evidence = program_evidence(fit, null.model.program, arguments, "the null", self.se)
        return Ratio.of(evidence).over(Ratio.of(evidence_of(fit, self.se)))

    def odds(self, claim: Claim) -> tuple[Ratio, Ratio]:
        """The posterior and the prior odds of a one-sided claim."""
        site, (at,) = locate(claim, self._places)
        posterior = exact.posterior(self.fit.problem) if site == "beta" else None
        if posterior is None:
            return self._sampled_odds(claim, site, at)
        sign = 1 if claim.above else -1
        prior = tails.prior_log_odds(posterior, at, claim.value, claim.name)
        return Ratio(sign * tails.posterior_log_odds(posterior, at, claim.value)), Ratio(
            sign * prior
        )

    def _sampled_odds(self, claim: Claim, site: str, at: int) -> tuple[Ratio, Ratio]:
        """Through the model's program, in which the claim is about one entry of one site."""
        from bayeslearn.comparison.hypotheses.programs import ProgramTests
        from bayeslearn.models import program_arguments

        fit, problem = self.fit, self.fit.problem
        arguments, run = program_arguments.arguments(problem), sampled_part(fit)
        slope = at - problem.basis.intercept
        if site == "sigma":
            self._require_proper({"sigma"}, [claim.name])
            if claim.value <= 0:
                raise ModelError(f"sigma is positive, which decides {claim} without any data.")
            if problem.default_sigma:
                claim = claim._replace(name="variance", value=claim.value**2)
        elif isinstance(problem.model.prior, priors.UnitInformation) and slope >= 0:
            arguments, unit = _aligned(arguments, at, problem.basis.intercept)
            claim, run = claim._replace(name="effects[0]", value=claim.value / unit), None
        else:
            claim = claim._replace(name=self._sampled_name(at))
        run = run or refit(fit, problem.model.program, arguments, "the model's program")
        return ProgramTests(run, self.se, list(run.unnormalised)).odds(claim)

    def _sampled_name(self, at: int) -> str:
        problem = self.fit.problem
        if at == 0 and problem.default_intercept:
            self._require_proper({"Intercept"}, problem.columns[:1])
        elif isinstance(problem.model.prior, priors.Laplace):
            return f"beta[slopes][{at - problem.default_intercept}]"
        elif isinstance(problem.model.prior, priors.PerTerm):
            term = next(term for term, places in problem.terms.items() if at in places)
            return f"beta[{term}][{problem.terms[term].index(at)}]"
        return f"beta[{at}]"

    def _require_proper(self, parts: set[str], tested: Collection[str]) -> None:
        for site, part in self.fit.unnormalised.items():
            if site in parts:
                raise ModelError(
                    f"{quoted(tested)} cannot be tested, because {site!r} {part.cause}, which "
                    "would make the Bayes factor arbitrary. Give it a proper prior, such as "
                    "bl.priors.CauchyEffect() for a mean."
                )

    @cached_property
    def _places(self) -> dict[str, Place]:
        problem = self.fit.problem
        places = {column: Place("beta", (at,)) for at, column in enumerate(problem.columns)}
        places |= {term: Place("beta", at) for term, at in problem.terms.items()}
        return ({"sigma": Place("sigma", (0,))} if problem.free_sigma else {}) | places


@dataclass(frozen=True)
class DegreeTests:
    """A power's coefficient means something else at each degree, so only the degree is tested."""

    fit: PolynomialFit

    def point(self, claims: list[Claim]) -> Ratio:
        (claim, *_), degrees = claims, self._degrees(claims)
        posterior, prior = self._odds(claim, degrees == claim.value)
        return posterior.probability().over(prior.probability())

    def odds(self, claim: Claim) -> tuple[Ratio, Ratio]:
        return self._odds(claim, claim.holds(self._degrees([claim])))

    def _degrees(self, claims: list[Claim]) -> np.ndarray:
        if [claim.name for claim in claims] != ["degree"]:
            raise ModelError(
                "A polynomial of unknown degree has only its 'degree' to test. For a coefficient, "
                "use fit.at_degree(d)."
            )
        return np.arange(len(self.fit.fits))

    def _odds(self, claim: Claim, holds: np.ndarray) -> tuple[Ratio, Ratio]:
        prior = self.fit.degree_prior[: len(holds)]
        sides = np.array([holds, ~holds]) * prior
        if not sides.any(axis=1).all():
            raise ModelError(f"The prior of 'degree' decides {claim} before any data are seen.")
        logs = [each.posterior.log_evidence for each in self.fit.fits]
        within, outside = (special.logsumexp(logs, b=side) for side in sides)
        return Ratio(float(within - outside)), Ratio(math.log(sides[0].sum() / sides[1].sum()))


def _aligned(arguments: dict[str, Any], at: int, levels: int) -> tuple[dict[str, Any], float]:
    """Rotate the effects, whose prior is spherical, until beta[at] is a multiple of the first."""
    to_beta = arguments["to_beta"]
    row = to_beta[at, levels:]
    rotation = np.linalg.qr(row[:, None], mode="complete").Q
    rotation *= np.sign(row @ rotation[:, 0])
    turned = np.hstack([to_beta[:, :levels], to_beta[:, levels:] @ rotation])
    return arguments | {"x": arguments["x"] @ rotation, "to_beta": turned}, np.linalg.norm(row)
