"""Problems with known answers. The benchmarks use them too."""

import jax.numpy as jnp
import numpy as np

from bayeslearn.montecarlo import vectorized

HS112 = -47.76109085936586
ENERGIES = -np.array([6.089, 17.164, 34.054, 5.914, 24.721, 14.986, 24.1, 10.708, 26.662, 22.179])
FOUR_STATES = np.array([[0, 0.2, 0.5, 0.3], [0.5, 0, 0.5, 0], [0.3, 0.7, 0, 0], [0.1, 0, 0, 0.9]])
HIDDEN = np.repeat([1, 0], 50)


def mismatches(seed):
    """Counts the bits that differ from HIDDEN, after flipping each with probability 0.4."""
    rng = np.random.default_rng([seed, 1])

    def count(bits):
        wrong = np.sum(bits != HIDDEN, axis=1)
        return rng.binomial(wrong, 0.6) + rng.binomial(100 - wrong, 0.4)

    return vectorized(count)


def second_moment(rate, radius):
    """Of the weight under a proposal with this rate, from radii drawn at rate 0.1."""
    ripple = radius * (1 + jnp.sin(2 * radius))
    return 40 * np.pi**2 / rate * ripple**2 * jnp.exp((rate - 0.4) * radius)


def objectives(xp):
    """By name: the function, its bounds and its minimum."""

    def wiggly(x, sign=1):
        u = x[0]
        return -xp.exp(sign * u**2 / 100) * xp.sin(13 * u - u**4) ** 5 * xp.sin(1 - 3 * u**2) ** 2

    def rastrigin(x):
        shifted = x - 1.3
        return xp.sum(shifted**2 + 10 - 10 * xp.cos(2 * np.pi * shifted))

    def ackley(x):
        radius, ripple = xp.sqrt(xp.mean((x - 7) ** 2)), xp.mean(xp.cos(2 * np.pi * x))
        return 20 + np.e - 20 * xp.exp(-0.2 * radius) - xp.exp(ripple)

    def rosenbrock(x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    def schwefel(x):
        return xp.sum(418.9828872724338 - x * xp.sin(xp.sqrt(xp.abs(x))))

    def griewank(x):
        return 1 + xp.sum(x**2) / 4000 - xp.prod(xp.cos(x / np.sqrt(np.arange(1, len(x) + 1))))

    def eggholder(x):
        a, b = x[0], x[1] + 47
        return -b * xp.sin(xp.sqrt(xp.abs(a / 2 + b))) - a * xp.sin(xp.sqrt(xp.abs(a - b)))

    def kinked(x):
        return xp.max(xp.abs(xp.cumsum(x - 0.5)))

    def hs112(free):
        x2, x3, x5, x6, x7, x9, x10 = free
        x1, x4 = 2 - 2 * x2 - 2 * x3 - x6 - x10, 1 - 2 * x5 - x6 - x7
        x = xp.array([x1, x2, x3, x4, x5, x6, x7, 1 - x3 - x7 - 2 * x9 - x10, x9, x10])
        return xp.sum(x * (ENERGIES + xp.log(x) - xp.log(xp.sum(x))))

    return {
        "wiggly": (wiggly, [(-2, 2)], -0.957945604),
        "wiggly, as printed": (lambda x: wiggly(x, -1), [(-2, 2)], -0.922879069),
        "Eggholder": (eggholder, [(-512, 512)] * 2, -959.6406627),
        "Griewank 2": (griewank, [(-600, 600)] * 2, 0.0),
        "Rastrigin 2": (rastrigin, [(-5.12, 5.12)] * 2, 0.0),
        "Rastrigin 10": (rastrigin, [(-5.12, 5.12)] * 10, 0.0),
        "Ackley 10": (ackley, [(-32, 32)] * 10, 0.0),
        "Rosenbrock 5": (rosenbrock, [(-5, 10)] * 5, 0.0),
        "Schwefel 5": (schwefel, [(-500, 500)] * 5, 0.0),
        "kinked 5": (kinked, [(-5, 5)] * 5, 0.0),
        "Hock-Schittkowski 112": (hs112, [(1e-6, 1)] * 7, HS112),
    }
