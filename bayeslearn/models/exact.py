"""Which exact posterior each prior leads to."""

from typing import Any

from bayeslearn.conjugate import directions
from bayeslearn.conjugate.posterior import CauchyG, FixedG, IndependentOfNoise, LinearPosterior
from bayeslearn.models import priors
from bayeslearn.models.regression import Regression
from bayeslearn.posterior.closed_form import ClosedForm
from bayeslearn.runtime.blas import one_blas_thread


def closed_form(regression: Regression, **record: Any) -> ClosedForm | None:
    """None where there is no exact path. `record` has any further fields of the posterior."""
    prior = regression.degree_prior
    degrees = range(len(regression.columns))
    parts = [regression] if prior is None else map(regression.at_degree, degrees)
    components = [found for found in map(posterior, parts) if found]
    fields: dict[str, Any] = {"method": "exact", "seed": 0, **record}
    return ClosedForm(components=components, degree_prior=prior, **fields) if components else None


@one_blas_thread()
def posterior(regression: Regression) -> LinearPosterior | None:
    """That of a regression whose columns are known. None where there is no exact path."""
    if not regression.family.conjugate:
        return None
    squares, basis, noise = regression.squares, regression.basis, regression.noise
    prior, flat = regression.model.prior, int(basis.intercept)
    if not regression.columns or (
        not regression.slopes and isinstance(prior, priors.FLAT_INTERCEPT)
    ):
        return FixedG(directions.zellner(squares, basis, flat), noise)
    match prior:
        case priors.Flat():
            return FixedG(directions.flat(squares, basis), noise)
        case priors.GPrior(g):
            return FixedG(directions.zellner(squares, basis, flat), noise, g or squares.rows)
        case priors.JZS(scale):
            return CauchyG(directions.zellner(squares, basis, flat), noise, squares.rows * scale**2)
        case priors.CauchyEffect(scale, null):
            around_null = directions.zellner(squares, basis, flat=0, level=null)
            return CauchyG(around_null, noise, squares.rows * scale**2)
        case priors.Conjugate(learned_on=batch) if batch and batch.matches(
            *regression.gaussian_prior()
        ):
            return FixedG(directions.carried(squares, basis, batch.theta), noise)
        case priors.Conjugate() | priors.Normal():
            rotated = directions.gaussian(squares, basis, *regression.gaussian_prior())
            if isinstance(prior, priors.Conjugate):
                return FixedG(rotated, noise)
            if noise.fixed is None:
                return IndependentOfNoise(rotated, noise)
            return FixedG(rotated, noise, g=1 / noise.fixed)
    return None
