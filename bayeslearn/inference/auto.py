"""The fixed rules by which `auto` chooses a method for a program."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayeslearn.errors import quoted
from bayeslearn.evidence.scouting import ANOTHER_MODE
from bayeslearn.inference import structured
from bayeslearn.inference.assembly import Job
from bayeslearn.inference.fallbacks import answers, is_beyond_samplers
from bayeslearn.inference.general import by_default
from bayeslearn.optimize.search import DIFFUSE
from bayeslearn.program.structure.dependence import Dependence
from bayeslearn.program.structure.discrete import sum_out
from bayeslearn.program.structure.gaussian import find_blocks
from bayeslearn.program.structure.integrable import Integrable, NotExact, integrable
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers.options import Gibbs

_MOST_EXACT_WORK = 3e10  # some seconds' worth, beyond which sampling is cheaper


def automatically(job: Job, rng: np.random.Generator, workers: Workers) -> ProgramFit:
    """The exact fit, or else the first sampler's that has no problems, or else the first's."""
    graph = Dependence(job.target)
    try:
        problem = integrable(graph)
        if problem.work * _evaluations(job, problem) > _MOST_EXACT_WORK:
            raise NotExact("it would cost far more than sampling")
        return replace(structured.exactly(job, problem, rng), reason=_why_exact(problem))
    except NotExact as refusal:
        opening = f"There is no exact path, since {refusal.cause}."
    first = None
    for fit, why in _samplers(job, graph, rng, workers):
        fit = replace(fit, reason=" ".join(filter(None, [opening, why, fit.reason])))
        if answers(fit, first) if first else not _gibbs_may_help(fit):
            return fit
        first = first or fit
    assert first is not None
    return first


def _gibbs_may_help(fit: ProgramFit) -> bool:
    """Gibbs crosses funnels, but is no better than NUTS at reaching a mode that is not weighed."""
    unweighed = any(problem.startswith((ANOTHER_MODE, DIFFUSE)) for problem in fit.problems)
    return bool(fit.problems) and not (unweighed or is_beyond_samplers(fit))


def _evaluations(job: Job, problem: Integrable) -> int:
    """Roughly, the nodes of the quadrature and then the draws."""
    nodes = (1, 600, 6000)[np.isin(job.target.owners, problem.scalars).sum()]
    draws = job.settings.chains * job.settings.draws if problem.collapsed.rest else 0
    return len(problem.cases) * nodes + draws


def _samplers(
    job: Job, graph: Dependence, rng: np.random.Generator, workers: Workers
) -> Iterator[tuple[ProgramFit, str]]:
    """Fits by the methods that suit, cheapest first, each with the reason for trying it."""
    discrete = job.target.trace.discrete
    if not discrete:
        yield by_default(job, rng, workers), "All latents are continuous, which suits NUTS."
        if not _has_hierarchy(graph):
            return
    elif summed := sum_out(graph):
        fit = by_default(structured.without_discrete(job, summed), rng, workers)
        why = f"The discrete {quoted(discrete)} was summed out, and then drawn given each draw."
        yield structured.with_discrete(job, summed, fit, rng), why
    else:
        why = f"The discrete {quoted(discrete)} cannot be summed out, so it needs Gibbs."
        yield structured.by_gibbs(job, Gibbs(), rng, workers), why
        return
    why = "NUTS failed its diagnostics, and Gibbs passed them."
    yield structured.by_gibbs(job, Gibbs(), rng, workers), why


def _has_hierarchy(graph: Dependence) -> bool:
    """Whether other latents set the prior of a Gaussian block: the funnel that Gibbs can cross."""
    block = next(find_blocks(graph, graph.latents), ())
    priors = (node for name in block for node in graph.latents[name].parameters.values())
    return not graph.behind(*priors) <= set(block)


def _why_exact(problem: Integrable) -> str:
    rest, discrete = problem.collapsed.rest, problem.graph.target.trace.discrete
    ways = {
        "integrated in closed form": [name for name in problem.graph.latents if name not in rest],
        "integrated by quadrature": problem.scalars,
        "summed": discrete,
    }
    done = "; ".join(f"{quoted(names)} {way}" for way, names in ways.items() if names)
    return f"The posterior is exact: {done}."
