"""The record of a program's fit: its data, and what tells whether a program is the one fitted."""

import math
from collections.abc import Mapping

import numpy as np

from bayeslearn.models.program_model import ProgramModel
from bayeslearn.posterior.samples import Samples
from bayeslearn.posterior.weighted import WeightedSamples
from bayeslearn.program.target import Target
from bayeslearn.storage import arguments, values
from bayeslearn.storage.container import Record

_PROBES = 64


def samples_record(posterior: Samples) -> Record:
    """A *point* is a draw, or one from before resampling if the posterior has such."""
    target, weighted, drawn = posterior.target, None, np.arange(math.prod(posterior.shape))
    if isinstance(posterior, WeightedSamples):
        drawn, log_weights = posterior.chosen.ravel(), posterior.population.log_weights
        draws = dict(posterior.points)
        weighted = {"draws": draws, "log_weights": log_weights, "chosen": posterior.chosen}
    points = posterior.positions.reshape(-1, target.size)
    probes = drawn[np.linspace(0, len(drawn) - 1, _PROBES).astype(int)]
    return {
        "draws": dict(posterior.draws),
        "latents": list(target.trace.layout),
        "unconstrained": {
            name: points[:, target.site_of_coordinate == name] for name in transformed(target)
        },
        "weighted": weighted,
        "probes": {"points": probes, "log_joint": log_joint(target, points[probes])},
    }


def transformed(target: Target) -> list[str]:
    """The latents whose part of a position is not simply their value."""
    latents = target.trace.having("latent")
    return [site.name for site in latents if not (site.unbounded or site.discrete)]


def log_joint(target: Target, positions: np.ndarray) -> np.ndarray:
    """Of the sites' own values, so it does not depend on how they are made unconstrained."""
    terms = target.density.map(positions)
    with np.errstate(invalid="ignore"):
        return terms.log_prior + terms.log_likelihood


def points(samples: Record) -> Mapping[str, np.ndarray]:
    """Each site's values, with a row for each point."""
    if weighted := samples["weighted"]:
        return weighted["draws"]
    draws = samples["draws"]
    return {site: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]) for site, x in draws.items()}


def record(model: ProgramModel) -> Record:
    """The arguments that the program reads, and the names of those that a file cannot hold."""
    if model.of_log_density:
        x = model.target.trace.sites["x"]
        lacking = [] if x.unbounded and x.mask else ["start"]
        return {"kind": "log_density", "shape": list(x.value.shape), "unstored": lacking}
    if (given := arguments.read_by(model.target)) is None:
        return {"kind": "numpyro", "arguments": {}, "unstored": list(model.target.arguments.values)}
    kept = {name: value for name, value in given.items() if values.storable(value)}
    return {"kind": "numpyro", "arguments": kept, "unstored": [n for n in given if n not in kept]}
