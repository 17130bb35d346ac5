"""How results, models and tasks become bytes, for `pickle`, `deepcopy` and executors alike."""

import io
import pickle
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import cloudpickle
import numpy as np

from bayeslearn.errors import ModelError

# For each class that needs one, a function that gives what its `__reduce__` would.
REDUCERS: dict[type, Callable[[Any], Any]] = {}
# Classes whose objects form chains too long for pickle's recursion. Each is first written empty,
# and its slots follow later. The function is then called on it.
CHAINED: dict[type, Callable[[Any], None]] = {}

_CACHED = type(cache(id))


class Portable:
    """A result that plain `pickle` and `deepcopy` take, whatever functions and traces it holds."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return unpack, (pack(self),)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def pack(value: Any) -> bytes:
    """Functions from a notebook or a script, closures and lambdas go by value."""
    pickler = _Pickler(stream := io.BytesIO())
    try:
        pickler.dump(value)
        while links := pickler.unfilled:
            pickler.unfilled = []
            pickler.dump([(x, {name: getattr(x, name) for name in x.__slots__}) for x in links])
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise ModelError(
            f"The model, its data or a result cannot be sent to another process or copied: "
            f"{error}. Keep such objects out of what the model reads, or use threads, or fit.save."
        ) from error
    return stream.getvalue()


def unpack(packed: bytes) -> Any:
    unpickler = pickle.Unpickler(stream := io.BytesIO(packed))
    value = unpickler.load()
    while stream.tell() < len(packed):
        for link, slots in unpickler.load():
            for name, content in slots.items():
                setattr(link, name, content)
            CHAINED[type(link)](link)
    return value


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.unfilled: list[Any] = []
        if "jax" in sys.modules:  # and otherwise there is nothing of JAX's to meet
            from bayeslearn.runtime.jax_pickling import reduced

            self._of_jax: Callable[[Any], Any] = reduced
        else:
            self._of_jax = lambda _: None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, Portable):
            return object.__reduce_ex__(value, pickle.HIGHEST_PROTOCOL)
        if kind in REDUCERS:
            return REDUCERS[kind](value)
        if kind in CHAINED:
            self.unfilled.append(value)
            return object.__new__, (kind,)
        if kind is _CACHED and ("<" in value.__qualname__ or value.__module__ == "__main__"):
            return cache, (value.__wrapped__,)  # cloudpickle would look it up by name
        if kind is np.ndarray and value.size > 1 and 0 in value.strides:
            # A broadcast array stays one, since compiled code treats it differently.
            distinct = value[tuple(slice(None if step else 1) for step in value.strides)]
            if distinct.size < value.size:
                return np.broadcast_to, (distinct.copy(), value.shape)
        return self._of_jax(value) or super().reducer_override(value)
