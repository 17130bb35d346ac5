"""Which exact posterior each prior leads to."""

from bayeslearn.conjugate import directions
from bayeslearn.conjugate.posterior import CauchyG, FixedG, IndependentOfNoise, Posterior
from bayeslearn.models import priors
from bayeslearn.models.regression import Regression
from bayeslearn.runtime.blas import one_blas_thread


@one_blas_thread()
def posterior(problem: Regression) -> Posterior | None:
    """None where there is no exact path."""
    if problem.binary:
        return None
    squares, basis, noise = problem.squares, problem.basis, problem.noise
    prior, flat = problem.model.prior, int(basis.intercept)
    if not problem.columns or (not problem.slopes and isinstance(prior, priors.FLAT_INTERCEPT)):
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
            *problem.gaussian_prior()
        ):
            return FixedG(directions.carried(squares, basis, batch.theta), noise)
        case priors.Conjugate() | priors.Normal():
            rotated = directions.gaussian(squares, basis, *problem.gaussian_prior())
            if isinstance(prior, priors.Conjugate):
                return FixedG(rotated, noise)
            if noise.fixed is None:
                return IndependentOfNoise(rotated, noise)
            return FixedG(rotated, noise, g=1 / noise.fixed)
    return None
