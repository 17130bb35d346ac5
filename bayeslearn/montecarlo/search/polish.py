"""The last digits of a minimum, by SciPy's SLSQP with all its differences in one batch."""

from functools import lru_cache

import numpy as np
from scipy import optimize

from bayeslearn.montecarlo.search.problem import Problem

_STEP = 1e-7  # of the central differences, in the unit cube
_MARGIN = 1e-11  # aims just inside each inequality, so that rounding leaves it true


def polish(problem: Problem, start: np.ndarray) -> float:
    """Descend over the continuous variables. Gives the best feasible value on the way."""
    free = np.flatnonzero(~problem.integer)
    size, best = len(free), np.inf
    stencil = _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

    @lru_cache(maxsize=1)
    def linearised(key: bytes) -> list[tuple[np.ndarray, np.ndarray]]:
        """The objective, inequalities and equalities with their slopes, from one batch."""
        nonlocal best
        positions = start[None].repeat(len(stencil), axis=0)
        positions[:, free] = near = np.fmin(np.fmax(np.frombuffer(key) + stencil, 0), 1)
        evaluation = problem.evaluate(positions, width=len(positions))
        best = min(best, np.where(problem.is_feasible(evaluation), evaluation.values, np.inf).min())
        table = np.column_stack(evaluation) / np.append(problem.spread, problem.constraint_scales)
        # Beside an undefined point the difference is one-sided.
        rows = np.where(np.isfinite(evaluation.values), np.arange(len(table)), 0)
        up, down, axes = rows[1 : size + 1], rows[size + 1 :], np.arange(size)
        with np.errstate(all="ignore"):
            slopes = (table[up] - table[down]).T / (near[up, axes] - near[down, axes])
        # SLSQP reads a gradient's memory as if it were contiguous.
        slopes = np.ascontiguousarray(np.where(np.isfinite(slopes), slopes, 0))
        cut = 1 + evaluation.inequalities.shape[1]
        return [(table[0, at], slopes[at]) for at in (slice(1), slice(1, cut), slice(cut, None))]

    def part(index: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return linearised(x.tobytes())[index]

    (level, _), (excess, _), (gaps, _) = linearised(start[free].tobytes())
    if not size or not np.isfinite(level):
        return best
    inequalities = {
        "type": "ineq",
        "fun": lambda x: -part(1, x)[0] - _MARGIN,
        "jac": lambda x: -part(1, x)[1],
    }
    equalities = {"type": "eq", "fun": lambda x: part(2, x)[0], "jac": lambda x: part(2, x)[1]}
    with np.errstate(all="ignore"):
        optimize.minimize(
            lambda x: min(part(0, x)[0][0] - level[0], 1e10),
            start[free],
            jac=lambda x: part(0, x)[1][0],
            method="SLSQP",
            bounds=optimize.Bounds(np.zeros(size), np.ones(size)),
            constraints=[inequalities] * bool(excess.size) + [equalities] * bool(gaps.size),
            options={"maxiter": 100 + 20 * size, "ftol": 1e-13 * min(1, 1 / problem.spread)},
        )
    return best
