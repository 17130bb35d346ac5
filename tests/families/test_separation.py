import numpy as np
import pytest
from scipy.optimize import linprog

from bayeslearn.families.separation import separated


def test_agrees_with_linear_programming():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(150):
        n = rng.integers(8, 30)
        # Small integers put many rows exactly on the separating plane.
        x = np.column_stack([np.ones(n), rng.integers(-2, 3, (n, 2))])
        y = x[:, 1] + rng.logistic(0, 0.5, n) > 0
        signed = x * (2 * y - 1)[:, None]
        margin = -linprog(-signed.sum(axis=0), -signed, np.zeros(n), bounds=(-1, 1)).fun
        verdicts.append(margin > 1e-7)
        assert separated(x, y) == verdicts[-1]
    assert 0.2 < np.mean(verdicts) < 0.8


def test_one_row_decides():
    x = np.column_stack([np.ones(10_000), np.linspace(-1, 1, 10_000)])
    y = x[:, 1] > 0
    assert separated(x, y)
    y[4998] = True
    assert not separated(x, y)


@pytest.mark.parametrize("seed", range(6))
def test_rare_rows_decide_among_many(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(30_000), rng.normal(size=(30_000, 3)), np.zeros(30_000)])
    y, rare = rng.random(30_000) < 0.3, rng.choice(30_000, 3, replace=False)
    x[rare, -1], y[rare] = 1, True
    assert separated(x, y)
    y[rare[0]] = False
    assert not separated(x, y)
    assert separated(x, x @ rng.normal(size=5) > 0.1)
