"""Local minima of a mean E f(x, z), where z is noise that can be drawn.

The gains that these methods are known to be sensitive to are learnt. A first phase follows only
the gradient's sign, so it needs no units. The second scales each step by the inverse curvature,
and averages the iterates (Polyak and Juditsky 1992).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeslearn.errors import require_count
from bayeslearn.montecarlo.conventions import Result, announced
from bayeslearn.montecarlo.noisy import Gradient, Noisy, Objective
from bayeslearn.montecarlo.tails import HEAVY_TAIL, has_heavy_tail

_CURVATURE_DRAWS = 2048
_SIGNAL = 0.2  # a difference of gradients spans about this many sd of their noise


@dataclass(frozen=True, repr=False, eq=False)
class Approximation(Result):
    """Where a noisy optimisation ended.

    Attributes:
        x_se: The standard error of `x`. It is 0 for a variable that rests on a bound.
        value: The mean of f at `x` over fresh noise, with standard error `se`. None without an f.
        history: The iterates, one a row.
    """

    x: np.ndarray
    x_se: np.ndarray
    value: float | None
    se: float | None
    reason: str
    seed: int
    problems: tuple[str, ...]
    history: np.ndarray = field(repr=False)


def robbins_monro(
    gradient: Any,
    start: Any,
    noise: Any,
    *,
    bounds: Any = None,
    steps: int = 400,
    batch: int = 256,
    seed: int | None = None,
) -> Approximation:
    """The root of the mean of `gradient(x, z)`, which must rise through it as a gradient does.

    Args:
        start: A number or a vector. x has its shape.
        noise: The distribution of z, as for `estimate`.
        bounds: Limits on x, which may be infinite.
        batch: Draws of z for each step.
    """
    return _descend(Gradient(gradient, start, noise, bounds, seed), steps, batch)


def kiefer_wolfowitz(
    f: Any,
    start: Any,
    noise: Any,
    *,
    bounds: Any = None,
    steps: int = 400,
    batch: int = 256,
    seed: int | None = None,
) -> Approximation:
    """Minimise the mean of `f(x, z)` by central differences, with the same z on both sides.

    The arguments are those of `robbins_monro`.
    """
    return _descend(Objective(f, start, noise, bounds, seed), steps, batch)


def stochastic_counterpart(
    f: Any,
    start: Any,
    noise: Any,
    *,
    bounds: Any = None,
    size: int = 16_384,
    seed: int | None = None,
) -> Approximation:
    """Minimise the mean of `f(x, z)` over one fixed sample of `size` draws, by Powell's method."""
    from scipy import optimize

    require_count("size", size, 16)
    setting = Objective(f, start, noise, bounds, seed)
    draws, history = setting.draw(size), [setting.start]
    setting.values(setting.start, draws)

    def mean(x: np.ndarray) -> float:
        value = setting.values(setting.clip(x), draws, strict=False).mean()
        # Outside the bounds it slopes back in, so that the line searches can stay local.
        outside = np.sum(np.abs(x - setting.clip(x)) / setting.reach)
        return value + (abs(value) + 1e-300) * outside if np.isfinite(value) else 1e300

    with np.errstate(all="ignore"):
        found = optimize.minimize(
            mean,
            setting.start,
            method="Powell",
            callback=lambda x: history.append(setting.clip(x)),
            options={"direc": np.diag(setting.reach), "ftol": 1e-10},
        )
    x = setting.clip(found.x)
    curvature, widths = _curvature(setting, x, 1e-2 * setting.reach, draws[: 4 * _CURVATURE_DRAWS])
    rows = setting.gradients(x, widths / 4, draws)
    return _result(setting, x, rows, curvature, history, "the sample's mean was minimised")


def _descend(setting: Noisy, steps: int, batch: int) -> Approximation:
    require_count("steps", steps, 16)
    require_count("batch", batch, 2)
    x, strides, last = setting.start, setting.reach, np.zeros(len(setting.start))
    history = [x]
    for _ in range(steps // 4):  # Rprop (Riedmiller and Braun 1993)
        signs = np.sign(setting.slope(x, strides, setting.draw(batch)))
        signs *= setting.free(x, signs)
        growth = 1 + signs * last / 2
        strides, last = np.maximum(strides * growth, setting.floor(x)), signs
        history.append(x := setting.clip(x - signs * strides))
    widths, gradients = strides, []
    for step in range(1, (count := steps - steps // 4) + 1):
        if step in (1, 4, 16, 64):
            draws = setting.draw(_CURVATURE_DRAWS)
            curvature, widths = _curvature(setting, x, widths, draws)
            # The curvature is only local, so a step may not go far beyond where it was measured.
            limits = np.maximum(30 * widths, setting.reach)
        gradients.append(setting.slope(x, widths * step ** (-1 / 6), setting.draw(batch)))
        move = _newton(curvature, setting.free(x, gradients[-1]), gradients[-1])
        move *= (1 + step / 4) ** -0.7
        history.append(x := setting.clip(x - move / max(1, np.abs(move / limits).max())))
    kept = count - count // 6
    x, rows = np.mean(history[-kept:], axis=0), np.array(gradients[-kept:])
    curvature, _ = _curvature(setting, x, widths, setting.draw(4 * _CURVATURE_DRAWS))
    return _result(setting, x, rows, curvature, history, "the steps were used up")


def _newton(curvature: np.ndarray, free: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Newton's step over the free variables, for a gradient or for each column of them."""
    if free.all():
        return np.linalg.solve(curvature, gradients)
    moves = np.zeros_like(gradients)
    moves[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradients[free])
    return moves


def _curvature(
    setting: Noisy, x: np.ndarray, widths: np.ndarray, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean gradient's Jacobian, made positive, and the half-widths that measured it.

    They are fitted so that the gradient changes by a set share of its noise, which also gives a
    curvature where single draws have steps or kinks.
    """
    few = draws[: _CURVATURE_DRAWS // 2]
    widest = np.minimum((setting.high - setting.low) / 4, np.maximum(setting.reach, np.abs(x) / 4))
    for _ in range(12):
        change = 2 * widths * np.abs(setting.diagonal(x, widths, few))
        wanted = _SIGNAL * setting.gradients(x, widths / 2, few).std(axis=0)
        factors = np.clip((wanted + 1e-300) / (change + 1e-150 * wanted + 1e-301), 0.2, 5)
        earlier, widths = widths, np.clip(widths * factors, setting.floor(x), widest)
        if np.all(np.abs(np.log(widths / earlier)) < 0.5):
            break
    scaled = setting.jacobian(x, widths, draws)
    units = np.sqrt(np.maximum(np.abs(np.diag(scaled)), 1e-60))
    left, sizes, right = np.linalg.svd(scaled := scaled / np.outer(units, units))
    if np.linalg.eigvals(scaled).real.min() <= 1e-9:  # uphill or flat in some direction
        left = right.T
    return (left * np.maximum(sizes, 1e-9)) @ right * np.outer(units, units), widths


def _result(
    setting: Noisy,
    x: np.ndarray,
    gradients: np.ndarray,
    curvature: np.ndarray,
    history: list[np.ndarray],
    reason: str,
) -> Approximation:
    """The error of x is that of the mean gradient, through the inverse curvature."""
    slope, margin = gradients.mean(axis=0), setting.floor(x)
    x = np.where((x - setting.low < margin) & (slope > 0), setting.low, x)
    x = np.where((setting.high - x < margin) & (slope < 0), setting.high, x)
    moves = _newton(curvature, setting.free(x, slope), gradients.T).T
    x_se, problems = moves.std(axis=0, ddof=1) / np.sqrt(len(moves)), []
    if np.any(np.abs(moves.mean(axis=0)) > 3 * x_se + margin):
        problems.append(
            "The mean gradient is still clearly not 0, so x has not settled. Check that there is "
            "a minimum or a rising root, or start nearer to it."
        )
    value, se, averaged = None, None, list(moves.T)
    if isinstance(setting, Objective):
        values = setting.values(x, setting.draw(8 * _CURVATURE_DRAWS))
        value, se = float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))
        averaged.append(values)
    problems += [HEAVY_TAIL] * any(map(has_heavy_tail, averaged))
    x, x_se, path = (np.reshape(a, (-1, *setting.shape)) for a in (x, x_se, history))
    return Approximation(x[0], x_se[0], value, se, reason, setting.seed, announced(problems), path)
