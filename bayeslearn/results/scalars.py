"""A few of a fit's scalars, without the cost of all the others.

A deterministic site with a value for each of 100,000 rows has gigabytes of draws.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING:
    from bayeslearn.models.regression import Regression
    from bayeslearn.program.graph import Node
    from bayeslearn.results.fit import Fit
    from bayeslearn.results.polynomial_fit import PolynomialFit
    from bayeslearn.results.program_fit import ProgramFit

type Picks = Mapping[str, np.ndarray]  # by site, positions among its scalars in C order

_CHEAP = 500  # scalars whose draws are computed sooner than an excerpt of them compiles


# The next three go by attributes, since importing the classes would load JAX or formulaic.


def sampled_part(fit: "Fit") -> "ProgramFit | None":
    """The fit itself if it is a program's, or that of a sampled ready-made model's program."""
    inner = getattr(fit, "run", fit)
    return cast("ProgramFit", inner) if hasattr(inner, "target") else None


def problem_of(fit: "Fit") -> "Regression | None":
    """The regression, if the model is a ready-made one."""
    return getattr(fit, "problem", None)


def over_degrees(fit: "Fit") -> "PolynomialFit | None":
    """The fit itself if it is that of a polynomial whose degree is unknown."""
    return cast("PolynomialFit", fit) if hasattr(fit, "degree_prior") else None


def shapes(fit: "Fit") -> dict[str, tuple[int, ...]]:
    """The sites of the summary, in its order."""
    if sampled_part(fit) is fit:
        sites = cast("ProgramFit", fit).target.trace.having("latent", "deterministic")
        return {site.name: site.value.shape for site in sites}
    if problem := problem_of(fit):
        return {site: (len(problem.columns),) * (site == "beta") for site in fit._marginals()}
    return {site: values.shape[2:] for site, values in fit.draws.items()}


def sizes(fit: "Fit") -> dict[str, int]:
    return {site: math.prod(shape) for site, shape in shapes(fit).items()}


def labels(fit: "Fit", picks: Picks) -> dict[str, list[str]]:
    """As in the summary."""
    every = shapes(fit)
    named = {site: fit.labels.scalars(site, every[site]) for site in picks}
    return {site: [named[site][place] for place in at] for site, at in picks.items()}


def draws(fit: "Fit", picks: Picks) -> dict[str, np.ndarray]:
    """Each shaped (chain, draw, pick)."""
    if (run := sampled_part(fit)) is fit and sum(sizes(fit).values()) > _CHEAP:
        sites = run.target.trace.sites
        nodes = {site: picked(sites[site].value, at) for site, at in picks.items()}
        return run.target.compute(nodes, run.chains.positions)
    return {site: flat(fit.draws[site], 2)[..., at] for site, at in picks.items()}


def flat(values: np.ndarray, leading: int) -> np.ndarray:
    """With one axis for all of a site's scalars."""
    return values.reshape(*values.shape[:leading], math.prod(values.shape[leading:]))


def picked(node: "Node", at: np.ndarray) -> "Node":
    """A vector of these scalars, which computes few others."""
    # Imported here because they load JAX.
    import jax.numpy as jnp

    from bayeslearn.program.graph import Node, datum
    from bayeslearn.program.rows import take_rows

    places = []
    for axis, along in enumerate(np.unravel_index(at, node.shape) if node.shape else ()):
        rows, place = np.unique(along, return_inverse=True)
        node = take_rows(node, axis, rows)
        places.append(place)
    within = np.ravel_multi_index(tuple(places), node.shape) if places else at
    return Node(at.shape, node.dtype, jnp.take, (node, datum(within)), {})
