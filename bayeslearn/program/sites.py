"""A program's sites, read into one graph over a flat unconstrained vector."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from bayeslearn.errors import DataError, ModelError
from bayeslearn.program.arguments import Program
from bayeslearn.program.graph import Node, value_of
from bayeslearn.program.running import Message, capture, run, site_shape

type Role = Literal["latent", "observed", "factor", "deterministic"]
type Layout = dict[str, tuple[int, ...]]  # the unconstrained shape of each latent, in order

_WRAPPERS = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution)


@dataclass(frozen=True, eq=False)
class Site:
    """One site of a program.

    Attributes:
        family: The distribution's class, without `expand`, `to_event` and `mask`.
        parameters: That distribution's arguments.
        pointwise: The log density of each of its batch elements, before any `scale`.
        total: The site's term in the log joint.
        log_jacobian: Of the map from the unconstrained space, for a latent.
        mask: Which batch elements count, if the site is masked.
        scale: The factor on its log density, if there is one.
        supported: Which observed values lie in the support.
        centre, spread: Roughly where the prior puts an unconstrained latent, if that is known.
        plates: The plate of each axis that has one.
    """

    name: str
    role: Role
    value: Node
    family: type = object
    parameters: Mapping[str, Node] = field(default_factory=dict)
    pointwise: Node | None = None
    total: Node | None = None
    log_jacobian: Node | None = None
    mask: Node | None = None
    scale: Node | None = None
    supported: Node | None = None
    centre: Node | None = None
    spread: Node | None = None
    plates: Mapping[int, str] = field(default_factory=dict)
    event_dim: int = 0
    discrete: bool = False
    support: str = ""
    improper: bool = False
    unbounded: bool = False


class Trace(NamedTuple):
    position: Node
    layout: Layout
    sites: dict[str, Site]

    def having(self, *roles: Role) -> list[Site]:
        return [site for site in self.sites.values() if site.role in roles]


def trace(program: Program, arguments: Mapping[str, Any]) -> Trace:
    """Run the program on its concrete data: once to learn the shapes, and once to record it."""
    layout = find_layout(program, arguments)
    facts: dict[str, dict[str, Any]] = {}

    def record(position: jax.Array) -> dict[str, Any]:
        free = unflatten(position, layout)
        arrays = {}
        for name, site in run(program, arguments, constrainer(free)).items():
            facts[name], arrays[name] = _read(site, free.get(name))
        return arrays

    size = sum(map(math.prod, layout.values()))
    (position,), nodes = capture(record, jax.ShapeDtypeStruct((size,), np.float64))
    return Trace(position, layout, {n: Site(n, **facts[n], **nodes[n]) for n in facts})


def find_layout(program: Program, arguments: Mapping[str, Any]) -> Layout:
    layout: Layout = {}

    def record() -> None:
        latents = set()

        def placeholder(site: Message, _: Any) -> Any:
            if site["value"] is not None:
                return None
            transform_of(site)
            latents.add(site["name"])
            return jnp.zeros(site_shape(site))

        for name, site in run(program, arguments, placeholder).items():
            if name in latents:
                layout[name] = tuple(transform_of(site).inverse_shape(site["value"].shape))

    capture(record)
    return layout


def unflatten(position: jax.Array, layout: Layout) -> dict[str, jax.Array]:
    parts = jax.lax.split(position, [math.prod(shape) for shape in layout.values()] or [0])
    return {name: part.reshape(layout[name]) for name, part in zip(layout, parts, strict=False)}


def constrainer(free: Mapping[str, jax.Array]) -> Callable[[Message, Any], Any]:
    """A chooser that gives each latent the image of its unconstrained value."""

    def choose(site: Message, current: Callable[[Any], Any]) -> Any:
        if site["value"] is not None:
            return None
        transform = transform_of(site)
        shape = transform.inverse_shape(site_shape(site))
        return transform(current(free[site["name"]]).reshape(shape))

    return choose


def transform_of(site: Message) -> Any:
    """The map from unconstrained space onto a latent's support."""
    support = site["fn"].support
    if support is not None and support.is_discrete:
        raise ModelError(
            f"Site {site['name']!r} is discrete and not observed, and NUTS needs continuous "
            "latents. Pass its data, or sum it out (see dist.MixtureSameFamily)."
        )
    try:
        return biject_to(support)
    except NotImplementedError as error:
        message = f"Site {site['name']!r} has support {support}, which has no unconstrained form."
        raise ModelError(message) from error


def included(site: Site) -> np.ndarray:
    """Which of a site's pointwise terms count. Its mask, if any, must be constant."""
    assert site.pointwise is not None
    mask = np.asarray(True) if site.mask is None else value_of(site.mask)
    return np.broadcast_to(mask, site.pointwise.shape)


def layers(distribution: Any) -> Iterator[Any]:
    """A distribution's wrappers from the outside in, and then the distribution itself."""
    yield distribution
    if isinstance(distribution, _WRAPPERS):
        yield from layers(distribution.base_dist)


def _read(site: Message, free: jax.Array | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of a `Site`: plain facts, and arrays that will become nodes."""
    value = site["value"]
    if site["type"] == "deterministic":
        plates = _plates(site, np.shape(value), 0)
        return {"role": "deterministic", "plates": plates}, {"value": jnp.asarray(value)}
    fn = site["fn"]
    *wrappers, base = layers(fn)
    if free is not None and site["name"].endswith("_unobserved"):
        # `obs_mask` leaves a latent with no prior at each observed entry, where nothing reads it.
        fn, wrappers = base.expand(fn.shape()[: len(fn.shape()) - base.event_dim]), []
    role = "factor" if isinstance(base, dist.Unit) else "observed" if free is None else "latent"
    # NumPyro's constraints cannot compare a NumPy value with a bound that is a parameter.
    value = value if isinstance(value, jax.Array) else jnp.asarray(_numeric(site["name"], value))
    facts = {
        "role": role,
        "family": type(base),
        "plates": _plates(site, value.shape, fn.event_dim),
        "event_dim": base.event_dim,
        "discrete": role == "observed" and bool(fn.support.is_discrete),
        "improper": _is_improper(base),
        "support": str(base.support).partition("(")[0],
        "unbounded": _is_unbounded(base.support),
    }
    given = {name: vars(base).get(name) for name in base.arg_constraints}
    arrays: dict[str, Any] = {
        "value": value,
        "parameters": {n: x for n, x in given.items() if isinstance(x, jax.typing.ArrayLike)},
        "mask": _mask(wrappers, base),
    }
    if role == "observed":
        _require_own_terms(site["name"], value.shape, site_shape(site))
        arrays["supported"] = base.support(value)
    if free is not None:
        transform = transform_of(site)
        arrays["log_jacobian"] = _log_jacobian(transform, free, value)
        arrays |= _whereabouts(base)
    # A latent is in its support by construction, and checking that again slows the compiler.
    terms = (fn if free is None else _unchecked(fn)).log_prob(value)
    # `to_event` sums over what are really separate observations.
    summed = fn.event_dim > base.event_dim and role == "observed"
    arrays["pointwise"] = _separate_terms(base, value, arrays["mask"]) if summed else terms
    if site["scale"] is not None:
        arrays["scale"], terms = site["scale"], site["scale"] * terms
    return facts, arrays | {"total": _within_probabilities(jnp.sum(terms), base)}


def _within_probabilities(total: jax.Array, base: Any) -> jax.Array:
    """NumPyro clips a probability that a parameter pushes past 1. It has no density there."""
    if isinstance(base, dist.BernoulliProbs | dist.BinomialProbs):
        return jnp.where(jnp.all(jnp.abs(base.probs - 0.5) < 0.5 + 1e-9), total, -jnp.inf)
    return total


def _unchecked(distribution: Any) -> Any:
    bare = copy.copy(distribution)
    bare._validate_args = False
    if isinstance(bare, _WRAPPERS):
        bare.base_dist = _unchecked(bare.base_dist)
    return bare


def _numeric(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise DataError(f"Site {name!r} observes {array.flat[0]!r}, which is not a number.")
    return array


def _separate_terms(base: Any, value: Any, mask: Any) -> jax.Array:
    terms = base.log_prob(value)
    return terms if mask is None else jnp.where(mask, terms, 0.0)


def _log_jacobian(transform: Any, free: jax.Array, value: jax.Array) -> jax.Array:
    # Some transforms leave a constant term unbroadcast, so sum it over the whole batch.
    batch = free.shape[: free.ndim - transform.domain.event_dim]
    return jnp.sum(jnp.broadcast_to(transform.log_abs_det_jacobian(free, value), batch))


def _plates(site: Message, shape: tuple[int, ...], event_dim: int) -> dict[int, str]:
    axes = {len(shape) - event_dim + frame.dim: frame for frame in site["cond_indep_stack"]}
    return {axis: f.name for axis, f in axes.items() if axis >= 0 and shape[axis] == f.size}


def _mask(wrappers: list[Any], base: Any) -> Any:
    """All of a site's masks as one, aligned with the batch of its base distribution."""
    combined = None
    for layer in wrappers:
        if isinstance(layer, dist.MaskedDistribution) and layer._mask is not True:
            shape = np.shape(layer._mask) + (1,) * (layer.event_dim - base.event_dim)
            mask = jnp.asarray(layer._mask, bool).reshape(shape)
            combined = mask if combined is None else combined & mask
    return combined


def _is_improper(distribution: Any) -> bool:
    inner = [getattr(distribution, name, None) for name in ("base_dist", "component_distribution")]
    if isinstance(distribution, dist.MixtureGeneral):
        inner = distribution.component_distributions
    return isinstance(distribution, dist.ImproperUniform | dist.MaskedDistribution) or any(
        _is_improper(part) for part in inner if isinstance(part, dist.Distribution)
    )


def _is_unbounded(support: Any) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return isinstance(support, type(constraints.real))


def _whereabouts(base: Any) -> dict[str, Any]:
    if not _is_unbounded(base.support) and type(base) is not dist.LogNormal:
        return {}
    if base.event_dim == 0 and {"loc", "scale"} <= vars(base).keys():
        return {"centre": base.loc, "spread": base.scale}
    try:
        return {"centre": base.mean, "spread": jnp.sqrt(base.variance)}
    except NotImplementedError:
        return {}


def _require_own_terms(name: str, observed: tuple[int, ...], modelled: tuple[int, ...]) -> None:
    """Refuse shapes under which an observation would be counted more than once, or never."""
    if 0 in observed:
        raise DataError(f"Site {name!r} has no observations: their shape is {observed}.")
    try:
        joint = np.broadcast_shapes(observed, modelled)
    except ValueError:
        consequence = "They do not broadcast."
    else:
        if math.prod(observed) in (1, math.prod(joint)):
            return
        consequence = (
            f"They broadcast to {joint}, which counts each observation many times. "
            "Look for an array shaped (n, 1) beside one shaped (n,), and flatten it."
        )
    raise DataError(
        f"Site {name!r} has observations of shape {observed} and a distribution of shape "
        f"{modelled}. {consequence}"
    )
