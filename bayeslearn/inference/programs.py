"""Fit a NumPyro program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError
from bayeslearn.evidence.coverage import mode_problems
from bayeslearn.evidence.estimate import Unnormalised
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
) -> ProgramFit:
    """Judge the chains, and describe the model, in a Fit."""
    trace, dropped = target.trace, target.arguments.dropped_rows
    return ProgramFit(
        name=program_name(target.program),
        method=method,
        seed=seed,
        priors=description.priors(trace),
        problems=mode_problems(chains.peaks, chains.positions, target.owners)
        + chain_problems(chains.positions, target.owners, stats),
        notes=[f"{len(dropped)} rows with missing values were dropped."] * bool(dropped) + [*notes],
        observed={
            name: Observed(values, trace.sites[name].discrete)
            for name, values in description.observations(trace).items()
        },
        dropped_rows=dropped,
        unnormalised={n: Unnormalised(why) for n, why in description.unnormalised(trace).items()},
        sample_stats=stats,
        labels=labels,
        target=target,
        chains=chains,
    )
