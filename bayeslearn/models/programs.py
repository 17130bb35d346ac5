"""The ready-made models as plain NumPyro programs, to read, copy and change.

`model.program` is `regression` with its family and one of the priors below filled in, and
`model.arguments(table)` gives its keyword arguments. Every regression has the site `beta`, the
coefficients of the formula's columns.

The default priors are written on whitened columns: `x` is centred and x'x = n I, so that a
covariance proportional to (Xc'Xc)^-1 becomes independent `effects`. `level` is the linear
predictor at the column means, and `to_beta` turns (level, effects) into `beta`.

Saved fits hold draws of these sites, so changing a name or a density needs a migration.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from bayeslearn.families import Family

type Data = Array | None  # leave the response out to simulate it


def regression(
    family: Family,
    prior: Callable[..., Array],
    x: Array,
    y: Data = None,
    shape: float = 0.0,
    rate: float = 0.0,
    noise: Any = None,
    degree_prior: Array | None = None,
    **settings: Any,
) -> None:
    """`prior` samples the coefficients under its own `settings`, and gives the linear predictor.

    Args:
        shape, rate, noise: The prior of a family's sigma, as `sample_sigma` takes it.
        degree_prior: If the columns are a polynomial's, the probability of each degree.
    """
    if degree_prior is not None:
        degree = numpyro.sample("degree", dist.Categorical(degree_prior))
        used = jnp.arange(len(degree_prior)) <= degree
        # Beyond the degree, a coefficient just follows its prior.
        x = x * used[len(used) - x.shape[1] :]
        settings |= {"to_beta": settings["to_beta"] * used} if "to_beta" in settings else {}
    sigma = sample_sigma(shape, rate, noise) if family.conjugate else None
    eta = prior(x, sigma, _level_prior(family.intercept_sd), **settings)
    numpyro.sample("y", family.distribution(eta, sigma), obs=y)


def normal_mean(
    n: int,
    prior: str,
    loc: float = 0.0,
    scale: float = 1.0,
    shape: float = 0.0,
    rate: float = 0.0,
    mean: float | None = None,
    variance: float | None = None,
    y: Data = None,
) -> None:
    """The program of `bl.Normal`. `prior` is that of mu. Giving `mean` or `variance` fixes it."""
    sigma = sample_sigma(shape, rate) if variance is None else variance**0.5
    if mean is not None:
        mu = mean
    elif prior == "Conjugate":
        mu = numpyro.sample("mu", dist.Normal(loc, scale * sigma))
    elif prior == "Normal":
        mu = numpyro.sample("mu", dist.Normal(loc, scale))
    elif prior == "CauchyEffect":
        mu = numpyro.sample("mu", dist.Cauchy(loc, scale * sigma))
    else:
        mu = numpyro.sample("mu", _level_prior(None))
    with numpyro.plate("row", n):
        numpyro.sample("y", dist.Normal(mu, sigma), obs=y)


def sample_sigma(shape: float, rate: float, noise: Any = None) -> Array:
    """sigma is `noise`, or the variance is InvGamma(shape, rate), or has the density 1/variance."""
    if noise is not None:
        return numpyro.sample("sigma", noise)
    if shape:
        variance = numpyro.sample("variance", dist.InverseGamma(shape, rate))
    else:
        variance = numpyro.sample("variance", dist.ImproperUniform(constraints.positive, (), ()))
        numpyro.factor("variance_prior", -jnp.log(variance))
    return numpyro.deterministic("sigma", jnp.sqrt(variance))


# Each prior takes the columns, any sigma, and the family's default prior of the level.


def zellner(
    x: Array,
    sigma: Array,
    level: Any,
    to_beta: Array,
    n: int,
    intercept: bool,
    g: float = 1.0,
    scale: float | None = None,
) -> Array:
    """Zellner's g-prior. Giving `scale` puts the Jeffreys-Zellner-Siow prior on g."""
    if scale is not None:
        g = numpyro.sample("g", dist.InverseGamma(0.5, n * scale**2 / 2))
    slopes = dist.Normal(0.0, sigma * jnp.sqrt(g / n))
    return _whitened(x, to_beta, level if intercept else None, slopes)


def unit_information(
    x: Array, sigma: None, level: Any, to_beta: Array, scale: float, intercept_sd: float | None
) -> Array:
    has_level = to_beta.shape[1] > x.shape[1]
    level = _level_prior(intercept_sd) if has_level else None
    return _whitened(x, to_beta, level, dist.Normal(0.0, scale))


def flat(x: Array, sigma: Array, level: Any) -> Array:
    return x @ numpyro.sample("beta", dist.ImproperUniform(constraints.real, (), x.shape[1:]))


def conjugate(x: Array, sigma: Array, level: Any, mean: Array, scale_tril: Array) -> Array:
    return x @ numpyro.sample("beta", dist.MultivariateNormal(mean, scale_tril=sigma * scale_tril))


def normal(x: Array, sigma: Array | None, level: Any, mean: Array, sd: Array) -> Array:
    return x @ numpyro.sample("beta", dist.Normal(mean, sd).to_event(1))


def laplace(x: Array, sigma: Array | None, level: Any, centre: Array | None, scale: Array) -> Array:
    return per_term(x, sigma, level, centre, {"slopes": dist.Laplace(0.0, scale)})


def per_term(
    x: Array, sigma: Array | None, level: Any, centre: Array | None, terms: Mapping[str, Any]
) -> Array:
    """With `centre`, the means of the other columns, the intercept comes from `level`."""
    parts = [_sample_vector(f"beta[{term}]", prior) for term, prior in terms.items()]
    beta = jnp.concatenate([jnp.zeros(0), *parts])
    if centre is not None:
        beta = jnp.hstack([numpyro.sample("level", level) - centre @ beta, beta])
    return x @ numpyro.deterministic("beta", beta)


def _level_prior(sd: float | None) -> dist.Distribution:
    return dist.ImproperUniform(constraints.real, (), ()) if sd is None else dist.Normal(0.0, sd)


def _whitened(x: Array, to_beta: Array, level_prior: Any, slope_prior: Any) -> Array:
    effects = _sample_vector("effects", slope_prior.expand([x.shape[1]]))
    if level_prior is None:
        numpyro.deterministic("beta", to_beta @ effects)
        return x @ effects
    level = numpyro.sample("level", level_prior)
    numpyro.deterministic("beta", to_beta @ jnp.hstack([level, effects]))
    return x @ effects + level


def _sample_vector(name: str, prior: Any) -> Array:
    """A model with an intercept alone has no slopes, and so no site for them."""
    return jnp.zeros(0) if prior.shape() == (0,) else numpyro.sample(name, prior.to_event())
