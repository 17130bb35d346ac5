"""Metropolis beside BlackJAX, and importance sampling beside PyMC's SMC, on refits.

`python -m benchmarks.samplers` prints Markdown tables.
"""

from statistics import median

import numpy as np

import bayeslearn as bl
from benchmarks import contestants
from benchmarks.harness import duration, print_table, ratio, timed, warm
from benchmarks.nuts import smallest_ess
from benchmarks.workloads import WORKLOADS
from models import pima, wells

THIN = 20
REFITS = 5


def blackjax_walk(model, data, pilot):
    """Four chains under `vmap` and `scan`, compiled once, from the end of our own pilot fit."""
    import blackjax
    import jax
    from numpyro.infer.util import constrain_fn, potential_energy

    from bayeslearn.program.tracing import unflatten

    layout, starts = pilot.posterior.target.trace.layout, pilot.posterior.chains.positions[:, -1]

    def chain(key, start, data):
        def log_density(position):
            return -potential_energy(model, (), data, unflatten(position, layout))

        walk = blackjax.additive_step_random_walk.normal_random_walk(log_density, step_of(pilot))

        def draw(state, keys):
            state, _ = jax.lax.scan(
                lambda state, key: (walk.step(key, state)[0], None), state, keys
            )
            return state, constrain_fn(model, (), data, unflatten(state.position, layout))

        return jax.lax.scan(draw, walk.init(start), jax.random.split(key, (1000, THIN)))[1]

    chains = jax.jit(jax.vmap(chain, (0, 0, None)))

    def fit(data, seed):
        with jax.enable_x64(True):
            return jax.device_get(chains(jax.random.split(jax.random.key(seed), 4), starts, data))

    return fit


def step_of(pilot):
    run = pilot.posterior.chains.run
    return np.exp(run.state.log_scale[0]) * run.tuning


def metropolis_row(name):
    workload = WORKLOADS[name]
    model, data = contestants.program(workload.program), workload.load()
    pilot = bl.fit(model, data, method="metropolis", seed=0)
    method = bl.Metropolis(scale=step_of(pilot), thin=THIN, warmup=20)

    def ours(data, seed):
        return dict(bl.fit(model, data, method=method, seed=seed).draws)

    rates = []
    for fit in (ours, blackjax_walk(model, data, pilot)):
        runs = [timed(fit, workload.perturbed(data, seed), seed) for seed in range(1 + REFITS)]
        rates.append(median(smallest_ess(draws) / seconds for draws, seconds in runs[1:]))
    return name, f"{rates[0]:,.0f}", f"{rates[1]:,.0f}", ratio(*rates)


def evidence_row(name, data):
    import pymc as pm

    from benchmarks import pymc_models

    def ours(seed):
        return bl.fit(wells.model, data, method="importance", seed=seed).evidence(se=0.005)

    def theirs(seed):
        return pm.sample_smc(model=model, random_seed=seed, progressbar=False)

    model = pymc_models.build("wells", data)
    own, peer = warm(ours)[1], warm(theirs, repeats=1)[1]
    return name, duration(own), duration(peer), ratio(peer, own)


def main():
    walks = (metropolis_row(name) for name in ("kidiq", "wells") if name in WORKLOADS)
    print_table(["Random walk, ESS per second", "bayeslearn", "BlackJAX", "Ratio"], walks)
    table = pima.load()
    x = table[["npreg", "glu", "bmi", "ped"]].assign(intercept=1.0).to_numpy()
    datasets = {"Pima": {"x": x, "y": table["diabetes"].to_numpy(int)}, "wells": wells.load()}
    rows = [evidence_row(*each) for each in datasets.items()]
    print_table(["Evidence", "bayeslearn", "PyMC's SMC", "Ratio"], rows)


if __name__ == "__main__":
    main()
