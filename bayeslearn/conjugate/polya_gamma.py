"""Exact Polya-Gamma draws, by Devroye's alternating series (Polson, Scott and Windle 2013).

PG(1, c) is a quarter of J*(1, |c| / 2). That density is enveloped by an inverse Gaussian to the
left of `_CUT` and by an exponential to the right. All rejections share one loop.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

_CUT = 0.64
_LEVY_TAIL = math.erfc(1 / math.sqrt(2 * _CUT)) / 2  # P(normal < -1 / sqrt(cut))


def polya_gamma(key: jax.Array, tilt: jax.Array) -> jax.Array:
    """PG(1, tilt), for each entry of `tilt`."""
    z = jnp.abs(tilt) / 2
    rate = math.pi**2 / 8 + z**2 / 2
    # Under a weak tilt most of the inverse Gaussian is past the cut, so its limit at z = 0 is used.
    weak = z < 1 / _CUT
    log_left = jnp.where(weak, math.log(4 * _LEVY_TAIL), math.log(2) - z)
    right_share = jax.nn.sigmoid(jnp.log(math.pi / 2 / rate) - rate * _CUT - log_left)

    def attempt(carry: tuple) -> tuple:
        key, draws, waiting = carry
        key, own = jax.random.split(key)
        side, first, second, verdict = jax.random.uniform(own, (4, *z.shape), minval=2.0**-53)
        square = ndtri(first * jnp.where(weak, _LEVY_TAIL, 0.5)) ** 2
        left = jnp.where(weak, 1 / square, _inverse_gaussian(1 / z, square, second))
        right = side < right_share
        x = jnp.where(right, _CUT - jnp.log(first) / rate, left)
        tilted = jnp.where(right, 1.0, jnp.where(weak, jnp.exp(-(z**2) * x / 2), x <= _CUT))
        # The series is 1 - 3q + 5q^3 - 7q^6 + ..., and q < 0.002, so later terms are below 1e-25.
        q = jnp.exp(jnp.where(right, -(math.pi**2) * x, -4 / x))
        accepted = verdict < tilted * (1 - 3 * q + 5 * q**3 - 7 * q**6)
        return key, jnp.where(waiting, x, draws), waiting & ~accepted

    first = (key, jnp.full_like(z, jnp.nan), jnp.isfinite(rate))
    return jax.lax.while_loop(lambda carry: carry[2].any(), attempt, first)[1] / 4


def _inverse_gaussian(mean: jax.Array, square: jax.Array, uniform: jax.Array) -> jax.Array:
    """Of shape 1, from a squared normal (Michael, Schucany and Haas 1976)."""
    half = mean * square / 2
    ratio = 1 + half + jnp.sqrt(half * (half + 2))
    return jnp.where(uniform * (1 + ratio) < ratio, mean / ratio, mean * ratio)
