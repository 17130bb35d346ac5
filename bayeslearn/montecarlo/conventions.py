"""What every tool shares: seeds, printed results and the checks of common arguments."""

import secrets
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, FitWarning, ModelError, quoted, require_count, suggestion


class Result:
    """A dataclass that prints briefly. Fields with `repr=False` or no content are left out."""

    def __repr__(self) -> str:
        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}  # type: ignore[arg-type]
        parts = (f"{name}={text}" for name, value in shown.items() if (text := _brief(value)))
        return f"{type(self).__name__}({', '.join(parts)})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, precision=6, threshold=12, separator=", ")
    if isinstance(value, float):
        return f"{value:.7g}"
    return "" if value is None or value == () else repr(value)


def seeded(seed: int | None) -> tuple[int, np.random.Generator]:
    """The seed to record, picked here if there is none, and its generator."""
    seed = secrets.randbits(32) if seed is None else seed
    require_count("seed", seed, 0)
    return int(seed), np.random.default_rng(seed)


def announced(problems: Sequence[str]) -> tuple[str, ...]:
    """Reasons not to trust a result, which are also given as a warning."""
    if problems:
        warnings.warn(" ".join(problems), FitWarning, stacklevel=3)
    return tuple(problems)


def tails(level: float) -> np.ndarray:
    """The probabilities at the ends of a central interval."""
    if not 0 < level < 1:
        raise ModelError(f"level is between 0 and 1, such as 0.95, not {level!r}.")
    return np.array([1 - level, 1 + level]) / 2


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        hint = suggestion(str(value), choices)
        raise ModelError(f"{name} is one of {quoted(choices)}, not {value!r}.{hint}")


def numbers(name: str, values: Any) -> np.ndarray:
    """A float64 copy of an argument, which must be finite."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be an array of numbers: {error}") from error
    if not array.size or not np.isfinite(array).all():
        raise DataError(f"{name} must hold at least one number, and no NaN or infinity.")
    return array


def box(bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper limits in a (low, high) pair, a list of pairs or SciPy's `Bounds`."""
    if hasattr(bounds, "lb"):
        bounds = np.stack(np.broadcast_arrays(bounds.lb, bounds.ub), axis=-1)
    try:
        low, high = np.moveaxis(np.array(bounds, float), -1, 0)
    except (TypeError, ValueError) as error:
        raise ModelError("bounds is a (low, high) pair, or a list with one a variable.") from error
    if not low.size or not np.all(low <= high):
        raise ModelError(f"Each pair of bounds is two numbers, the lower first, not {bounds!r}.")
    return np.asarray(low), np.asarray(high)
