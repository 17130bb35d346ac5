"""Seeds. Whatever is random takes one, and records the one that it used."""

import secrets

import numpy as np

from bayeslearn.errors import require_count


def choose_seed(seed: int | None) -> int:
    """The seed to record, picked here if there is none."""
    seed = secrets.randbits(32) if seed is None else seed
    require_count("seed", seed, 0)
    return int(seed)


def seeded(seed: int | None) -> tuple[int, np.random.Generator]:
    """The seed to record, and its generator."""
    seed = choose_seed(seed)
    return seed, np.random.default_rng(seed)
