"""The worked problems of Kroese, Botev, Taimre and Vaisman (2019), against recomputed answers."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import bayeslearn as bl
from bayeslearn import learning
from tests.monte_carlo import ERRORS

HOURS = np.array([3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487.0])
X = [-0.9472, 0.5401, -0.2166, 1.1890, 1.3170, -0.4056, -0.4449, 1.3284, 0.8338, 0.6044]


def cubic(table):
    return np.polyval([-250, 400, -140, 10], table["u"])


def generate(rng, rows):
    table = {"u": rng.uniform(size=rows)}
    return table | {"y": rng.normal(cubic(table), 5)}


def least_squares(p):
    return bl.Polynomial("y ~ u", degree=p - 1, prior=bl.priors.Flat())


def gamma(x):
    shape = numpyro.sample("shape", dist.Exponential(1))
    rate = numpyro.sample("rate", dist.Exponential(1))
    numpyro.sample("x", dist.Gamma(shape, rate), obs=x)


@pytest.fixture(scope="module")
def polyreg(reference):
    names = ("polyreg", "polyreg_test", "polyreg_risk")
    train, test, answers = (pd.read_csv(reference / f"{name}.csv") for name in names)
    return train, test, answers.set_index("p")


def assert_within_error(estimate, truth, slack=1e-12):
    assert abs(estimate.value - truth) < ERRORS * estimate.se + slack, estimate


def test_every_loss_of_the_polynomials_and_the_sizes_that_they_choose(polyreg):
    train, test, answers = polyreg

    def losses(model):
        return {
            "train_loss": learning.training_loss(model, train).value,
            "test_loss": learning.test_loss(model, train, test).value,
            "in_sample_estimate": learning.in_sample_risk(model, train, variance=25).value,
            "cv5": learning.cross_validate(model, train, folds=5, shuffle=False).value,
            "cv10": learning.cross_validate(model, train, folds=10, shuffle=False).value,
            "cv100": learning.cross_validate(model, train, folds="loo").value,
        }

    table = pd.DataFrame([losses(least_squares(p)) for p in answers.index], answers.index)
    np.testing.assert_allclose(table, answers[table.columns], rtol=1e-8)
    assert table.idxmin()[["cv5", "cv10", "cv100", "test_loss"]].tolist() == [4, 4, 4, 10]


def test_raw_powers_do_not_go_wrong_as_the_normal_equations_do(polyreg):
    train, test, answers = polyreg
    formula = "y ~ " + " + ".join(f"I(u**{power})" for power in range(1, 18))
    truth = answers.loc[18]
    assert learning.test_loss(formula, train, test).value == pytest.approx(truth.test_loss, 1e-3)
    loo = learning.cross_validate(formula, train, folds="loo")
    assert loo.value == pytest.approx(truth.cv100, 1e-3)


def test_the_coefficients_and_the_criteria_of_the_cubic(polyreg):
    fits = {p: bl.fit(least_squares(p), polyreg[0]) for p in range(1, 11)}
    expected = [6.8197191532, -123.348907587, 367.788564797, -230.623582401]
    np.testing.assert_allclose(fits[4].mle()[:4], expected, rtol=1e-9)
    assert min(fits, key=lambda p: fits[p].aic()) == min(fits, key=lambda p: fits[p].bic()) == 4


@pytest.mark.parametrize("p", [1, 2, 3, 4, 18])
def test_the_optimism_is_half_the_number_of_parameters(polyreg, p):
    optimism = learning.in_sample_risk(least_squares(p), polyreg[0], variance=25).optimism
    assert (optimism.value, optimism.se) == (pytest.approx(p / 2), 0)


def test_approximation_and_estimation_errors_put_the_least_risk_at_six(polyreg):
    train, _, answers = polyreg
    exact = {1: 32225 / 252, 2: 1625 / 63, 3: 625 / 28}
    risks = {}
    for p in (1, 2, 3, 4, 5, 6, 10, 18):
        parts = learning.approximation_estimation(
            least_squares(p), train, generate, cubic, points=20_000, seed=1
        )
        assert_within_error(parts.irreducible, 25)
        assert_within_error(parts.approximation, exact.get(p, 0))
        assert_within_error(parts.estimation, answers.statistical_error[p])
        assert_within_error(parts, answers.generalization_risk[p])
        risks[p] = parts.value
    assert min(risks, key=risks.get) == 6


@pytest.mark.parametrize(
    ("p", "risk"), list(enumerate([154.41, 51.97, 49.19, 26.06, 26.36, 26.68], start=1))
)
def test_the_expected_risk_over_training_sets(p, risk):
    parts = learning.bias_variance(least_squares(p), generate, cubic, rows=100, repeats=200, seed=p)
    assert_within_error(parts, risk, slack=0.03)
    assert parts.se < 0.012 * risk
    if p == 1:  # the mean of y, whose variance is 25 + 32225 / 252
        assert_within_error(parts.squared_bias, 32225 / 252)
        assert_within_error(parts.variance, (25 + 32225 / 252) / 100)
    if p >= 4:
        assert_within_error(parts.squared_bias, 0)


@pytest.mark.parametrize("method", ["newton", "scoring"])
@pytest.mark.parametrize("start", [None, {"shape": 1, "rate": 1}])
def test_the_gamma_estimate_also_from_where_a_full_step_leaves_the_support(method, start):
    found = learning.maximum_likelihood(gamma, {"x": HOURS}, method=method, start=start, seed=0)
    np.testing.assert_allclose(found.value, [0.7064931748042885, 0.006536559828567049], rtol=1e-9)
    np.testing.assert_allclose(found.se, [0.24597173338570666, 0.0031966915717915275], rtol=1e-8)
    assert found.log_likelihood == pytest.approx(-67.64542455580194, abs=1e-10)
    assert found.converged
    assert (found.history["log_likelihood"].diff()[1:] > -1e-11).all()


def test_the_gamma_score_information_and_first_iterate():
    at = {"shape": HOURS.mean() ** 2 / HOURS.var(), "rate": HOURS.mean() / HOURS.var()}
    a, rate = at.values()
    mean_score = [np.log(rate) - special.psi(a) + np.log(HOURS).mean(), a / rate - HOURS.mean()]
    np.testing.assert_allclose(learning.score(gamma, {"x": HOURS}, at) / 12, mean_score, atol=1e-10)
    each = [[special.polygamma(1, a), -1 / rate], [-1 / rate, a / rate**2]]
    np.testing.assert_allclose(learning.fisher_information(gamma, {"x": HOURS}, at) / 12, each)
    found = learning.maximum_likelihood(gamma, {"x": HOURS}, method="scoring", start=at)
    iterates = [[0.686669, 0.00635314], [0.705886, 0.00653094]]
    np.testing.assert_allclose(found.history[["shape", "rate"]][:2], iterates, rtol=1e-6)

    ones = {"shape": 1, "rate": 1}
    information = learning.fisher_information(gamma, {"x": HOURS}, ones)
    undamped = 1 + np.linalg.solve(information, learning.score(gamma, {"x": HOURS}, ones))
    np.testing.assert_allclose(undamped, [-158.2, -265.3], atol=0.05)


def test_the_censored_normal_takes_the_exact_m_step():
    found = learning.censored_normal(X, upper=1, start=(0, 1))
    np.testing.assert_allclose(found.history.iloc[1, 1:], [0.453940583, 0.817356588], rtol=1e-8)
    np.testing.assert_allclose(found.value, [0.468997278, 0.856377918], rtol=1e-6)
    assert found.log_likelihood == pytest.approx(-12.147334478, abs=1e-9)
    assert found.censored == 3
