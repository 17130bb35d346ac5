"""Whether code has numbers built into it that may be the user's data.

A program's numbers reach its executable as arguments, except inside the body of a loop, a branch or
a derivative rule. JAX builds those in.
"""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

_LIBRARIES = tuple(
    str(folder)
    for folder in (
        Path(jax.__file__).parent,
        Path(jax.__file__).parents[1] / "numpyro",
        Path(__file__).parents[1],
    )
)
_FLOAT = np.finfo(float)
_IN_DENSITIES = {math.pi, 2 * math.pi, _FLOAT.tiny, _FLOAT.eps, 1 - _FLOAT.eps, _FLOAT.max}


def may_hold_data(value: Any) -> bool:
    """`value` is anything that a compiled function is specialised on."""
    if hasattr(value, "eqns"):
        return _body_holds_data(value)
    if isinstance(value, Mapping):
        if "jvp_jaxpr_fun" in value or "bwd" in value:
            # A rule cannot be read until it is used, so only a library's is trusted.
            source = value["call_jaxpr"].debug_info.func_filename or ""
            return not any(Path(source).is_relative_to(folder) for folder in _LIBRARIES)
        value = list(value.values())
    elif isinstance(value, jax.tree_util.PyTreeDef):
        value = [value.node_data(), *value.children()]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return isinstance(value, tuple | list) and any(map(may_hold_data, value))


def _body_holds_data(body: Any) -> bool:
    atoms = [*body.outvars, *(atom for equation in body.eqns for atom in equation.invars)]
    numbers = [*body.consts, *(atom.val for atom in atoms if hasattr(atom, "val"))]
    known = _IN_DENSITIES | {size for atom in atoms for size in getattr(atom.aval, "shape", ())}
    return not all(_is_plain(number, known) for number in numbers) or any(
        may_hold_data(equation.params) for equation in body.eqns
    )


def _is_plain(number: Any, known: set[Any]) -> bool:
    """One of the `known`, or a scalar with a single digit such as 0.5 or 100, as formulas have."""
    if np.ndim(number):
        return False
    size = float(np.abs(np.asarray(number)))
    return size in known or not math.isfinite(size) or size == float(f"{size:.0e}")
