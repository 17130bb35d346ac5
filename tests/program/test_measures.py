"""Which sites are angles."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

from bayeslearn.marginals import Circular, Turn
from bayeslearn.program.measures import angles
from tests.program.test_tracing import target_of

T = np.linspace(0, 5, 12)


@pytest.mark.parametrize(
    ("width", "mean", "is_angle"),
    [
        (360.0, lambda phase: jnp.sin(T + jnp.deg2rad(phase)), True),
        (24.0, lambda hour: jnp.cos(2 * np.pi * (T - hour) / 24), True),
        (3.0, lambda frequency: jnp.sin(frequency * T), False),
        (100.0, lambda place: jnp.exp(-((T - place) ** 2)) * jnp.cos(T - place), False),
    ],
)
def test_a_phase_is_known_by_its_period_in_any_unit(width, mean, is_angle):
    def program():
        sample("y", dist.Normal(mean(sample("u", dist.Uniform(0, width)))), obs=np.sin(T))

    assert angles(target_of(program)) == ({"u": Turn(0, width)} if is_angle else {})


def test_degrees_around_north_are_summarised_as_a_wrapped_normal():
    bearings = np.random.default_rng(0).normal(5, 10, (4, 10_000))
    found = Circular(bearings % 360, Turn(0, 360))
    error = 4.5 * 10 / bearings.size**0.5
    assert (found.mean, found.sd) == pytest.approx((5, 10), abs=error)
    np.testing.assert_allclose(found.interval(0.9), np.quantile(bearings, [0.05, 0.95]))
