"""What a site's density is a density of: which set it lives on, and which values have a mass."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeslearn.marginals import Turn
from bayeslearn.program.description import has_fixed_data
from bayeslearn.program.graph import evaluate, upstream, value_of
from bayeslearn.program.reading import layers
from bayeslearn.program.running import capture, run
from bayeslearn.program.sites import Site, included
from bayeslearn.program.target import Target
from bayeslearn.program.tracing import constrainer, unflatten

_PERIODIC = frozenset({"sin", "cos", "tan", "rem"})
_PLACES = np.arange(0.08, 1, 0.17)  # within a turn, at which it is compared with the next

# The supports that have as many dimensions as their values have entries.
_FULL = frozenset({"Real", "RealVector", "RealMatrix", "OrderedVector", "PositiveOrderedVector"})
_FULL |= {"L1Ball", "Cat"}
_WRAPPED = "IndependentConstraint"


def components(law: Any) -> list[Any]:
    """The parts of a mixture, or none."""
    if isinstance(law, dist.MixtureGeneral):
        return list(law.component_distributions)
    return [law.component_distribution] if isinstance(law, dist.MixtureSameFamily) else []


def own_support(law: Any) -> Any:
    """The support without the wrappers that only group its axes."""
    support = law.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def is_circular(law: Any) -> bool:
    return isinstance(own_support(law), type(constraints.circular))


def measures(target: Target) -> dict[str, str]:
    """For each site with data, words for its measure. They are empty for the usual ones.

    Two likelihoods have the same units only if these words are the same.
    """

    def read(law: Any, value: jax.Array) -> tuple[str, Any]:
        support = own_support(law)
        name = type(support).__name__.lstrip("_")
        thin = support.event_dim and not support.is_discrete and name not in _FULL
        axes = getattr(support, "event_dim", 0) if name == "ZeroSum" else ""
        return f"{name}{axes}" if thin else "", _point_masses(law, value)

    sites = [x for x in target.trace.having("observed") if has_fixed_data(x)]
    unusual = [x for x in sites if not x.discrete and (x.event_dim or _may_have_masses(x.family))]
    found = dict.fromkeys((site.name for site in sites), "")
    for name, (support, masses) in _read_laws(target, unusual, read).items():
        counted = included(target.trace.sites[name])
        count = np.sum(masses.reshape(*counted.shape, -1).any(axis=-1) & counted)
        words = [f"the support {support}"] * bool(support) + [f"{count} point masses"] * bool(count)
        found[name] = " and ".join(words)
    return found


def angles(target: Target) -> dict[str, Turn]:
    """The sites that are angles, each with its range."""
    sites = target.trace.sites
    wrapped = [site for site in sites.values() if site.support == _WRAPPED]
    inner = _read_laws(target, wrapped, lambda law, _: (is_circular(law), False))
    found = {}
    for name, site in sites.items():
        circular = site.support == "Circular" or (name in inner and inner[name][0])
        # NumPyro's CircularReparam leaves the angle as a deterministic site.
        free, term = sites.get(f"{name}_unwrapped"), sites.get(f"{name}_factor")
        derived = site.value.name == "atan2" or (free and free.improper and term)
        if circular or (site.role == "deterministic" and derived):
            found[name] = Turn()
        elif turn := _turn_of_phase(target, site):
            found[name] = turn
    return found


def _turn_of_phase(target: Target, site: Site) -> Turn | None:
    """A phase has a uniform prior on one period of all the other sites' densities."""
    ends = site.parameters.get("low"), site.parameters.get("high")
    if site.role != "latent" or site.family is not dist.Uniform:
        return None
    if not all(end and end.constant for end in ends):
        return None
    low, high = (np.broadcast_to(value_of(end), site.value.shape) for end in ends if end)
    if not low.size or np.ptp(low) or np.ptp(high):
        return None
    turn = Turn(float(low.flat[0]), float((high - low).flat[0]))
    terms = [x.total for x in target.trace.sites.values() if x.total and x is not site]
    if np.isclose(turn.length, 2 * np.pi, rtol=1e-3):  # which people write as 6.28
        turn = Turn(turn.low)
    elif not any(x.name in _PERIODIC or x.dtype == complex for x in upstream(terms)):
        return None
    position = np.where(target.discrete, 1, np.random.default_rng(0).normal(size=target.size))

    def terms_at(place: float) -> list[np.ndarray]:
        given = {target.trace.position: position, site.value: np.array(low + place * turn.length)}
        return evaluate(terms, given)

    if not all(np.allclose(terms_at(x), terms_at(x + 1), rtol=1e-9, atol=0) for x in _PLACES):
        return None
    # A density that does not change with the site at all is periodic too.
    return turn if np.ptp([terms_at(x) for x in _PLACES], axis=0).any() else None


def _may_have_masses(family: type) -> bool:
    holders = dist.Delta, dist.MixtureSameFamily, dist.MixtureGeneral
    return issubclass(family, holders) or _has_gate(family)


def _has_gate(family: type) -> bool:
    return any(x.__name__.startswith(("ZeroInflated", "Hurdle")) for x in family.__mro__)


def _point_masses(distribution: Any, value: jax.Array) -> Any:
    """Which of these values have a probability, and not a density."""
    *_, law = layers(distribution)
    if isinstance(law, dist.Delta):
        return value == law.v
    if law.support.is_discrete:
        return law.support(value)
    if isinstance(law, dist.MixtureSameFamily) and not law.event_dim:
        return _point_masses(law.component_distribution, value[..., None]).any(axis=-1)
    masses = (value == 0) & _has_gate(type(law))
    for part in components(law) if isinstance(law, dist.MixtureGeneral) else ():
        masses |= _point_masses(part, value)
    return masses


def _read_laws[T](
    target: Target, sites: list[Site], read: Callable[[Any, jax.Array], tuple[T, Any]]
) -> dict[str, tuple[T, np.ndarray]]:
    """A fact and an array from each site's distribution, which a trace does not keep."""
    if not sites:
        return {}
    facts = {}

    def record(position: jax.Array) -> dict[str, Any]:
        choose = constrainer(unflatten(position, target.trace.layout))
        ran, arrays = run(target.program, target.arguments.values, choose), {}
        for site in sites:
            fn, value = ran[site.name]["fn"], jax.numpy.asarray(ran[site.name]["value"])
            *_, law = layers(fn)
            facts[site.name], array = read(law, value)
            arrays[site.name] = jax.numpy.broadcast_to(
                array, np.broadcast_shapes(value.shape, fn.shape())
            )
        return arrays

    origin = np.zeros(target.size)
    (position,), nodes = capture(record, origin)
    values = evaluate(list(nodes.values()), {position: origin})
    return {name: (facts[name], value) for name, value in zip(nodes, values, strict=True)}
