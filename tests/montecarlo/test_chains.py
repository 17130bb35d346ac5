import pickle

import numpy as np
import pytest
from scipy import sparse, special, stats

import bayeslearn as bl
from bayeslearn import FitWarning
from bayeslearn import montecarlo as mc
from bayeslearn.montecarlo import MarkovChain, bootstrap
from tests.monte_carlo import ERRORS
from tests.montecarlo.objectives import FOUR_STATES

PAGES = [[0, 1, 0], [0, 0.1, 0.9], [0.6, 0.4, 0]]


def birth_and_death(up):
    """The chain, and its law from detailed balance."""
    down = 1 - up
    holds = np.zeros(len(up))
    holds[[0, -1]] = down[0], up[-1]
    law = special.softmax(np.append(0, np.cumsum(np.log(up[:-1] / down[1:]))))
    return MarkovChain(sparse.diags_array([down[1:], holds, up[:-1]], offsets=[-1, 0, 1])), law


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.coo_array])
def test_the_four_state_chain(form):
    chain = MarkovChain(form(FOUR_STATES))
    assert chain.stationary() == pytest.approx(np.array([13, 11, 12, 39]) / 75, rel=1e-14)
    assert (chain.is_irreducible(), chain.period(), chain.is_reversible()) == (True, 1, False)
    history = chain.power_iteration().history
    assert history[80] / history[79] == pytest.approx(0.826589484, abs=1e-4)


def test_the_three_pages():
    chain, law = MarkovChain(PAGES), np.array([27, 50, 45]) / 122
    assert chain.stationary() == pytest.approx(law, rel=1e-14)
    assert chain.power_iteration([0.5, 0.2, 0.3]).law == pytest.approx(law, abs=1e-11)
    assert chain.pagerank() == pytest.approx([0.233812, 0.405772, 0.360416], abs=1e-6)


def test_a_periodic_chain_has_a_law_that_iteration_misses():
    chain = MarkovChain([[0, 1], [1, 0]])
    assert (list(chain.stationary()), chain.period()) == ([0.5, 0.5], 2)
    with pytest.warns(bl.FitWarning, match="period 2"):
        assert not chain.power_iteration([1 / 3, 2 / 3], max_steps=100).converged
    assert MarkovChain(np.roll(np.eye(6), 1, axis=1)).period() == 6


def test_a_page_without_links_jumps():
    google = 0.85 * np.array([[0, 0.25, 0.75], [1, 0, 0], [1 / 3] * 3]) + 0.05
    ranks = MarkovChain.from_links([[0, 1, 3], [2, 0, 0], [0, 0, 0]]).pagerank()
    assert ranks == pytest.approx(np.linalg.matrix_power(google, 300)[0])


@pytest.mark.parametrize("size", [4, 37])
def test_a_path_takes_each_transition_as_often_as_it_should(size):
    rng = np.random.default_rng(size)
    weights = rng.random((size, size)) * (rng.random((size, size)) < 0.7) + np.eye(size)[::-1]
    matrix = FOUR_STATES if size == 4 else weights / weights.sum(axis=1, keepdims=True)
    path = MarkovChain(matrix).simulate(300_000, start=2, seed=0)
    assert (len(path), path[0]) == (300_000, 2)
    counts = np.bincount(path[:-1] * size + path[1:], minlength=size**2).reshape(size, size)
    expected = counts.sum(axis=1, keepdims=True) * matrix
    assert not counts[matrix == 0].any()
    assert stats.chisquare(counts[matrix > 0], expected[matrix > 0], ddof=size - 1).pvalue > 1e-5


def test_a_path_records_its_seed_and_chains_share_a_compilation(compilations):
    path = MarkovChain(FOUR_STATES).simulate(100)
    compilations.clear()
    assert np.array_equal(path, MarkovChain(FOUR_STATES).simulate(40_000, seed=path.seed)[:100])
    assert MarkovChain(PAGES).simulate(5, start=[0, 0, 1])[0] == 2
    assert not compilations
    assert pickle.loads(pickle.dumps(path)).seed == path.seed
    assert type(path == 0) is np.ndarray
    assert isinstance(path.mean(), float)


def test_the_renewal_reward_ratio_and_its_bootstrap():
    chain, options = MarkovChain(FOUR_STATES), {"start": 0, "discount": 0.9, "seed": 0}
    result = chain.long_run_reward([4, 3, 10, 1], size=200_000, **options)
    assert abs(result.value - 2.560612137) < ERRORS * result.se
    assert result.se * 200_000**0.5 == pytest.approx(3.096392, rel=0.02)
    cycles = chain.cycles([4, 3, 10, 1], size=1000, **options)
    ratio = bootstrap((cycles.rewards, cycles.lengths), lambda r, c: r.sum() / c.sum(), seed=0)
    assert ratio.se == pytest.approx(0.0979, rel=0.2)


def test_cycles_longer_than_a_block():
    ring = MarkovChain(sparse.eye_array(40_000, format="csr")[np.roll(np.arange(40_000), -1)])
    cycles = ring.cycles(np.ones(40_000), size=3, start=0, discount=0.9999)
    assert list(cycles.lengths) == [40_000] * 3
    assert cycles.rewards == pytest.approx((1 - 0.9999**40_000) / 1e-4)


@pytest.mark.parametrize(
    "up",
    [
        np.full(200, 0.9),
        np.full(900, 0.1),
        np.repeat([0.2, 0.8], 70),
        np.repeat([0.4, 0.6], 600),
        np.full(20_000, 0.499),
        np.full(20_000, 0.7),
    ],
)
def test_long_and_nearly_separate_chains(up):
    chain, law = birth_and_death(up)
    assert chain.stationary() == pytest.approx(law, rel=1e-6, abs=1e-250)
    assert chain.is_reversible()


@pytest.mark.parametrize(("size", "links"), [(150, 150), (20_000, 4)])
def test_a_random_chain_keeps_its_law(size, links):
    rng = np.random.default_rng(0)
    ends = np.repeat(np.arange(size), links), rng.integers(size, size=size * links)
    weights = sparse.csr_array((rng.random(size * links) + 0.2, ends), shape=(size, size))
    matrix = sparse.diags_array(1 / weights.sum(axis=1)) @ weights
    law = MarkovChain(matrix).stationary()
    assert law.sum() == pytest.approx(1)
    assert np.allclose(law @ matrix, law, rtol=1e-10, atol=0)


def test_transient_states_get_no_mass():
    chain = MarkovChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 1, 0]])
    assert chain.stationary() == pytest.approx([0, 2 / 3, 1 / 3])
    assert not chain.is_irreducible()
    with pytest.raises(bl.ModelError, match="0 of its time"):
        chain.cycles([1, 2, 3], start=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MarkovChain([[0.5, 0.5], [0.5, 0.4]]), "row 1 sums to 0.9"),
        (lambda: MarkovChain(FOUR_STATES.T), "transpose"),
        (lambda: MarkovChain([[1, 0], [1.5, -0.5]]), r"P\[1, 1\] is -0.5"),
        (lambda: MarkovChain([[0.5, 0.5]]), "square"),
        (lambda: MarkovChain(np.eye(2)).stationary(), "not unique"),
        (lambda: MarkovChain(FOUR_STATES).simulate(5, start=4), "no state 4"),
        (lambda: MarkovChain(FOUR_STATES).pagerank(1), "damping"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bl.ModelError, match=message):
        call()


@pytest.mark.parametrize("leak", [1e-13, 1e-17])
@pytest.mark.parametrize("back", [0, 3])
def test_a_slow_leak_is_not_convergence(leak, back):
    matrix = np.kron(np.eye(2), [[0.9, 0.1], [0.3, 0.7]])
    matrix[0, 2], matrix[2, 0] = leak, back * leak
    with pytest.warns(bl.FitWarning, match="did not converge"):
        assert not MarkovChain(matrix).power_iteration(max_steps=300).converged


def test_power_iteration_shares_mass_between_closed_classes():
    matrix = [[0.5, 0.1, 0.4, 0], [0, 1, 0, 0], [0, 0, 0.9, 0.1], [0, 0, 0.3, 0.7]]
    found = MarkovChain(matrix).power_iteration(0)
    assert found.converged
    assert found.law == pytest.approx([0, 0.2, 0.6, 0.2], abs=1e-10)


@pytest.mark.parametrize("damping", [0, 0.85, 1 - 1e-6])
def test_pagerank_solves_its_equations_whatever_the_damping(damping):
    ring, jump = np.roll(np.eye(7), 1, axis=1), np.arange(7) / 21
    exact = np.linalg.solve(np.eye(7) - damping * ring.T, (1 - damping) * jump)
    assert MarkovChain(ring).pagerank(damping, jump) == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("size", [6, 100, 300])
@pytest.mark.parametrize("kind", ["joined", "weak", "periodic", "rare"])
def test_a_dense_chain_keeps_every_digit_of_its_law(size, kind):
    links, side = np.random.default_rng(size).random((size, size)), np.arange(size) < size // 3
    across = side[:, None] != side
    scales = {"joined": 1, "weak": np.where(across, 1e-20, 1), "periodic": across}
    links = (links + links.T) * scales.get(kind, np.outer(1e-100**side, 1e-100**side))
    chain = MarkovChain.from_links(links)
    assert chain.stationary() == pytest.approx(links.sum(axis=1) / links.sum(), rel=1e-12, abs=0)
    assert (chain.is_reversible(), chain.period()) == (True, 1 + (kind == "periodic"))


def test_a_chain_shares_no_memory_with_its_matrix():
    matrix = np.roll(np.eye(3), 1, axis=1)
    chain = MarkovChain(matrix)
    chain.stationary()
    assert np.array_equal(matrix, np.roll(np.eye(3), 1, axis=1))
    matrix[:] = np.eye(3)
    assert list(chain.simulate(4, seed=0)) == [0, 1, 2, 0]


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_cycles_that_miss_a_long_excursion_are_a_problem(discount):
    chain = mc.MarkovChain([[0.5, 0.5 - 1e-8, 1e-8], [0.5, 0.5, 0], [1e-7, 0, 1 - 1e-7]])
    with pytest.warns(FitWarning, match="miss rare"):
        chain.long_run_reward([0, 1, 1000], start=0, discount=discount, size=100_000, seed=0)
