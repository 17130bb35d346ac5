"""The data beside a fit's predictions: curves, a decision surface and calibration."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from bayeslearn.conjugate.logistic import expit_in_place
from bayeslearn.drawing import regression
from bayeslearn.drawing.canvas import Panel
from bayeslearn.drawing.regression import Band, Column
from bayeslearn.errors import ModelError, quoted, suggestion
from bayeslearn.marginals import Drawn, Interval

if TYPE_CHECKING:
    from bayeslearn.inference.result import Fit

type Predictors = Mapping[str, Column]

_POINTS = 120  # of a curve
_SIDE = 60  # of a surface's grid
_MOST_CURVES = 6
_MOST_CELLS = 40  # of two factors
_MOST_ROWS = 400  # that get an interval of their own
_VALUES = 20_000_000  # draws times rows
_VALUES_PER_BLOCK = 2**17  # which stay in the cache


def suited(fit: "Fit") -> list[str]:
    """The pictures of the data that need no choice of predictor."""
    if _is_logistic(fit):
        return ["curve", "calibration"] if _predictors(fit) else []
    return ["curve"] if _whole_picture(_predictors(fit)) else []


def curve(fit: "Fit", along: Sequence[str], prob: float) -> Panel:
    predictors = _predictors(fit)
    if not predictors:
        raise ModelError(
            "A curve needs a formula with a predictor, or a program that is at hand and has one "
            "observed vector and a numeric argument of the same length."
        )
    for name in along:
        if name not in predictors:
            hint = suggestion(name, predictors)
            raise ModelError(f"x is among {quoted(predictors)}, unlike {name!r}.{hint}")
    shown = [predictors[name] for name in along or predictors]
    if _is_logistic(fit) and [column.levels for column in shown] == [None, None]:
        return _surface(fit, predictors, (shown[0], shown[1]), prob)
    if whole := _whole_picture({column.name: column for column in shown}):
        return _curves(fit, predictors, whole, prob)
    if _is_logistic(fit) and not along:
        return _by_row(fit, prob)
    raise ModelError(
        f"One curve cannot show {quoted(column.name for column in shown)}. Pass x= with one "
        f"predictor, or with one more that is a factor of at most {_MOST_CURVES} levels."
    )


def calibration(fit: "Fit", prob: float) -> Panel:
    if not _is_logistic(fit):
        raise ModelError("Only bl.Logistic has this picture. For a program, see az.plot_ppc_pava.")
    probability = np.concatenate([x.mean(axis=0) for x in _probabilities(fit, None, 4000)])
    return partial(
        regression.reliability, probability=probability, y=_response(fit).values, prob=prob
    )


def _whole_picture(predictors: Predictors) -> list[Column]:
    """The predictor on the axis and any factor that splits the curve, if there are no others."""
    columns = sorted(predictors.values(), key=lambda c: -len(c.levels) if c.levels else -np.inf)
    counts = [len(column.levels or ()) for column in columns]
    few = len(counts) == 2 and 0 < counts[1] <= _MOST_CURVES and math.prod(counts) <= _MOST_CELLS
    return columns if len(columns) == 1 or few else []


def _curves(fit: "Fit", predictors: Predictors, shown: Sequence[Column], prob: float) -> Panel:
    x, *factor = shown
    y, held = _response(fit), _held(predictors, shown)
    bands = [
        _band(fit, x, by.values == at, held | {by.name: level}, prob)._replace(
            name=f"{by.name} = {level}"
        )
        for by in factor
        for at, level in enumerate(by.levels or ())
    ] or [_band(fit, x, np.s_[:], held, prob)]
    # An argument of a program may be no predictor, as when it is a response that gets transformed.
    if not fit._regression and not any(np.ptp(each.mean) for each in bands):
        raise ModelError(f"The program's expected {y.name!r} does not depend on {x.name!r}.")
    return partial(regression.curves, x=x, y=y, bands=bands, prob=prob, title=_holding(held))


def _band(fit: "Fit", x: Column, rows: Any, given: Mapping[str, Any], prob: float) -> Band:
    """Over the values that `x` takes in these fitted rows."""
    points = np.unique(x.values[rows]) if x.levels else _points(x.values[rows], _POINTS)
    new = {name: [value] * len(points) for name, value in given.items()}
    along = [x.levels[at] for at in points] if x.levels else points
    prediction, (seen,) = fit.predict({**new, x.name: along}), fit.observed.values()
    mean, inner = prediction.mean, None
    with suppress(ModelError):  # the mean may be known only through draws
        inner = prediction.interval(prob, of="mean")
    if seen.discrete and np.isin(seen.values, (0, 1)).all():
        return Band(points, mean, inner, None, rows)
    outer = prediction.interval(prob)
    if prediction.observation is None and points.dtype.kind == "f" and not seen.discrete:
        # Each point has simulated errors of its own, which would make the band ragged.
        outer = Interval(*(mean + ndimage.gaussian_filter1d(end - mean, 3) for end in outer))
    return Band(points, mean, inner, outer, rows)


def _surface(fit: Any, predictors: Predictors, pair: tuple[Column, Column], prob: float) -> Panel:
    grid = np.meshgrid(*(_points(column.values, _SIDE) for column in pair))
    held = _held(predictors, pair)
    new = {name: [value] * grid[0].size for name, value in held.items()}
    new |= {column.name: values.ravel() for column, values in zip(pair, grid, strict=True)}
    drawn = Drawn(np.hstack([*_probabilities(fit, new, 1000)]).reshape(1, -1, *grid[0].shape))
    return partial(
        regression.surface,
        columns=pair,
        grid=grid,
        y=_response(fit),
        probability=drawn.mean,
        interval=drawn.interval(prob),
        prob=prob,
        title=_holding(held),
    )


def _by_row(fit: Any, prob: float) -> Panel:
    problem, theta = fit.problem, fit._sample.theta
    log_odds = problem.basis.features(problem.design.x) @ theta.mean(axis=(0, 1))
    ranks = np.unique(np.linspace(0, len(log_odds) - 1, _MOST_ROWS).astype(int))
    rows = np.argsort(log_odds)[ranks]
    drawn = Drawn(fit._expected(fit._sample, problem.design.x[rows]))
    shown = Band(log_odds[rows], drawn.mean, drawn.interval(prob), None)
    return partial(regression.by_row, log_odds=log_odds, y=_response(fit), shown=shown, prob=prob)


def _probabilities(fit: Any, new: Any, most: int) -> Iterator[np.ndarray]:
    """Blocks shaped (draw, row). Many rows get fewer draws, which are evenly spaced."""
    features = fit.problem.basis.features(fit.problem.rows(new))
    theta = np.vstack(fit._sample.theta)
    count = int(np.clip(_VALUES // len(features), 20, most))
    theta = theta[:: -(-len(theta) // count)]
    blocks = np.array_split(features, len(features) * len(theta) // _VALUES_PER_BLOCK + 1)
    return (expit_in_place(theta @ block.T) for block in blocks)


def _points(values: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced, but for a program's whole numbers, which it may need to be whole."""
    points = np.linspace(values.min(), values.max(), count)
    if values.dtype.kind == "f":
        return points
    taken = np.unique(values)
    return np.unique(taken[np.searchsorted(taken, points)])


def _held(predictors: Predictors, shown: Sequence[Column]) -> dict[str, Any]:
    """The other predictors, each at its median or its commonest level."""
    return {
        name: column.levels[int(np.bincount(column.values).argmax())]
        if column.levels
        else np.quantile(column.values, 0.5, method="lower")
        for name, column in predictors.items()
        if name not in [each.name for each in shown]
    }


def _holding(held: Mapping[str, Any]) -> str:
    if len(held) > 2:
        return f"with the {len(held)} other predictors at typical values"
    words = [f"{name} = {format(at, '.4g' * isinstance(at, float))}" for name, at in held.items()]
    return "with " * bool(words) + " and ".join(words)


def _predictors(fit: "Fit") -> Predictors:
    if problem := fit._regression:
        table = problem.design.table
        return {
            name: Column(name, table[name].codes if levels else table[name], levels)
            for name, levels in problem.design.coding.levels.items()
        }
    run = fit._program
    if run is None or [seen.values.ndim for seen in fit.observed.values()] != [1]:
        return {}
    y = _response(fit).values
    arrays = {n: x for n, x in run.target.arguments.values.items() if isinstance(x, np.ndarray)}
    by_row = {
        n: x for n, x in arrays.items() if x.shape[:1] == y.shape and not np.array_equal(x, y)
    }
    plain = all(x.ndim == 1 and x.dtype.kind in "if" for x in by_row.values())
    return {name: Column(name, x, _groups(x)) for name, x in by_row.items()} if plain else {}


def _groups(values: np.ndarray) -> list[int] | None:
    """Whole numbers that count up from 0, and repeat, are taken for a factor."""
    taken = np.unique(values).tolist() if values.dtype.kind == "i" else []
    return taken if 0 < len(taken) < len(values) and taken == list(range(len(taken))) else None


def _response(fit: "Fit") -> Column:
    ((site, seen),) = fit.observed.items()
    if (problem := fit._regression) is None:
        return Column(site, seen.values)
    design = problem.design
    name = f"P({design.response} = {design.modelled})" if problem.binary else design.response
    return Column(name, seen.values)


def _is_logistic(fit: "Fit") -> bool:
    return (problem := fit._regression) is not None and problem.binary
