"""Whether calling a user's function changed the objects that it refers to.

Compiling a function, or calling it once for a whole block, would freeze the noise that it draws.
Comparing its values cannot show that for a rare draw, but the generator's state does.
"""

import pickle
import random
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = ("jax", "numpy", "numpyro", "pandas", "scipy")  # their code holds no user's state
_MAX_OBJECTS = 300  # bounds the search, which takes the nearest objects first


def watch_generators(function: Any) -> Callable[[], bool]:
    """Gives a test of whether a global generator, or one that the function holds, was used."""
    found = _reachable(function)
    kinds = (np.random.Generator, np.random.RandomState)
    generators = [np.random.get_bit_generator(), *(g for g in found if isinstance(g, kinds))]
    pythons: list[Any] = [random, *(g for g in found if type(g) is random.Random)]

    def states() -> Any:
        return pickle.dumps(generators), [each.getstate() for each in pythons]

    before = states()
    return lambda: states() != before


def watch_arrays(function: Any) -> Callable[[], bool]:
    """Gives a test of whether the arrays and floats that the function holds have changed."""

    def contents(arrays: list[Any]) -> list[int]:
        # The others cannot change in place, and `kept` keeps their ids from reuse.
        return [hash(a.tobytes()) if isinstance(a, np.ndarray) else id(a) for a in arrays]

    def arrays() -> list[Any]:
        return [x for x in _reachable(function) if type(x) is float or hasattr(type(x), "dtype")]

    before = contents(kept := arrays())
    return lambda: len(now := arrays()) != len(kept) or contents(now) != before


def _reachable(function: Any) -> list[Any]:
    found, seen = [function], {id(function)}
    for item in found:
        if len(found) < _MAX_OBJECTS and not isinstance(item, ModuleType | type):
            new = {id(x): x for x in islice(_members(item), _MAX_OBJECTS) if id(x) not in seen}
            seen.update(new)
            found += new.values()
    return found


def _members(item: Any) -> Iterable[Any]:
    match item:
        case FunctionType() if str(item.__module__).partition(".")[0] not in _LIBRARIES:
            named = map(item.__globals__.get, _names(item.__code__))
            return [*named, *(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__]
        case MethodType() | BuiltinMethodType():
            return item.__self__, getattr(item, "__func__", None)
        case partial():
            return item.func, item.args, item.keywords
        case dict():
            return item.values()
        case list() | tuple() | set():
            return item
    try:
        return [item.cell_contents if type(item) is CellType else object.__getstate__(item)]
    except (TypeError, ValueError):  # an extension type with no attributes, or an unset variable
        return ()


def _names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _names(inner))]
