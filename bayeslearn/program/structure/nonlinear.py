"""The latents in which a likelihood may have many narrow modes: periods, phases and locations."""

from collections.abc import Iterator

import numpy as np
import numpyro.distributions as dist

from bayeslearn.program.affine import linear_operands
from bayeslearn.program.components import is_mixture
from bayeslearn.program.graph import Node, upstream, value_of
from bayeslearn.program.sites import Site
from bayeslearn.program.structure.factor_graph import FactorGraph

_PERIODIC = {"sin", "cos", "tan", "rem", "floor", "ceil", "round"}
# These functions are monotone and not bounded at both ends, so they make no bump and no step.
_MONOTONE = {"cholesky", "convert_element_type", "exp", "expm1", "log", "log1p", "pow", "sqrt"}
_LINKS = {"exp", "logistic"}
_MEETING = {"add", "sub", "lt", "le", "gt", "ge"}
_LARGEST_SITE = 6


def predictors(graph: FactorGraph) -> dict[Site, list[Node]]:
    """What each likelihood is a well-behaved function of: its parameters, less their links.

    Where that is not known, it is the site's whole term.
    """

    def own(site: Site) -> list[Node]:
        given = site.parameters
        # Under heavy tails a common location has a mode at each cluster of observations.
        heavy = site.family in (dist.Cauchy, dist.StudentT) and given["loc"].size == 1
        foreign = not site.family.__module__.startswith("numpyro.distributions")
        # A truncated or zero-inflated family keeps some parameters in the one that it wraps.
        hidden = graph.depends_on(site.total) - graph.depends_on(*given.values())
        if site.total and (heavy or foreign or hidden or site.role == "factor"):
            return [site.total]
        varying = (node for node in given.values() if not node.constant)
        return [node.inputs[0] if node.name in _LINKS else node for node in varying]

    return {site: own(site) for site in graph.target.trace.having("observed", "factor")}


def nonlinear_sites(graph: FactorGraph) -> list[str]:
    """The small sites that reach a likelihood through a wave, a bump, a step or a loop."""
    found: set[str] = set()
    for site, nodes in predictors(graph).items():
        mixture = site.total is not None and is_mixture(site.total)
        for node in graph.operations(nodes):
            if node.name in _PERIODIC:
                found |= graph.depends_on(node)
            elif not mixture and (curved := _curved_operands(node)):
                latents = graph.depends_on(*curved)
                if _length(node) > sum(graph.latents[name].value.size for name in latents):
                    found |= latents
        # Several components' means lie among the data, where ordinary starts find them. A single
        # one may be a narrow line on a background.
        if mixture and len(centres := {name for name, _ in locations(graph, nodes)}) == 1:
            found |= {name for name in centres if graph.latents[name].value.size == 1}
    return [
        name
        for name, site in graph.latents.items()
        if name in found and site.value.size <= _LARGEST_SITE and not site.discrete
    ]


def locations(graph: FactorGraph, nodes: list[Node]) -> Iterator[tuple[str, np.ndarray]]:
    """Each latent that is subtracted from a column of data or compared with it, and that column."""
    for node in graph.operations(nodes):
        if node.name in _MEETING:
            for data, other in (node.inputs, node.inputs[::-1]):
                if data.constant and data.size > other.size:
                    column = np.unique(value_of(data)[np.isfinite(value_of(data))])
                    yield from (
                        (name, column) for name in graph.depends_on(other) if len(column) > 1
                    )


def located_in(graph: FactorGraph, nodes: list[Node]) -> set[str]:
    """The latents that place a bump or a step among the data, on the way to these nodes.

    A difference between a latent and data may pass through one monotone function, as in a
    log-linear variance. Anything more can be as narrow as it likes.
    """
    curves: dict[Node, int] = {}  # the number of nonlinear functions since such a difference
    found: set[str] = set()
    for node in graph.operations(nodes):
        shifted = [operand for operand in node.inputs if operand in curves]
        if not shifted:
            if _is_shift(graph, node):
                curves[node] = 0
            continue
        straight = linear_operands(node)
        curved = any(x in curves and place not in straight for place, x in enumerate(node.inputs))
        curves[node] = max(curves[operand] for operand in shifted)
        if node.name == "mul" and len(shifted) == 2:
            curves[node] += 2
        elif curved and node.name not in ("sqrt", "cholesky"):
            curves[node] += 1 if node.name in _MONOTONE - {"pow"} else 2
        if curves[node] > 1:
            found |= graph.depends_on(*shifted)
    return found


def _is_shift(graph: FactorGraph, node: Node) -> bool:
    """Whether a node may cross zero at a row of the data that a latent chooses."""
    if node.name not in ("add", "sub", "log", "dot_general"):
        return False
    data = [value_of(x) for x in upstream([node]) if x.constant and x.size > 1]
    if all((column == column.flat[0]).all() for column in data):
        return False
    if node.name == "log":
        return True
    signed = any(graph.latents[name].unbounded for name in graph.depends_on(node))
    signed |= any(x.name == "neg" for x in node.inputs) or any((x < 0).any() for x in data)
    first, second = map(graph.depends_on, node.inputs)
    # The distances between inputs that share one length scale do not move with it.
    return first != second and (node.name == "sub" or signed)


def _curved_operands(node: Node) -> list[Node]:
    if node.name == "mul" and node.inputs[0] is node.inputs[1]:
        return [node.inputs[0]]
    if node.name in _MONOTONE and not (node.name == "pow" and node.inputs[1].constant):
        return []
    straight = linear_operands(node)
    curved = [x for place, x in enumerate(node.inputs) if place not in straight]
    return [x for x in curved if node.name != "div" or x.size == node.size]


def _length(node: Node) -> int:
    """The most values that an operation works on. One with several results has no size itself."""
    return max(node.size, node.params.get("length", 1), *(x.size for x in node.inputs))
