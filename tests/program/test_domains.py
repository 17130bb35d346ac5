"""A prior with mass where the model has no density is not normalised."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import bayeslearn as bl
from bayeslearn.program.arguments import bind_arguments
from bayeslearn.program.probing import undefined_priors
from bayeslearn.program.target import build_target
from bayeslearn.runtime.devices import choose_device

Y = np.array([0.25, -1.5, 0.75, 2.0])


def in_a_scan(z):
    levels = scan(lambda level, _: (level, jnp.sqrt(level)), z, None, 4)[1]
    return dist.Normal(0, levels)


def share_undefined(likelihood, prior, y):
    def program():
        level = sample("level", dist.ImproperUniform(dist.constraints.real, (), ()))
        sample("other", dist.Normal(level), obs=0.0)
        sample("y", likelihood(sample("z", prior)), obs=y)

    found = undefined_priors(
        build_target(program, bind_arguments(program, {}), choose_device(None))
    )
    assert found.keys() <= {"z"}
    return float(found["z"][0].split()[2].rstrip("%")) / 100 if found else 0


# A distribution given z ~ N(1, 1), its data, and the prior probability that it is undefined.
BELOW_0 = stats.norm.cdf(-1)
UNDEFINED = {
    "a scale": (lambda z: dist.Normal(0, z), Y, BELOW_0),
    "a rate": (dist.Poisson, 0, BELOW_0),
    "a probability": (dist.Bernoulli, 1, BELOW_0 + 0.5),
    "a logarithm": (lambda z: dist.Normal(jnp.log(z)), Y, BELOW_0),
    "a scale inside a truncation": (lambda z: dist.TruncatedNormal(0, z, low=-2), Y, BELOW_0),
    "a root in a scan": (in_a_scan, Y, BELOW_0),
    "cutpoints": (lambda z: dist.OrderedLogistic(0.0, jnp.array([0, z])), 0, BELOW_0),
    "a correlation": (
        lambda z: dist.MultivariateNormal(np.zeros(2), jnp.array([[1, z], [z, 1]])),
        Y[:2],
        0.5 + stats.norm.cdf(-2),
    ),
    "weights that do not sum to 1": (lambda z: dist.Categorical(jnp.exp(z * Y)), 1, 1),
}


@pytest.mark.parametrize("name", UNDEFINED)
def test_the_share_of_the_prior_is_found(name):
    likelihood, y, truth = UNDEFINED[name]
    assert share_undefined(likelihood, dist.Normal(1, 1), y) == pytest.approx(truth, abs=0.025)


@pytest.mark.parametrize(
    ("likelihood", "prior"),
    [
        (lambda z: dist.Normal(0, z), dist.Normal(5, 1)),
        (lambda z: dist.Normal(jnp.where(z > 0, jnp.log(z), 0)), dist.Normal()),
        (lambda z: dist.Normal(0, jnp.exp(z) - jnp.exp(z - 1)), dist.Normal(0, 1000)),
    ],
)
def test_a_negligible_share_a_guard_and_an_overflow_are_no_fault(likelihood, prior):
    assert not share_undefined(likelihood, prior, Y)


def test_the_evidence_is_refused_by_the_latents_name():
    fit = bl.fit(
        lambda: sample("y", dist.Normal(0, sample("sigma", dist.Cauchy(0, 5))), obs=np.tile(Y, 9)),
        seed=0,
    )
    with pytest.raises(bl.ModelError, match=r"'sigma' has about (49|50|51)\.\d% of its prior"):
        fit.evidence()
