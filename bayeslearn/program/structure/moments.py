"""What each site's distribution is at a point of a collapsed posterior."""

from collections.abc import Container, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.program.sites import Site
from bayeslearn.program.structure.conjugate_sites import ConjugateSite, GammaSite, SimplexSite
from bayeslearn.program.structure.factor_graph import Subgraph, pytree
from bayeslearn.program.structure.gaussian import GaussianBlock, obstacles
from bayeslearn.program.structure.integrable import Collapsed, Integrable, roughly_entering
from bayeslearn.runtime.batches import RowMap

_FAMILIES = (GammaSite, SimplexSite)
_MOST_VALUES = 2**23  # of one site, over all the points or all the probes
_MOST_PROBES = 500


@pytree
class _Reader:
    """Reads the conditional moments at a point.

    `probes` are rows of noise. A value's variance is the sum of its squared changes under them.
    """

    collapsed: Collapsed
    affine: Subgraph
    probes: Any

    def __call__(self, point: jax.Array) -> tuple[Any, Any]:
        free, closed = self.collapsed.given(point), self.collapsed.closed
        shapes = {x.name: x.parameters(free) for x in closed if isinstance(x, _FAMILIES)}
        block = next((each for each in closed if isinstance(each, GaussianBlock)), None)
        if block is None:
            return {name: (x, jnp.zeros(x.shape)) for name, x in self.affine(free).items()}, shapes
        solution = block.solve(free)

        def values(noise: jax.Array) -> Any:
            found = self.affine(free | block.named(free, solution.at(noise)))
            return jax.tree.map(lambda x: x.astype(float), found)

        means, slope = jax.linearize(values, jnp.zeros(solution.size))
        moves = jax.vmap(slope)(self.probes)
        return {name: (means[name], jnp.sum(moves[name] ** 2, axis=0)) for name in means}, shapes


def conditionals(
    problem: Integrable, points: np.ndarray, wanted: Container[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """By site, with a first axis for the points: normal means and variances, and conjugate shapes.

    A site that a point fixes has the variance 0. One that is neither, or is too large, is left out.
    """
    graph, block = problem.graph, problem.block
    probes = _probes(problem) if block else np.empty((0, 0))
    every_probe = probes.shape[0] == probes.shape[1]
    affine = _affine_sites(problem, max(len(points), len(probes)), every_probe)
    sites = {site.name: site.value for site in affine if site.name in wanted}
    reader = _Reader(problem.collapsed, graph.part(sites), probes)
    work = problem.work + len(probes) * reader.affine.work
    return RowMap(_Reader.__call__, reader, work, graph.target.device)(points)


def conjugate_sites(problem: Integrable) -> list[ConjugateSite]:
    return [each for each in problem.collapsed.closed if isinstance(each, _FAMILIES)]


def _affine_sites(problem: Integrable, points: int, every_probe: bool) -> Iterator[Site]:
    graph, block = problem.graph, problem.block.names if problem.block else ()
    for site in graph.target.trace.having("latent", "deterministic"):
        latents = graph.depends_on(site.value)
        known = latents <= {*block, *problem.collapsed.rest}
        simple = every_probe or site.name in block or latents.isdisjoint(block[:1])
        small = site.value.size * points <= _MOST_VALUES
        # Across a jump the trapezoid rule is no better than its step.
        smooth = set(problem.scalars).isdisjoint(roughly_entering(graph, [site.value], True))
        if known and simple and small and smooth and obstacles(graph, [site.value]).allow(block):
            yield site


def _probes(problem: Integrable) -> np.ndarray:
    """With many groups, one probe moves them all, which is right for the groups' own variances."""
    assert problem.block is not None
    sizes = [problem.graph.latents[name].value.size for name in problem.block.names]
    if sum(sizes) <= _MOST_PROBES or not problem.block.groupings:
        return np.eye(sum(sizes))
    together = np.arange(sum(sizes)) < sizes[0]
    return np.vstack([together, np.eye(sum(sizes[1:]), sum(sizes), sizes[0])])
