"""Draws of some scalars from their prior, even where other parts of the prior are improper."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslearn.conjugate.posterior import IndependentOfNoise, LinearPosterior
from bayeslearn.errors import ModelError
from bayeslearn.models.model import Picks
from bayeslearn.posterior.base import Sites

if TYPE_CHECKING:
    from bayeslearn.program.sites import Trace
    from bayeslearn.program.target import Target

type PriorDraws = dict[
    str, np.ndarray
]  # by site, shaped (draw, pick), and NaN without a proper prior

_FEWEST, _MOST = 1000, 40_000  # draws
_VALUES = 4_000_000
_PROBES = 200  # draws that show whether a scalar moves with a site that is held


def prior_draws(model: Any, posterior: Any, picks: Picks) -> tuple[PriorDraws, str]:
    """The draws, and what to call them."""
    rng = np.random.default_rng([posterior.seed, 0, 0, 1])
    width = max(sum(map(len, picks.values())), posterior.target.size if posterior.of_program else 0)
    count = int(np.clip(_VALUES // width, _FEWEST, _MOST))
    if model.ready_made:
        from bayeslearn.models import exact  # which loads formulas

        if (weights := model.regression.degree_prior) is not None:
            noise = model.regression.noise
            sigma = np.full(count, np.nan) if noise.improper else np.sqrt(noise.sample(rng, count))
            degree = rng.choice(len(weights), count, p=weights)
            return {"degree": degree[:, None], "sigma": sigma[:, None]}, "prior"
        if conjugate := exact.posterior(model.regression):
            return _of_conjugate(conjugate, model.draws(posterior), picks, count, rng)
    with suppress(ModelError):  # from a distribution that cannot be drawn, or a changed global
        if posterior.of_program:
            positions = posterior.chains.positions
            return _of_program(posterior.target, positions, picks, count, rng), "prior"
    return {}, "prior"


def _of_conjugate(
    posterior: LinearPosterior, draws: Sites, picks: Picks, count: int, rng: np.random.Generator
) -> tuple[PriorDraws, str]:
    """A prior that is scaled by an improper sigma is drawn at sigma's posterior median."""
    noise, directions = posterior.noise, posterior.directions
    typical = np.median(draws["sigma"]) ** 2 if noise.improper else noise.fixed
    variance = noise._replace(fixed=typical).sample(rng, count)
    drawn = {} if noise.improper else {"sigma": np.sqrt(variance)[:, None]}
    for site in picks.keys() & {"beta", "mu"}:
        offset, matrix = (part[picks[site]] for part in directions.beta)
        # The coefficients need not be drawn jointly, since each is shown alone.
        sd = np.sqrt(posterior._sample_g(rng, variance) * variance)[:, None]
        values = offset + sd * rng.standard_normal((count, 1)) * np.linalg.norm(matrix, axis=1)
        flat = np.abs(matrix[:, ~directions.proper]).sum(axis=1) > 1e-9 * np.abs(matrix).sum(axis=1)
        drawn[site] = np.where(flat, np.nan, values)
    scaled = noise.improper and not isinstance(posterior, IndependentOfNoise)
    return drawn, "prior given sigma" if scaled else "prior"


def _of_program(
    target: "Target",
    positions: np.ndarray,
    picks: Picks,
    count: int,
    rng: np.random.Generator,
) -> PriorDraws:
    """Sites with no prior to draw are held at one value. What moves with them has none either."""
    # Imported here because they load JAX.
    import jax.numpy as jnp

    from bayeslearn.program.function import Function
    from bayeslearn.program.rows import picked
    from bayeslearn.program.running import Message, capture, run
    from bayeslearn.program.simulation import draw_site

    target.require_unchanged()
    held = _without_prior(target.trace)
    if held >= target.trace.layout.keys():
        return {}

    def forwards(words: Any, given: Mapping[str, Any]) -> dict[str, Any]:
        def choose(site: Message, current: Any) -> Any:
            if site["name"] in given:
                return current(given[site["name"]])
            return draw_site(site, words) if site["value"] is None else None

        sites = run(target.program, target.arguments.values, choose)
        return {site: jnp.asarray(sites[site]["value"]) for site in picks}

    nodes = {site: target.trace.sites[site].value for site in sorted(held)}
    ends = target.compute(nodes, positions[[0, -1], [0, -1]]) if held else {}
    words = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    inputs, outputs = capture(forwards, words[0], {site: x[0] for site, x in ends.items()})
    shown = {site: picked(outputs[site], at) for site, at in picks.items()}
    function = Function(inputs, shown, target.device)

    def at(end: int, rows: int) -> PriorDraws:
        given = {site: np.broadcast_to(x[end], (rows, *x.shape[1:])) for site, x in ends.items()}
        return function.map(words[:rows], given)

    drawn, other = at(0, count), at(1, _PROBES)
    return {
        site: np.where(np.isclose(x[:_PROBES], other[site], 0, 0, True).all(axis=0), x, np.nan)
        for site, x in drawn.items()
    }


def _without_prior(trace: "Trace") -> set[str]:
    """The latents whose density is improper or may be changed by a factor, and their ancestors."""
    from bayeslearn.program import description

    sites = [trace.sites[name] for name in description.unnormalised(trace)]
    # A weighted likelihood leaves the prior as it is.
    sites = [s for s in sites if not (s.role == "observed" and description.has_fixed_data(s))]
    found = {site.name for site in sites if site.role == "latent"}
    while sites:
        behind = set(description.latents_behind(trace, [s.total for s in sites if s.total])) - found
        sites, found = [trace.sites[name] for name in behind], found | behind
    return found
