"""Fit a ready-made model: exactly where that is possible, and otherwise by its program."""

from dataclasses import replace
from typing import Any

from bayeslearn.conjugate.posterior import Posterior
from bayeslearn.errors import ModelError
from bayeslearn.inference.settings import Settings
from bayeslearn.models import exact
from bayeslearn.models.descriptions import Polynomial, ReadyMade
from bayeslearn.models.regression import Regression, regression
from bayeslearn.results.exact_fit import ExactFit
from bayeslearn.results.fit import Fit
from bayeslearn.results.polynomial_fit import PolynomialFit
from bayeslearn.results.regression_fit import described

_SEPARATED = (
    "The predictors separate the classes, so the data put no bound on some coefficients. Their "
    "size and the evidence are driven by the prior, and there is no MLE or BIC."
)


def fit_ready_made(model: ReadyMade, data: Any, settings: Settings) -> Fit:
    if settings.coords or settings.dims:
        raise ModelError("coords and dims are for programs. A formula labels its own terms.")
    wants_exact = settings.method in ("auto", "exact")
    problem = regression(model, data, settings.missing)
    if isinstance(model, Polynomial) and model.degree is None:
        if not wants_exact:
            raise ModelError(
                "Site 'degree' is discrete, so it cannot be sampled. Leave method out for the "
                "exact answer, or fix the degree with bl.Polynomial(..., degree=...)."
            )
        return _over_degrees(problem, model, settings)
    if wants_exact and (posterior := exact.posterior(problem)):
        return _exact(problem, posterior, settings)
    if settings.method == "exact":
        raise ModelError(
            f"{model} with the prior {type(model.prior).__name__} has no exact posterior. "
            "Leave method out to sample it."
        )
    return _sampled(problem, settings)


def _exact_fields(problem: Regression, settings: Settings) -> dict[str, Any]:
    shape = (settings.chains, settings.draws)
    return described(problem) | {"method": "exact", "seed": settings.seed, "shape": shape}


def _exact(problem: Regression, posterior: Posterior, settings: Settings) -> ExactFit:
    fields = _exact_fields(problem, settings)
    if posterior.df <= 2:
        fields["notes"].append(
            f"The posterior's degrees of freedom are only {posterior.df:g}, so some means and sds "
            "do not exist. Its intervals are still exact."
        )
    return ExactFit(**fields, posterior=posterior)


def _over_degrees(problem: Regression, model: Polynomial, settings: Settings) -> PolynomialFit:
    fits = []
    for degree in range(len(problem.columns)):
        given_degree = problem.at_degree(degree)
        posterior = exact.posterior(given_degree)
        assert posterior is not None  # Polynomial allows only such priors
        fits.append(_exact(given_degree, posterior, settings))
    fields, weights = _exact_fields(problem, settings), model.degree_weights()
    shown = ", ".join(f"{weight:.3g}" for weight in weights)
    uniform = f"uniform on 0 to {model.max_degree}"
    fields["priors"]["degree"] = uniform if model.degree_prior is None else f"Categorical({shown})"
    fields["notes"] = list(fits[-1].notes)
    return PolynomialFit(**fields, fits=fits, degree_prior=weights)


def _sampled(problem: Regression, settings: Settings) -> Fit:
    # Imported here because they load JAX and SciPy's optimisers, which exact fits do without.
    from bayeslearn.conjugate.separation import separated
    from bayeslearn.inference.programs import fit_program
    from bayeslearn.models import bindings
    from bayeslearn.results.sampled_fit import SampledFit

    arguments = bindings.arguments(problem)
    run = fit_program(problem.model.program, arguments, replace(settings, missing="raise"))
    fields, design = described(problem), problem.design
    apart = problem.binary and separated(problem.basis.features(design.x), design.y)
    fields["notes"] += run.notes + [_SEPARATED] * apart
    own = bindings.own_sites(problem)
    fields["unnormalised"] |= {site: run.unnormalised[site] for site in own & {*run.unnormalised}}
    return SampledFit(
        **fields,
        method=run.method,
        seed=run.seed,
        problems=run.problems,
        sample_stats=run.sample_stats,
        weights=run.weights,
        run=run,
        separated=apart,
    )
