"""Exact fits against dense algebra and fine grids, on data chosen to be awkward."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize, special, stats

import bayeslearn as bl

priors = bl.priors


def on_grid(log_density, values):
    """The log of the sum, and the mean and sd of `values`."""
    weights = special.softmax(log_density)
    mean = np.sum(weights * values)
    return special.logsumexp(log_density), mean, math.sqrt(np.sum(weights * (values - mean) ** 2))


def sample(n, mean, sd):
    y = np.random.default_rng(n).normal(size=n)
    return mean + sd * (y - y.mean()) / y.std()


@pytest.mark.parametrize(
    ("n", "mean", "sd", "shape"),
    [(20, 1, 1, 2), (10, 8.2, 0.1, 0), (200, 25, 1e-3, 0), (3, 0.5, 1, 1e-3), (10**6, 3, 1, 0)],
    ids=["plain", "two modes", "far conflict", "few rows", "many rows"],
)
def test_independent_priors(n, mean, sd, shape):
    """Here sigma is integrated out and mu is on the grid, the opposite of the fit's way."""
    prior = priors.Normal(0, 1, shape=shape, rate=shape)
    fit = bl.fit(bl.Normal("y", prior=prior), {"y": sample(n, mean, sd)})
    width, (angle, turn) = sd / math.sqrt(n), np.linspace(-14, 14, 400_001, retstep=True)
    mu, step = mean + width * np.sinh(angle), width * np.cosh(angle) * turn
    a, b = n / 2 + shape, n * (sd**2 + (mu - mean) ** 2) / 2 + shape
    constant = shape * math.log(shape) - math.lgamma(shape) if shape else 0
    joint = stats.norm.logpdf(mu) + constant + math.lgamma(a) - a * np.log(b)
    joint += np.log(step) - n / 2 * math.log(2 * math.pi)
    evidence, *moments = on_grid(joint, mu)
    weights = special.softmax(joint)
    assert fit.evidence().log == pytest.approx(evidence, abs=1e-7)
    for prob in (0.3, 0.95):
        summary = fit.summary(prob)
        tails = [(1 - prob) / 2, (1 + prob) / 2]
        bounds = summary.loc["mu"][2:]
        assert np.interp(bounds, mu + step / 2, weights.cumsum()) == pytest.approx(tails, abs=1e-4)
        heavy = weights > 1e-16
        below = [special.gammaincc(a, b[heavy] / s**2) for s in summary.loc["sigma"][2:]]
        assert below @ weights[heavy] == pytest.approx(tails, abs=1e-5)
    assert list(summary.loc["mu"][:2]) == pytest.approx(moments, rel=1e-6)
    sigma = summary.loc["sigma"]
    assert sigma["mean"] ** 2 + sigma["sd"] ** 2 == pytest.approx(weights @ b / (a - 1), rel=1e-6)
    best = np.argmax(stats.norm.logpdf(mu) - (a + 1) * np.log(b))
    assert fit.mode()["mu"] == pytest.approx(mu[best], abs=step[best])


def test_a_prior_in_conflict_gives_two_modes():
    fit = bl.fit(bl.Normal("y", prior=priors.Normal(0, 1)), {"y": sample(10, 8.2, 0.1)}, seed=0)
    mu = fit.draws["mu"]
    assert min(np.mean(mu < 4), np.mean(mu > 7.5)) > 5 * np.mean((mu > 5) & (mu < 7))


@pytest.mark.parametrize(
    ("n", "effect", "scale"), [(10, 0.5, 0.7), (100, 0.45, 1e-3), (5, 30, 0.7), (4, 0, 10)]
)
def test_cauchy_effect(n, effect, scale):
    y = sample(n, effect, 1)
    fit = bl.fit(bl.Normal("y", prior=priors.CauchyEffect(scale)), {"y": y})
    # The likelihood of the effect size is the noncentral t's (Rouder et al. 2009).
    angle, step = np.linspace(-14, 14, 8001, retstep=True)
    size, t = scale * np.sinh(angle), stats.ttest_1samp(y, 0).statistic
    keep = np.abs(size) < 6 * effect + 10
    likelihood = stats.nct.pdf(t, n - 1, size[keep] * math.sqrt(n)) / stats.t.pdf(t, n - 1)
    expected = math.log(likelihood @ (1 / np.cosh(angle[keep])) * step / math.pi)
    null = bl.fit(bl.Normal("y", mean=0), {"y": y})
    assert fit.evidence().log - null.evidence().log == pytest.approx(expected, abs=1e-7)


def test_jzs_mode_is_that_of_the_cauchy_prior(table):
    x, y, n = table[["x", "z"]].to_numpy(), table["y"].to_numpy(), len(table)
    inverse = np.linalg.inv(np.cov(x.T, bias=True))

    def depth(point):
        intercept, slopes, sigma = point[0], point[1:3], point[3]
        prior = stats.multivariate_t.logpdf(slopes, shape=sigma**2 * inverse / 8, df=1)
        fit = stats.norm.logpdf(y, intercept + x @ slopes, sigma).sum()
        return 2 * math.log(sigma) - prior - fit

    fit = bl.fit(bl.Linear("y ~ x + z"), table)
    found = optimize.minimize(depth, fit.mle().to_numpy(), tol=1e-8).x
    assert list(fit.mode()) == pytest.approx(found, abs=1e-5)
    assert fit.aic() - fit.bic() == pytest.approx(4 * (2 - math.log(n)))


@pytest.mark.parametrize("n", [1, 2, 3, 4, 30])
def test_conjugate_evidence_and_prediction_are_student_t(table, n):
    mean, root = np.array([1, 0.5, -1]), np.array([[2, 0, 0], [0.5, 1, 0], [-1, 0.3, 3]])
    prior = priors.Conjugate(mean, root, shape=3, rate=2)
    fit = bl.fit(bl.Linear("y ~ x + z", prior=prior), table[:n])

    def marginal(rows):
        x = np.column_stack([np.ones(rows), table[["x", "z"]][:rows]])
        shape = 2 / 3 * (np.eye(rows) + x @ root @ root.T @ x.T)
        return stats.multivariate_t.logpdf(table["y"][:rows], x @ mean, shape, df=6)

    assert fit.evidence().log == pytest.approx(marginal(n), abs=1e-9)
    following = fit.predict(table[n : n + 1])
    lower, upper = following.interval(0.5)
    scale = (upper - lower) / 2 / stats.t.ppf(0.75, 6 + n)
    density = stats.t.logpdf(table["y"][n], 6 + n, following.mean, scale)
    assert density == pytest.approx(marginal(n + 1) - marginal(n), abs=1e-9)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_independent_priors_with_no_more_rows_than_columns(table, n):
    fit = bl.fit(bl.Linear("y ~ x + z", prior=priors.Normal(0, 2, shape=1, rate=1)), table[:n])
    x = np.column_stack([np.ones(n), table[["x", "z"]][:n]])
    values, vectors = np.linalg.eigh(4 * x @ x.T)
    log_variance, step = np.linspace(-8, 120, 6001, retstep=True)
    variance = np.exp(log_variance)
    joint = stats.norm.logpdf(table["y"][:n] @ vectors, 0, np.sqrt(values + variance[:, None]))
    joint = joint.sum(axis=1) + stats.invgamma.logpdf(variance, 1) + log_variance + math.log(step)
    expected = on_grid(joint, np.sqrt(variance))
    assert [fit.evidence().log, *fit.summary().loc["sigma"][:2]] == pytest.approx(expected, 1e-6)


def test_a_prior_on_raw_powers_of_calendar_years():
    """The Gram matrix has a condition number beyond 1e60, so the truth is in rational numbers."""
    x = np.arange(1990, 2020)
    y = np.round(100 * np.sin(x / 4)).astype(int)
    columns = [[int(year) ** power for year in x] for power in range(7)] + [y.tolist()]
    gram = np.array([[Fraction(sum(map(int.__mul__, a, b))) for a in columns] for b in columns])
    gram[range(7), range(7)] += 1
    log_det = 0
    for j in range(7):
        log_det += math.log(gram[j, j])
        for i in set(range(8)) - {j}:
            gram[i] -= gram[j] * gram[i, j] / gram[j, j]
    beta = [gram[j, 7] / gram[j, j] for j in range(7)]
    evidence = -log_det / 2 + math.lgamma(15) - 15 * math.log(math.pi * gram[7, 7])

    fit = bl.fit(bl.Polynomial("y ~ x", degree=6, prior=priors.Conjugate()), {"x": x, "y": y})
    assert fit.evidence().log == pytest.approx(evidence, abs=1e-8)
    np.testing.assert_allclose(fit.summary()["mean"][:7], np.array(beta, float), rtol=1e-7)
    curve = [float(sum(b * int(year) ** j for j, b in enumerate(beta))) for year in x]
    np.testing.assert_allclose(fit.predict().mean, curve, atol=1e-7)


def test_no_intercept_is_not_centred(table):
    fit = bl.fit(bl.Linear("y ~ 0 + x", prior=priors.GPrior(7)), table)
    scale = math.sqrt(7 / np.sum(table["x"] ** 2))
    same = bl.fit(bl.Linear("y ~ 0 + x", prior=priors.Conjugate(0, scale)), table)
    assert fit.evidence().log == pytest.approx(same.evidence().log)
    assert list(fit.unnormalised) == ["sigma"]
    assert np.ravel(fit.predict({"x": [0.0]}).interval(of="mean")) == pytest.approx([0, 0])


def test_everything_fixed(ten):
    fit = bl.fit(bl.Normal("x", mean=1, variance=4), ten)
    assert fit.evidence().log == pytest.approx(stats.norm.logpdf(ten["x"], 1, 2).sum())
    assert fit.bic() == pytest.approx(-2 * fit.evidence().log)
    assert fit.predict().interval().upper == pytest.approx([stats.norm.ppf(0.975, 1, 2)] * 10)
    assert "Normal('x', mean=1, variance=4)" in repr(fit)


def test_moments_that_do_not_exist_are_not_reported():
    fit = bl.fit(bl.Normal("y"), {"y": [1.0, 3.0]})
    summary = fit.summary(0.5)
    assert np.isnan(summary.loc["mu", "mean"])
    assert np.isinf(summary["sd"]).all()
    assert list(summary.loc["mu"][2:]) == pytest.approx([1, 3])
    assert "do not exist" in fit.notes[0]
    independent = bl.fit(bl.Normal("y", prior=priors.Normal()), {"y": [1.0, 3.0]}).summary()
    assert np.isinf(independent.loc["sigma", "sd"])
