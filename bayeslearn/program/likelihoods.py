"""Cheaper forms of the commonest likelihoods. Each equals the site's own summed log density."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import linalg, special

from bayeslearn.program.affine import affine_form
from bayeslearn.program.graph import Node, datum, scalar, value_of
from bayeslearn.program.sites import Site

_FEW_ROWS = 64  # below this a rewrite saves less than it takes to make
_MOST_DESIGN_ENTRIES = 2**26
_BLOCK = 16


def summed_term(site: Site) -> Node:
    """A site's term in the log joint, in the cheapest form that is known for it."""
    assert site.total is not None
    assert site.pointwise is not None
    plain = site.role == "observed" and site.value.constant and not (site.mask or site.scale)
    if not plain or site.event_dim or site.total.constant or site.pointwise.size < _FEW_ROWS:
        return site.total
    observed = np.broadcast_to(value_of(site.value), site.pointwise.shape).astype(float)
    given = site.parameters
    term = None
    if site.family is dist.Normal:
        term = _compressed_normal(observed, given["loc"], given["scale"])
    elif site.family is dist.BernoulliLogits:
        term = scalar(_bernoulli, given["logits"], datum(1 - 2 * observed))
    elif site.family is dist.BernoulliProbs and given["probs"].name == "logistic":
        term = scalar(_bernoulli, *given["probs"].inputs, datum(1 - 2 * observed))
    elif site.family is dist.Poisson and given["rate"].name == "exp":
        constant = datum(-special.gammaln(observed + 1).sum())
        term = scalar(_poisson, *given["rate"].inputs, datum(observed), constant)
    return term or site.total


def _compressed_normal(observed: np.ndarray, loc: Node, scale: Node) -> Node | None:
    """With a linear mean, the triangular factor of [X y] stands in for all the rows."""
    rows = observed.size
    while scale.name in ("broadcast_in_dim", "reshape") and scale.inputs[0].size == 1:
        scale = scale.inputs[0]
    if scale.size > 1 and not scale.constant:
        return None
    # The factor is square, so past this many coefficients it costs more than the rows do.
    most = min(4 * math.isqrt(rows), rows // 2, _MOST_DESIGN_ENTRIES // rows)
    mean = affine_form(loc, observed.shape, most)
    if mean is None:
        return None
    columns = np.vstack([mean.slopes, observed.ravel() - mean.offset])
    constant = -rows * math.log(2 * math.pi) / 2
    if scale.size > 1:
        known = np.broadcast_to(value_of(scale), observed.shape).ravel()
        if not (known > 0).all():
            return None
        columns, constant, scale = columns / known, constant - np.log(known).sum(), datum(1.0)
    _, factor = linalg.qr(columns.T, mode="raw", overwrite_a=True, check_finite=False)
    data = map(datum, (factor[:, :-1], factor[:, -1], float(rows), constant))
    return scalar(_normal, *data, scale, *mean.sources)


def _normal(
    design: jax.Array,
    response: jax.Array,
    rows: jax.Array,
    constant: jax.Array,
    scale: jax.Array,
    *sources: jax.Array,
) -> jax.Array:
    residual = design @ jnp.concatenate([source.ravel() for source in sources]) - response
    sigma = scale.reshape(()).astype(float)
    return constant - rows * jnp.log(sigma) - jnp.sum(residual**2) / (2 * sigma**2)


def _poisson(log_rate: jax.Array, counts: jax.Array, constant: jax.Array) -> jax.Array:
    return constant + jnp.sum(counts * log_rate - jnp.exp(log_rate))


def _bernoulli(logits: jax.Array, signs: jax.Array) -> jax.Array:
    return -_summed_softplus((signs * logits).ravel())


@jax.custom_jvp
def _summed_softplus(x: jax.Array) -> jax.Array:
    return _softplus_and_slope(x)[0]


@_summed_softplus.defjvp
def _summed_softplus_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    total, slope = _softplus_and_slope(*primals)
    return total, jnp.sum(slope * tangents[0])


def _softplus_and_slope(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One `exp` a row, and one `log` a block: each factor is in (1, 2], so none overflows."""
    small = jnp.exp(-jnp.abs(x))
    factors = jnp.pad(1 + small, (0, -x.size % _BLOCK), constant_values=1.0).reshape(_BLOCK, -1)
    total = jnp.sum(jnp.maximum(x, 0)) + jnp.sum(jnp.log(jnp.prod(factors, axis=0)))
    return total, jnp.where(x > 0, 1, small) / (1 + small)
