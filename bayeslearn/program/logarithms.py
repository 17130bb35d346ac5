"""The logarithms of probabilities, taken without forming the probabilities.

A normal probability rounds to 1 at 8 standard deviations, where NumPyro clips it, so an outlier
costs only 36 nats however far out it lies. Here log F(z) and log(1 - F(z)) are found in a graph, in
any of their usual spellings, and are computed from z.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayeslearn.program.graph import FLOAT, Node, apply, datum, rewritten, value_of

MOVING = {"broadcast_in_dim", "copy", "gather", "reshape", "slice", "squeeze", "transpose"}
_DEEPEST = 8  # choices and moves between a logarithm and its distribution function

type Pair = tuple[jax.Array, jax.Array]  # log F and log(1 - F)


class _Affine(NamedTuple):
    """`shift + factor * node`."""

    node: Node
    factor: float = 1.0
    shift: float = 0.0

    def through(self, node: Node, factor: float, shift: float = 0.0) -> "_Affine":
        """The same, given that its own node is `shift + factor * node`."""
        return _Affine(node, self.factor * factor, self.shift + self.factor * shift)


def with_stable_logarithms(nodes: Any, latents: Container[Node]) -> Any:
    """A pytree of nodes, rewritten. The terms stay functions of the values of the `latents`."""
    logarithms = _Logarithms(latents)

    def rule(_: Node, node: Node) -> Node:
        if node.constant or node.dtype != FLOAT or node.name not in ("log", "log1p"):
            return node
        return logarithms.of(_Affine(node.inputs[0], shift=node.name == "log1p")) or node

    return rewritten(nodes, rule)


def clipped(node: Node) -> tuple[Node, float, float] | None:
    """If a node confines a probability to [0, 1], to within rounding: that, and the two limits."""
    if node.name != "min" or (outer := _beside_number(node)) is None or outer[0].name != "max":
        return None
    inner = _beside_number(outer[0])
    if inner and 0 <= inner[1] < 1e-300 and 1 - 1e-15 < outer[1] <= 1:
        return *inner, outer[1]
    return None


@dataclass
class _Logarithms:
    latents: Container[Node]
    # The two logarithms of one probability share most of their work.
    pair: Callable[..., list[Node]] = field(default_factory=lambda: cache(apply))

    def of(self, argument: _Affine, capped: bool = False, depth: int = 0) -> Node | None:
        """None unless the argument is a multiple of a known F or of 1 - F."""
        found = self._of_core(self._stripped(argument), capped, depth) if depth < _DEEPEST else None
        if found and found.shape != argument.node.shape:
            return apply(_broadcast_like, found, argument.node)[0]
        return found

    def _of_core(self, argument: _Affine, capped: bool, depth: int) -> Node | None:
        node, factor, shift = argument

        def inner(operand: Node, capped: bool = capped) -> Node | None:
            return self.of(_Affine(operand, factor, shift), capped, depth + 1)

        if node.constant:
            with np.errstate(all="ignore"):
                return datum(np.log(shift + factor * value_of(node)))
        if node in self.latents:
            return None
        if node.name == "select_n":
            which, *cases = node.inputs
            if which.name == "ne" and which.inputs[0] is which.inputs[1]:
                return inner(cases[0])  # The other case only passes a NaN on.
            logs = list(map(inner, cases))
            known = all(logs) and not all(case.constant for case in cases)
            return Node(node.shape, FLOAT, node.op, (which, *logs)) if known else None  # type: ignore[arg-type]
        if node.name in MOVING:
            log = inner(node.inputs[0])
            return log and Node(node.shape, FLOAT, node.op, (log, *node.inputs[1:]), node.params)
        if clip := clipped(node):
            within = self._probability(self._stripped(_Affine(clip[0])))
            whole = within is None or _tail(*within[2:]) in ((0, 1), (1, 1))
            return inner(clip[0], capped=True) if whole else None
        if (probability := self._probability(argument)) is None:
            return None
        pair, arguments, factor, shift = probability
        if (tail := _tail(factor, shift)) is None:
            return None
        tails = self.pair(
            _capped_exponential if capped and pair is _exponential else pair, *arguments
        )
        side, multiple = tail
        log = tails[side]
        return log if multiple == 1 else apply(jnp.add, log, datum(np.log(multiple)))[0]

    def _probability(
        self, argument: _Affine
    ) -> tuple[Callable[..., Pair], tuple[Node, ...], float, float] | None:
        """The argument as `shift + factor * F`: F's pair of logs, their arguments, those two."""
        node, factor, shift = argument
        if node.name == "div" and (odds := self._log_odds(*node.inputs)):
            return _logistic, (odds[0],), factor * odds[1], shift
        name = "ndtr" if node.function == "ndtr" else node.name
        if name not in _SPELLINGS or node in self.latents:
            return None
        pair, slope, offset = _SPELLINGS[name]
        return (
            pair,
            (node.inputs[0] if node.picks else node).inputs,
            *argument.through(node, slope, offset)[1:],
        )

    def _log_odds(self, numerator: Node, denominator: Node) -> tuple[Node, float] | None:
        """z and k, if the ratio is k / (1 + exp(-z)), with or without exp(z) above and below."""
        above, (below, b, a) = map(self._stripped, (_Affine(numerator), _Affine(denominator)))
        if below.name != "exp" or below in self.latents or not (a > 0 and b > 0):
            return None
        (z,) = apply(jnp.add, below.inputs[0], datum(math.log(b / a)))
        if (number := _number(numerator)) is not None:
            return apply(jnp.negative, z)[0], number / a
        same = above.node.name == "exp" and above.node.inputs == below.inputs and not above.shift
        return (z, above.factor / b) if same else None

    def _stripped(self, argument: _Affine) -> _Affine:
        """With every step that only scales or shifts by a number taken into the coefficients."""
        while not (node := argument.node).constant and node not in self.latents:
            if node.name == "neg":
                argument = argument.through(node.inputs[0], -1)
                continue
            if node.name not in ("add", "sub", "mul", "div") or not (found := _beside_number(node)):
                break
            operand, number = found
            match node.name, operand is node.inputs[0]:
                case "add", _:
                    argument = argument.through(operand, 1, number)
                case "sub", first:
                    sign = 1 if first else -1
                    argument = argument.through(operand, sign, -sign * number)
                case "mul", _:
                    argument = argument.through(operand, number)
                case "div", True if number:
                    argument = argument.through(operand, 1 / number)
                case _:
                    break
        return argument


def _tail(factor: float, shift: float) -> tuple[int, float] | None:
    """0 and k if `shift + factor * F` is k F, or 1 and k if it is k (1 - F)."""
    if factor > 0 and shift == 0:
        return 0, factor
    return (1, shift) if shift > 0 and math.isclose(shift, -factor, rel_tol=1e-15) else None


def _beside_number(node: Node) -> tuple[Node, float] | None:
    """The operands of a binary operation, if one of them is the same number in every entry."""
    for operand, other in (node.inputs, node.inputs[::-1]):
        if not operand.constant and (number := _number(other)) is not None:
            return operand, number
    return None


def _number(node: Node) -> float | None:
    if not (node.constant and node.size):
        return None
    value = value_of(node)
    return float(value.flat[0]) if value.size == 1 or not any(value.strides) else None


def _broadcast_like(values: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.broadcast_to(values, other.shape)


def _symmetric(lower_tail: Callable[[jax.Array], jax.Array], stretch: float, z: jax.Array) -> Pair:
    """log F and log(1 - F) for a symmetric F. The larger follows from the smaller without loss."""
    z = stretch * z
    small = lower_tail(jnp.where(z < 0, z, -z))
    large = jnp.log1p(-jnp.exp(small))
    return jnp.where(z < 0, small, large), jnp.where(z < 0, large, small)


def _exponential(z: jax.Array) -> Pair:
    """A branch that is not taken must have a finite gradient, also where z is 0."""
    rest = jnp.log(-jnp.expm1(jnp.where(z < 0, z, -1.0)))
    return z, jnp.where(z < 0, rest, jnp.where(z == 0, -jnp.inf, jnp.nan))


def _capped_exponential(z: jax.Array) -> Pair:
    return _exponential(jnp.where(z > 0, 0.0, z))


def _gamma(shape: jax.Array, x: jax.Array) -> Pair:
    lower, upper = special.gammainc(shape, x), special.gammaincc(shape, x)
    return tuple(jnp.log(jnp.clip(p, np.finfo(float).tiny, 1)) for p in (lower, upper))  # type: ignore[return-value]


_logistic = partial(_symmetric, lambda z: z - jnp.log1p(jnp.exp(z)), 1.0)
# By operation: the F that it is made from, and the factor and the shift that make it.
_SPELLINGS: dict[str, tuple[Callable[..., Pair], float, float]] = {
    "ndtr": (partial(_symmetric, special.log_ndtr, 1.0), 1, 0),
    "erf": (partial(_symmetric, special.log_ndtr, math.sqrt(2)), 2, -1),
    "erfc": (partial(_symmetric, special.log_ndtr, -math.sqrt(2)), 2, 0),
    "logistic": (_logistic, 1, 0),
    "tanh": (partial(_symmetric, _logistic.args[0], 2.0), 2, -1),
    "exp": (_exponential, 1, 0),
    "expm1": (_exponential, 1, -1),
    "igamma": (_gamma, 1, 0),
}
