"""Find where a long array is an affine function of a few short ones."""

from typing import NamedTuple

import numpy as np

from bayeslearn.program.graph import Node, evaluate

_LINEAR = {
    "add",
    "broadcast_in_dim",
    "concatenate",
    "copy",
    "neg",
    "reduce_sum",
    "reshape",
    "rev",
    "slice",
    "squeeze",
    "stack",
    "sub",
    "transpose",
}
# A power of two scales exactly, and this one is so large that the offset is lost in rounding
# instead of taking digits from the slope.
_PROBE = 2.0**200


class Affine(NamedTuple):
    """`offset + coefficients @ slopes`, where the coefficients are `sources` laid end to end."""

    sources: list[Node]
    slopes: np.ndarray  # (coefficients, rows)
    offset: np.ndarray  # (rows,)


def is_linear(node: Node) -> bool:
    """Whether a node is affine in those of its inputs that vary. Anything unknown is not."""
    varying = [not operand.constant for operand in node.inputs]
    match node.name:
        case "mul" | "dot_general":
            return sum(varying) == 1
        case "div" | "gather" | "dynamic_slice":
            return not any(varying[1:])
        case "select_n":
            return not varying[0]
    return node.name in _LINEAR


def affine_form(node: Node, shape: tuple[int, ...], most: int) -> Affine | None:
    """`node`, broadcast to `shape` and flattened, in at most `most` coefficients, if it can be."""
    sources = _sources(node, int(np.prod(shape)))
    sizes = [source.size for source in sources]
    if not 0 < sum(sizes) <= most:
        return None

    def at(coefficients: np.ndarray) -> np.ndarray:
        parts = np.split(coefficients, np.cumsum(sizes)[:-1])
        given = {s: part.reshape(s.shape) for s, part in zip(sources, parts, strict=True)}
        return np.broadcast_to(evaluate([node], given)[0], shape).ravel()

    offset = at(np.zeros(sum(sizes)))
    with np.errstate(all="ignore"):
        slopes = np.array([(at(probe) - offset) / _PROBE for probe in _PROBE * np.eye(sum(sizes))])
        point = np.random.default_rng(0).normal(size=sum(sizes))
        error = np.abs(offset + point @ slopes - at(point))
        confirmed = (error <= 1e-10 * (np.abs(offset) + np.abs(point) @ np.abs(slopes))).all()
    return Affine(sources, slopes, offset) if confirmed else None


def _sources(node: Node, rows: int) -> list[Node]:
    """Walk back through linear operations for as long as the arrays have a value per row."""
    pending, seen, sources = [node], {node}, []
    while pending:
        current = pending.pop()
        if current.constant:
            continue
        if current.size >= rows and current.dtype == np.float64 and is_linear(current):
            fresh = [operand for operand in dict.fromkeys(current.inputs) if operand not in seen]
            seen.update(fresh)
            pending += fresh
        else:
            sources.append(current)
    return sorted(sources, key=lambda source: source.serial)
