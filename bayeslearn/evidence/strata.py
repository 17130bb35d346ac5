"""Stratified evidence: each separate mode gets chains and an estimate of its own."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayeslearn.diagnostics import convergence
from bayeslearn.errors import ModelError
from bayeslearn.evidence.chains import Chains, chain_evidence
from bayeslearn.evidence.coverage import crosses_between, separation
from bayeslearn.evidence.estimate import Evidence, total
from bayeslearn.optimize.newton import Mode
from bayeslearn.optimize.objective import DENSITY, Objective
from bayeslearn.optimize.starts import around
from bayeslearn.program.target import Target
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import hamiltonian, metric
from bayeslearn.samplers.options import NUTS
from bayeslearn.samplers.thresholds import R_HAT_WITHIN_A_MODE

_MOST_MODES = 32
_MOST_OVERLAP = 0.001  # the share of a mode's draws that may lie among another's
# In a minor mode's log evidence. Beyond it, adding errors by the delta method would be inaccurate.
_LARGEST_ERROR = 0.1


def explore(
    target: Target,
    modes: Sequence[Mode],
    shape: tuple[int, int],
    rng: np.random.Generator,
    workers: Workers,
    progress: Progress,
) -> tuple[Chains, ...]:
    """Run NUTS in each mode, largest first. Modes that chains cross freely make one stratum.

    Refuses modes between which chains cross only now and then, since some mass would count twice.
    """
    if not 0 < len(modes) <= _MOST_MODES:
        raise ModelError(
            f"Chains can be run in 1 to {_MOST_MODES} smooth modes, and there are {len(modes)}."
        )
    chains, draws = shape
    objective = Objective(target, DENSITY, workers)
    strata: list[Chains] = []
    for number, mode in enumerate(modes, 1):
        progress.begin(f"mode {number} of {len(modes)}", chains * draws)
        start = hamiltonian.Start(
            *around(objective, [mode] * chains, rng), metric.from_factor(mode.factor)
        )
        run = hamiltonian.sample(target, start, NUTS(), draws, rng, workers, progress)
        new = Chains(run.records.positions, [mode], run)
        overlapping = [old for old in strata if not _are_separate(old, new)]
        together = np.concatenate([each.positions for each in (*overlapping, new)])
        mixed = convergence(together).r_hat.max() <= R_HAT_WITHIN_A_MODE
        if not mixed or not all(
            crosses_between(old.modes[0], mode, together) for old in overlapping
        ):
            raise ModelError("Chains neither stay in a mode nor move freely between modes.")
        strata += [new] * (not overlapping)
    return tuple(strata)


def weigh(
    target: Target, strata: Sequence[Chains], se: float, rng: np.random.Generator, workers: Workers
) -> tuple[Evidence, np.ndarray]:
    """The evidence of all strata, and the share of each. Larger ones get more draws."""

    def each(errors: np.ndarray) -> tuple[list[Evidence], np.ndarray]:
        pairs = zip(strata, errors, strict=True)
        parts = [chain_evidence(target, stratum, error, rng, workers) for stratum, error in pairs]
        return parts, special.softmax([part.log for part in parts])

    parts, shares = each(np.full(len(strata), np.inf))
    if np.isfinite(se + shares.sum()):
        parts, shares = each(np.minimum(se / np.sqrt(shares + 1e-300), _LARGEST_ERROR))
    return total(parts), shares


def _are_separate(first: Chains, second: Chains) -> bool:
    modes = first.modes[0], second.modes[0]
    near, far = (separation(*modes, each.positions) for each in (first, second))
    return bool(np.quantile(near, 1 - _MOST_OVERLAP) < np.quantile(far, _MOST_OVERLAP))
