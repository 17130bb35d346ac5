"""Interval arithmetic on a graph, which proves that a scale is positive or a share at most 1."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayeslearn.program.graph import Node, inline, value_of
from bayeslearn.program.logarithms import MOVING

type Range = tuple[float, float]

ANY, POSITIVE, _UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
ROUNDING = 1e-9  # by which a sum of probabilities may pass 1
_DEEPEST = 50  # operations back from a node, beyond which nothing is assumed

_ALWAYS: dict[str, Range] = {
    **dict.fromkeys(("abs", "square", "cosh", "rsqrt"), POSITIVE),
    **dict.fromkeys(("ndtr", "softmax", "igamma", "igammac", "regularized_incomplete_beta"), _UNIT),
    **dict.fromkeys(("sin", "cos", "sign"), (-1.0, 1.0)),
    "erfc": (0.0, 2.0),
}
_INCREASING: dict[str, Callable[[Any], Any]] = {
    "atan": np.arctan,
    "erf": math.erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": lambda x: np.log(max(x, 0)),
    "log1p": lambda x: np.log1p(max(x, -1)),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": lambda x: np.sqrt(max(x, 0)),
    "tanh": np.tanh,
}
_KEEPING = {*MOVING, "dynamic_slice", "reduce_max", "reduce_min", "rev", "stop_gradient"}


class Ranges:
    """Limits that hold for all the entries of a node, wherever it is defined."""

    def __init__(self, known: Mapping[Node, Range]) -> None:
        self._known = dict(known)
        self._loops: dict[Node, tuple[Ranges, list[Node]]] = {}

    def within(self, node: Node, limits: Range) -> bool:
        low, high = self.of(node)
        return low >= limits[0] and high <= limits[1] + ROUNDING

    def of(self, node: Node, depth: int = 0) -> Range:
        if node not in self._known:
            with np.errstate(all="ignore"):
                low, high = ANY if depth > _DEEPEST else self._derived(node, depth + 1)
            self._known[node] = (-math.inf if np.isnan(low) else low, np.fmin(high, math.inf))
        return self._known[node]

    def _derived(self, node: Node, depth: int) -> Range:
        if node.dtype == bool:
            return _UNIT
        if node.constant:
            value = value_of(node)
            return (float(value.min()), float(value.max())) if value.size else ANY
        name, inputs = node.function or node.name, node.inputs
        if name in _ALWAYS:
            return _ALWAYS[name]
        if node.picks:
            name, inputs = name or inputs[0].name, inputs[0].inputs

        def of(place: int) -> Range:
            return self.of(inputs[place], depth)

        if name in _KEEPING or name in ("split", "unstack") or _widens(node):
            return of(0)
        if name in _INCREASING:
            return _INCREASING[name](of(0)[0]), _INCREASING[name](of(0)[1])
        match name:
            case "add" | "sub":
                other = of(1) if name == "add" else (-of(1)[1], -of(1)[0])
                return of(0)[0] + other[0], of(0)[1] + other[1]
            case "neg":
                return -of(0)[1], -of(0)[0]
            case "mul":
                return POSITIVE if inputs[0] is inputs[1] else _product(of(0), of(1))
            case "div" if of(1)[0] >= 0:
                return _product(of(0), tuple(1 / np.abs(of(1)))[::-1])
            case "max" | "min":
                return tuple(map(max if name == "max" else min, of(0), of(1)))  # type: ignore[return-value]
            case "logaddexp":
                return max(of(0)[0], of(1)[0]), math.inf
            case "select_n" | "concatenate" | "stack" | "pad":
                cases = [of(place) for place in range(name == "select_n", len(inputs))]
                return min(low for low, _ in cases), max(high for _, high in cases)
            case "integer_pow" | "pow" | "cumprod" | "reduce_prod" if of(0)[0] >= 0:
                power = of(1)[0] if name == "pow" else node.params.get("y", 1)
                return _UNIT if of(0)[1] <= 1 and power >= 0 else POSITIVE
            case "integer_pow" if node.params["y"] % 2 == 0:
                return POSITIVE
            case "reduce_sum" | "cumsum" | "dot_general":
                return POSITIVE if all(of(at)[0] >= 0 for at in range(len(inputs))) else ANY
            case "scan":
                inside, results = self.in_loop(node.inputs[0], depth)
                return inside.of(results[node.params["index"]])
        return ANY

    def in_loop(self, scan: Node, depth: int = 0) -> tuple["Ranges", list[Node]]:
        """The ranges inside a scan's body, and the body's results."""
        if scan not in self._loops:
            self._loops[scan] = self._fixed_point(scan, depth)
        return self._loops[scan]

    def _fixed_point(self, scan: Node, depth: int) -> tuple["Ranges", list[Node]]:
        """The ranges of a scan's inputs. A carried one keeps a sign that every step keeps."""
        body = scan.params["jaxpr"]
        inputs = [Node(aval.shape, aval.dtype) for aval in body.in_avals]
        results, given = inline(body, inputs), [self.of(x, depth) for x in scan.inputs]
        fixed, carry, _ = map(len, scan.params["ft_in"].unpack())
        carried = range(fixed, fixed + carry)
        for place in carried:
            given[place] = POSITIVE if given[place][0] >= 0 else ANY
        while True:
            inside = Ranges(dict(zip(inputs, given, strict=True)))
            found = map(inside.of, results)
            lost = [at for at, (low, _) in zip(carried, found, strict=False) if low < given[at][0]]
            if not lost:
                return inside, results
            for place in lost:
                given[place] = ANY


def _widens(node: Node) -> bool:
    return node.name == "convert_element_type" and np.can_cast(node.inputs[0].dtype, node.dtype)


def _product(first: Range, second: Any) -> Range:
    corners = [x * y if x and y else 0.0 for x in first for y in second]
    return min(corners), max(corners)
