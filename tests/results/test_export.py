import arviz as az
import numpy as np
import pytest
from scipy import stats

import bayeslearn as bl
from models import eight_schools, radon

DATA = eight_schools.load()


@pytest.fixture(scope="module")
def schools():
    return bl.fit(
        eight_schools.model, DATA, method="nuts", seed=0, coords={"school": list("ABCDEFGH")}
    )


def test_the_summary_equals_arvizs(schools):
    ours = schools.summary()
    theirs = az.summary(schools.idata, ci_prob=0.95, round_to="none")
    assert list(ours.index) == list(theirs.index)
    assert "theta[C]" in ours.index
    for column in ours.columns.drop("ess_tail"):  # ArviZ's default tails are not the 5% ones
        np.testing.assert_allclose(
            ours[column], theirs[column].astype(float), rtol=1e-3, err_msg=column
        )


def test_the_large_groups_come_on_request(schools):
    assert set(schools.idata.children) == {"posterior", "sample_stats", "observed_data"}
    tree = schools.to_arviz(log_likelihood=True, predictive=True)
    assert tree["posterior_predictive"]["y"].dims == ("chain", "draw", "school")
    terms = stats.norm(schools.draws["theta"], DATA["se"]).logpdf(DATA["y"])
    np.testing.assert_allclose(tree["log_likelihood"]["y"], terms)


def test_a_site_named_like_its_dimension_survives():
    tree = bl.fit(radon.model, radon.load(), seed=0, dims={"eta": ["eta"]}).idata
    assert tree["posterior"]["eta"].shape == (4, 1000, 85)


def test_a_fit_prints_its_priors(schools):
    assert "tau ~ HalfCauchy(scale=5)" in str(schools)
