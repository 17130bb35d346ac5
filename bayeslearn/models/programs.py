"""The ready-made models as plain NumPyro programs, to read, copy and change.

`model.program` is one of these, and `model.arguments(table)` gives its keyword arguments. Each
regression has the site `beta`, the coefficients of the formula's columns.

The default priors are written on whitened columns: `x` is centred and x'x = n I, so that a
covariance proportional to (Xc'Xc)^-1 becomes independent `effects`. `level` is the mean response
or logit at the column means, and `to_beta` turns (level, effects) into `beta`.

Saved fits hold draws of these sites, so changing a name or a density needs a new file format.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from bayeslearn.models.priors import LOGIT_SD

type Data = Array | None  # leave the response out to simulate it


def sample_sigma(shape: float = 0.0, rate: float = 0.0) -> Array:
    """The variance is InvGamma(shape, rate), or has the improper density 1/variance."""
    if shape:
        variance = numpyro.sample("variance", dist.InverseGamma(shape, rate))
    else:
        variance = numpyro.sample("variance", dist.ImproperUniform(constraints.positive, (), ()))
        numpyro.factor("variance_prior", -jnp.log(variance))
    return numpyro.deterministic("sigma", jnp.sqrt(variance))


def flat(*shape: int) -> dist.Distribution:
    return dist.ImproperUniform(constraints.real, (), shape)


def normal(
    n: int,
    family: str,
    loc: float = 0.0,
    scale: float = 1.0,
    shape: float = 0.0,
    rate: float = 0.0,
    mean: float | None = None,
    variance: float | None = None,
    y: Data = None,
) -> None:
    """`family` names the prior of mu. Giving `mean` or `variance` fixes it."""
    sigma = sample_sigma(shape, rate) if variance is None else variance**0.5
    if mean is not None:
        mu = mean
    elif family == "Conjugate":
        mu = numpyro.sample("mu", dist.Normal(loc, scale * sigma))
    elif family == "Normal":
        mu = numpyro.sample("mu", dist.Normal(loc, scale))
    elif family == "CauchyEffect":
        mu = numpyro.sample("mu", dist.Cauchy(loc, scale * sigma))
    else:
        mu = numpyro.sample("mu", flat())
    with numpyro.plate("row", n):
        numpyro.sample("y", dist.Normal(mu, sigma), obs=y)


def zellner_linear(
    x: Array,
    to_beta: Array,
    n: int,
    intercept: bool,
    g: float = 1.0,
    scale: float | None = None,
    y: Data = None,
) -> None:
    """Zellner's g-prior. Giving `scale` puts the Jeffreys-Zellner-Siow prior on g."""
    sigma = sample_sigma()
    if scale is not None:
        g = numpyro.sample("g", dist.InverseGamma(0.5, n * scale**2 / 2))
    slopes = dist.Normal(0.0, sigma * jnp.sqrt(g / n))
    mean = _whitened_predictor(x, to_beta, flat() if intercept else None, slopes)
    numpyro.sample("y", dist.Normal(mean, sigma), obs=y)


def flat_linear(x: Array, y: Data = None) -> None:
    sigma = sample_sigma()
    beta = numpyro.sample("beta", flat(x.shape[1]))
    numpyro.sample("y", dist.Normal(x @ beta, sigma), obs=y)


def conjugate_linear(
    x: Array, mean: Array, scale_tril: Array, shape: float, rate: float, y: Data = None
) -> None:
    sigma = sample_sigma(shape, rate)
    beta = numpyro.sample("beta", dist.MultivariateNormal(mean, scale_tril=sigma * scale_tril))
    numpyro.sample("y", dist.Normal(x @ beta, sigma), obs=y)


def normal_linear(
    x: Array, mean: Array, sd: Array, shape: float, rate: float, y: Data = None
) -> None:
    sigma = sample_sigma(shape, rate)
    beta = numpyro.sample("beta", dist.Normal(mean, sd).to_event(1))
    numpyro.sample("y", dist.Normal(x @ beta, sigma), obs=y)


def laplace_linear(
    x: Array, centre: Array | None, scale: Array, shape: float, rate: float, y: Data = None
) -> None:
    sigma = sample_sigma(shape, rate)
    beta = _termwise_beta({"slopes": dist.Laplace(0.0, scale)}, centre, flat())
    numpyro.sample("y", dist.Normal(x @ beta, sigma), obs=y)


def per_term_linear(
    x: Array, centre: Array | None, terms: Mapping[str, Any], noise: Any, y: Data = None
) -> None:
    """`noise` is the distribution of sigma, or None for 1/sigma^2."""
    sigma = sample_sigma() if noise is None else numpyro.sample("sigma", noise)
    beta = _termwise_beta(terms, centre, flat())
    numpyro.sample("y", dist.Normal(x @ beta, sigma), obs=y)


def unit_information_logistic(
    x: Array, to_beta: Array, scale: float, intercept_sd: float | None, y: Data = None
) -> None:
    level = None if intercept_sd is None else dist.Normal(0.0, intercept_sd)
    logits = _whitened_predictor(x, to_beta, level, dist.Normal(0.0, scale))
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


def normal_logistic(x: Array, mean: Array, sd: Array, y: Data = None) -> None:
    beta = numpyro.sample("beta", dist.Normal(mean, sd).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


def laplace_logistic(x: Array, centre: Array | None, scale: Array, y: Data = None) -> None:
    beta = _termwise_beta({"slopes": dist.Laplace(0.0, scale)}, centre, dist.Normal(0.0, LOGIT_SD))
    numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


def per_term_logistic(
    x: Array, centre: Array | None, terms: Mapping[str, Any], y: Data = None
) -> None:
    beta = _termwise_beta(terms, centre, dist.Normal(0.0, LOGIT_SD))
    numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


def zellner_polynomial(x: Array, to_beta: Array, degree_prior: Array, **prior: Any) -> None:
    """The columns of `x` are orthogonal polynomials of degree 1 and up."""
    used = _sample_powers(degree_prior)
    zellner_linear(x * used[1:], to_beta * used, **prior)


def conjugate_polynomial(x: Array, degree_prior: Array, **prior: Any) -> None:
    """The columns of `x` are raw powers. Beyond the degree, `beta` just follows its prior."""
    conjugate_linear(x * _sample_powers(degree_prior), **prior)


def normal_polynomial(x: Array, degree_prior: Array, **prior: Any) -> None:
    """The columns of `x` are raw powers. Beyond the degree, `beta` just follows its prior."""
    normal_linear(x * _sample_powers(degree_prior), **prior)


def _sample_powers(degree_prior: Array) -> Array:
    """Which of the powers from 0 up are in the model."""
    degree = numpyro.sample("degree", dist.Categorical(degree_prior))
    return jnp.arange(len(degree_prior)) <= degree


def _whitened_predictor(x: Array, to_beta: Array, level_prior: Any, slope_prior: Any) -> Array:
    effects = _sample_vector("effects", slope_prior.expand([x.shape[1]]))
    if level_prior is None:
        numpyro.deterministic("beta", to_beta @ effects)
        return x @ effects
    level = numpyro.sample("level", level_prior)
    numpyro.deterministic("beta", to_beta @ jnp.hstack([level, effects]))
    return x @ effects + level


def _termwise_beta(terms: Mapping[str, Any], centre: Array | None, level_prior: Any) -> Array:
    """With `centre`, the means of the other columns, the intercept comes from `level_prior`."""
    parts = [_sample_vector(f"beta[{term}]", prior) for term, prior in terms.items()]
    beta = jnp.concatenate([jnp.zeros(0), *parts])
    if centre is not None:
        beta = jnp.hstack([numpyro.sample("level", level_prior) - centre @ beta, beta])
    return numpyro.deterministic("beta", beta)


def _sample_vector(name: str, prior: Any) -> Array:
    """A model with an intercept alone has no slopes, and so no site for them."""
    return jnp.zeros(0) if prior.shape() == (0,) else numpyro.sample(name, prior.to_event())
