"""What a user's function depends on besides its arguments."""

import dis
import gc
import pickle
import random
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = ("jax", "math", "numpy", "numpyro", "pandas", "scipy")
_WAYS_OUT = {"random", "rvs", "globals", "eval", "open", "load", "loadtxt"}
_IMPORT = dis.opmap["IMPORT_NAME"]
_MOST_OBJECTS, _MOST_DEPTH, _MOST_VALUES = 300, 4, 4096


def watch_generators(function: Any) -> Callable[[], bool]:
    """Gives a test of whether a generator within the function's reach has been used since."""
    found = _reachable(function)
    kinds = (np.random.Generator, np.random.RandomState)
    generators = [np.random.get_bit_generator(), *(g for g in found if isinstance(g, kinds))]
    pythons: list[Any] = [random, *(g for g in found if type(g) is random.Random)]

    def states() -> Any:
        return pickle.dumps(generators), [each.getstate() for each in pythons]

    before = states()
    return lambda: states() != before


def watch_arrays(function: Any) -> Callable[[], bool]:
    """Gives a test of whether the arrays and floats in the function's reach have changed since."""

    def contents(arrays: list[Any]) -> list[int]:
        # The others cannot change in place, and `kept` keeps their ids from reuse.
        return [hash(a.tobytes()) if isinstance(a, np.ndarray) else id(a) for a in arrays]

    def arrays() -> list[Any]:
        return [x for x in _reachable(function) if type(x) is float or hasattr(type(x), "dtype")]

    before = contents(kept := arrays())
    return lambda: len(now := arrays()) != len(kept) or contents(now) != before


def fingerprint(item: Any, depth: int = _MOST_DEPTH) -> Hashable:
    """Equal only for functions that must compute the same. Anything unforeseen equals nothing."""
    if item is None or isinstance(item, bool | int | float | str):
        return repr(item)
    if isinstance(item, ModuleType) and _from_library(item):
        return item
    if type(item) is np.ndarray and item.dtype.kind in "biuf" and item.size <= _MOST_VALUES:
        return item.shape, item.dtype, item.tobytes()
    if type(item) is FunctionType and depth and not vars(item) and not _from_library(item):
        codes = _codes(item.__code__)
        imports = any(_IMPORT in code.co_code[::2] for code in codes)
        if not imports and all(_WAYS_OUT.isdisjoint(code.co_names) for code in codes):
            named = tuple(fingerprint(each, depth - 1) for each in _named(item))
            return item.__code__, named
    return object()


def _reachable(function: Any) -> list[Any]:
    """The nearest objects that a function names, those that they hold, and so on."""
    found, seen = [function], {id(function)}
    for item in found:
        if len(found) < _MOST_OBJECTS and not isinstance(item, ModuleType | type):
            within = _named(item) if isinstance(item, FunctionType) else gc.get_referents(item)
            fresh = {id(each): each for each in within[:_MOST_OBJECTS] if id(each) not in seen}
            seen.update(fresh)
            found += fresh.values()
    return found


def _named(function: FunctionType) -> list[Any]:
    """The globals, enclosed variables and defaults that a function's code refers to."""
    if _from_library(function):
        return []
    names = (name for code in _codes(function.__code__) for name in code.co_names)
    return [
        *(function.__globals__[name] for name in names if name in function.__globals__),
        *gc.get_referents(*function.__closure__ or ()),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]


def _codes(code: CodeType) -> list[CodeType]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(inner for each in nested for inner in _codes(each))]


def _from_library(item: ModuleType | FunctionType) -> bool:
    module = item.__name__ if isinstance(item, ModuleType) else item.__module__
    return str(module).partition(".")[0] in _LIBRARIES
