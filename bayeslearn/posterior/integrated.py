"""The exact marginal of each site of a program that was integrated."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from bayeslearn.conjugate.integrated import SCORES, FamilyMixture, Integrated, Monotone, Nodes
from bayeslearn.conjugate.mixtures import StudentMixture
from bayeslearn.marginals import Marginals, Weighted
from bayeslearn.program.structure.elements import source_elements
from bayeslearn.program.structure.moments import conditionals, conjugate_sites
from bayeslearn.samplers.independent import Integral

_NEGLIGIBLE = 1e-11  # a weight that no quantile feels


class Quadrature(NamedTuple):
    """A program's `integral` as the `Solution` of its samples. `position` is any one draw."""

    integral: Integral
    position: np.ndarray

    @property
    def log_evidence(self) -> float:
        return self.integral.log_evidence

    def marginals(self, drawn: Mapping[str, Marginals]) -> dict[str, Marginals]:
        return _exact_marginals(self.integral, self.position, drawn)


def _exact_marginals(
    integral: Integral, position: np.ndarray, drawn: Mapping[str, Marginals]
) -> dict[str, Marginals]:
    """For those of the `drawn` sites that have one."""
    problem, graph = integral.problem, integral.problem.graph
    points, weights, rim = integral.nodes()
    nodes, main = Nodes(weights, rim), weights > _NEGLIGIBLE
    normal, shapes = conditionals(problem, points, drawn)
    monotone = _monotone(integral, position, list(normal))
    found: dict[str, Marginals] = {}
    for name, moments in normal.items():
        means, variances = (np.moveaxis(x, 0, -1).astype(float) for x in moments)
        behind, exact = graph.depends_on(graph.sites[name].value), monotone.get(name)
        if behind <= set(graph.target.trace.discrete):
            found[name] = Weighted(moments[0], weights)
            continue
        if not behind <= set(problem.collapsed.rest):
            sds = np.sqrt(variances[..., main])
            exact = StudentMixture(weights[main], math.inf, means[..., main], sds)
        found[name] = Integrated(nodes, means, variances, drawn[name], exact)
    for site in conjugate_sites(problem):
        from scipy import stats  # slow to import, and few programs need it

        a, b = (np.moveaxis(x, 0, -1) for x in shapes[site.name])
        family, given = {
            "gamma": (stats.gamma, {"a": a, "scale": 1 / b}),
            "inverse gamma": (stats.invgamma, {"a": a, "scale": b}),
        }.get(site.family, (stats.beta, {"a": a, "b": b}))
        mixture = FamilyMixture(weights[main], family, {n: x[..., main] for n, x in given.items()})
        means, variances = family.stats(**given)
        found[site.name] = Integrated(nodes, means, variances, drawn[site.name], mixture)
    return found


def _monotone(integral: Integral, position: np.ndarray, names: list[str]) -> dict[str, Marginals]:
    """The sites whose every value rises or falls with one scalar, so that its quantiles follow."""
    problem, graph = integral.problem, integral.problem.graph
    nodes = {}
    for name in names:
        value = graph.sites[name].value
        source, *others = graph.depends_on(value) or [""]
        free = graph.latents[source].free if source in problem.scalars and not others else None
        if free and value.size <= 1000 and source_elements([value], free):
            nodes[name] = value
    if not nodes:
        return {}
    positions = np.tile(position, (len(SCORES), 1))
    for axis, column in enumerate(
        np.flatnonzero(np.isin(graph.target.site_of_coordinate, problem.scalars))
    ):
        cdfs = [grid.cdf(axis) for grid in integral.grids]
        points = np.unique(np.hstack([own for own, _ in cdfs]))
        below = sum(
            x * np.interp(points, *cdf) for x, cdf in zip(integral.shares, cdfs, strict=True)
        )
        positions[:, column] = np.interp(special.ndtr(SCORES), below, points)
    values = graph.target.compute(nodes, positions)
    steps = {name: np.diff(x.astype(float), axis=0) for name, x in values.items()}
    return {
        name: Monotone(np.sort(x.astype(float), axis=0))
        for name, x in values.items()
        if ((steps[name] >= 0).all(axis=0) | (steps[name] <= 0).all(axis=0)).all()
    }
