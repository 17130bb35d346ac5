"""Find improper posteriors of scales and shapes, which a search along straight rays misses.

As the scale of a hierarchy vanishes, the likelihood tends to that of complete pooling and not to
zero (Hobert and Casella 1996). The joint density hides this in the neck of a funnel. A shape such
as degrees of freedom has a limit too, beyond which the density is rounding noise.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import numpyro.distributions as dist

from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node
from bayeslearn.program.sites import Site
from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.structure.integrable import Collapsed, NotExact, integrable
from bayeslearn.samplers.independent import batched

_GRID = np.arange(-60.0, 61.0, 2)  # unconstrained values, which for a scale are logs
_LEVEL = 1e-3  # a log density that changes by less between nodes counts as flat
_LARGEST_SHAPE = 1e9
_MOST_COORDINATES = 8  # of each site


def unconfined(
    graph: FactorGraph, suspects: Collection[str], position: np.ndarray
) -> Iterator[str]:
    """Those of the sites with improper priors along which the mass is infinite."""
    for name in suspects:
        indices = np.flatnonzero(graph.target.site_of_coordinate == name)[:_MOST_COORDINATES]
        if any(_has_level_limit(graph, name, index, position) for index in indices):
            yield name
    with suppress(NotExact):
        yield from _with_level_marginal(graph, suspects, position)


def _has_level_limit(graph: FactorGraph, name: str, index: int, position: np.ndarray) -> bool:
    """Whether the density stays flat as one coordinate goes to either end of its range.

    The latents whose spread it sets are held at their prior's centre, as complete pooling has them.
    """
    entered = [site for site in graph.entered_by(name) if site.name != name]
    shapes = [x for site in entered for x in _shapes(site) if name in graph.depends_on(x)]
    pooled = [
        site
        for site in entered
        if site.role == "latent" and _has_centre(site) and name in graph.depends_on(*_spreads(site))
    ]
    if not (pooled or shapes):
        return False
    others = [site for site in graph.sites.values() if site not in pooled]
    terms = [x for site in others for x in (site.total, site.log_jacobian) if x]

    trace, device = graph.target.trace, graph.target.device
    rows = np.tile(position, (len(_GRID), 1))
    rows[:, index] = _GRID
    needed = [dict(site.parameters) for site in pooled], shapes
    parameters, shape_values = Function([trace.position], needed, device).map(rows)
    sizes = np.max([0 * _GRID, *(x.reshape(len(rows), -1).max(axis=1) for x in shape_values)], 0)
    inputs, own = [trace.position, *(site.value for site in pooled)], [x.total for x in pooled]
    parts = Function(inputs, (terms, own), device).map(rows, *map(_centres, pooled, parameters))
    with np.errstate(invalid="ignore"):
        log_densities, priors = (sum(part, 0 * _GRID) for part in parts)
        usable = np.flatnonzero(np.isfinite(log_densities + priors) & (sizes <= _LARGEST_SHAPE))
    for near, far in (usable[1::-1], usable[-2:]) if len(usable) > 3 else ():
        # The centre stands for the whole prior only in a direction in which the prior concentrates.
        closing = priors[far] > priors[near] + 0.5
        growing = not pooled and sizes[far] > np.sqrt(_LARGEST_SHAPE) and sizes[far] > sizes[near]
        if (closing or growing) and log_densities[far] > log_densities[near] - _LEVEL:
            return True
    return False


def _with_level_marginal(
    graph: FactorGraph, suspects: Collection[str], position: np.ndarray
) -> Iterator[str]:
    """The scales whose density has a flat tail once a Gaussian block is integrated out."""
    problem = integrable(graph)
    if not problem.block or len(problem.collapsed.closed) > 1:
        return
    chosen = np.isin(graph.target.site_of_coordinate, problem.scalars)
    for place, name in enumerate(map(str, graph.target.site_of_coordinate[chosen])):
        if name not in suspects or name in problem.locations:
            continue
        points = np.tile(np.r_[position[chosen], problem.cases[0]], (len(_GRID), 1))
        points[:, place] = _GRID
        log_densities = batched(Collapsed.log_density, problem)(points)
        log_densities = np.where(log_densities < np.inf, log_densities, -np.inf)
        top = int(log_densities.argmax())
        if not log_densities[top] > log_densities.min() + 10:
            continue
        for tail in (log_densities[top:], log_densities[top::-1]):
            # Rounding spoils the far tail, so it is read 12 to 16 units from the mode.
            if len(tail) > 8 and np.isfinite(tail[8]) and np.ptp(tail[6:9]) < _LEVEL:
                yield name


def _shapes(site: Site) -> list[Node]:
    return [x for key, x in site.parameters.items() if key.startswith(("df", "concentration"))]


def _spreads(site: Site) -> list[Node]:
    return [node for key, node in site.parameters.items() if key != "loc"]


def _has_centre(site: Site) -> bool:
    located = "loc" in site.parameters and (site.unbounded or site.family is dist.LogNormal)
    return located or site.family in (dist.Beta, dist.Gamma, dist.Dirichlet)


@np.errstate(all="ignore")
def _centres(site: Site, own: dict[str, np.ndarray]) -> np.ndarray:
    """The middle of a site's prior, for each row of its parameters."""

    def aligned(rows: np.ndarray) -> np.ndarray:
        return np.array([np.broadcast_to(row, site.value.shape) for row in rows], float)

    if site.family is dist.Beta:
        return 1 / (1 + aligned(own["concentration0"]) / aligned(own["concentration1"]))
    if site.family is dist.Gamma:
        return aligned(own["concentration"]) / aligned(own["rate"])
    if site.family is dist.Dirichlet:
        return aligned(own["concentration"] / own["concentration"].sum(axis=-1, keepdims=True))
    return aligned(np.exp(own["loc"]) if site.family is dist.LogNormal else own["loc"])
