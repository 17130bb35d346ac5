"""The record of a program's fit: its data, and what tells whether a program is the one fitted."""

import math
from collections.abc import Mapping

import numpy as np

from bayeslearn.program.target import Target
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.results.storage import arguments, common, summaries, values
from bayeslearn.results.storage.container import Record
from bayeslearn.results.weighted_fit import WeightedFit

_PROBES = 64


def record(fit: ProgramFit, with_arguments: bool = True) -> Record:
    """A *point* is a draw, or one from before resampling if the fit has such."""
    target, positions, weighted = fit.target, fit.chains.positions, None
    drawn = np.arange(math.prod(positions.shape[:2]))
    if isinstance(fit, WeightedFit):
        (positions, log_weights), drawn = fit.population, fit.chosen.ravel()
        draws = dict(fit.weighted_draws)
        weighted = {"draws": draws, "log_weights": log_weights, "chosen": fit.chosen}
    points = positions.reshape(-1, target.size)
    probes = drawn[np.linspace(0, len(drawn) - 1, _PROBES).astype(int)]
    own = {
        "latents": list(target.trace.layout),
        "unconstrained": {name: points[:, target.owners == name] for name in transformed(target)},
        "weighted": weighted,
        "probes": {"points": probes, "log_joint": log_joint(target, points[probes])},
    }
    own |= _arguments(fit) if with_arguments else {}
    return common.record(fit) | {"summary": summaries.record(fit), "program": own}


def transformed(target: Target) -> list[str]:
    """The latents whose part of a position is not simply their value."""
    latents = target.trace.having("latent")
    return [site.name for site in latents if not (site.unbounded or site.discrete)]


def log_joint(target: Target, positions: np.ndarray) -> np.ndarray:
    """Of the sites' own values, so it does not depend on how they are made unconstrained."""
    terms = target.density.map(positions)
    with np.errstate(invalid="ignore"):
        return terms.log_prior + terms.log_likelihood


def points(stored: Record) -> Mapping[str, np.ndarray]:
    """Each site's values, with a row for each point."""
    if weighted := stored["program"]["weighted"]:
        return weighted["draws"]
    draws = stored["draws"]
    return {site: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]) for site, x in draws.items()}


def _arguments(fit: ProgramFit) -> Record:
    if fit.of_log_density:
        x = fit.target.trace.sites["x"]
        lacking = [] if x.unbounded and x.mask else ["start"]
        return {"kind": "log_density", "shape": list(x.value.shape), "unstored": lacking}
    if (given := arguments.read_by(fit.target)) is None:
        return {"kind": "numpyro", "arguments": {}, "unstored": list(fit.target.arguments.values)}
    kept = {name: value for name, value in given.items() if values.storable(value)}
    return {"kind": "numpyro", "arguments": kept, "unstored": [n for n in given if n not in kept]}
