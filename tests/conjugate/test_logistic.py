import numpy as np
import pytest
from bayeslearn.conjugate.logistic import expit_in_place, summed_log_expit
from scipy import special


@pytest.mark.parametrize("spread", [0, 1, 1e3])
@pytest.mark.parametrize("shape", [(1,), (5000,), (3, 513)])
def test_they_agree_with_scipy(shape, spread):
    logits = spread * np.random.default_rng(0).normal(size=shape)
    expected = special.log_expit(logits).sum(axis=-1)
    np.testing.assert_allclose(summed_log_expit(logits), expected, rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(expit_in_place(logits.copy()), special.expit(logits), atol=1e-300)
