"""What JAX does not pickle by itself: devices, operations and the traces of functions."""

import pickle
import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client

from bayeslearn.runtime.sharding import Resident, Sharded, Team


def reduced(value: Any) -> Any:
    """As from `__reduce__`, or None if the value needs nothing special."""
    if place := _place(value):
        return _look_up, place
    if isinstance(value, jax.Device):
        return _device, (value.platform, value.id)
    if isinstance(value, Team):
        return _team, (*value.mesh.axis_names, value.home.platform, value.mesh.size)
    if isinstance(value, Resident):
        return Resident, (value.array, value.divisible)
    if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
        return _in_float64, value.__reduce__()
    if isinstance(value, np.ndarray) and hasattr(value, "aval"):
        # A constant in a trace. Its own `__reduce__` loses its type.
        return type(value), (np.asarray(value), value.aval)
    if isinstance(value, xla_client.Traceback):  # of where an operation was traced
        return type(None), ()
    if hasattr(type(value), "process_primitive"):
        # A derivative rule keeps the finished trace that met it, and reads only this from it.
        return SimpleNamespace, (), {"requires_low": value.requires_low}
    return None


def _place(value: Any) -> tuple[str, str] | None:
    """Primitives, sentinels and settings count by identity, so they go by module and name."""
    primitive = hasattr(type(value), "def_abstract_eval")
    for prefix in ("jax._src.", "") if primitive else ("jax._src.",):
        place = _globals(prefix, len(sys.modules)).get(id(value))
        if place and vars(sys.modules[place[0]]).get(place[1]) is value:
            return place
    if primitive:
        raise pickle.PicklingError(f"the JAX primitive {value} belongs to no module")
    return None


@lru_cache(maxsize=2)
def _globals(prefix: str, _modules_loaded: int) -> dict[int, tuple[str, str]]:
    """The module and name of each global, by its id."""
    return {
        id(value): (name, attribute)
        for name, module in sys.modules.copy().items()
        if name.startswith(prefix) and name != "__main__" and type(module) is ModuleType
        for attribute, value in vars(module).copy().items()
        if not isinstance(value, type)
    }


def _look_up(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _devices(platform: str) -> list[Any]:
    """This process's own of that kind, or else its default ones."""
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return jax.local_devices()


def _device(platform: str, number: int) -> Any:
    devices = _devices(platform)
    return devices[number % len(devices)]


def _team(over: str, platform: str, size: int) -> Team:
    return Team(Sharded(over, _devices(platform)[:size]))


def _in_float64(build: Callable[..., Any], arguments: tuple, *_: Any) -> Any:
    """Otherwise an array would be rounded to the receiver's precision."""
    with jax.enable_x64(True):
        return build(*arguments)
