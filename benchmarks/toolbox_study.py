"""How often the Monte Carlo toolbox is right, over many seeds and with default settings.

`python -m benchmarks.toolbox_study` prints Markdown tables. It takes some minutes. Name
`searches`, `coverage` or `hard` after it to print only those.
"""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import bayeslearn as bl
from bayeslearn import montecarlo as mc
from benchmarks.harness import print_table
from tests.montecarlo.objectives import FOUR_STATES, HIDDEN, mismatches, objectives, second_moment

METHODS = ("annealing", "cross_entropy", "splitting")


def searches():
    for name, (f, bounds, minimum) in objectives(jnp).items():
        seeds = {1: 200, 2: 50}.get(len(bounds), 10)
        hits = (
            sum(
                mc.minimize(f, bounds, method=method, seed=seed).value < minimum + 1e-5
                for seed in range(seeds)
            )
            for method in METHODS
        )
        yield name, seeds, *hits
    found = (mc.minimize(mismatches(s), [(0, 1)] * 100, integer=True, seed=s) for s in range(20))
    yield "Noisy 100 bits", 20, "", sum(np.array_equal(one.x, HIDDEN) for one in found), ""


def intervals():
    """A name, the number of seeds, the truth, and the interval for a seed."""
    normal, chain, truth = stats.norm(np.zeros(3)), mc.MarkovChain(FOUR_STATES), 17.041839636
    root = mc.vectorized(lambda x: (2 * np.pi) ** 1.5 * np.sqrt(np.abs(x.sum(axis=1))))
    square = mc.vectorized(lambda x: np.sum(x**2, axis=1))
    exponential = mc.vectorized(lambda x: np.exp(x.mean(axis=1)))

    def of(tool, *arguments, **options):
        return lambda seed: tool(*arguments, seed=seed, **options).interval()

    def resampled(method):
        def interval(seed):
            data = np.random.default_rng([seed, 1]).exponential(size=100)
            return mc.bootstrap(data, np.mean, seed=seed).interval(method=method)

        return interval

    def optimised(tool, f):
        def interval(seed):
            found = tool(f, 0.25, stats.expon(scale=10), bounds=(0.01, 0.39), seed=seed)
            return stats.norm.interval(0.95, found.x, found.x_se)

        return interval

    small = {"size": 4096}
    yield "Crude", 500, truth, of(mc.estimate, root, normal, **small)
    yield (
        "Control variate",
        500,
        truth,
        of(mc.estimate, root, normal, control=square, control_mean=3, **small),
    )
    yield (
        "Antithetic pairs",
        500,
        np.exp(1 / 6),
        of(mc.estimate, exponential, normal, method="antithetic", **small),
    )
    yield "Sobol points", 500, truth, of(mc.estimate, root, normal, method="sobol", **small)
    yield (
        "Importance sampling",
        500,
        special.ndtr(-4),
        of(mc.estimate, lambda x: x > 4, stats.norm(), proposal=stats.norm(4), **small),
    )
    yield (
        "To a relative error of 5%",
        500,
        special.ndtr(-2),
        of(mc.estimate, lambda x: x > 2, stats.norm(), relative_error=0.05),
    )
    yield (
        "Rare event on both tails",
        100,
        2 * special.ndtr(-5),
        of(mc.rare_event, np.abs, 5, stats.norm(), **small),
    )
    yield (
        "Rare sum of 5 exponentials",
        100,
        stats.gamma(5).sf(30),
        of(mc.rare_event, jnp.sum, 30, stats.expon(np.zeros(5)), size=20_000),
    )
    yield (
        "Regenerative cycles",
        500,
        2.560612137,
        of(chain.long_run_reward, [4, 3, 10, 1], start=0, discount=0.9),
    )
    for method in ("expanded", "bca", "percentile", "normal"):
        yield f"Bootstrap mean of 100 exponentials, {method}", 500, 1.0, resampled(method)
    yield "Robbins-Monro", 100, 0.124438862, optimised(mc.robbins_monro, jax.grad(second_moment))
    yield "Kiefer-Wolfowitz", 100, 0.124438862, optimised(mc.kiefer_wolfowitz, second_moment)
    yield (
        "Stochastic counterpart",
        100,
        0.124438862,
        optimised(mc.stochastic_counterpart, second_moment),
    )


def coverage():
    for name, seeds, truth, interval in intervals():
        with warnings.catch_warnings(record=True, action="always", category=bl.FitWarning) as seen:
            covered = np.mean([low <= truth <= high for low, high in map(interval, range(seeds))])
        yield name, seeds, f"{covered:.1%}", len(seen)


def hard_cases():
    """A name, the truth, and the result for a seed, where a plain sample tends to mislead."""
    normal, uniform, tail, size = stats.norm(), stats.uniform(), stats.norm.sf, 16_384

    def mean(f, distribution, **options):
        options = {"size": size} | options
        return lambda seed: mc.estimate(mc.vectorized(f), distribution, seed=seed, **options)

    def integral(f, bounds):
        return lambda seed: mc.integrate(mc.vectorized(f), bounds, size=size, seed=seed)

    def resampled(draw, statistic):
        def result(seed):
            data = draw(np.random.default_rng([seed, 1]))
            return mc.bootstrap(data, statistic, resamples=999, seed=seed)

        return result

    def percentile(x, axis=-1):
        return np.quantile(x, 0.99, axis=axis)

    one_tail, narrow = stats.norm(5), stats.norm(0, 0.5)
    yield (
        "Two tails, a proposal on one",
        2 * tail(5),
        mean(lambda x: abs(x) > 5, normal, proposal=one_tail),
    )
    yield "A proposal half as wide as the target", 1, mean(np.square, normal, proposal=narrow)
    yield "A loss in the last millionth", 1.5, mean(lambda x: x + 1e6 * (x > 1 - 1e-6), uniform)
    yield (
        "A loss at 4.3 sd of a sum of 10",
        1e5 * tail(4.3),
        mean(lambda x: x[:, 0] + 1e5 * (x.sum(axis=1) > 4.3 * 10**0.5), stats.norm(np.zeros(10))),
    )
    yield (
        "A loss mid-range, to a relative error of 20%",
        2.5,
        mean(lambda x: 1 + x + 1e4 * (abs(x - 0.3) < 5e-5), uniform, size=None, relative_error=0.2),
    )
    yield "Lognormal mean, sigma 3", np.exp(4.5), mean(lambda x: np.exp(3 * x), normal)
    yield "Pareto(1.5) mean", 3, mean(np.positive, stats.pareto(1.5))
    yield "The same from draws alone", 3, mean(np.positive, lambda rng, n: 1 + rng.pareto(1.5, n))
    yield "Integral of x^-0.5 from 0", 2, integral(lambda x: x**-0.5, (0, 1))
    yield "Integral of x^-0.9 from 0", 10, integral(lambda x: x**-0.9, (0, 1))
    yield (
        "A pole of order 0.5 mid-range",
        2 * (0.3**0.5 + 0.7**0.5),
        integral(lambda x: abs(x - 0.3) ** -0.5, (0, 1)),
    )
    yield (
        "A smooth peak in 5 dimensions",
        (np.pi**0.5 * special.erf(3)) ** 5,
        integral(lambda x: np.exp(-np.sum(x**2, axis=1)), [(-3, 3)] * 5),
    )
    for name, truth, draw, statistic in [
        ("mean of 15 exponentials", 1, lambda rng: rng.exponential(size=15), np.mean),
        ("mean of 200 lognormals", np.exp(0.5), lambda rng: rng.lognormal(size=200), np.mean),
        ("mean of 200 Pareto(1.2)", 5, lambda rng: rng.pareto(1.2, 200), np.mean),
        ("variance of 100 normals", 1, lambda rng: rng.normal(size=100), np.var),
        ("variance of 200 exponentials", 1, lambda rng: rng.exponential(size=200), np.var),
        ("99th percentile of 200", normal.ppf(0.99), lambda rng: rng.normal(size=200), percentile),
        ("99th percentile of 400", normal.ppf(0.99), lambda rng: rng.normal(size=400), percentile),
    ]:
        yield f"Bootstrap {name}", truth, resampled(draw, statistic)


def hard():
    for name, truth, result in hard_cases():
        with warnings.catch_warnings(action="ignore", category=bl.FitWarning):
            trusted = [one.interval() for one in map(result, range(100)) if not one.problems]
        yield name, 100 - len(trusted), sum(not low <= truth <= high for low, high in trusted)


TABLES = {
    searches: ["Function", "Seeds", "Annealing", "Cross-entropy", "Splitting"],
    coverage: ["95% interval", "Seeds", "Covered", "Warned"],
    hard: ["Of 100 runs", "Had a problem", "Missed with no problem"],
}

if __name__ == "__main__":
    for rows, heads in TABLES.items():
        if rows.__name__ in (sys.argv[1:] or [rows.__name__]):
            print_table(heads, rows())
