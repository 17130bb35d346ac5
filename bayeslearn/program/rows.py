"""Some rows of a node, as a graph that computes no others."""

import math
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayeslearn.program.graph import Node, datum, inline, value_of
from bayeslearn.program.numpy_rules import ELEMENTWISE

_REDUCTIONS = frozenset({"reduce_sum", "reduce_max", "reduce_and", "reduce_or", "squeeze"})


def take_rows(node: Node, axis: int, rows: np.ndarray) -> Node:
    """`np.take(node, rows, axis)`, moved up the graph as far as the operations allow.

    Equally many rows give the same code, so blocks of rows share one compilation.
    """

    @cache
    def taken(node: Node, axis: int) -> Node:
        if node.constant:
            return datum(np.take(value_of(node), rows, axis))
        if node.inputs and (call := node.inputs[0]).name == "custom_jvp_call":
            return taken(inline(call.params["call_jaxpr"], call.inputs)[node.params["index"]], axis)
        shape = (*node.shape[:axis], len(rows), *node.shape[axis + 1 :])
        sources = _source_axes(node, axis)
        if sources is None:
            return Node(shape, node.dtype, jnp.take, (node, datum(rows)), {"axis": axis})
        inputs = tuple(
            operand if at is None or operand.shape[at] == 1 else taken(operand, at)
            for operand, at in zip(node.inputs, sources, strict=True)
        )
        params = {k: shape if k in ("shape", "new_sizes") else v for k, v in node.params.items()}
        return Node(shape, node.dtype, node.op, inputs, params)

    return node if len(rows) == node.shape[axis] else taken(node, axis)


def _source_axes(node: Node, axis: int) -> list[int | None] | None:
    """For each operand, the axis that becomes this one. None if the operation may mix rows."""
    params = node.params
    if node.name in ELEMENTWISE:
        return [axis if operand.shape else None for operand in node.inputs]
    if node.name in _REDUCTIONS:
        return [_without(node.inputs[0], params.get("axes", params.get("dimensions")))[axis]]
    if node.name == "transpose":
        return [params["permutation"][axis]]
    if node.name == "broadcast_in_dim":
        kept = list(params["broadcast_dimensions"])
        return [kept.index(axis) if axis in kept else None]
    if node.name == "reshape" and params["dimensions"] is None:
        old = node.inputs[0].shape
        spans = [(math.prod(old[:at]), size) for at, size in enumerate(old)]
        span = math.prod(node.shape[:axis]), node.shape[axis]
        return [spans.index(span)] if span in spans else None
    if node.name == "dot_general":
        summed, batch = params["dimension_numbers"]
        left, right = (
            _without(node.inputs[side], [*summed[side], *batch[side]]) for side in (0, 1)
        )
        pairs = [*zip(*batch, strict=True), *((a, None) for a in left), *((None, b) for b in right)]
        return list(pairs[axis])
    if node.name == "gather":
        numbers = params["dimension_numbers"]
        if axis not in numbers.offset_dims and not numbers.operand_batching_dims:
            return [None, _without(node, numbers.offset_dims).index(axis)]
    return None


def _without(node: Node, axes: Any) -> list[int]:
    return [axis for axis in range(len(node.shape)) if axis not in axes]
