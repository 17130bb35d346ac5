"""The stationary distribution, pi, of an irreducible chain."""

import numpy as np
from scipy import sparse, special
from scipy.sparse import linalg

from bayeslearn.montecarlo.transitions import Matrix, as_dense

# Dense elimination is the most accurate, but cubic. Up to the first size it is preferred to a
# sparse solve, and up to the second it takes over if that fails.
_ALWAYS_DENSE, _AT_WORST_DENSE = 1000, 5000
_PANEL = 64  # states eliminated together, so that most of the work is one matrix product
_MAX_SWEEPS = 500  # of the power method on a sparse chain, before a solve is likely to be cheaper
_PLAIN_SWEEPS = 16  # after these the chain is made lazy, in case it is periodic
NEARLY_REDUCIBLE = (
    "Parts of this chain reach each other so rarely that float64 cannot weigh them in a sparse "
    f"solve. Up to {_AT_WORST_DENSE:,} states, a dense one can."
)


def stationary_distribution(matrix: Matrix) -> np.ndarray:
    """NaN for a chain that is `NEARLY_REDUCIBLE`."""
    size = matrix.shape[0]
    is_dense = size <= _ALWAYS_DENSE or not sparse.issparse(matrix)
    pi, converged = _power_method(matrix, size // 8 if is_dense else _MAX_SWEEPS)
    if converged:
        return pi / pi.sum()
    if not is_dense and (solved := _sparse_solve(matrix, int(pi.argmax()))) is not None:
        return solved
    if is_dense or size <= _AT_WORST_DENSE:
        return _gth_elimination(np.array(as_dense(matrix)))
    return np.full(size, np.nan)


def _gth_elimination(table: np.ndarray) -> np.ndarray:
    """Grassmann, Taksar and Heyman's (1985) elimination, a panel of states at a time.

    It never subtracts, so tiny probabilities and nearly separate classes keep their digits.
    """
    size = len(table)
    for top in range(size, 1, -_PANEL):
        bottom = max(top - _PANEL, 1)
        for k in range(top - 1, bottom - 1, -1):
            table[k, :k] += table[k, k + 1 : top] @ table[k + 1 : top, :k]
            table[:k, k] += table[:k, k + 1 : top] @ table[k + 1 : top, k]
            table[:k, k] /= max(table[k, :k].sum(), 1e-300)
        table[:bottom, :bottom] += table[:bottom, bottom:top] @ table[bottom:top, :bottom]
    # In logs, since a state between two likely ones may be too rare for float64.
    logs = np.zeros(size)
    with np.errstate(divide="ignore"):
        for k in range(1, size):
            logs[k] = np.logaddexp.reduce(logs[:k] + np.log(table[:k, k]))
    return special.softmax(logs)


def _power_method(matrix: Matrix, sweeps: int) -> tuple[np.ndarray, bool]:
    """The last iterate, and whether it converged, as it does for a chain that mixes fast.

    Two different starts must meet, which a slow leak between parts of the chain cannot imitate.
    """
    size, flows = matrix.shape[0], matrix.T
    iterates = np.stack([np.ones(size), np.random.default_rng(0).exponential(size=size)])
    iterates /= iterates.sum(axis=1, keepdims=True)
    for sweep in range(sweeps):
        earlier, stays = iterates[0], 0.2 * (sweep >= _PLAIN_SWEEPS)
        iterates = stays * iterates + (1 - stays) * np.stack([flows @ pi for pi in iterates])
        if np.all(np.abs(iterates - earlier) <= 1e-13 * earlier):
            return iterates[0], True
    return iterates[0], False


def _sparse_solve(matrix: sparse.csr_array, pinned: int) -> np.ndarray | None:
    """Expected visits between returns to one state, by sparse LU. None if rounding spoils it."""
    moves = matrix - sparse.diags_array(matrix.diagonal())
    rest = np.delete(np.arange(matrix.shape[0]), pinned)
    system = (sparse.diags_array(moves.sum(axis=1)) - moves)[rest][:, rest]
    try:
        factors = linalg.splu(system.tocsc())
    except RuntimeError:  # singular to working precision
        return None
    # Every state is absorbed to reach the pinned one, so this solve measures the rounding error.
    absorbed = factors.solve(moves[rest][:, [pinned]].toarray().ravel())
    if not np.all(np.abs(absorbed - 1) < 1e-6):
        return None
    visits = factors.solve(moves[[pinned]][:, rest].toarray().ravel(), trans="T")
    pi = np.insert(np.maximum(visits, 0), pinned, 1.0)
    return pi / pi.sum()
