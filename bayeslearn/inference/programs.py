"""Fit a NumPyro program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.evidence.coverage import mode_problems
from bayeslearn.evidence.estimate import Unnormalised
from bayeslearn.evidence.scouting import needs_scouts, resume, scout_problems
from bayeslearn.inference.health import chain_problems
from bayeslearn.inference.propriety import require_proper
from bayeslearn.inference.settings import Settings
from bayeslearn.inference.starting import find_start, read_init
from bayeslearn.optimize.objective import DENSITY, Objective
from bayeslearn.program import description
from bayeslearn.program.arguments import Program, bind_arguments, program_name
from bayeslearn.program.target import Target, build_target
from bayeslearn.results.labels import Labels
from bayeslearn.results.observations import Observed
from bayeslearn.results.program_fit import Chains, ProgramFit
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.devices import choose_device
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import nuts
from bayeslearn.samplers.options import NUTS


@one_blas_thread()
def fit_program(program: Program, data: Any, settings: Settings) -> ProgramFit:
    """Check the program and its data, find a start, and run NUTS."""
    arguments = bind_arguments(program, data, settings.missing)
    if settings.method == "exact":
        raise ModelError(
            "method='exact' is for ready-made models. A program needs 'auto' or 'nuts'."
        )
    options = settings.method if isinstance(settings.method, NUTS) else NUTS()
    target = build_target(program, arguments, choose_device(settings.device))
    labels = label_sites(target, settings)
    init = read_init(target, options.init or {}, settings.chains)
    rng = np.random.default_rng(settings.seed)
    total = settings.chains * settings.draws
    with Progress(settings.progress, total) as progress, Workers() as workers:
        compiling = nuts.precompile(target, options, settings.chains, workers)
        objective = Objective(target, DENSITY, workers)
        start, peaks = find_start(objective, init, settings.chains, rng)
        require_proper(objective, start.positions[0], peaks)
        if compiling:
            target.constrain(start.positions)  # compiles meanwhile
            workers.result(compiling)
        run = nuts.sample(target, start, options, settings.draws, rng, workers, progress)
    chains = Chains(run.records.positions, peaks, run)
    return assemble(target, chains, run.stats, run.notes, labels, "nuts", settings.seed)


def label_sites(target: Target, settings: Settings) -> Labels:
    labels = Labels({**description.dimensions(target.trace), **settings.dims}, settings.coords)
    labels.check({name: site.value.shape for name, site in target.trace.sites.items()})
    return labels


def assemble(
    target: Target,
    chains: Chains,
    stats: Mapping[str, np.ndarray],
    notes: Sequence[str],
    labels: Labels,
    method: str,
    seed: int,
    doubts: Sequence[str] = (),
) -> ProgramFit:
    """Judge the chains, and describe the model, in a Fit."""
    trace, dropped = target.trace, target.arguments.dropped_rows
    problems = [
        *doubts,
        *mode_problems(chains.peaks, chains.positions, target.owners),
        *chain_problems(chains.positions, target.owners, stats),
    ]
    return ProgramFit(
        name=program_name(target.program),
        method=method,
        seed=seed,
        priors=description.priors(trace),
        problems=problems or _missed_modes(target, chains, seed),
        notes=[f"{len(dropped)} rows with missing values were dropped."] * bool(dropped) + [*notes],
        observed={
            name: Observed(
                values, trace.sites[name].discrete, description.censoring(trace.sites[name])
            )
            for name, values in description.observations(trace).items()
        },
        dropped_rows=dropped,
        unnormalised={
            n: Unnormalised(why, form=description.form(trace.sites[n]))
            for n, why in description.unnormalised(trace).items()
        },
        sample_stats=stats,
        labels=labels,
        target=target,
        chains=chains,
    )


def _missed_modes(target: Target, chains: Chains, seed: int) -> list[str]:
    if not needs_scouts(chains.peaks):
        return []
    rng = np.random.default_rng([seed, 0, 1])
    with Workers() as workers:
        run = chains.run or resume(target, chains.positions, chains.peaks, 100, rng, workers)
        return scout_problems(run, chains.positions, rng, workers)
