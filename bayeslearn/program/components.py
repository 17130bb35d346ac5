"""A density that is a mixture, with one component kept at a time.

Where a wide component dominates, the gradient does not point to a narrow one, so an optimiser
misses it. With the others removed, it is found from any start.
"""

from collections.abc import Iterator, Mapping

import jax.numpy as jnp
import numpy as np

from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node, datum, inline, scalar, upstream
from bayeslearn.program.target import Target, Terms

# A mixture of densities reaches the log density through these. A softmax's normaliser does not.
_INCREASING = {"add", "mul", "select_n", "reduce_sum", "broadcast_in_dim", "reshape", "squeeze"}
_CHOICES = 16


def components(target: Target, rng: np.random.Generator) -> Iterator[Target]:
    """Targets that keep one component of each mixture, and share one compilation.

    Mixtures over many rows are left whole: their modes lie among the data, where starts find them.
    """
    sites = target.trace.sites.values()
    terms = [term for site in sites for term in (site.total, site.log_jacobian) if term]
    mixtures = [node for node in _mixtures(terms) if node.size <= target.size]
    turns = {node.inputs[0]: _kept(node, rng) for node in mixtures}
    for _ in range(_CHOICES * bool(turns)):
        offsets = {call: np.where(next(kept), 0.0, -np.inf) for call, kept in turns.items()}
        zero = datum(0.0)
        density = Terms(scalar(_total, *_shifted(terms, offsets)), zero, zero)
        yield target.with_density(Function([target.trace.position], density, target.device))


def is_mixture(term: Node) -> bool:
    return bool(_mixtures([term]))


def _mixtures(terms: list[Node]) -> list[Node]:
    reached = set(terms)
    found = []
    for node in reversed(upstream(terms)):
        if node not in reached or node.constant or not node.inputs:
            continue
        call = node.inputs[0]
        if node.function == "logsumexp_impl" or (
            node.function == "logaddexp" and not any(part.constant for part in call.inputs)
        ):
            found.append(node)
            reached.update(call.inputs)
        elif node.name in _INCREASING or node.name == "sub":
            reached.update(node.inputs[:1] if node.name == "sub" else node.inputs)
    return found


def _kept(mixture: Node, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Which entries of the call's operands to keep, taking each component in turn."""
    call = mixture.inputs[0]
    if mixture.function == "logaddexp":
        shape, axes = (2, *mixture.shape), (0,)
    else:
        inside = upstream(inline(call.params["call_jaxpr"], call.inputs), stop=call.inputs)
        largest = [node for node in inside if node.name == "reduce_max"][-1]
        shape, axes = (1, *call.inputs[0].shape), tuple(1 + axis for axis in largest.params["axes"])
    keys = rng.random(shape)
    while True:
        kept = keys == keys.min(axis=axes, keepdims=True)
        keys = np.where(kept, np.floor(keys) + 1 + rng.random(shape), keys)
        yield kept


def _shifted(terms: list[Node], offsets: Mapping[Node, np.ndarray]) -> list[Node]:
    """The terms, with a row of offsets added to each leading operand of some calls."""
    copies: dict[Node, Node] = {}
    for node in upstream(terms):
        inputs = [copies.get(operand, operand) for operand in node.inputs]
        for place, row in enumerate(offsets.get(node, ())):
            inputs[place] = Node(row.shape, row.dtype, jnp.add, (inputs[place], datum(row)))
        if inputs != list(node.inputs):
            copies[node] = Node(node.shape, node.dtype, node.op, tuple(inputs), node.params)
    return [copies.get(term, term) for term in terms]


def _total(*terms: jnp.ndarray) -> jnp.ndarray:
    return jnp.stack(terms).sum()
