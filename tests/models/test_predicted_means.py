"""Means that NumPyro does not state, angles, and draws that fail."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.distributions import constraints, transforms
from scipy import special, stats

import bayeslearn as bl
from bayeslearn.marginals import Circular, Turn
from bayeslearn.program.means import mean_of

ANGLES = np.array([3.05, -3.1, 2.95, -3.0, 3.12, -2.9])
HALVES = dist.Categorical(np.array([0.25, 0.75]))


def truncated_mean(law, low, high):
    return law.expect(lambda x: x, lb=low, ub=high, conditional=True)


@pytest.mark.parametrize(
    ("law", "truth"),
    [
        (lambda: dist.RightCensoredDistribution(dist.Weibull(2.0, 2.0), True), special.gamma(0.5)),
        (lambda: dist.LeftCensoredDistribution(dist.Normal(2.0), np.array([0, 1])), 2),
        (
            lambda: dist.TruncatedDistribution(dist.Logistic(1.0, 2.0), low=0.5),
            truncated_mean(stats.logistic(1, 2), 0.5, np.inf),
        ),
        (
            lambda: dist.TruncatedCauchy(1.0, 2.0, low=0.0, high=9.0),
            truncated_mean(stats.cauchy(1, 2), 0, 9),
        ),
        (lambda: dist.TruncatedCauchy(low=0.0), np.nan),
        (
            lambda: dist.TransformedDistribution(dist.Normal(1.0, 1.5), transforms.ExpTransform()),
            np.exp(1 + 1.5**2 / 2),
        ),
        (lambda: dist.FoldedDistribution(dist.Normal(0.3)), stats.foldnorm(0.3).mean()),
        (
            lambda: dist.MixtureGeneral(
                HALVES,
                [dist.HalfNormal(), dist.FoldedDistribution(dist.Normal(0, 2))],
                support=constraints.positive,
            ),
            (0.25 * 1 + 0.75 * 2) * np.sqrt(2 / np.pi),
        ),
    ],
)
def test_means_equal_their_integrals(law, truth):
    # At a fold the trapezoid rule errs by step^2 / 12 of the mean.
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(lambda: mean_of(law()))(), truth, rtol=2e-3)


def fitted(law, y):
    return bl.fit(lambda y: sample("y", law(sample("m", dist.Normal())), obs=y), {"y": y}, seed=0)


def test_the_interval_of_a_mean_that_is_integrated():
    fit = fitted(
        lambda m: dist.TransformedDistribution(dist.Normal(m), transforms.ExpTransform()), [1.0, 2]
    )
    truth = np.quantile(np.exp(fit.draws["m"] + 0.5), [0.025, 0.975])
    np.testing.assert_allclose(np.array(fit.predict().interval(of="mean"))[:, 0], truth, rtol=1e-5)


class Shifted(dist.Distribution):
    """A normal without `mean` or `icdf`."""

    pytree_data_fields = ("shift",)
    support = constraints.real

    def __init__(self, shift):
        self.shift = shift
        super().__init__(jnp.shape(shift))

    def sample(self, key, sample_shape=()):
        return self.shift + jax.random.normal(key, sample_shape + self.batch_shape)

    def log_prob(self, value):
        return dist.Normal(self.shift).log_prob(value)


class Leaky(Shifted):
    support = constraints.positive


def test_a_mean_that_only_draws_give_has_no_interval():
    prediction = fitted(Shifted, [1.0, 2]).predict()
    np.testing.assert_allclose(prediction.mean, 1, atol=4 * (4 / 3 / 4000) ** 0.5)
    with pytest.raises(bl.ModelError, match="no interval"):
        prediction.interval(of="mean")


@pytest.mark.slow
def test_draws_outside_the_support_are_flagged():
    prediction = fitted(Leaky, [1.0, 2]).predict()
    with pytest.warns(bl.FitWarning, match="outside"):
        assert np.nanmin(prediction.draws) > 0
    with pytest.raises(bl.ModelError, match="outside"):
        prediction.interval()


def test_circular_marginals_are_those_of_a_wrapped_normal():
    line = stats.norm(3.1, 0.5).ppf(np.arange(0.5, 4000) / 4000)
    angles = Circular(np.angle(np.exp(1j * line))[None], Turn())
    found = [angles.mean, angles.sd, *angles.interval()]
    np.testing.assert_allclose(found, [3.1, 0.5, 3.1 - 0.98, 3.1 + 0.98], atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "method"),
    [
        (lambda: dist.VonMises(0.0, 1e-6), "auto"),
        (lambda: dist.Uniform(-np.pi, np.pi), "importance"),
    ],
)
def test_angles_are_averaged_on_the_circle(prior, method, tmp_path):
    def program(y):
        sample("y", dist.VonMises(sample("angle", prior()), 10.0), obs=y)

    fit = bl.fit(program, {"y": ANGLES}, method=method, seed=0)
    resultant = 10 * np.exp(1j * ANGLES).sum()
    centre, truth = np.angle(resultant), stats.vonmises(abs(resultant))
    sd = np.sqrt(-2 * np.log(special.i1e(abs(resultant)) / special.i0e(abs(resultant))))
    expected = [centre, sd, *(centre + truth.ppf([0.025, 0.975]))]
    error = 4 * 2.7 * sd / 4000**0.5  # that of a tail quantile, which is the largest
    fit.save(path := tmp_path / "fit.nc")
    for each in (fit, bl.load(path), bl.load(path, program)):
        np.testing.assert_allclose(each.summary().iloc[0, :4], expected, atol=error)
    prediction = fit.predict()
    np.testing.assert_allclose(prediction.mean, centre, atol=error)
    np.testing.assert_allclose(
        np.array(prediction.interval(of="mean"))[:, 0], expected[2:], atol=error
    )
    lower, upper = prediction.interval()
    assert (np.abs((lower + upper) / 2 - centre) < 0.1).all()
    assert (upper - lower < 1.6).all()
