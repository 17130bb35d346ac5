"""Whether a discrete value that never changes is determined by the data, or is stuck."""

import numpy as np

from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.structure.gaussian import obstacles
from bayeslearn.samplers.gibbs_plan import Step
from bayeslearn.samplers.gibbs_updates import Draw, ThenDraw, WithoutBlock


def stuck_problems(
    graph: FactorGraph, steps: list[Step], starts: np.ndarray | None, positions: np.ndarray
) -> list[str]:
    """A problem if the sampler may be unable to move a discrete value that never changed.

    `starts` is None if the chains began at draws from the discrete sites' exact conditional.
    """
    target, still = graph.target, np.ptp(positions, axis=(0, 1)) == 0
    for step in steps:
        name = step.sites[0]
        own = target.site_of_coordinate == name
        if name not in target.trace.discrete or not still[own].any():
            continue
        # Chains that begin apart and end together have shown that they can move.
        untested = starts is not None and still[own].all() and not np.ptp(starts[:, own], 0).any()
        if (untested and own.sum() > 1) or _is_switch(graph, step):
            return [
                f"Some values of {name!r} never changed, and the sampler may be unable to change "
                "them, so their probabilities are unknown. Sum the site out, or narrow the priors "
                "of the sites that it switches on and off."
            ]
    return []


def _is_switch(graph: FactorGraph, step: Step) -> bool:
    """Whether a discrete site switches a continuous one on and off.

    While it is off, that one drifts under its prior, to values at which it is never switched on.
    """
    name, update = step.sites[0], step.update
    if isinstance(update, ThenDraw) or isinstance(getattr(update, "density", None), WithoutBlock):
        return False
    continuous = [site for site in graph.latents.values() if not site.discrete]
    if name in graph.depends_on(*(site.parameters.get("scale") for site in continuous)):
        return True
    parameters = [node for site in graph.entered_by(name) for node in site.parameters.values()]
    partners = {x for pair in obstacles(graph, parameters).products if name in pair for x in pair}
    return not isinstance(update, Draw) and any(site.name in partners for site in continuous)
