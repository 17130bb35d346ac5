"""Fit a ready-made model: exactly where that is possible, and otherwise by its program."""

from dataclasses import replace
from typing import Any

from bayeslearn.conjugate.posterior import Posterior
from bayeslearn.errors import ModelError
from bayeslearn.inference.room import require_room_for_draws
from bayeslearn.inference.settings import Settings
from bayeslearn.models import exact
from bayeslearn.models.descriptions import Polynomial, ReadyMade
from bayeslearn.models.priors import PerTerm
from bayeslearn.models.regression import Regression, regression
from bayeslearn.results.exact_fit import ExactFit
from bayeslearn.results.fit import Fit
from bayeslearn.results.polynomial_fit import PolynomialFit
from bayeslearn.results.regression_fit import described
from bayeslearn.samplers.options import Gibbs

_CONJUGATE = "The posterior is exact: under this prior the coefficients integrate in closed form."
_SEPARATED = (
    "The predictors separate the classes, so the data put no bound on some coefficients. Their "
    "size and the evidence are driven by the prior, and there is no MLE or BIC."
)


def fit_ready_made(model: ReadyMade, data: Any, settings: Settings) -> Fit:
    if settings.coords or settings.dims:
        raise ModelError("coords and dims are for programs. A formula labels its own terms.")
    wants_exact = settings.method in ("auto", "exact")
    problem = regression(model, data, settings.missing, screen=True)
    require_room_for_draws(settings, len(problem.columns) + 1)
    if isinstance(model, Polynomial) and model.degree is None:
        if wants_exact:
            return PolynomialFit(**_over_degrees(problem, model, settings))
        if settings.method == "gibbs" or isinstance(settings.method, Gibbs):
            return _sampled_degrees(problem, model, settings)
        raise ModelError(
            "Site 'degree' is discrete, so only Gibbs can sample it. Leave method out for the "
            "exact answer, or fix the degree with bl.Polynomial(..., degree=...)."
        )
    if wants_exact and (posterior := exact.posterior(problem)):
        return _exact(problem, posterior, settings)
    if settings.method == "exact" and (problem.binary or not isinstance(model.prior, PerTerm)):
        raise ModelError(
            f"{model} with the prior {type(model.prior).__name__} has no exact posterior. "
            "Leave method out to sample it."
        )
    return _by_program(problem, settings)


def _exact_fields(problem: Regression, settings: Settings) -> dict[str, Any]:
    shape = (settings.chains, settings.draws)
    reason = _CONJUGATE if settings.method == "auto" else ""
    own = {"method": "exact", "reason": reason, "seed": settings.seed, "shape": shape}
    return described(problem) | own


def _exact(problem: Regression, posterior: Posterior, settings: Settings) -> ExactFit:
    fields = _exact_fields(problem, settings)
    if posterior.df <= 2:
        fields["notes"].append(
            f"The posterior's degrees of freedom are only {posterior.df:g}, so some means and sds "
            "do not exist. Its intervals are still exact."
        )
    return ExactFit(**fields, posterior=posterior)


def _over_degrees(problem: Regression, model: Polynomial, settings: Settings) -> dict[str, Any]:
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
    return fields | {"fits": fits, "degree_prior": weights}


# The imports below load JAX and SciPy's optimisers, which exact fits do without.


def _run(problem: Regression, settings: Settings) -> dict[str, Any]:
    """The fit of the model's program as `run`, and the fields that are taken over from it."""
    from bayeslearn.inference.programs import fit_program
    from bayeslearn.models import bindings

    arguments = bindings.arguments(problem)
    run = fit_program(problem.model.program, arguments, replace(settings, missing="raise"))
    shared = ("method", "updates", "seed", "problems", "sample_stats", "weights")
    # The run's own reason names the program's sites, which a formula's user has never seen.
    sampled = f"This model has no exact posterior, and {run.method!r} is the method that suits it."
    reason = "" if not run.reason else _CONJUGATE if run.method == "exact" else sampled
    return {"run": run, "reason": reason} | {name: getattr(run, name) for name in shared}


def _sampled_degrees(problem: Regression, model: Polynomial, settings: Settings) -> Fit:
    from bayeslearn.results.program_backed import SampledPolynomialFit

    return SampledPolynomialFit(**_over_degrees(problem, model, settings) | _run(problem, settings))


def _by_program(problem: Regression, settings: Settings) -> Fit:
    from bayeslearn.conjugate.separation import separated
    from bayeslearn.models import bindings
    from bayeslearn.results.program_backed import IntegratedRegressionFit
    from bayeslearn.results.sampled_fit import SampledFit

    fields, design = described(problem) | _run(problem, settings), problem.design
    run, own = fields["run"], bindings.own_sites(problem)
    factor = problem.squares.factor
    apart = problem.binary and separated(problem.basis.features(design.x), design.y, factor)
    fields["notes"] += run.notes + [_SEPARATED] * apart
    fields["unnormalised"] |= {site: run.unnormalised[site] for site in own & {*run.unnormalised}}
    kind = IntegratedRegressionFit if run.method == "exact" else SampledFit
    return kind(**fields, separated=apart)
