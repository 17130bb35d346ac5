"""A program's prior, and a user's NumPyro distributions, as proposals for positions."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeslearn.errors import ModelError, quoted
from bayeslearn.program.description import require_drawable
from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node
from bayeslearn.program.reading import is_improper
from bayeslearn.program.running import Message, capture, run
from bayeslearn.program.simulation import draw_site
from bayeslearn.program.target import Target
from bayeslearn.program.tracing import constrainer, unflatten

type Distributions = Mapping[str, Any]  # by site name, over the sites' own values

_WORDS = np.zeros(2, np.uint32)
# Equal draws. A few can occur where an extreme prior rounds onto its bound.
_TOO_MANY_FOR_CHANCE = 100


class SiteProposal:
    """Independent draws of all latents. `terms` sum to the log density of their own values."""

    def __init__(self, target: Target, draw: Callable[[jax.Array], Any], terms: Function) -> None:
        def position(words: jax.Array) -> jax.Array:
            return target.relocate(jnp.zeros(target.size), draw(words))

        self._target = target
        self._draw = Function(*capture(position, _WORDS), target.device)
        jacobians = [x.log_jacobian for x in target.trace.having("latent") if x.log_jacobian]
        self._terms = terms, Function([target.trace.position], jacobians, target.device)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Positions. A value outside its site's support gives a row that is not finite."""
        positions = self._draw.map(rng.integers(2**32, size=(count, 2), dtype=np.uint32))
        alike = (positions == positions[0]).all(axis=0) & ~self._target.discrete
        if count >= _TOO_MANY_FOR_CHANCE and (alike & np.isfinite(positions[0])).any():
            sites = dict.fromkeys(self._target.site_of_coordinate[alike])
            raise ModelError(
                f"Every draw of {quoted(sites)} from its distribution is the same, so its sample() "
                "does not follow its density. Write a real sample(), or use NUTS."
            )
        return positions

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.sum([term for part in self._terms for term in part.map(positions)], axis=0)


def prior_proposal(target: Target) -> SiteProposal:
    require_drawable(target.trace, "latent")

    def draw(words: jax.Array) -> dict[str, jax.Array]:
        def choose(site: Message, _: Any) -> Any:
            return draw_site(site, words) if site["value"] is None else None

        sites = run(target.program, target.arguments.values, choose)
        return {name: sites[name]["value"] for name in target.trace.layout}

    terms: list[Node | None] = [site.total for site in target.trace.having("latent")]
    return SiteProposal(target, draw, Function([target.trace.position], terms, target.device))


def fixed_proposal(target: Target, distributions: Distributions) -> SiteProposal:
    def terms(position: jax.Array) -> list[jax.Array]:
        return [_log_density(_expanded(target, distributions), _values(target, position))]

    function = Function(*capture(terms, np.zeros(target.size)), target.device)
    return SiteProposal(target, lambda w: _draw(_expanded(target, distributions), w), function)


def conditional_move(target: Target, proposal: Callable[[Any], Distributions]) -> Function:
    """From a key's words and a position, to a candidate and the log of the Hastings correction."""

    def move(words: jax.Array, position: jax.Array) -> tuple[jax.Array, jax.Array]:
        here = _values(target, position)
        forwards = _expanded(target, proposal(here))
        there = _draw(forwards, words)
        backwards = _expanded(target, proposal(there))
        correction = _log_density(backwards, here) - _log_density(forwards, there)
        return target.relocate(position, there), correction

    return Function(*capture(move, _WORDS, np.zeros(target.size)), target.device)


def conditional_draw(target: Target, name: str, conditional: Callable[[Any], Any]) -> Function:
    """From a key's words and a position, to one with this site redrawn, and the draw's density."""

    def redraw(words: jax.Array, position: jax.Array) -> tuple[jax.Array, jax.Array]:
        here = _values(target, position)
        own = {name: _fitted_to(target, name, conditional(here), "conditional")}
        drawn = _draw(own, words)
        return target.relocate(position, here | drawn), _log_density(own, drawn)

    return Function(*capture(redraw, _WORDS, np.zeros(target.size)), target.device)


def _values(target: Target, position: jax.Array) -> dict[str, jax.Array]:
    layout = target.trace.layout
    sites = run(target.program, target.arguments.values, constrainer(unflatten(position, layout)))
    return {name: sites[name]["value"] for name in layout}


def _expanded(target: Target, distributions: Distributions) -> dict[str, Any]:
    """A distribution for each latent, with that latent's shape."""
    layout = target.trace.layout
    if not isinstance(distributions, Mapping) or distributions.keys() != layout.keys():
        raise ModelError(f"A proposal is a dict with a distribution for each of {quoted(layout)}.")
    return {name: _fitted_to(target, name, distributions[name], "proposal") for name in layout}


def _fitted_to(target: Target, name: str, given: Any, what: str) -> Any:
    site = target.trace.sites[name]
    shape, kind = site.value.shape, "discrete" if site.discrete else "continuous"
    usable = isinstance(given, dist.Distribution) and not isinstance(given, dist.Delta)
    if not usable or given.support.is_discrete != site.discrete or is_improper(given):
        raise ModelError(f"The {what} for {name!r} must be a proper, {kind} NumPyro distribution.")
    own = given.shape()
    if len(own) > len(shape) or any(
        a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise ModelError(f"The {what} for {name!r} has shape {own}, not {shape}.")
    # A simplex has measure zero among all vectors, so densities on the two are not comparable.
    if target.trace.layout[name] != shape and str(given.support).partition("(")[0] != site.support:
        raise ModelError(f"The {what} for {name!r} must have that site's own support.")
    return given.expand(shape[: len(shape) - given.event_dim])


def _draw(distributions: Distributions, words: jax.Array) -> dict[str, jax.Array]:
    keys = jax.random.split(
        jax.random.wrap_key_data(words, impl="threefry2x32"), len(distributions)
    )
    return {
        name: each.sample(key)
        for (name, each), key in zip(distributions.items(), keys, strict=True)
    }


def _log_density(distributions: Distributions, values: Mapping[str, jax.Array]) -> jax.Array:
    terms = [
        jnp.where(each.support(values[name]), each.log_prob(values[name]), -jnp.inf).sum()
        for name, each in distributions.items()
    ]
    return jnp.stack(terms).sum()
