"""What must hold for any data, and agreement between an exact fit's own parts."""

import dataclasses
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeslearn as bl
from bayeslearn.conjugate.gprior import fixed_g_log_bayes_factor, jzs_log_bayes_factor

priors = bl.priors
EXACT = [
    bl.Normal("y"),
    bl.Normal("y", mean=2),
    bl.Normal("y", variance=2, prior=priors.CauchyEffect()),
    bl.Linear("y ~ x * group"),
    bl.Linear("y ~ 0 + group + bs(x, df=4)", prior=priors.GPrior()),
    bl.Linear("y ~ x + z", prior=priors.Normal(0, 0.2, shape=2, rate=1)),
    bl.Polynomial("y ~ x", 4),
    bl.Polynomial("y ~ x", 4, prior=priors.Normal(0, [3, 1, 0.1, 0.01, 0.001])),
]


def log_bayes_factor(model, data):
    return bl.fit(model, data).evidence().log - bl.fit(bl.Normal("y"), data).evidence().log


@pytest.mark.parametrize("seed", range(8))
def test_default_bayes_factors_ignore_units_order_and_coding(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(15, 200)
    # Multiples of 2^-16, so that adding 1e8 rounds nothing.
    x, y = np.round(rng.normal(size=(2, n)) * 2**16) / 2**16
    data = pd.DataFrame({"x": x, "y": y + seed * x, "group": np.resize(["a", "b", "c"], n)})
    changed = [
        data.assign(x=x * 10 ** rng.uniform(-9, 9), y=data["y"] * 10 ** rng.uniform(-9, 9)),
        data.assign(x=x + 1e8, y=data["y"] + 1e8),
        data.sample(frac=1, random_state=seed),
        data.assign(group=pd.Categorical(data["group"], ["c", "unused", "a", "b"])),
    ]
    for model in (bl.Linear("y ~ x + group"), bl.Linear("y ~ x * group"), bl.Polynomial("y ~ x")):
        expected = log_bayes_factor(model, data)
        found = [log_bayes_factor(model, other) for other in changed]
        assert found == pytest.approx([expected] * 4, abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_fits_agree_with_the_vectorised_bayes_factors(seed):
    rng = np.random.default_rng(seed)
    n, scale = int(10 ** rng.uniform(0.7, 4.5)), 10 ** rng.uniform(-3, 1)
    x, z, noise = rng.normal(size=(3, n))
    y = 10 ** rng.uniform(-3, 6) * x + noise
    residual = np.linalg.lstsq(np.column_stack([np.ones(n), x, z]), y)[1][0]
    unexplained, data = residual / (n * y.var()), {"x": x, "z": z, "y": y}
    found = log_bayes_factor(bl.Linear("y ~ x + z", prior=priors.JZS(scale)), data)
    assert found == pytest.approx(jzs_log_bayes_factor(unexplained, 2, n, scale), 1e-9, 1e-7)
    found = log_bayes_factor(bl.Linear("y ~ x + z", prior=priors.GPrior()), data)
    assert found == pytest.approx(fixed_g_log_bayes_factor(unexplained, 2, n, n), 1e-9, 1e-7)


def test_columns_that_span_the_constant_have_an_intercept(table):
    table["x"] += 1e6
    usual = bl.fit(bl.Linear("y ~ x + group"), table)
    cells = bl.fit(bl.Linear("y ~ 0 + x + group"), table)
    assert cells.unnormalised == usual.unnormalised
    assert cells.evidence().log == pytest.approx(usual.evidence().log, abs=1e-9)
    np.testing.assert_allclose(cells.predict().interval(), usual.predict().interval(), atol=1e-8)
    np.testing.assert_allclose(cells.summary().loc["group[a]"], usual.summary().loc["Intercept"])


def assert_share(events, expected):
    """Within 4.5 standard errors, for independent draws along the first two axes."""
    error = np.sqrt(expected * (1 - expected) / (events.shape[0] * events.shape[1]))
    assert np.all(np.abs(events.mean(axis=(0, 1)) - expected) <= 4.5 * error)


@pytest.mark.parametrize("model", EXACT, ids=str)
def test_draws_follow_the_exact_marginals(table, model):
    fit = bl.fit(model, table, draws=10_000, seed=0)
    summary = fit.summary(0.8)
    shown = fit.draws.keys() if "degree" not in fit.draws else ["sigma"]
    draws = np.dstack([fit.draws[site] for site in shown])
    mean, sd, lower, upper = summary.drop(index="degree", errors="ignore").to_numpy().T
    assert_share(draws < lower, 0.1)
    assert_share(draws > upper, 0.1)
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mean) < 4.5 * sd / 200)
    squares = (draws - mean) ** 2
    assert np.all(np.abs(squares.mean(axis=(0, 1)) - sd**2) < 4.5 * squares.std(axis=(0, 1)) / 200)

    prediction = fit.predict(table[:5])
    assert_share(prediction.draws < prediction.interval(0.9, kind="lower").lower, 0.1)
    assert_share(prediction.draws < prediction.interval(0.7, kind="upper").upper, 0.7)
    lower, upper = prediction.interval(0.6, kind="hdi")
    assert_share((lower < prediction.draws) & (prediction.draws < upper), 0.6)
    assert np.all(prediction.interval(of="mean").upper < prediction.interval().upper)


def test_highest_density_interval_has_equally_high_ends(ten):
    ends = bl.fit(bl.Normal("x"), ten).summary(0.9, kind="hdi").loc["sigma"].to_numpy()[2:]
    variance = stats.invgamma(4.5, scale=6.128852884 / 2)
    assert np.diff(variance.cdf(ends**2)) == pytest.approx(0.9)
    assert variance.pdf(ends[0] ** 2) * ends[0] == pytest.approx(
        variance.pdf(ends[1] ** 2) * ends[1], rel=1e-5
    )


def test_many_rows_are_predicted_as_few_are(table):
    fit = bl.fit(bl.Linear("y ~ x", prior=priors.GPrior()), table)
    x = np.linspace(0, 5, 5000)
    for kind in ("eti", "hdi"):
        many = np.array(fit.predict({"x": x}).interval(kind=kind))[:, ::1000]
        np.testing.assert_allclose(many, fit.predict({"x": x[::1000]}).interval(kind=kind), 1e-6)


def test_pointwise_likelihood_and_export(table):
    fit = bl.fit(bl.Linear("y ~ x"), table, chains=2, draws=50, seed=3)
    beta, sigma = fit.draws["beta"], fit.draws["sigma"][..., None]
    mean = beta[..., :1] + beta[..., 1:] * table["x"].to_numpy()
    tree = fit.to_arviz(log_likelihood=True, predictive=True)
    np.testing.assert_allclose(tree.log_likelihood["y"], stats.norm.logpdf(table["y"], mean, sigma))
    assert list(tree.posterior["term"]) == ["Intercept", "x"]
    assert tree.posterior_predictive["y"].shape == (2, 50, 60)
    again = bl.fit(fit.model, table, chains=2, draws=50, seed=3)
    np.testing.assert_array_equal(again.draws["beta"], beta)


def test_prior_predictive_follows_the_prior(table):
    def below(model, bound):
        fit = bl.fit(model, table, draws=5000, seed=0)
        return fit.prior_predictive({"x": [2.0]}).draws < bound

    conjugate = priors.Conjugate([1, 3], [2, 1], shape=2, rate=8)
    assert_share(below(bl.Linear("y ~ x", prior=conjugate), 12), stats.t.cdf(12, 4, 7, 6))
    normal = bl.Normal("y", variance=9, prior=priors.Normal(1, 4))
    assert_share(below(normal, 4), stats.norm.cdf(4, 1, 5))
    cauchy = bl.Normal("y", variance=1, prior=priors.CauchyEffect(1000))
    assert_share(below(cauchy, 1000), 0.75)
    curve = bl.Polynomial("y ~ x", 1, prior=conjugate, degree_prior=[1, 3])
    expected = stats.t.cdf(5, 4, [1, 7], [np.sqrt(20), 6]) @ [0.25, 0.75]
    assert_share(below(curve, 5), expected)
    independent = bl.Linear("y ~ x", prior=priors.Normal(0, 2, shape=1e6, rate=5e6))
    assert_share(below(independent, 3), stats.norm.cdf(3, 0, 5))


@pytest.mark.parametrize(
    ("make", "first"),
    [
        (lambda prior: bl.Normal("y", prior=prior), priors.Flat()),
        (lambda prior: bl.Normal("y", prior=prior, variance=2), priors.Normal(1, 3)),
        (lambda prior: bl.Normal("y", prior=prior, mean=2), priors.Flat()),
        (lambda prior: bl.Linear("y ~ x * group", prior=prior), priors.Flat()),
        (lambda prior: bl.Linear("y ~ x + group", prior=prior), priors.Conjugate(shape=1, rate=2)),
        (lambda prior: bl.Linear("y ~ 0 + group + z", prior=prior), priors.Conjugate(1, 2)),
    ],
)
@pytest.mark.parametrize("split", [25, 59])
def test_two_batches_equal_one_fit(table, make, first, split):
    whole, early = bl.fit(make(first), table), bl.fit(make(first), table[:split])
    late = bl.fit(make(early.as_prior()), table[split:])
    pd.testing.assert_frame_equal(late.summary(), whole.summary(), rtol=1e-9)
    np.testing.assert_allclose(late.predict(table).interval(), whole.predict().interval())
    total = early.evidence(shared=["beta"]).log + late.evidence().log
    assert total == pytest.approx(whole.evidence(shared=["beta"]).log)


def test_a_later_batch_keeps_the_earlier_centre(table):
    early = bl.fit(bl.Linear("y ~ scale(x)", prior=priors.Flat()), table[:20])
    late = bl.fit(bl.Linear("y ~ scale(x)", prior=early.as_prior()), table[20:])
    whole = bl.fit(early.model, table)
    np.testing.assert_allclose(late.predict(table).interval(), whole.predict().interval())


def test_degree_prior(table):
    uniform = bl.fit(bl.Polynomial("y ~ x", 4), table)
    weights = np.array([1, 0, 2, 5, 0])
    expected = uniform.degree_probabilities * weights
    for given in (weights, {0: 1, 2: 2, 3: 5}):
        fit = bl.fit(bl.Polynomial("y ~ x", 4, degree_prior=given), table, seed=0)
        np.testing.assert_allclose(fit.degree_probabilities, expected / expected.sum())
        assert set(np.unique(fit.draws["degree"])) <= {0, 2, 3}
    average = sum(fit.degree_probabilities[d] * fit.at_degree(d).predict().mean for d in (0, 2, 3))
    np.testing.assert_allclose(fit.predict().mean, average)
    assert fit.summary(0.5, kind="hdi").loc["degree"].tolist()[2:] == [2, 2]
    assert fit.mode()["degree"] == fit.degree_probabilities.idxmax()


def test_a_polynomial_at_one_degree_is_a_linear_model(table):
    cubic = bl.fit(bl.Polynomial("y ~ x"), table).at_degree(3)
    linear = bl.fit(bl.Linear("y ~ x + I(x**2) + I(x**3)"), table)
    np.testing.assert_allclose(cubic.summary(), linear.summary(), rtol=1e-8)
    assert cubic.evidence().log == pytest.approx(linear.evidence().log)


def test_exact_fits_import_no_jax():
    script = """
import sys, numpy as np, bayeslearn as bl
x = np.linspace(0, 1, 30)
for model in (bl.Normal("y"), bl.Linear("y ~ x"), bl.Polynomial("y ~ x")):
    fit = bl.fit(model, {"x": x, "y": np.sin(9 * x) + x % 0.1})
    fit.summary(), fit.evidence(), fit.predict().interval(), fit.draws, fit.mode()
assert not {"jax", "numpyro", "arviz"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("split", [50, 99])
def test_batches_keep_their_digits_where_raw_powers_cancel(split):
    rng = np.random.default_rng(0)
    years = pd.DataFrame({"x": rng.permutation(100) + 1900, "y": rng.normal(size=100)})
    whole = bl.fit(bl.Polynomial("y ~ x", degree=9, prior=priors.Flat()), years)
    early = bl.fit(whole.model, years[:split])
    late = bl.fit(bl.Polynomial("y ~ x", degree=9, prior=early.as_prior()), years[split:])
    np.testing.assert_allclose(late.predict(years).interval(), whole.predict().interval())
    np.testing.assert_allclose(late.summary(), whole.summary())


def test_a_widened_posterior_is_the_prior_that_is_used(table):
    prior = bl.fit(bl.Linear("y ~ x", prior=priors.Flat()), table[:30]).as_prior()
    wider = dataclasses.replace(prior, scale=3 * prior.scale)
    by_hand = priors.Conjugate(prior.mean, 3 * prior.scale, shape=prior.shape, rate=prior.rate)
    fits = [bl.fit(bl.Linear("y ~ x", prior=p), table[30:]) for p in (wider, by_hand)]
    np.testing.assert_allclose(fits[0].summary(), fits[1].summary())


def test_a_later_batch_drops_rows_that_lack_a_predictor(table):
    table.loc[[40, 50], "x"], table.loc[45, "group"] = np.nan, None
    whole = bl.fit(bl.Linear("y ~ x + group", prior=priors.Flat()), table, missing="drop")
    model = bl.Linear("y ~ x + group", prior=bl.fit(whole.model, table[:30]).as_prior())
    late = bl.fit(model, table[30:], missing="drop")
    assert late.dropped_rows == (10, 15, 20)
    np.testing.assert_allclose(late.summary(), whole.summary())
    with pytest.raises(bl.DataError, match=r"'x' has 2 missing values.*drop"):
        bl.fit(model, table[30:])


def test_flat_slopes_cancel_only_against_the_same_slopes(table):
    one, two, swapped = (
        bl.fit(bl.Linear(formula, prior=priors.Flat()), table)
        for formula in ("y ~ x", "y ~ x + z", "y ~ z + x")
    )
    assert bl.bayes_factor(two, swapped, shared=["beta"]).log == pytest.approx(0, abs=1e-9)
    with pytest.raises(bl.ModelError, match="flat prior on slopes"):
        bl.bayes_factor(one, two, shared=["beta"])


@pytest.mark.parametrize(
    ("response", "mean"),
    [("after - before", 2), ("mass(kg)", 5), ("`mass(kg)`", 5), ("abs(before) + abs(after)", 6)],
)
def test_a_normal_response_is_a_column_or_an_expression(response, mean):
    data = {"before": [1, 2, 3], "after": [2, 5, 5], "mass(kg)": [4, 5, 6]}
    assert bl.fit(bl.Normal(response), data).mle()["mu"] == pytest.approx(mean)
