import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS

import bayeslearn as bl
from models import eight_schools
from tests.monte_carlo import assert_evidence

DATA = eight_schools.load()


@pytest.fixture(scope="module")
def mcmc():
    kernel = NUTS(eight_schools.model, target_accept_prob=0.99)
    run = MCMC(
        kernel,
        num_warmup=500,
        num_samples=1000,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    run.run(jax.random.key(0), **DATA)
    return run


def test_a_float32_run_keeps_its_draws_and_gains_evidence(mcmc):
    fit = bl.from_numpyro(mcmc, eight_schools.model, DATA, seed=0)
    theirs = mcmc.get_samples(group_by_chain=True)
    np.testing.assert_allclose(fit.draws["tau"], theirs["tau"], rtol=1e-12)
    np.testing.assert_allclose(fit.draws["theta"], theirs["theta"], atol=1e-4)
    assert_evidence(fit.evidence(se=0.005), -31.311347352)


def test_other_data_are_refused(mcmc):
    with pytest.raises(bl.DataError, match="not made with this program and data"):
        bl.from_numpyro(mcmc, eight_schools.model, DATA | {"y": DATA["y"] + 5})
    with pytest.raises(bl.DataError, match="'eta' has shape"):
        bl.from_numpyro(mcmc, eight_schools.model, {name: x[:5] for name, x in DATA.items()})


def test_a_sampler_that_has_not_run_is_refused():
    unrun = MCMC(NUTS(eight_schools.model), num_warmup=1, num_samples=1)
    with pytest.raises(bl.ModelError, match="run"):
        bl.from_numpyro(unrun, eight_schools.model, DATA)
