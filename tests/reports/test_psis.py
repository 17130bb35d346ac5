import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special

from bayeslearn.reports import psis


def rows(draws, rng):
    z = rng.normal(size=(6, draws))
    lumpy = z.copy()
    lumpy[:, 3:] = lumpy[:, 3:].clip(-1.2)
    lumpy[:, :3] = [-3, -2, -1.5]
    return np.vstack(
        [
            -(z**2) / 2 * np.logspace(-6, 2, 6)[:, None],
            z * np.logspace(-9, 2.3, 6)[:, None] - 1e3,
            rng.standard_t(1.5, z.shape),
            rng.random(z.shape),
            np.repeat(z[:, : draws // 2], 2, axis=1),
            z.round(1),
            lumpy[:, :draws] if draws < 100 else -np.maximum(z, 0).round() - 0.1 * (z > 2.5) * z,
        ]
    )


@pytest.mark.parametrize(("draws", "efficiency"), [(30, 1), (200, 1), (4000, 0.2), (4000, 1.7)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # ArviZ's
def test_every_figure_equals_arviz(draws, efficiency):
    terms = rows(draws, np.random.default_rng(draws))
    terms = terms[(terms == terms.min(axis=1, keepdims=True)).sum(axis=1) < 5]
    ours = psis.leave_one_out(terms, psis.tail_length(draws, efficiency))
    theirs = np.array(array_stats.loo(terms[:, None], r_eff=efficiency))
    endless = np.isinf(ours[1])
    assert (np.ptp(terms[endless], axis=1) > 700).all()
    assert np.isfinite(ours[[0, 2]]).all()
    np.testing.assert_allclose(ours[:, ~endless], theirs[:, ~endless], rtol=1e-9, atol=1e-10)


def test_one_draw_with_all_the_weight_is_flagged():
    terms = np.r_[-2000, np.random.default_rng(0).normal(size=999)]
    assert psis.leave_one_out(terms[None], psis.tail_length(1000, 1))[1] == np.inf


def test_bounded_weights_are_not_smoothed():
    terms = np.array([np.full(400, -2.0), np.resize([-1.0, -3, -2], 400)])
    elpd, pareto_k, penalty = psis.leave_one_out(terms, psis.tail_length(400, 1))
    np.testing.assert_allclose(elpd, -special.logsumexp(-terms, axis=1, b=1 / 400))
    np.testing.assert_allclose(elpd + penalty, special.logsumexp(terms, axis=1, b=1 / 400))
    assert not pareto_k.any()


def test_a_few_tied_draws_that_carry_the_weight_are_flagged():
    terms = np.where(np.arange(4000) < 5, -7.8, -0.96)[None]
    assert psis.leave_one_out(terms, psis.tail_length(4000, 1))[1] == np.inf
