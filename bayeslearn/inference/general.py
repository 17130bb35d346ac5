"""What `auto` does with a continuous posterior that has no structure to use.

One mode goes to NUTS, after ChEES where batches pay, and a small program that defeats it to SMC.
Several go to the first method that weighs them without problems.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.evidence import strata
from bayeslearn.evidence.chains import Chains
from bayeslearn.evidence.coverage import in_percent
from bayeslearn.inference import markov, weighted
from bayeslearn.inference.assembly import Job
from bayeslearn.inference.fallbacks import is_beyond_samplers
from bayeslearn.inference.health import chain_problems
from bayeslearn.inference.proposing import independent_sampler
from bayeslearn.optimize.modes import incomplete_problems
from bayeslearn.optimize.newton import Peak
from bayeslearn.optimize.search import DIFFUSE, is_scanned, search_problems, weighty, wider_search
from bayeslearn.program.proposals import prior_proposal
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.runtime.devices import is_accelerator
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import hamiltonian, smc
from bayeslearn.samplers.options import NUTS, SMC, ChEES

_SHARE_ERROR = 0.005  # in the log evidence, which leaves the modes' weights as sure as the draws
_FINITE_VARIANCE = 0.5  # Pareto k
_FEW_PARAMETERS = 4  # so few that particles from the prior leave no part of the space unvisited
_CHEAP_DENSITY = 2e4  # SMC evaluates it some millions of times
_HEAVY_DENSITY, _NARROW = 4e5, 2**14
_FULL_LENGTH = 2000  # draws; a shorter run's problems may come from its length alone


def by_default(job: Job, rng: np.random.Generator, workers: Workers) -> ProgramFit:
    first = ChEES() if _many_chains_pay(job) else NUTS()
    start, peaks = markov.start_hamiltonian(job, first, rng, workers)
    modes, shares = weighty(peaks)
    if DIFFUSE in search_problems(peaks) and (fit := _tempered(job, peaks, rng)):
        return replace(fit, reason="But the likelihood has many small modes, which SMC weighs.")
    if len(modes) < 2:
        fit = markov.run_hamiltonian(job, first, start, peaks, rng, workers)
        if fit.method == "chees" and not fit.problems:
            return replace(fit, reason="But here many chains at once cost less, so ChEES ran.")
        if fit.method == "chees" and not is_beyond_samplers(fit):
            fit = markov.run_hamiltonian(job, NUTS(), start, peaks, rng, workers)
        return _without_gradients(job, fit, rng, workers) if fit.problems else fit
    tried = []
    for fit in _attempts(job, start, peaks, rng, workers):
        tried.append(fit)
        if not fit.problems or is_beyond_samplers(fit):
            break
    best = min(tried, key=lambda fit: (not is_beyond_samplers(fit), len(fit.problems)))
    how = "ran in each and weighed them" if best.chains.strata else "was the best way to weigh them"
    reason = f"But there are {len(modes)} modes ({in_percent(shares)}), and {best.method!r} {how}."
    return replace(best, reason=reason)


def _many_chains_pay(job: Job) -> bool:
    """Every subchain must warm up, which a short run does not repay."""
    target, _, settings = job
    # On a CPU a batch shares each trip to memory, but its own arrays must stay in the cache.
    roomy = target.density.work >= _HEAVY_DENSITY and target.density.width <= _NARROW
    long_enough = settings.chains * settings.draws >= _FULL_LENGTH
    return long_enough and (roomy or is_accelerator(target.device))


def _without_gradients(
    job: Job, failed: ProgramFit, rng: np.random.Generator, workers: Workers
) -> ProgramFit:
    """SMC's fit if it is sound. Steps, hard edges and very heavy tails defeat NUTS, and not SMC."""
    target, _, settings = job
    small = target.size <= _FEW_PARAMETERS and target.density.work <= _CHEAP_DENSITY
    # After a scan, SMC is told where the mass is, and need not find it from the prior.
    scanned = is_scanned(failed.chains.peaks) and target.size <= smc.AFFORDABLE_SIZE
    long_enough = settings.chains * settings.draws >= _FULL_LENGTH
    if (small or scanned) and long_enough and not is_beyond_samplers(failed):
        with suppress(ModelError):
            positions, known, *_ = failed.chains
            prior, peaks = (
                prior_proposal(target),
                wider_search(target, positions, known, rng, workers),
            )
            fit = weighted.run_smc(job, prior, SMC(), peaks, rng)
            # A chain that stayed higher than every particle was in a spike that they all missed.
            before, after = (each.chains.draws(target).log_density for each in (failed, fit))
            if not fit.problems and np.median(before, axis=1).max() <= after.max():
                return replace(fit, reason="But NUTS failed its diagnostics, and SMC passed them.")
    return failed


def _tempered(job: Job, peaks: list[Peak], rng: np.random.Generator) -> ProgramFit | None:
    """SMC's fit, if the program is small enough and its prior can be drawn from."""
    if job.target.size <= smc.AFFORDABLE_SIZE:
        with suppress(ModelError):
            return weighted.run_smc(job, prior_proposal(job.target), SMC(), peaks, rng)
    return None


def _attempts(
    job: Job,
    start: hamiltonian.Start,
    peaks: list[Peak],
    rng: np.random.Generator,
    workers: Workers,
) -> Iterator[ProgramFit]:
    """From the cheapest to the dearest. A method that refuses is passed over."""
    target = job.target
    # Only chains that move between modes can reach unknown ones.
    if search_problems(peaks) or incomplete_problems(peaks):
        yield markov.run_hamiltonian(job, NUTS(), start, peaks, rng, workers)
        return
    sampler = independent_sampler(target, "student", peaks, rng)
    if sampler.efficient:
        fit = weighted.run_importance(job, sampler, None, peaks, rng)
        if fit.weights and fit.weights.pareto_k < _FINITE_VARIANCE:
            yield fit
    yield markov.run_hamiltonian(job, NUTS(), start, peaks, rng, workers)
    with suppress(ModelError):
        yield _mode_by_mode(job, peaks, rng, workers)
    if tempered := _tempered(job, peaks, rng):
        yield tempered


def _mode_by_mode(
    job: Job, peaks: list[Peak], rng: np.random.Generator, workers: Workers
) -> ProgramFit:
    """NUTS in each mode. Each draw is then taken from one of them, by their evidences."""
    target, _, settings = job
    shape = settings.chains, settings.draws
    with Progress(settings.progress) as progress:
        parts = strata.explore(target, weighty(peaks)[0], shape, rng, workers, progress)
    evidence, shares = strata.weigh(target, parts, _SHARE_ERROR, rng, workers)
    if not evidence.reliable:
        raise ModelError("The modes cannot be weighed.")
    picked = (rng.choice(len(parts), shape, p=shares), *np.indices(shape))
    each = [part.run.stats for part in parts]
    stats = {name: np.array([own[name] for own in each])[picked] for name in each[0]}
    positions = np.array([part.positions for part in parts])[picked]
    # Mixing the modes at random would hide how slowly the chains move within each.
    judged = (chain_problems(part.positions, target.owners, part.run.stats) for part in parts)
    chains = Chains(positions, peaks, run=None, searched=True, strata=parts)
    fields = job.fields("nuts", chains, next(filter(None, judged), []))
    return ProgramFit(**fields, sample_stats=stats)
