"""Programs that only look conjugate get the right posterior, and no exact one."""

from contextlib import nullcontext

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from scipy import special, stats

import bayeslearn as bl
from bayeslearn.inference.job import prepare
from bayeslearn.inference.settings import Settings
from bayeslearn.program.structure.conjugate_sites import conjugate_site
from bayeslearn.program.structure.factor_graph import FactorGraph
from tests.monte_carlo import assert_mean, quiet_fit

X = np.linspace(-1, 1, 8)
Y = np.array([0.3, 0.9, 0.4, 1.6, 0.7, 1.9, 1.2, 2.4])
KEPT = np.arange(8) % 3 > 0

# The mean and the sd of y, from a, b and an array module.
SHAPES = {
    "kink": lambda a, b, xp: (a + xp.maximum(b * X, 0), 1.0),
    "far kink": lambda a, b, xp: (a + xp.minimum(b, 50) * X, 1.0),
    "where": lambda a, b, xp: (a + xp.where(b > 0.5, b, 0.5 * b + 0.25) * X, 1.0),
    "floor": lambda a, b, xp: (a + (b + xp.floor(b) / 8) * X, 1.0),
    "clip": lambda a, b, xp: (xp.clip(b, -1, 1) * X + a, 1.0),
    "product": lambda a, b, xp: (a + a * b * X, 1.0),
    "scale of the mean": lambda a, b, xp: (b + a * X, xp.exp(b / 4)),
}


def regression(shape):
    def program():
        mean, sd = SHAPES[shape](
            sample("a", dist.Normal(1, 1)), sample("b", dist.Normal(1, 1)), jnp
        )
        sample("y", dist.Normal(mean, sd), obs=Y)

    return program, lambda a, b: stats.norm(*SHAPES[shape](a, b, np)).logpdf(Y).sum(axis=-1), "b"


def altered(how):
    wrappers = {"mask": handlers.mask(mask=KEPT), "scale": handlers.scale(scale=0.3)}

    def program():
        a, b = sample("a", dist.Normal(1, 1)), sample("b", dist.Normal(1, 1))
        if how == "factor":
            numpyro.factor("pull", -(b**2))
        with wrappers.get(how, nullcontext()):
            sample("y", dist.Normal(a + b * X, 1), obs=Y)

    def log_likelihood(a, b):
        terms = stats.norm(a + b * X).logpdf(Y) * {"mask": KEPT, "scale": 0.3}.get(how, 1)
        return terms.sum(axis=-1) - (how == "factor") * b[..., 0] ** 2

    return program, log_likelihood, "pull" if how == "factor" else "y"


CASES = {shape: regression(shape) for shape in SHAPES}
CASES |= {how: altered(how) for how in ("mask", "scale", "factor")}


@pytest.mark.parametrize("case", CASES)
def test_exact_refuses_and_names_the_site(case):
    program, _, site = CASES[case]
    with pytest.raises(bl.ModelError, match=rf"no exact posterior.*'{site}'"):
        bl.fit(program, method="exact")


@pytest.mark.parametrize("method", ["auto", "gibbs"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.sweep(every=4)
def test_a_general_method_gets_the_posterior(case, method):
    program, log_likelihood, _ = CASES[case]
    a, b = np.meshgrid(*[np.arange(-4, 6, 1 / 40) + 1 / 80] * 2)
    logs = log_likelihood(a[..., None], b[..., None]) - ((a - 1) ** 2 + (b - 1) ** 2) / 2
    weights = special.softmax(logs)
    fit = quiet_fit(program, method=method, seed=0)
    assert fit.method != "exact"
    for site, grid in {"a": a, "b": b}.items():
        for power in (1, 2):
            assert_mean(fit.draws[site] ** power, np.sum(weights * grid**power))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda v: dist.Poisson(v + 1),
        lambda v: dist.Poisson(v**2),
        lambda v: dist.Normal(0, v),
        lambda v: dist.Normal(v, v**-0.5),
        lambda v: dist.Gamma(v, v),
        lambda v: dist.Poisson(jnp.where(v > 1, v, 2 * v)),
    ],
)
def test_a_gamma_prior_is_not_always_conjugate(likelihood):
    def program():
        sample("y", likelihood(sample("v", dist.Gamma(2, 1))), obs=np.array([1, 2]))

    assert (
        conjugate_site(FactorGraph(prepare(program, None, Settings(seed=0))[0].target), "v") is None
    )


def test_a_frequency_is_left_to_a_sampler():
    def program():
        wave = jnp.sin(sample("omega", dist.Uniform(0, 30)) * X)
        sample("y", dist.Normal(sample("a", dist.Normal(0, 1)) * wave, 1), obs=Y)

    with pytest.raises(bl.ModelError, match="'omega' enters through an operation not known"):
        bl.fit(program, method="exact")
