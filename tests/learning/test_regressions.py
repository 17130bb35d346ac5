"""Sampled ready-made models as learners, against quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeslearn as bl
from bayeslearn import learning
from tests.families.poisson_truth import integrate
from tests.monte_carlo import ERRORS

MODEL = bl.GLM("y ~ x", family="poisson")
RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
DATA = {"x": X, "y": RNG.poisson(np.exp(1 + X / 2))}
ERROR = ERRORS / 20  # in posterior sds, since a healthy fit has an effective size of 400 or more


def first_fold(model=MODEL, data=DATA, **options):
    result = learning.cross_validate(model, data, folds=2, shuffle=False, seed=0, **options)
    return result.predictions[:30].to_numpy(), result.losses[:30].to_numpy()


def test_a_fold_of_counts_has_the_predictive_of_its_training_rows():
    truth, y = integrate(X[30:, None], DATA["y"][30:], points=61), DATA["y"][:30]
    rates = truth.rates(X[:30, None])

    (predicted, losses), (mean, sd) = first_fold(), truth.moments(rates)
    assert (np.abs(predicted - mean) < ERROR * sd).all()
    assert_allclose(losses, (y - predicted) ** 2)

    mass, sd = truth.moments(stats.poisson.pmf(y, rates))
    assert (np.abs(np.exp(-first_fold(loss="log")[1]) - mass) < ERROR * sd).all()

    bound, slack = first_fold(loss="quantile", level=0.8)[0], ERROR * 0.4
    assert (truth.weights @ stats.poisson.cdf(np.ceil(bound), rates) > 0.8 - slack).all()
    assert (truth.weights @ stats.poisson.cdf(np.floor(bound) - 1, rates) < 0.8 + slack).all()


@pytest.mark.slow
def test_a_sampled_linear_model_has_the_log_loss_of_its_draws():
    model = bl.Linear("y ~ x", prior=bl.priors.Laplace())
    draws = bl.fit(model, {name: x[30:] for name, x in DATA.items()}, seed=0, progress=False).draws
    means = draws["beta"][..., :1] + draws["beta"][..., 1:] * X[:30]
    density = stats.norm.pdf(DATA["y"][:30], means, draws["sigma"][..., None])
    ours = np.exp(-first_fold(model, loss="log")[1])
    assert (np.abs(ours - density.mean(axis=(0, 1))) < ERROR * density.std(axis=(0, 1))).all()


@pytest.mark.slow
def test_the_optimism_of_a_mean_count_is_twice_its_variance():
    data = {"y": DATA["y"]}
    risk = learning.in_sample_risk(bl.GLM("y ~ 1", "poisson"), data, repeats=30, seed=0)
    assert abs(risk.optimism.value - 2 * data["y"].mean() / 60) < ERRORS * risk.optimism.se


def test_what_has_no_meaning_for_counts_is_refused():
    with pytest.raises(bl.ModelError, match="for classes"):
        first_fold(loss="zero_one")
    with pytest.raises(bl.ModelError, match="takes no variance"):
        learning.in_sample_risk(MODEL, DATA, variance=1)
    with pytest.raises(bl.DataError, match=r"training set is 0.*intercept_sd"):
        first_fold(data={"x": X, "y": np.eye(60)[0]})


@pytest.mark.slow
def test_the_decompositions_of_a_mean_count():
    def truth(table):
        return np.where(table["x"] > 0, 6.0, 2.0)

    def generate(rng, rows):
        x = rng.normal(size=rows)
        return {"x": x, "y": rng.poisson(truth({"x": x}))}

    model, options = bl.GLM("y ~ 1", "poisson"), {"points": 4000, "seed": 0}
    one = learning.approximation_estimation(model, DATA, generate, truth, **options)
    many = learning.bias_variance(model, generate, truth, rows=60, repeats=100, **options)
    parts = [one.irreducible, one.approximation, many.squared_bias, many.variance]
    for part, value in zip(parts, [4, 4, 4, 8 / 60], strict=True):
        assert abs(part.value - value) < ERRORS * part.se
