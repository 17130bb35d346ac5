"""NUTS, `auto` and Gibbs beside NumPyro and nutpie: the least bulk or tail ESS per second.

`python -m benchmarks.nuts [workload ...]` prints Markdown tables. Every figure is from a new
process with its own empty caches.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import arviz as az
import numpy as np

from benchmarks.processes import results_of
from benchmarks.workloads import WORKLOADS, perturbed

OURS = [("bayeslearn", method) for method in ("nuts", "auto", "gibbs")]
PEERS = [
    ("numpyro_plain", "diagonal"),
    ("numpyro_plain", "dense"),
    ("numpyro_kept", "diagonal"),
    ("numpyro_kept", "dense"),
    ("nutpie", "diag"),
    ("nutpie", "low_rank"),
]
REFITS = 5


def smallest_ess(draws):
    posterior = az.from_dict({"posterior": draws})["posterior"].to_dataset()
    tables = [az.ess(posterior, method="bulk"), az.ess(posterior, method="tail", prob=(0.05, 0.95))]
    return min(float(np.min(values)) for table in tables for values in table.values())


def rates(contestant, program, datasets, caches, limit):
    """ESS per second of each fit that ended before the limits on time and memory."""
    command = [sys.executable, "-m", "benchmarks.contestants", *contestant]
    threads = {"OPENBLAS_NUM_THREADS": "1"} if contestant[0] == "nutpie" else {}
    found = []
    for seconds, draws in results_of(command, (program, datasets), caches, limit, **threads):
        found.append(smallest_ess(draws) / seconds)
        print(*contestant, f"{seconds:.3f} s, {found[-1]:.0f} ESS/s", file=sys.stderr)
    return found


def measure(program, data, contestants, limit):
    """Each contestant's rate on a first fit, on refits, and for us in a second process."""
    first, refit, second = {}, {}, {}
    for contestant in contestants:
        # Plain NumPyro compiles again on every run, so one refit shows its rate.
        refits = 1 if contestant[0] == "numpyro_plain" else REFITS
        datasets = [data, *(perturbed(data, seed) for seed in range(refits))]
        with tempfile.TemporaryDirectory() as folder:
            found = rates(contestant, program, datasets, Path(folder), limit)
            first[contestant] = found[0] if found else 0
            refit[contestant] = median(found[1:] or [0])
            if contestant in OURS:
                second[contestant] = max(
                    [0, *rates(contestant, program, [data], Path(folder), limit)]
                )
    second |= {peer: rate for peer, rate in first.items() if peer[0] == "numpyro_plain"}
    return {"First fit": first, "Refit": refit, "Second process": second}


def table(rows):
    """Each of our methods has its ratio to the best peer in brackets."""
    peers = list(dict.fromkeys(each[0] for each in next(iter(rows.values())) if each not in OURS))
    heads = [f"`{method}`" for _, method in OURS] + [peer.replace("_", " ") for peer in peers]
    lines = [["Workload", *heads], ["---", *["--:"] * len(heads)]]
    for workload, row in rows.items():
        best = [max(rate for (name, _), rate in row.items() if name == peer) for peer in peers]
        ratios = [f" ({row[own] / max(best):.1f}x)" if any(best) else "" for own in OURS]
        ours = [f"{row[own]:,.0f}{ratio}" for own, ratio in zip(OURS, ratios, strict=True)]
        lines.append([workload, *ours, *(f"{rate:,.0f}" if rate else "-" for rate in best)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="the start of each name; all by default")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--limit", type=float, default=75, help="seconds for each process")
    options = parser.parse_args()
    contestants = OURS if options.alone else [*OURS, *PEERS]
    results = {}
    for name, (program, load) in WORKLOADS.items():
        if name.startswith(tuple(options.workloads or [""])):
            print(name, file=sys.stderr)
            results[name] = measure(program, load(), contestants, options.limit)
    for kind in ("First fit", "Refit", "Second process"):
        print(f"\n{kind}\n\n" + table({name: found[kind] for name, found in results.items()}))


if __name__ == "__main__":
    main()
