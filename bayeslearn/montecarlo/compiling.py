"""Compiles a user's JAX function for blocks of rows. It is traced afresh, so it is never stale."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.program.function import Code, Data, Function
from bayeslearn.program.graph import capture
from bayeslearn.runtime.compilation import compiled
from bayeslearn.runtime.devices import choose_device

type Rows = Callable[[Sequence[np.ndarray], int], np.ndarray]

_VALUES_PER_CALL = 2**22
_SERIAL_WORK = 2**18  # below this, handing work to other cores costs more than it saves
_RETRACES_OF_NEW_CODE, _RETRACES_OF_NEW_DATA = 12, 2
_REMEMBERED = 128
_UNTRACEABLE = (TypeError, ValueError, IndexError, AttributeError, NotImplementedError)

# The last trace of each piece of source that proved to be pure JAX. It only saves checks.
_last_traces: dict[Hashable, Function] = {}


def compile_rows(function: Callable[..., Any], examples: Sequence[Any]) -> Rows | None:
    """None for a function that uses no JAX, cannot be traced, or draws noise outside JAX."""
    source = getattr(function, "__code__", None)
    last = _last_traces.get(source)
    if last is None and not _uses_jax(function, examples):
        return None
    try:
        traced = _trace(function, examples)
    except _UNTRACEABLE:  # such as a Python `if` on a value. A true error recurs in the plain call.
        return None
    if last is None or not _identical(traced, last):
        # A trace would freeze whatever the function draws from NumPy, so traces must agree.
        known = last is not None and last.code == traced.code
        repeats = _RETRACES_OF_NEW_DATA if known else _RETRACES_OF_NEW_CODE
        if not all(_identical(traced, _trace(function, examples)) for _ in range(repeats)):
            return None
        if len(_last_traces) >= _REMEMBERED:
            _last_traces.clear()
        if source is not None:
            _last_traces[source] = traced
    return partial(_evaluate, traced)


def _uses_jax(function: Callable[..., Any], examples: Sequence[Any]) -> bool:
    """Call it on NumPy values. Any JAX operation is recorded rather than run."""

    def call() -> None:
        function(*(np.array(example)[()] for example in examples))

    try:
        return bool(jax.make_jaxpr(call)().eqns)
    except (AttributeError, jax.errors.JAXTypeError):  # `x.at` needs a JAX array
        return True


def _trace(function: Callable[..., Any], examples: Sequence[Any]) -> Function:
    inputs, output = capture(lambda *row: jnp.asarray(function(*row)), *map(np.asarray, examples))
    return Function(inputs, output, choose_device(None))


def _identical(one: Function, other: Function) -> bool:
    return (one.code, one.device) == (other.code, other.device) and all(
        np.array_equal(array, other.data[name], equal_nan=True) for name, array in one.data.items()
    )


def _evaluate(traced: Function, blocks: Sequence[np.ndarray], width: int) -> np.ndarray:
    count, width = len(blocks[0]), min(width, max(_VALUES_PER_CALL // traced.work, 1))
    run = compiled(_rows, traced.device, traced.code, serial=width * traced.work < _SERIAL_WORK)
    if spare := -count % width:
        blocks = [np.concatenate([block, block[-1:].repeat(spare, axis=0)]) for block in blocks]
    parts = [
        run(traced.data, *(block[first : first + width] for block in blocks))
        for first in range(0, count, width)
    ]
    return np.concatenate(parts)[:count]


def _rows(code: Code, data: Data, *blocks: jax.Array) -> jax.Array:
    return jax.vmap(partial(code, data))(*blocks)
