"""A ready-made model's fit, from its saved model, table and draws."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.conjugate.basis import Basis
from bayeslearn.conjugate.directions import Affine
from bayeslearn.errors import DataError, ModelError
from bayeslearn.models import exact, priors, statement
from bayeslearn.models.batches import EarlierBatch
from bayeslearn.models.descriptions import ReadyMade
from bayeslearn.models.regression import Parameters, Regression, regression
from bayeslearn.results.exact_fit import ExactFit
from bayeslearn.results.polynomial_fit import PolynomialFit
from bayeslearn.results.regression_fit import RegressionFit
from bayeslearn.results.storage import common
from bayeslearn.results.storage.container import Record
from bayeslearn.results.storage.ready_made import MODELS, PRIORS, projections, same_model
from bayeslearn.tables.labels import from_codes


def rebuild(stored: Record, given: Any) -> RegressionFit:
    """`given` is the user's own statement of the model, which few files need."""
    own = stored["ready_made"]
    model = _model(own["model"]) if own["model"] else given
    if given is not None and not (isinstance(given, ReadyMade) and same_model(given, model)):
        raise ModelError(f"It holds a fit of {stored['name']}, which is not the model given.")
    problem = _problem(model, own["table"])
    dropped = tuple(stored["dropped_rows"].tolist())
    design = replace(problem.design, dropped_rows=dropped)
    problem = replace(problem, design=design, unused=tuple(own["unused"]))
    kind, fields = _by_program(own, problem) if own["run"] else (None, {})
    if own["degrees"]:
        fits = [
            _fit(ExactFit, each, each["coefficients"], problem.at_degree(degree))
            for degree, each in enumerate(own["degrees"])
        ]
        fields |= {"fits": fits, "degree_prior": model.degree_weights(), "shape": fits[0].shape}
    kind = kind or (PolynomialFit if own["degrees"] else ExactFit)
    fit = _fit(kind, stored, own["coefficients"], problem, **fields)
    if not own["model"] and not own["run"]:  # and so no log densities have been checked
        _require_same_posterior(fit, stored)
    return fit


def _fit(
    kind: Any, stored: Record, coefficients: Record, problem: Regression, **fields: Any
) -> Any:
    if kind is ExactFit:
        fields = {"shape": coefficients["beta"].shape[:2], "posterior": exact.posterior(problem)}
    fit = common.build(kind, stored, problem=problem, **fields)
    beta = coefficients["beta"]
    theta = _working(problem.basis, coefficients["working"], beta)
    common.remember(fit, _sample=Parameters(theta, beta, coefficients["sigma"]))
    return fit


def _working(basis: Basis, saved: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """The saved ones have more digits, but another release or machine may choose another basis."""
    rounding = 1e-9 * np.abs(saved) @ np.abs(basis.to_beta.T)
    agree = np.abs(saved @ basis.to_beta.T - beta) <= rounding
    return saved if agree.all() else beta @ basis.to_theta.T


def _by_program(own: Record, problem: Regression) -> tuple[type, dict[str, Any]]:
    # Imported here because they load JAX.
    from bayeslearn.inference.loading import programs
    from bayeslearn.models import bindings
    from bayeslearn.results.program_backed import IntegratedRegressionFit, SampledPolynomialFit
    from bayeslearn.results.sampled_fit import SampledFit

    run = programs.rebuild(own["run"], problem.model.program, bindings.arguments(problem))
    if own["degrees"]:
        return SampledPolynomialFit, {"run": run}
    kind = IntegratedRegressionFit if run.method == "exact" else SampledFit
    return kind, {"run": run, "separated": own["separated"]}


def _model(described: Record) -> Any:
    settings, prior = dict(described), dict(described["prior"])
    kind = MODELS[settings.pop("kind")]
    if batch := prior.get("learned_on"):
        # Under a proper prior, the first batch passes whatever checks it passed when fitted.
        first = kind(**settings | {"prior": priors.Conjugate(shape=1, rate=1)})
        problem, working, beta = _problem(first, batch["table"]), batch["working"], batch["beta"]
        mean, root = (_working(problem.basis, working[x].T, beta[x].T).T for x in ("mean", "root"))
        maps = Affine(mean, root), Affine(beta["mean"], beta["root"])
        prior["learned_on"] = EarlierBatch(problem, *maps)
    return kind(**settings | {"prior": PRIORS[prior.pop("kind")](**prior)})


def _problem(model: ReadyMade, table: Record) -> Regression:
    """The formula is parsed as any other is, and so meets the same allow-list."""

    def column(saved: Any) -> Any:
        return from_codes(saved["codes"], saved["levels"]) if isinstance(saved, dict) else saved

    frame = pd.DataFrame({name: column(x) for name, x in table["columns"].items()}, copy=False)
    problem = regression(model, frame, "raise")
    design = problem.design
    same = list(design.columns) == table["labels"]
    rounding = 1e-9 * np.r_[np.abs(design.x).sum(axis=0), np.abs(design.y).sum()]
    if not (same and (np.abs(projections(design) - table["projections"]) <= rounding).all()):
        raise DataError(f"{model} does not give the columns that were fitted.")
    return replace(problem, design=replace(design, notes=tuple(table["notes"])))


def _require_same_posterior(fit: RegressionFit, stored: Record) -> None:
    log, saved = fit._exact_evidence(), stored["exact_log_evidence"]
    words = statement.in_words(fit.problem).items()
    if not (words <= fit.priors.items() and np.isclose(log or 0.0, saved, rtol=1e-10)):
        raise ModelError(f"It holds a fit of {stored['name']} under a different prior.")
