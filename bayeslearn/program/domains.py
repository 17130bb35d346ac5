"""Where a program has no density: at a negative scale, a probability above 1, or a root of -1.

Most programs can be proved never to go there, and are left as they are.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayeslearn.program.graph import Node, apply, datum, evaluate, upstream
from bayeslearn.program.logarithms import MOVING
from bayeslearn.program.ranges import ANY, POSITIVE, ROUNDING, Range, Ranges
from bayeslearn.program.sites import Fault, Site

# A larger covariance matrix comes from a kernel, which only rounding makes indefinite.
_SMALL_MATRIX = 16
_DOMAINS: dict[str, Range] = {
    **dict.fromkeys(("log", "sqrt", "rsqrt", "pow"), POSITIVE),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1.0, 1.0)),
    "log1p": (-1.0, math.inf),
}


class Parameter(NamedTuple):
    """An argument of a site's distribution, or of one inside it, with NumPyro's constraint."""

    node: Node
    constraint: Any


def limits_of(constraint: Any) -> Range:
    """The range of each entry, as far as the constraint gives it in numbers."""
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    if constraint is constraints.simplex:
        return POSITIVE
    if constraint is constraints.boolean:
        return 0, 1
    if constraint is constraints.circular:  # any angle has an equivalent there
        return ANY
    low, high = (getattr(constraint, end, None) for end in ("lower_bound", "upper_bound"))
    number = int | float
    return low if isinstance(low, number) else ANY[0], high if isinstance(high, number) else ANY[1]


def confined(
    sites: Mapping[str, Site], parameters: Mapping[str, Sequence[Parameter]], position: Node
) -> dict[str, Site]:
    """The sites, with a density of NaN outside their domains, and with their `faults`."""
    domains = _Domains([site for site in sites.values() if site.role == "latent"], position)
    return {name: domains.confine(site, parameters.get(name, ())) for name, site in sites.items()}


class _Domains:
    def __init__(self, latents: list[Site], position: Node) -> None:
        self._latents, self._position = {site.value: site for site in latents}, position
        self._ranges = Ranges({x.value: x.limits for x in latents if x.limits != ANY})

    def confine(self, site: Site, parameters: Sequence[Parameter]) -> Site:
        """The site, with a density of NaN wherever a parameter is outside its domain.

        Some formulas give a number there, as Poisson's does at a rate of -1.
        """
        pointwise, total, faults = site.pointwise, site.total, []
        if pointwise is None or total is None or site.role == "factor":
            return site
        for outside in (found for each in parameters for found in self._outside(*each)):
            mask = site.mask or datum(True)
            fault, pointwise, total = apply(_undefined_at, outside, mask, pointwise, total)
            faults.append(Fault(fault, outside))
        # Both signs are required, since overflow gives NaN too, and a `where` may discard an
        # invalid value.
        causes = self._causes_of_nan(parameters)
        faults += [Fault(apply(_and_nan, cause, total)[0], cause) for cause in causes]
        faults += [Fault(x, x) for each in parameters for x in self._unnormalised(*each)]
        return replace(site, pointwise=pointwise, total=total, faults=tuple(faults))

    def _outside(self, node: Node, constraint: Any) -> Iterator[Node]:
        """For each element of the batch, whether the parameter breaks its constraint."""
        if not self._ranges.within(node, limits := limits_of(constraint)):
            beyond = _beyond_in_vector if constraint.event_dim else _beyond
            yield from apply(beyond, node, *map(datum, limits))
        if constraint is constraints.ordered_vector and not self._is_rows_of(node, "OrderedVector"):
            yield from apply(_unordered, node)

    def _causes_of_nan(self, parameters: Sequence[Parameter]) -> Iterator[Node]:
        for node in upstream([each.node for each in parameters], stop=self._latents):
            if node.constant or node in self._latents:
                continue
            if _may_leave_domain(node, self._ranges):
                yield from apply(_beyond, node.inputs[0], *map(datum, _DOMAINS[node.name]))
            elif node.picks and node.inputs[0].name == "scan" and node.dtype.kind == "f":
                inside, results = self._ranges.in_loop(node.inputs[0])
                if any(_may_leave_domain(step, inside) for step in upstream(results)):
                    yield from apply(_nan_without_overflow, node)
        for node, constraint in parameters:
            if constraint is constraints.lower_cholesky and self._has_signed_latent(node):
                yield from apply(_negative_diagonal, node)
            small = constraint is constraints.positive_definite and node.shape[-1] <= _SMALL_MATRIX
            if small and self._has_signed_latent(node):
                yield from apply(_indefinite, node)

    def _unnormalised(self, node: Node, constraint: Any) -> Iterator[Node]:
        """Probabilities that sum to 1 at one arbitrary point are taken to do so everywhere."""
        if constraint is not constraints.simplex or node.constant:
            return
        if not self._is_rows_of(node, "Simplex"):
            (wrong,) = apply(_not_summing_to_one, node)
            point = np.linspace(0.1, 0.4, self._position.size)
            if evaluate([wrong], {self._position: point})[0]:
                yield wrong

    def _is_rows_of(self, node: Node, support: str) -> bool:
        while node not in self._latents and node.name in (*MOVING, "dynamic_slice"):
            if node.shape[-1:] != node.inputs[0].shape[-1:]:
                return False
            node = node.inputs[0]
        if node in self._latents:
            return self._latents[node].support.endswith(support)
        return support == "Simplex" and node.function == "softmax"

    def _has_signed_latent(self, node: Node) -> bool:
        """Whether a matrix depends on a latent that can be negative, and so may be invalid.

        One that is built only from scales and from matrix-valued latents is taken to be valid.
        """
        latents = (self._latents.get(each) for each in upstream([node], stop=self._latents))
        return any(x and x.event_dim < 2 and self._ranges.of(x.value)[0] < 0 for x in latents)


def _may_leave_domain(node: Node, ranges: Ranges) -> bool:
    varies = node.name in _DOMAINS and not node.constant
    return varies and not ranges.within(node.inputs[0], _DOMAINS[node.name])


def _beyond(values: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    return (values < low - ROUNDING) | (values > high + ROUNDING)


def _beyond_in_vector(values: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    return _beyond(values, low, high).any(-1)


def _unordered(values: jax.Array) -> jax.Array:
    return (jnp.diff(values) < 0).any(-1)


def _not_summing_to_one(values: jax.Array) -> jax.Array:
    return (jnp.abs(values.sum(-1) - 1) > 1e-5).any()


def _negative_diagonal(matrix: jax.Array) -> jax.Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1) < 0


def _indefinite(matrix: jax.Array) -> jax.Array:
    eigenvalues = jnp.linalg.eigvalsh(matrix)
    return eigenvalues[..., 0] < -1e-8 * eigenvalues[..., -1]


def _nan_without_overflow(values: jax.Array) -> jax.Array:
    return jnp.isnan(values).any() & ~jnp.isinf(values).any()


def _and_nan(fault: jax.Array, total: jax.Array) -> jax.Array:
    return fault.any() & jnp.isnan(total)


def _undefined_at(outside: Any, mask: Any, pointwise: Any, total: Any) -> tuple[Any, Any, Any]:
    """Row by row where the parameter has a value for each, and otherwise for the whole site."""

    def by_row(flags: jax.Array) -> jax.Array:
        pairs = zip(flags.shape[::-1], pointwise.shape[::-1], strict=False)
        fits = flags.ndim <= pointwise.ndim and all(own in (1, rows) for own, rows in pairs)
        return flags if fits else flags.any()

    outside = by_row(outside) & by_row(mask)
    fault = outside.any()
    return fault, jnp.where(outside, jnp.nan, pointwise), jnp.where(fault, jnp.nan, total)
