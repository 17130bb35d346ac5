"""Compiles a user's JAX function for blocks of rows. The code is never stale."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.montecarlo.inspecting import fingerprint, watch_generators
from bayeslearn.program.function import Code, Data, Function
from bayeslearn.program.graph import capture
from bayeslearn.runtime.compilation import compiled
from bayeslearn.runtime.devices import choose_device
from bayeslearn.runtime.forks import require_jax

_VALUES_PER_CALL = 2**22
_SERIAL_WORK = 2**18  # below this, handing work to other cores costs more than it saves
_RETRACES_OF_NEW_CODE, _RETRACES_OF_NEW_DATA = 12, 2
_REMEMBERED = 128
_UNTRACEABLE = (
    TypeError,
    ValueError,
    IndexError,
    ArithmeticError,
    AttributeError,
    NotImplementedError,
)

# For each piece of source: its last trace, if it was pure JAX, and all that went into that.
_last_traces: dict[Hashable, tuple[Function | None, Hashable]] = {}


class Rows(NamedTuple):
    """A traced function, run on pieces of a fixed size so that it is compiled once."""

    traced: Function

    def rows(self, blocks: Sequence[np.ndarray], width: int) -> np.ndarray:
        width = self._capped(width)
        run = self._runner(_rows, width)
        parts = [run(*pieces) for pieces in zip(*(_cut(b, width) for b in blocks), strict=True)]
        return _joined(parts, axis=0)[: len(blocks[0])]

    def crossed(self, points: np.ndarray, block: np.ndarray, height: int, width: int) -> np.ndarray:
        width = self._capped(width)
        height = max(self._capped(height * width) // width, 1)
        run, pieces = self._runner(_crossed, height * width), _cut(block, width)
        bands = [_joined([run(some, p) for p in pieces], axis=1) for some in _cut(points, height)]
        return _joined(bands, axis=0)[: len(points), : len(block)]

    def _capped(self, count: int) -> int:
        return min(count, max(_VALUES_PER_CALL // self.traced.work, 1))

    def _runner(self, kernel: Callable[..., Any], count: int) -> Callable[..., np.ndarray]:
        traced = self.traced
        serial = count * traced.work < _SERIAL_WORK
        return partial(compiled(kernel, traced.device, traced.code, serial=serial), traced.data)


def compile_rows(function: Callable[..., Any], examples: Sequence[Any]) -> Rows | None:
    """None for a function that uses no JAX, cannot be traced, or draws noise outside JAX."""
    source = getattr(inspect.unwrap(function), "__code__", None)
    kinds = tuple((example.shape, example.dtype) for example in map(np.asarray, examples))
    inputs = (fingerprint(function), kinds, choose_device(None))
    traced, last_inputs = _last_traces.get(source, (None, None))
    if inputs != last_inputs:
        traced = _pure_trace(function, examples, traced)
    if len(_last_traces) >= _REMEMBERED:
        _last_traces.clear()
    if source is not None:
        _last_traces[source] = traced, inputs
    return None if traced is None else Rows(traced)


def _pure_trace(
    function: Callable[..., Any], examples: Sequence[Any], last: Function | None
) -> Function | None:
    """A trace would freeze what the function draws or counts in Python, so traces must agree."""
    has_drawn = watch_generators(function)
    if last is None and not _uses_jax(function, examples):
        return None
    require_jax()
    try:
        traced = _trace(function, examples)
    except jax.errors.UnexpectedTracerError as error:
        raise ModelError(
            "A JAX function may not keep values between calls, as by splitting a global key. "
            "Take the noise as an argument, such as z in f(x, z) with noise=."
        ) from error
    except _UNTRACEABLE:  # such as a Python `if` on a value. A true error recurs in the plain call.
        return None
    if has_drawn():
        return None
    if last is not None and _identical(traced, last):
        return last
    known = last is not None and last.code == traced.code
    repeats = _RETRACES_OF_NEW_DATA if known else _RETRACES_OF_NEW_CODE
    is_pure = all(_identical(traced, _trace(function, examples)) for _ in range(repeats))
    return traced if is_pure else None


def _uses_jax(function: Callable[..., Any], examples: Sequence[Any]) -> bool:
    """Call it on NumPy values. Any JAX operation is recorded rather than run."""

    def call() -> None:
        function(*(np.array(example)[()] for example in examples))

    try:
        return bool(jax.make_jaxpr(call)().eqns)
    except (AttributeError, jax.errors.JAXTypeError):  # `x.at` needs a JAX array
        return True
    except (ValueError, ArithmeticError):  # it may only be undefined at this point
        return False


def _trace(function: Callable[..., Any], examples: Sequence[Any]) -> Function:
    inputs, output = capture(
        lambda *row: jnp.asarray(function(*row)), *map(np.asarray, examples), reread=True
    )
    return Function(inputs, output, choose_device(None))


def _identical(one: Function, other: Function) -> bool:
    return (one.code, one.device) == (other.code, other.device) and all(
        np.array_equal(array, other.data[name], equal_nan=True) for name, array in one.data.items()
    )


def _cut(block: np.ndarray, width: int) -> list[np.ndarray]:
    """Pieces of `width` rows. The last row is repeated to fill the last piece."""
    if spare := -len(block) % width:
        block = np.concatenate([block, block[-1:].repeat(spare, axis=0)])
    return [block[first : first + width] for first in range(0, len(block), width)]


def _joined(parts: list[np.ndarray], axis: int) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _crossed(code: Code, data: Data, points: jax.Array, block: jax.Array) -> jax.Array:
    return jax.vmap(jax.vmap(partial(code, data), (None, 0)), (0, None))(points, block)


def _rows(code: Code, data: Data, *blocks: jax.Array) -> jax.Array:
    return jax.vmap(partial(code, data))(*blocks)
