"""Intervals cover the truth where a plain sample misleads, or else the result has a problem."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bayeslearn as bl
from bayeslearn import montecarlo as mc
from tests.monte_carlo import ERRORS

NORMAL, UNIFORM, TAIL = stats.norm(), stats.uniform(), stats.norm.sf
SEEDS = 30
quietly = pytest.mark.filterwarnings("ignore::bayeslearn.errors.FitWarning")


def mean_of(f, distribution, size=8192, **options):
    return lambda seed: mc.estimate(mc.vectorized(f), distribution, size=size, seed=seed, **options)


def integral_of(f, bounds, **options):
    return lambda seed: mc.integrate(mc.vectorized(f), bounds, size=8192, seed=seed, **options)


def resampled(draw, statistic):
    def run(seed):
        data = draw(np.random.default_rng([seed, 1]))
        return mc.bootstrap(data, statistic, resamples=999, seed=seed)

    return run


def assert_covers(results, truth):
    missed = sum(not low <= truth <= high for low, high in (r.interval() for r in results))
    assert missed <= stats.binom(len(results), 0.05).isf(1e-3)


def top_percentile(x, axis=-1):
    return np.quantile(x, 0.99, axis=axis)


REPAIRED = {
    "one-sided proposal": (
        mean_of(lambda x: abs(x) > 5, NORMAL, proposal=stats.norm(5)),
        2 * TAIL(5),
    ),
    "narrow proposal": (
        mean_of(lambda x: x**2, NORMAL, proposal=stats.norm(0, 0.4), method="antithetic"),
        1,
    ),
    "second mode": (
        integral_of(
            lambda x: np.exp(-(x**2)) + np.exp(-((x - 12) ** 2)), (-np.inf, np.inf), proposal=NORMAL
        ),
        2 * np.sqrt(np.pi),
    ),
    "light proposal": (
        integral_of(lambda x: 1 / (1 + x**2), (-np.inf, 0), proposal=stats.norm(0, 2)),
        np.pi / 2,
    ),
    "unseen loss": (mean_of(lambda x: x + 1e7 * (x > 1 - 1e-7), UNIFORM), 1.5),
    "unseen loss beside a control": (
        mean_of(lambda x: x + 1e7 * (x < 1e-7), UNIFORM, control=lambda x: x, control_mean=0.5),
        1.5,
    ),
    "pole at an end": (integral_of(lambda x: (2 - x) ** -0.6, (1, 2)), 2.5),
    "poles on three faces": (integral_of(lambda x: x.prod(axis=1) ** -0.5, [(0, 1)] * 3), 8),
    "lognormal": (mean_of(lambda x: np.exp(3 * x), NORMAL), np.exp(4.5)),
    "Pareto": (mean_of(lambda x: x, stats.pareto(1.5)), 3),
}


@quietly
@pytest.mark.parametrize(("run", "truth"), REPAIRED.values(), ids=REPAIRED)
def test_what_a_plain_run_misses_is_estimated(run, truth):
    trusted = [result for result in map(run, range(SEEDS)) if not result.problems]
    assert len(trusted) >= 0.9 * SEEDS
    assert np.median([result.relative_error for result in trusted]) < 0.1
    assert_covers(trusted, truth)


def test_numpyros_tails_are_probed_too():
    result = mean_of(lambda x: x + 1e7 * (x > 5), dist.Normal().expand([1]))(0)
    assert result.method == "crude, defensive"
    assert abs(result.value - 1e7 * TAIL(5)) < ERRORS * result.se


def test_numpyros_discrete_quantiles_are_not_used():
    with pytest.raises(bl.ModelError, match="no quantile function"):
        mean_of(np.positive, dist.DiscreteUniform(0, 4), method="sobol")(0)


def test_a_relative_error_is_not_met_before_a_rare_loss_can_come_up():
    run = mean_of(lambda x: 1 + x + 1e4 * (abs(x - 0.3) < 1e-4), UNIFORM, None, relative_error=0.15)
    assert_covers([run(seed) for seed in range(10)], 3.5)


def test_a_function_that_fails_in_the_far_tail_is_still_averaged():
    prizes = np.arange(12.0)
    result = mc.estimate(lambda k: prizes[k], stats.poisson(1), size=4096, seed=0)
    assert abs(result.value - 1) < ERRORS * result.se


def test_tails_without_a_closed_form_are_not_probed():
    result = mean_of(np.log, stats.zipf(2))(0)
    assert abs(result.value - 0.569961) < ERRORS * result.se  # -zeta'(2) / zeta(2)


HOPELESS = {
    "divergent integral": integral_of(lambda x: 1 / (1 - x), (0, 1)),
    "pole beyond float64": integral_of(lambda x: (1 - x) ** -0.95, (0, 1)),
    "Cauchy pairs that cancel": mean_of(lambda x: x, stats.cauchy(), method="antithetic"),
    "Pareto draws alone": mean_of(lambda x: x, lambda rng, size: rng.pareto(1.2, size)),
    "bootstrap of a Pareto mean": resampled(lambda rng: rng.pareto(1.2, 500), np.mean),
    "bootstrap of a lognormal variance": resampled(lambda rng: rng.lognormal(size=300), np.var),
    "bootstrap of an extreme quantile": resampled(lambda rng: rng.normal(size=150), top_percentile),
    "bootstrap of no events": resampled(lambda rng: np.zeros(50), np.mean),
}


@quietly
@pytest.mark.parametrize("run", HOPELESS.values(), ids=HOPELESS)
def test_where_no_interval_is_honest_there_is_a_problem(run):
    assert sum(bool(run(seed).problems) for seed in range(20)) >= 18


ORDINARY = {
    "few skewed values": (mean_of(lambda x: x, stats.expon(), size=30), 1),
    "fourth moment": (mean_of(lambda x: x**4, NORMAL, method="sobol"), 3),
    "good proposal": (mean_of(lambda x: x > 4, NORMAL, proposal=stats.norm(4)), TAIL(4)),
    "logarithm": (integral_of(np.log, (0, 1)), -1),
    "bootstrap of a skewed mean": (resampled(lambda rng: rng.exponential(size=100), np.mean), 1),
    "bootstrap of a variance": (resampled(lambda rng: rng.normal(size=100), np.var), 1),
    "bootstrap of a Pareto median": (resampled(lambda rng: rng.pareto(1, 101), np.median), 1),
}


@pytest.mark.parametrize(("run", "truth"), ORDINARY.values(), ids=ORDINARY)
def test_ordinary_problems_are_covered_without_a_warning(run, truth):
    assert_covers([run(seed) for seed in range(SEEDS)], truth)


def test_the_interval_of_a_few_hits_is_nearly_poissons():
    def draw(rng, size):
        return rng.random(size) + 1e6 * (np.arange(size) < 30)

    result = mc.estimate(lambda x: x, draw, size=10_000, seed=0)
    assert stats.gamma(30).ppf(0.975) < result.interval()[1] / 100 < stats.gamma(31).ppf(0.975)


def test_the_bootstrap_of_a_tiny_sample_is_at_least_students():
    x = np.array([1.0, 2.0, 4.0, 5.0])
    students = stats.t(3, x.mean(), stats.sem(x)).interval(0.95)
    assert mc.bootstrap(x, np.mean, seed=0).interval() == pytest.approx(students, abs=0.1)


def test_discounted_cycles_that_miss_a_rich_state_are_a_problem():
    chain = mc.MarkovChain([[0.5, 0.5 - 1e-8, 1e-8], [0.5, 0.5, 0], [1, 0, 0]])
    with pytest.warns(bl.FitWarning, match="miss rare"):
        chain.long_run_reward([0, 1, 1e9], start=0, discount=0.9, seed=0)


def test_a_gradient_with_no_variance_is_a_problem():
    with pytest.warns(bl.FitWarning, match="heavy tail"):
        mc.stochastic_counterpart(lambda x, z: (x - z) ** 2, 1.0, stats.pareto(1.2), seed=0)


def test_searches_that_never_agree_are_a_problem():
    rugged = mc.vectorized(lambda x: np.sin(1e7 * x[:, 0] * x[:, 1]) + np.sin(1e7 * x[:, 2] ** 2))
    with pytest.warns(bl.FitWarning, match="may well be a lower one"):
        assert mc.minimize(rugged, [(0, 1)] * 3, max_evaluations=2000, seed=0).problems
