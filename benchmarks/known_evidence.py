"""Awkward programs, each with its log evidence from a formula, a quadrature or an enumeration."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample
from scipy import special, stats

from models import eight_schools

HOURS = np.array([3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]) / 100
SMALL = np.array([-0.9472, 0.5401, -0.2166, 1.189, 1.317, -0.4056, -0.4449, 1.3284, 0.8338, 0.6044])


def log_integral(log_values, *grids):
    """Over the trailing axes. On a smooth integrand that dies away, a plain sum is near exact."""
    axes = tuple(range(-len(grids), 0))
    return special.logsumexp(log_values, axes) + sum(np.log(grid[1] - grid[0]) for grid in grids)


def no_events():
    def program():
        sample("events", dist.Binomial(100, sample("rate", dist.Uniform(0, 1))), obs=0)

    return program, -np.log(101)


def simplex():
    counts, prior = np.array([3, 1, 4, 0, 0]), np.full(5, 0.7)

    def program():
        sample("counts", dist.Multinomial(8, sample("shares", dist.Dirichlet(prior))), obs=counts)

    return program, stats.dirichlet_multinomial(prior, 8).logpmf(counts)


def correlation():
    pairs = SMALL.reshape(5, 2)

    def program():
        root = sample("root", dist.LKJCholesky(2, 1.0))
        sample("pairs", dist.MultivariateNormal(np.zeros(2), scale_tril=root), obs=pairs)

    z = np.linspace(-6, 6, 601)
    terms = [
        stats.multivariate_normal(cov=[[1, r], [r, 1]]).logpdf(pairs).sum() for r in np.tanh(z)
    ]
    return program, log_integral(terms - np.log(2 * np.cosh(z) ** 2), z)


def skew():
    def program():
        sample("counts", dist.Poisson(sample("rates", dist.Gamma(0.5, 1).expand([3]))), obs=counts)

    counts = np.array([0, 0, 1])
    return program, stats.nbinom(0.5, 0.5).logpmf(counts).sum()


def half_normal():
    """Kroese, Botev, Taimre and Vaisman (2019) set it against an exponential."""

    def program():
        sample("hours", dist.HalfNormal(sample("theta", dist.Gamma(2, 1)) ** -0.5), obs=HOURS)

    return program, 6 * np.log(2 / np.pi) + special.gammaln(8) - 8 * np.log(1 + HOURS @ HOURS / 2)


def unknown_variance():
    def program():
        sigma = sample("variance", dist.InverseGamma(2, 1)) ** 0.5
        sample("y", dist.Normal(sample("mean", dist.Normal(0, sigma)), sigma), obs=SMALL)

    return program, stats.multivariate_t(shape=(np.eye(10) + 1) / 2, df=4).logpdf(SMALL)


def heavy_tails():
    y = np.array([0.5, -1.0])

    def program():
        sample("y", dist.Cauchy(sample("centres", dist.Cauchy(0, 1).expand([2])), 1), obs=y)

    return program, stats.cauchy(0, 2).logpdf(y).sum()


def schools():
    data = eight_schools.load()
    log_tau = np.linspace(-25, 12, 371)
    terms = [
        stats.multivariate_normal(cov=np.diag(data["se"] ** 2 + tau**2) + 25).logpdf(data["y"])
        for tau in np.exp(log_tau)
    ]
    truth = log_integral(terms + stats.halfcauchy(0, 5).logpdf(np.exp(log_tau)) + log_tau, log_tau)
    return lambda: eight_schools.model(**data), truth


def funnel():
    y = np.array([0.4, -1.5, 2.5, 0.1])

    def program():
        effects = sample(
            "effects", dist.Normal(0, sample("tau", dist.LogNormal(0, 0.5))).expand([4])
        )
        sample("y", dist.StudentT(4, effects, 1), obs=y)

    u, z = np.linspace(-3.5, 3.5, 141), np.linspace(-8, 8, 1601)
    effects = np.exp(u)[:, None] * z
    each = log_integral(stats.t(4).logpdf(y[:, None, None] - effects) + stats.norm.logpdf(z), z)
    return program, log_integral(each.sum(axis=0) + stats.norm(0, 0.5).logpdf(u), u)


def gaussian_100():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(60, 100)) + rng.normal(size=(60, 1))) / 10
    y = x @ rng.normal(size=100) + rng.normal(size=60)

    def program():
        sample("y", dist.Normal(x @ sample("beta", dist.Normal(0, 1).expand([100])), 1), obs=y)

    return program, stats.multivariate_normal(cov=np.eye(60) + x @ x.T).logpdf(y)


def log_normal_rates(counts):
    """A block of Poisson counts with a skewed log rate each, and its log evidence."""

    def block():
        log_rates = sample("log_rates", dist.Normal(1.5, 1).expand(counts.shape))
        sample("counts", dist.Poisson(jnp.exp(log_rates)), obs=counts)

    u = np.linspace(-8, 8, 801)
    terms = stats.poisson(np.exp(u)).logpmf(counts[:, None]) + stats.norm(1.5, 1).logpdf(u)
    return block, log_integral(terms, u).sum()


def skew_100():
    return log_normal_rates(np.random.default_rng(0).poisson(6, 100))


def separation():
    x = np.linspace(-1, 1, 10)

    def program():
        a, b = sample("a", dist.Normal(0, 5)), sample("b", dist.Normal(0, 10))
        sample("y", dist.Bernoulli(logits=a + b * x), obs=x > 0)

    a, b = np.linspace(-30, 30, 301), np.linspace(-20, 70, 451)
    terms = special.log_expit(np.sign(x) * (a[:, None, None] + b[:, None] * x)).sum(axis=-1)
    prior = stats.norm(0, 5).logpdf(a)[:, None] + stats.norm(0, 10).logpdf(b)
    return program, log_integral(terms + prior, a, b)


def two_modes(size, weights, centres, widths):
    """`x` ~ N(0, 5^2), observed once through a mixture of two errors. Also each mode's log mass."""
    weights, centres, widths = (np.array(part, float) for part in (weights, centres, widths))

    def block():
        x = sample("x", dist.Normal(0, 5).expand([size]))
        errors = dist.Normal(x - centres[:, None], widths[:, None]).to_event(1)
        sample("y", dist.MixtureSameFamily(dist.Categorical(weights), errors), obs=np.zeros(size))

    return block, np.log(weights) + size * stats.norm(0, np.hypot(5, widths)).logpdf(centres)


def unequal_modes():
    program, masses = two_modes(3, [0.9, 0.1], [-4, 4], [0.5, 1.5])
    return program, special.logsumexp(masses)


def narrow_mode():
    program, masses = two_modes(8, [0.5, 0.5], [-3, 4], [1, 0.2])
    return program, special.logsumexp(masses)


def modes_in_60():
    """Too many skewed parameters for any proposal, beside two modes."""
    modes, masses = two_modes(1, [0.7, 0.3], [-6, 6], [0.3, 1])
    rates, truth = log_normal_rates(np.random.default_rng(0).poisson(1.5, 59))
    return lambda: (modes(), rates()), special.logsumexp(masses) + truth


def mixture(y, labels):
    """Normal components with unknown weights, means and variances, summed over every labelling."""

    def program():
        weights = sample("weights", dist.Dirichlet(np.full(labels, 3.0)))
        sigma = sample("variances", dist.InverseGamma(4, 1).expand([labels])) ** 0.5
        parts = dist.Normal(sample("means", dist.Normal(0, 10 * sigma)), sigma)
        sample("y", dist.MixtureSameFamily(dist.Categorical(weights), parts), obs=y)

    assigned = np.array(list(itertools.product(range(labels), repeat=len(y))))
    members = assigned[:, None] == np.arange(labels)[:, None]
    n = members.sum(axis=-1)
    squares = members @ y**2 - (members @ y) ** 2 / (n + 0.01)
    each = special.gammaln(4 + n / 2) - special.gammaln(4) - (4 + n / 2) * np.log1p(squares / 2)
    each += special.gammaln(3 + n) - special.gammaln(3) - np.log1p(100 * n) / 2
    constant = special.gammaln(3 * labels) - special.gammaln(3 * labels + len(y))
    return program, special.logsumexp(each.sum(axis=1)) + constant - len(y) * np.log(2 * np.pi) / 2


def two_labels():
    return mixture(SMALL / 2 + np.repeat([-3, 3], [4, 6]), 2)


def three_labels():
    return mixture(SMALL / 2 + np.repeat([-6, 0, 6], [3, 3, 4]), 3)


PROGRAMS = {
    "no events in 100": no_events,
    "simplex": simplex,
    "correlation matrix": correlation,
    "skew": skew,
    "half-normal": half_normal,
    "unknown variance": unknown_variance,
    "heavy tails": heavy_tails,
    "eight schools": schools,
    "centred funnel": funnel,
    "normal, 100 dimensions": gaussian_100,
    "skew, 100 dimensions": skew_100,
    "separation": separation,
    "unequal modes": unequal_modes,
    "narrow mode, 8 dimensions": narrow_mode,
    "two modes, 60 dimensions": modes_in_60,
    "two labels": two_labels,
    "three labels": three_labels,
}
