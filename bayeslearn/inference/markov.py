"""Fit by Markov chains."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.inference.assembly import Job
from bayeslearn.inference.health import chain_problems
from bayeslearn.inference.proposing import independent_sampler, reach_problems
from bayeslearn.inference.starting import find_start, read_init
from bayeslearn.optimize.newton import Peak
from bayeslearn.program.proposals import conditional_move
from bayeslearn.results.program_fit import Chains, ProgramFit
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import metropolis, nuts
from bayeslearn.samplers.metropolis_kernel import Conditional, Jump, Move, Walk
from bayeslearn.samplers.options import NUTS, Metropolis


def by_nuts(job: Job, options: NUTS, rng: np.random.Generator, workers: Workers) -> ProgramFit:
    return run_nuts(job, options, *start_nuts(job, options, rng, workers), rng, workers)


def start_nuts(
    job: Job, options: NUTS, rng: np.random.Generator, workers: Workers
) -> tuple[nuts.Start, list[Peak]]:
    """`find_start`, while the sampler compiles."""
    target, _, settings = job
    init = read_init(target, options.init or {}, settings.chains)
    compiling = nuts.precompile(target, options, settings.chains, workers)
    start, peaks = find_start(target, init, settings.chains, rng, workers)
    if compiling:
        target.constrain(start.positions)  # compiles meanwhile
        workers.result(compiling)
    return start, peaks


def run_nuts(
    job: Job,
    options: NUTS,
    start: nuts.Start,
    peaks: list[Peak],
    rng: np.random.Generator,
    workers: Workers,
) -> ProgramFit:
    target, _, settings = job
    with Progress(settings.progress, settings.chains * settings.draws) as progress:
        run = nuts.sample(target, start, options, settings.draws, rng, workers, progress)
    chains = Chains(run.records.positions, peaks, run)
    return judged(job, "nuts", chains, run.stats, notes=run.notes)


def by_metropolis(
    job: Job, options: Metropolis, rng: np.random.Generator, workers: Workers
) -> ProgramFit:
    target, _, settings = job
    init = read_init(target, options.init or {}, settings.chains)
    fixed = None if options.scale is None else _step_factor(options.scale, target.size)
    start, peaks = find_start(target, init, settings.chains, rng, workers)
    move: Move
    tuning: Any = None
    proposal = None
    if callable(options.proposal):
        function = conditional_move(target, options.proposal)
        move, tuning = Conditional(function.code), function.data
    elif options.proposal == "walk":
        move = Walk(target.size)
        tuning = start.factor if fixed is None else fixed
    else:
        proposal = independent_sampler(target, options.proposal, peaks, rng).proposal
        move = Jump(target.size + 1, proposal)
    with Progress(settings.progress, settings.chains * settings.draws) as progress:
        run = metropolis.sample(
            target, start.positions, move, tuning, options, settings.draws, rng, workers, progress
        )
    chains, doubts = Chains(run.records.positions, peaks, run), []
    if not isinstance(options.proposal, str):
        doubts = reach_problems(target, start, proposal, chains.positions, rng, workers)
    return judged(job, "metropolis", chains, run.stats, doubts)


def judged(
    job: Job,
    method: str,
    chains: Chains,
    stats: dict[str, np.ndarray],
    doubts: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> ProgramFit:
    problems = [*doubts, *chain_problems(chains.positions, job.target.owners, stats)]
    return ProgramFit(**job.fields(method, chains, problems, notes), sample_stats=stats)


def _step_factor(scale: Any, size: int) -> np.ndarray:
    """A square root of the covariance that `Metropolis(scale=)` describes."""
    given = np.asarray(scale, float)
    factor = np.diag(np.broadcast_to(given, size)) if given.shape in ((), (size,)) else given
    if factor.shape != (size, size) or not np.isfinite(np.linalg.slogdet(factor)[1]):
        raise ModelError(
            f"scale is a positive number, {size} of them, or an invertible {size} by {size} matrix."
        )
    return factor
