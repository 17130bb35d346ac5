"""The mean of a distribution given its parameters, also where NumPyro states none."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.discrete import ZeroInflatedProbs
from scipy import special

from bayeslearn.program.measures import components, is_circular
from bayeslearn.program.reading import layers

_CENSORED = (
    dist.LeftCensoredDistribution,
    dist.RightCensoredDistribution,
    dist.IntervalCensoredDistribution,
)
# The trapezoid rule on normal scores converges very fast for any smooth quantile function.
_SCORES = np.linspace(-6, 6, 97)
_WEIGHTS = special.softmax(-(_SCORES**2) / 2)
_MOST_IN_TAIL = 1e-4  # the share of the integral that its two outermost points may hold


def mean_of(distribution: Any) -> jax.Array | None:
    """None if it can only be estimated from draws, and NaN where the tails are too heavy for one.

    A censored distribution has the mean of its uncensored values, which are what it draws.
    """
    *_, law = layers(distribution)
    if isinstance(law, _CENSORED):
        # NumPyro gives the base's arrays the axes of the flags, and leaves its shape as it was.
        *_, base = layers(law.base_dist)
        base = copy.copy(base)
        base._batch_shape = law.batch_shape
        return mean_of(base)
    if isinstance(law, dist.StudentT | dist.Cauchy | dist.MultivariateStudentT):
        return jnp.asarray(law.loc)  # the centre, also where the tails are too heavy for a mean
    try:
        return _mean(law)
    except (NotImplementedError, ImportError, ValueError):
        # Some quantile functions need TensorFlow, and some nested means do not broadcast.
        return None


def _mean(distribution: Any) -> jax.Array:
    *_, law = layers(distribution)
    if is_circular(law) and not isinstance(law, dist.VonMises | dist.SineBivariateVonMises):
        raise NotImplementedError  # NumPyro averages the angles of a mixture as numbers
    if isinstance(law, dist.CategoricalProbs | dist.CategoricalLogits):
        return law.probs @ np.arange(law.probs.shape[-1])  # NumPyro gives NaN
    if isinstance(law, dist.MixtureSameFamily | dist.MixtureGeneral):
        parts = [jnp.broadcast_to(_mean(part), part.shape()) for part in components(law)]
        means = parts[0]
        if isinstance(law, dist.MixtureGeneral):
            means = jnp.stack(jnp.broadcast_arrays(*parts), law.mixture_dim)
        shares = law.mixing_distribution.probs[(..., *[None] * law.event_dim)]
        return jnp.sum(shares * means, law.mixture_dim)
    if isinstance(law, ZeroInflatedProbs):
        return (1 - law.gate) * _mean(law.base_dist)
    if isinstance(getattr(law, "base_dist", None), dist.Cauchy) and hasattr(law, "icdf"):
        return _integrated(law)  # NumPyro gives NaN even between two bounds
    try:
        return law.mean
    except NotImplementedError:
        return _integrated(law)


def _integrated(law: Any) -> jax.Array:
    if law.event_dim or law.support.is_discrete:
        raise NotImplementedError
    axes = (slice(None), *[None] * len(law.batch_shape))
    terms = _WEIGHTS[axes] * _at_levels(law, special.ndtr(_SCORES)[axes])
    sizes = jnp.abs(terms)
    converged = sizes[0] + sizes[-1] <= _MOST_IN_TAIL * sizes.sum(axis=0)
    return jnp.where(converged, terms.sum(axis=0), jnp.nan)


def _at_levels(distribution: Any, levels: np.ndarray) -> jax.Array:
    """The values that these uniform draws would give, whether or not a transform is monotone."""
    *_, law = layers(distribution)
    if not isinstance(law, dist.TransformedDistribution):
        return law.icdf(levels)
    values = _at_levels(law.base_dist, levels)
    for transform in law.transforms:
        values = transform(values)
    return values
