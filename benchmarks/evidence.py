"""From a plain program to its evidence, beside PyMC's SMC, dynesty and nautilus at their defaults.

`python -m benchmarks.evidence [workload ...]` prints Markdown tables. Each contestant has a new
process with empty caches. Its first time includes its imports, and the later ones are refits.
"""

import argparse
import importlib
import math
import pickle
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, stdev

import numpy as np

from benchmarks.processes import results_of

PEERS = ("pymc_smc", "dynesty", "nautilus")
REFITS = 3


def bayeslearn(name):
    import bayeslearn as bl

    model = importlib.import_module(f"models.{name}").model
    return lambda data, seed: bl.fit(model, data, seed=seed, progress=False).evidence(se=0.01).log


def pymc_smc(name):
    import pymc as pm

    from benchmarks import pymc_models

    def evidence(data, seed):
        model = pymc_models.build(name, data)
        tree = pm.sample_smc(model=model, random_seed=seed, progressbar=False)
        by_stage = tree["sample_stats"]["log_marginal_likelihood"].to_numpy()
        logs = np.hstack(list(by_stage.ravel())).astype(float)
        return float(np.nanmean(logs))  # each chain has one, at its last stage

    return evidence


def dynesty(name):
    from dynesty import NestedSampler

    def evidence(data, seed):
        sampler = NestedSampler(*on_unit_cube(name, **data), rstate=np.random.default_rng(seed))
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1]

    return evidence


def nautilus(name):
    from nautilus import Sampler

    def evidence(data, seed):
        log_likelihood, prior, size = on_unit_cube(name, **data)
        sampler = Sampler(prior, log_likelihood, n_dim=size, seed=seed)
        sampler.run()
        return sampler.log_z

    return evidence


def on_unit_cube(name, x, y):
    """A program of models/ in NumPy: its log likelihood, its prior's quantiles and its size."""
    from scipy.special import ndtri

    def logistic(beta):
        return -np.logaddexp(0, (1 - 2 * y) * (x @ beta)).sum()

    def normal(theta):
        z = (y - theta[0] - x @ theta[1:-1]) / theta[-1]
        return -z @ z / 2 - len(y) * math.log(theta[-1] * math.sqrt(2 * math.pi))

    def normal_prior(u):
        return np.array(
            [100 * ndtri(u[0]), *10 * ndtri(u[1:-1]), 2.5 * math.tan(math.pi * u[-1] / 2)]
        )

    if name == "wells":
        return logistic, lambda u: 10 * ndtri(u), x.shape[1]
    return normal, normal_prior, x.shape[1] + 2


def contest(contestant, job, out):
    """In the contestant's own process: one data set, with a new seed each time."""
    began = time.perf_counter()
    name, data = pickle.loads(Path(job).read_bytes())
    evidence = globals()[contestant](name)
    with open(out, "wb") as results:
        for seed in range(1 + REFITS):
            log = evidence(data, seed)
            pickle.dump((time.perf_counter() - began, log), results)
            results.flush()
            began = time.perf_counter()


def table(workload, found):
    """A contestant that ran out of time has no figure."""
    lines = [f"| {workload} | First | Refit | Log evidence | Its sd |", "| --- |" + " --: |" * 4]
    times = {}
    for contestant, runs in found.items():
        seconds, logs = zip(*runs or [(math.inf, math.nan)], strict=True)
        times[contestant] = first, refit = seconds[0], median(seconds[1:] or [math.inf])
        spread = stdev(logs) if len(logs) > 1 else math.nan
        cells = [f"{first:.2f} s", f"{refit:.2f} s", f"{np.mean(logs):.3f}", f"{spread:.3f}"]
        shown = ["-" if cell.startswith(("inf", "nan")) else cell for cell in cells]
        lines.append(f"| {contestant.replace('_', ' ')} | {' | '.join(shown)} |")
    ours = times.pop("bayeslearn")
    if any(math.isfinite(refit) for _, refit in times.values()):
        first, refit = np.min(list(times.values()), axis=0) / ours
        lines.append(f"| Ratio to the quickest | {first:.1f}x | {refit:.0f}x | | |")
    return "\n".join(lines)


def main():
    from benchmarks.workloads import WORKLOADS  # which loads NumPyro, as a peer must not

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["kidiq", "wells"])
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--limit", type=float, default=150, help="seconds for each process")
    options = parser.parse_args()
    for workload in filter(WORKLOADS.__contains__, options.workloads):
        program, load = WORKLOADS[workload]
        found = {}
        for contestant in ("bayeslearn", *options.peers):
            code = "import sys, benchmarks.evidence as e; e.contest(*sys.argv[1:])"
            with tempfile.TemporaryDirectory() as folder:
                command, job = [sys.executable, "-c", code, contestant], (program, load())
                found[contestant] = results_of(command, job, Path(folder), options.limit)
        print(table(workload, found), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
