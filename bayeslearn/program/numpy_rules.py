"""JAX's common primitives in NumPy, so that data-only terms need no compiling."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode
from scipy import special

type Rule = Callable[..., Any]

_ORDINARY = {np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")}


def applies(name: str, operands: Sequence[Any], dtype: Any) -> bool:
    """Whether the rule is known to agree with JAX. At the corners, JAX itself is asked.

    The two differ on empty arrays, on narrow, unsigned and complex types, and on what is undefined
    for integers, such as the integer nearest to infinity.
    """
    if name not in RULES or not all(x.size and x.dtype in _ORDINARY for x in operands):
        return False
    whole = dtype is not None and dtype.kind in "iu"
    if name == "convert_element_type" and whole and operands[0].dtype.kind == "f":
        return bool(dtype.kind == "i" and (np.abs(operands[0]) < np.iinfo(dtype).max).all())
    if name in ("div", "rem") and whole:
        return bool(operands[1].all())
    if name in ("dot_general", "mul"):  # which may be asked for a wider type than they are given
        return all(x.dtype == dtype for x in operands)
    if name == "select_n" and operands[0].dtype != bool:
        return bool(((operands[0] >= 0) & (operands[0] < len(operands) - 1)).all())
    return not (whole and name == "pow")


def _elementwise(function: Rule) -> Rule:
    return lambda *operands, **_: function(*operands)


def _reduction(function: Rule) -> Rule:
    return lambda x, *, axes, **_: function(x, axis=tuple(axes))


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y


def _select(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return np.where(which, *cases[::-1]) if which.dtype == bool else np.choose(which, cases)


def _broadcast(x: np.ndarray, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _iota(*, shape: Any, dimension: int, **_: Any) -> np.ndarray:
    return _broadcast(np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension])


def _slice(x: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dynamic_slice(x: np.ndarray, *starts: np.ndarray, slice_sizes: Any) -> np.ndarray:
    first = np.clip(starts, 0, np.subtract(x.shape, slice_sizes))
    return x[tuple(map(slice, first, first + slice_sizes))]


def _dot(x: np.ndarray, y: np.ndarray, *, dimension_numbers: Any, **_: Any) -> np.ndarray:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    if not x_batch:
        return np.tensordot(x, y, (x_summed, y_summed))
    paired = dict(zip([*y_summed, *y_batch], [*x_summed, *x_batch], strict=True))
    y_axes = [paired.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    x_free = [axis for axis in range(x.ndim) if axis not in paired.values()]
    y_free = [axis for axis in y_axes if axis >= x.ndim]
    return np.einsum(x, list(range(x.ndim)), y, y_axes, [*x_batch, *x_free, *y_free])


def _gather(
    x: np.ndarray,
    indices: np.ndarray,
    *,
    dimension_numbers: Any,
    slice_sizes: Any,
    fill_value: Any,
    mode: Any = None,
    **_: Any,
) -> np.ndarray:
    """XLA's gather: a window of `x` at each of a batch of starting points."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    starts = np.zeros((x.ndim, *batch), int)
    starts[list(numbers.start_index_map)] = np.moveaxis(indices, -1, 0)
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    for axis, batch_axis in pairs:
        starts[axis] = _iota(shape=batch, dimension=batch_axis)
    windows = np.lib.stride_tricks.sliding_window_view(x, slice_sizes)
    inside = np.clip(starts.T, 0, np.subtract(windows.shape[: x.ndim], 1)).T
    picked = np.array(windows[tuple(inside)])
    if fill_value is not None and mode == GatherScatterMode.FILL_OR_DROP:
        picked[(inside != starts).any(axis=0)] = fill_value
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    picked = picked.squeeze(tuple(len(batch) + axis for axis in dropped))
    return np.moveaxis(picked, range(len(batch), picked.ndim), numbers.offset_dims)


def _cumsum(x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


_ELEMENTWISE: dict[str, Rule] = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: np.clip(x, low, high),
    "convert_element_type": np.asarray,
    "copy": np.asarray,
    "cos": np.cos,
    "div": _divide,
    "eq": np.equal,
    "erf": special.erf,
    "erfc": special.erfc,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lgamma": special.gammaln,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": special.expit,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pow": np.power,
    "rem": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": _select,
    "sign": np.sign,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "square": np.square,
    "stop_gradient": np.asarray,
    "sub": np.subtract,
    "tanh": np.tanh,
    "xor": np.bitwise_xor,
}

# Every primitive known to act entry by entry, with or without a rule in that table.
ELEMENTWISE = {
    *_ELEMENTWISE,
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "sinh", "tan"),
    *("cbrt", "cospi", "exp2", "integer_pow", "log2", "nextafter", "round", "sinpi"),
    *("bessel_i0e", "bessel_i1e", "digamma", "erf_inv", "igamma", "igammac", "polygamma"),
    *("regularized_incomplete_beta", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
}

RULES: dict[str, Rule] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "cumsum": _cumsum,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": lambda x, *, y: x**y,
    "iota": _iota,
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    "reduce_sum": _reduction(np.sum),
    "reshape": lambda x, *, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
}
