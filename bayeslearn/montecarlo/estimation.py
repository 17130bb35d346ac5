"""Expectations and integrals, with their errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from bayeslearn.errors import ModelError, require_count
from bayeslearn.montecarlo.conventions import (
    Result,
    announced,
    box,
    numbers,
    require_choice,
    tails,
)
from bayeslearn.montecarlo.distributions import Distribution, as_distribution
from bayeslearn.montecarlo.functions import Batched
from bayeslearn.runtime.seeds import seeded
from bayeslearn.samplers.weights import effective_size, pareto_k

type Columns = Callable[[np.ndarray], np.ndarray]
"""From draws to the values of f, and beside them the controls less their means."""

MAX_SIZE = 10**7
WIDTH = 1024
_METHODS = ("crude", "antithetic", "sobol")
_VALUES_PER_BLOCK = 2**20
_SCRAMBLES = 32
_PILOT = 8192
_FEWEST_HITS = 10
_HEAVY_TAIL = 0.6


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Result):
    """A Monte Carlo estimate.

    Attributes:
        size: The evaluations, or regenerative cycles, behind it.
        problems: Reasons not to trust it. Empty when it is healthy.
        history: For a rare event, the level that each stage of tuning reached.
    """

    value: float
    se: float
    size: int
    method: str
    reason: str
    seed: int
    problems: tuple[str, ...] = ()
    history: np.ndarray | None = field(default=None, repr=False)
    degrees_of_freedom: float = field(default=np.inf, repr=False)
    is_proportion: bool = field(default=False, repr=False)

    def __float__(self) -> float:
        return float(self.value)

    @property
    def relative_error(self) -> float:
        """se / |value|, and infinite for an estimate of 0."""
        return self.se / abs(self.value) if self.value else np.inf

    def interval(self, prob: float = 0.95) -> np.ndarray:
        """Student's interval, or for a proportion Clopper and Pearson's, which holds at 0 hits."""
        ends = tails(prob)
        if not self.is_proportion:
            return self.value + self.se * special.stdtrit(self.degrees_of_freedom, ends)
        hits = round(self.value * self.size)
        limits = special.betaincinv([hits, hits + 1], self.size - hits + np.array([1, 0]), ends)
        return np.where([hits == 0, hits == self.size], [0.0, 1.0], limits)


def estimate(
    f: Any,
    distribution: Any,
    *,
    method: str = "crude",
    control: Any = None,
    control_mean: Any = None,
    proposal: Any = None,
    size: int | None = None,
    relative_error: float | None = None,
    seed: int | None = None,
) -> Estimate:
    """The mean of `f(x)` when x has `distribution`.

    Args:
        f: A JAX or NumPy function of one draw.
        distribution: SciPy's, NumPyro's, a list of independent ones, or `draw(rng, size)`.
        method: How points are placed: "crude", "antithetic" or "sobol".
        control: A function of one draw that gives one or more control variates.
        control_mean: Their exact means under `distribution`.
        proposal: Draw from this instead and reweight, which is importance sampling.
        size: Evaluations of `f`: 100,000 by default. With `relative_error`, the most to make,
            ten million by default. Sobol points round it up to a power of two.
        relative_error: Run until se / |value| is at most this.
    """
    seed, rng = seeded(seed)
    target = as_distribution(distribution)
    columns = _columns(f, control, control_mean, target.example())
    if proposal is None:
        return average(columns, target, method, size, relative_error, seed, rng)
    source = as_distribution(proposal)
    _require_cover(columns, target.sample(rng, 4 * WIDTH), source)
    columns = weighted(columns, target.log_densities, source)
    return average(columns, source, method, size, relative_error, seed, rng)


def integrate(
    f: Any,
    bounds: Any = None,
    *,
    proposal: Any = None,
    method: str | None = None,
    size: int | None = None,
    relative_error: float | None = None,
    seed: int | None = None,
) -> Estimate:
    """The integral of `f` over a box, or without one over the support of `proposal`.

    Points are uniform on the box unless there is a proposal. Without one, `method` is "sobol" by
    default. The other arguments are those of `estimate`.
    """
    seed, rng = seeded(seed)
    low, high = box((-np.inf, np.inf) if bounds is None else bounds)
    if proposal is None and not np.isfinite(high - low).all():
        raise ModelError("integrate needs finite bounds, or a proposal= that covers the region.")
    source = _uniform(low, high) if proposal is None else as_distribution(proposal)

    def log_indicator(draws: np.ndarray) -> np.ndarray:
        inside = ((low <= draws) & (draws <= high)).reshape(len(draws), -1).all(axis=1)
        return np.where(inside, 0.0, -np.inf)

    columns = _columns(f, None, None, example := source.example())
    if bounds is not None and proposal is not None:
        if low.size not in (1, example.size):
            raise ModelError(f"There are {low.size} bounds for draws of shape {example.shape}.")
        _require_cover(columns, _throughout(low, high, example.shape, rng), source)
    columns = weighted(columns, log_indicator, source)
    method = method or ("sobol" if proposal is None else "crude")
    return average(columns, source, method, size, relative_error, seed, rng)


def weighted(columns: Columns, log_target: Columns, source: Distribution) -> Columns:
    """The columns times their importance weights. Outside the target, f is not evaluated."""

    def reweighted(draws: np.ndarray) -> np.ndarray:
        log_densities = log_target(draws)
        inside = log_densities != -np.inf
        if not inside.any():
            return np.zeros((len(draws), columns(draws[:1]).shape[1]))
        values = columns(draws[inside])
        with np.errstate(all="ignore"):
            weights = np.exp(log_densities[inside] - source.log_densities(draws[inside]))
            products = np.zeros((len(draws), values.shape[1]))
            products[inside] = np.where(values == 0, 0, values * weights[:, None])
        return products

    return reweighted


def average(
    columns: Columns,
    source: Distribution,
    method: str,
    size: int | None,
    relative_error: float | None,
    seed: int,
    rng: np.random.Generator,
) -> Estimate:
    """Average blocks of values. A relative error is met by sizing the run from what it has seen."""
    require_choice("method", method, _METHODS)
    if size is None:
        size = 100_000 if relative_error is None else MAX_SIZE
    require_count("size", size, 2 * _SCRAMBLES if method == "sobol" else 4)
    if relative_error is not None and not 0 < relative_error < np.inf:
        raise ModelError(f"relative_error must be a positive number, not {relative_error!r}.")
    points, tally = _Points(source, method, rng), _Tally()
    goal = size if relative_error is None else min(size, _PILOT)
    problems: list[str] = []
    while True:
        for group, blocks in points.up_to(goal):
            tally.add(group, [_finite(columns, draws) for draws in blocks])
        value, se, freedom = tally.estimate()
        if relative_error is None:
            reason = "size was reached"
            break
        shortfall = se / abs(value) / relative_error if value else np.inf
        # Values that have hardly varied yet say nothing of their variance.
        is_varied = tally.departures >= _FEWEST_HITS or goal >= size
        if shortfall <= 1 and tally.hits >= _FEWEST_HITS and is_varied:
            reason = "relative_error was met"
            break
        if goal >= size:
            reason = "size was reached"
            problems = [f"{points.count:,} points did not reach the relative error asked for."]
            break
        growth = (
            2
            if method == "sobol" or not is_varied
            else np.clip(1.1 * min(shortfall, 4) ** 2, 1.25, 8)
        )
        goal = min(int(growth * points.count), size)
    is_proportion = method == "crude" and tally.is_binary
    found = announced([*problems, *tally.problems()])
    return Estimate(
        value, se, points.count, method, reason, seed, found, None, freedom, is_proportion
    )


class _Points:
    """Blocks of draws, each in an independent group and with its antithetic twin if it has one."""

    def __init__(self, source: Distribution, method: str, rng: np.random.Generator) -> None:
        self._source, self._method, self._rng, self.count = source, method, rng, 0
        self._shape = np.shape(source.example())
        dimension = int(np.prod(self._shape))
        self._block = min(2 ** int(np.log2(max(_VALUES_PER_BLOCK // dimension, 1))), 2**16)
        if method == "sobol":
            from scipy.stats import qmc

            if dimension > qmc.Sobol.MAXDIM:
                raise ModelError(f"Sobol points have at most {qmc.Sobol.MAXDIM} dimensions.")
            self._engines = [qmc.Sobol(dimension, bits=52, rng=rng) for _ in range(_SCRAMBLES)]

    def up_to(self, total: int) -> Iterator[tuple[int, Sequence[np.ndarray]]]:
        if self._method == "sobol":  # balanced only in powers of two
            total = _SCRAMBLES * 2 ** int(np.ceil(np.log2(total / _SCRAMBLES)))
        while (left := total - self.count) > 0:
            if self._method == "crude":
                self.count += (rows := min(left, self._block))
                yield 0, [self._source.sample(self._rng, rows)]
            elif self._method == "antithetic":
                self.count += 2 * (rows := min(-(-left // 2), self._block))
                normals = self._rng.standard_normal((rows, *self._shape))
                yield 0, [self._source.transform(normals), self._source.transform(-normals)]
            else:
                self.count += _SCRAMBLES * (rows := min(left // _SCRAMBLES, self._block))
                for group, engine in enumerate(self._engines):
                    normals = special.ndtri(engine.random(rows) + 2**-53)
                    yield group, [self._source.transform(normals.reshape(rows, *self._shape))]


class _Tally:
    """Running means and centred cross-products (Chan, Golub and LeVeque 1983)."""

    def __init__(self) -> None:
        self.hits, self.is_binary, self._rows = 0, True, 0
        self.departures, self._usual = 0, 0.0  # values that are not the first block's median
        self._mean: Any = 0.0
        self._products: Any = 0.0
        self._unit: Any = 0.0  # of each column, so that squares neither overflow nor vanish
        self._group_sums: dict[int, np.ndarray] = {}
        self._early: list[np.ndarray] = []

    def add(self, group: int, twins: Sequence[np.ndarray]) -> None:
        block = np.mean(twins, axis=0)
        values = block[:, 0]
        self.hits += sum(int(np.count_nonzero(twin[:, 0])) for twin in twins)
        if not self._rows:
            self._usual = np.median(twins[0][:, 0])
        self.departures += sum(int(np.sum(twin[:, 0] != self._usual)) for twin in twins)
        self.is_binary &= block.shape[1] == 1 and bool(np.all((values == 0) | (values == 1)))
        if self._rows < 2**18:
            self._early.append(values)
        unit = np.maximum(np.maximum(np.abs(block).max(axis=0), self._unit), 1e-300)
        shrink, self._unit = self._unit / unit, unit
        mean, total = block.mean(axis=0), self._rows + len(block)
        centred, shift = (block - mean) / unit, (mean - self._mean) / unit
        self._products = self._products * np.outer(shrink, shrink) + centred.T @ centred
        self._products += np.outer(shift, shift) * self._rows * len(block) / total
        self._mean, self._rows = self._mean + (mean - self._mean) * len(block) / total, total
        self._group_sums[group] = self._group_sums.get(group, 0) + block.sum(axis=0)

    def estimate(self) -> tuple[float, float, int]:
        """The mean less its regression on the controls, its se, and the degrees of freedom."""
        products, unit, groups = self._products, self._unit, len(self._group_sums)
        slopes = np.linalg.pinv(products[1:, 1:], hermitian=True) @ products[1:, 0]
        mix = np.append(1.0, -slopes)
        value = float(self._mean / unit @ mix * unit[0]) if len(slopes) else float(self._mean[0])
        if groups > 1:
            means = np.array(list(self._group_sums.values())) * groups / self._rows / unit @ mix
            return value, float(unit[0] * means.std(ddof=1) / np.sqrt(groups)), groups - 1
        if (freedom := self._rows - len(mix)) < 1:
            raise ModelError(f"{len(slopes)} controls need more points than {self._rows}.")
        variance = max(mix @ products @ mix, 0) / freedom / self._rows
        return value, float(unit[0] * np.sqrt(variance)), freedom

    def problems(self) -> list[str]:
        if self.hits < min(_FEWEST_HITS, self._rows / 2):
            return [
                f"Only {self.hits} of {self._rows:,} values were not 0, too few for a standard "
                "error. Use more points, a proposal, or rare_event."
            ]
        if 0 < self.departures < min(_FEWEST_HITS, self._rows / 100) and not self.is_binary:
            return [
                f"Only {self.departures} of {self._rows:,} values were not {self._usual:.6g}, too "
                "few for a standard error. Use more points, or a proposal."
            ]
        early = np.concatenate(self._early)
        distances = np.abs(early - np.median(early))
        if _has_heavy_tail(np.log(distances[distances > 0])):
            return [
                "The values have a heavy tail, so their variance, and perhaps their mean, may be "
                "infinite. The standard error cannot be trusted."
            ]
        return []


def _has_heavy_tail(logs: np.ndarray) -> bool:
    """From the logs of the distances to the median. A long tail must also rule the variance."""
    if len(logs) < 100 or effective_size(2 * logs) > 20:
        return False
    distinct = np.unique(logs)  # ties would pass for a heavy tail
    is_long = len(distinct) >= 1000 and pareto_k(distinct) > _HEAVY_TAIL
    return is_long or effective_size(logs) < 2 * _FEWEST_HITS


def _columns(f: Any, control: Any, control_mean: Any, example: np.ndarray) -> Columns:
    if (control is None) != (control_mean is None):
        raise ModelError("control and control_mean go together: a function and its exact mean.")
    batched = Batched(f, example)
    if control is None:
        return lambda draws: batched.scalars(draws, width=WIDTH)[:, None]
    controls, means = (
        Batched(control, example, name="control"),
        numbers("control_mean", control_mean),
    )

    def columns(draws: np.ndarray) -> np.ndarray:
        found = controls(draws, width=WIDTH).reshape(len(draws), -1)
        if found.shape[1] != means.size:
            raise ModelError(f"control gives {found.shape[1]} values for {means.size} means.")
        return np.column_stack([batched.scalars(draws, width=WIDTH), found - means.ravel()])

    return columns


def _finite(columns: Columns, draws: np.ndarray) -> np.ndarray:
    values = columns(draws)
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        raise ModelError(f"f, a control or a weight is NaN or infinite at {draws[bad[0]]}.")
    return values


def _throughout(
    low: np.ndarray, high: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Points all over a box. Along an infinite side they lie at distances of many sizes."""
    shares = rng.random((4 * WIDTH, *shape))
    reach = rng.standard_cauchy(shares.shape) * 10 ** rng.uniform(-2, 2, shares.shape)
    with np.errstate(invalid="ignore"):
        places = [low + shares * (high - low), low + np.abs(reach), high - np.abs(reach)]
        return np.select([np.isfinite(place) for place in places], places, reach)


def _require_cover(columns: Columns, draws: np.ndarray, source: Distribution) -> None:
    if np.shape(source.example()) != draws.shape[1:]:
        raise ModelError(
            f"The proposal's draws have shape {np.shape(source.example())}, and the "
            f"distribution's {draws.shape[1:]}."
        )
    missed = draws[source.log_densities(draws) == -np.inf]
    if len(missed) and np.any(matters := (np.abs(columns(missed)) > 0).any(axis=1)):
        raise ModelError(
            f"The proposal never draws {missed[matters][0]}, where f or a control is not 0, so "
            "the estimate would be biased. Choose one with a wider support."
        )


def _uniform(low: np.ndarray, high: np.ndarray) -> Distribution:
    return Distribution(
        lambda rng, size: rng.uniform(low, high, (size, *low.shape)),
        lambda draws: np.full(len(draws), -np.log(high - low).sum()),
        lambda normals: low + (high - low) * special.ndtr(normals),
    )
