import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special

from bayeslearn.program import graph
from bayeslearn.program.affine import affine_form

ROWS = np.array([2, 0, -1, 3, 3])
FUNCTIONS = {
    "rows": lambda x: x[ROWS],
    "columns": lambda x: x[:, ROWS[:3]],
    "pairs": lambda x: x[ROWS[:, None], ROWS[None, :2], 1:],
    "filled": lambda x: jnp.take(x, ROWS * 2, axis=0),
    "along": lambda x: jnp.take_along_axis(x, (x > 0).astype(int), axis=1),
    "window": lambda x: jax.lax.dynamic_slice(x, (3, 1, 0), (2, 2, 1)),
    "strided": lambda x: x[::2, ::-1].T.reshape(-1),
    "batched product": lambda x: jnp.einsum("abc,adc->bad", x, x),
    "product": lambda x: x @ x[0].T,
    "joined": lambda x: jnp.concatenate([jnp.stack(jnp.split(x, 2), 1).ravel(), jnp.arange(3)]),
    "integers": lambda x: (x * 9).astype(int) // 4 + (x * 9).astype(int) % -3,
    "sums": lambda x: jnp.cumsum(x, 1).sum(0) + x.max() - x.min(0) + jnp.any(x > 1),
    "special": lambda x: special.gammaln(x**2) + special.erf(x) * special.expit(x) + jnp.tanh(x),
    "choices": lambda x: jnp.where((x > 0) & ~(x > 1), jnp.clip(x, 0.2, 0.6), jnp.floor(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_evaluation_equals_jax_and_compiles_nothing(name, compilations):
    x = np.random.default_rng(0).normal(size=(4, 3, 2))
    with jax.enable_x64(True):
        (node,), output = graph.capture(FUNCTIONS[name], x)
        (found,) = graph.evaluate([output], {node: x})
        assert not compilations
        np.testing.assert_allclose(found, jax.jit(FUNCTIONS[name])(x), rtol=1e-12, atol=1e-14)


@jax.custom_jvp
def xlogy(x, y):
    return x + y


xlogy.defjvps(lambda t, *_: t, lambda t, *_: t)

ONES, ODD = np.ones(200, bool), np.array([np.inf, -np.inf, np.nan, 1e30, -2.5, 0.0])
CORNERS = {
    "booleans in a float product": lambda a: jnp.dot(ONES, ONES, preferred_element_type=float),
    "bytes in a wide product": lambda a: jnp.dot(
        *[ONES.astype("i1")] * 2, preferred_element_type="i4"
    ),
    "infinity as an integer": lambda a: (a * ODD).astype(int),
    "negative as unsigned": lambda a: (a * ODD[4:]).astype("u4"),
    "division by integer zero": lambda a: jax.lax.div(np.array([7, -7]), np.array([0, 2])),
    "remainder by zero": lambda a: jax.lax.rem(np.array([7, -7]), np.array([0, 2])),
    "negative integer power": lambda a: jnp.power(jnp.array([2, 1]), jnp.array([-1, -3])),
    "bits": lambda a: (
        jnp.bitwise_or.reduce(jnp.array([1, 2, 4])) + jnp.bitwise_and.reduce(jnp.array([3, 6]))
    ),
    "maximum of nothing": lambda a: jnp.max(jnp.zeros((2, 0)), axis=1, initial=0.0),
    "clamped index": lambda a: (a * ODD[3:]).at[np.array([-9, 5])].get(mode="clip", fill_value=7),
    "complex": lambda a: jnp.abs(jnp.log(a * np.array([-1j, -2]))),
    "xlogy": lambda a: special.xlogy(np.zeros(6), a * ODD),
    "xlog1py": lambda a: special.xlog1py(np.array([0, 0, 0, 1, 0, 2.0]), a * ODD),
    "comparisons with NaN": lambda a: jnp.stack(
        [jnp.sign(a * ODD), jnp.maximum(a, ODD), jnp.floor(ODD)]
    ),
    "a user's function of a library's name": lambda a: xlogy(2.0, a),
}


@pytest.mark.parametrize("name", CORNERS)
def test_numpy_evaluation_equals_jax_at_the_corners(name):
    with jax.enable_x64(True):
        (node,), output = graph.capture(CORNERS[name], np.float64(1))
        (found,) = graph.evaluate([output], {node: np.array(1.0)})
        np.testing.assert_allclose(found, jax.jit(CORNERS[name])(1.0), rtol=1e-15)


X = np.random.default_rng(1).normal(size=(50, 3))


def form(function):
    with jax.enable_x64(True):
        _, output = graph.capture(function, np.zeros(3))
    return affine_form(output, (50,), most=10)


def test_tiny_slopes_survive_a_huge_offset():
    found = form(lambda b: 1e8 + (1e-9 * X) @ b)
    np.testing.assert_allclose(found.slopes.T, 1e-9 * X, rtol=1e-14)
    np.testing.assert_array_equal(found.offset, 1e8)


@pytest.mark.parametrize(
    "function",
    [
        lambda b: jnp.maximum(X @ b, -50),
        lambda b: jnp.where(X[:, 0] > b[0], b[1], b[2]),
        lambda b: jnp.floor(X @ b),
        lambda b: (X @ b).astype(int) + 0.0,
        lambda b: (X @ b) * b[0],
        lambda b: X[:, 0] / (X @ b),
    ],
)
def test_what_only_looks_linear_is_not_affine(function):
    assert form(function) is None
