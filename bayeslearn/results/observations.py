"""The observed data of a fit, and a fingerprint that tells whether two fits saw the same."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Observed(NamedTuple):
    """The values at one observed site. `discrete` ones have a probability mass, not a density."""

    values: np.ndarray
    discrete: bool


class Fingerprint(NamedTuple):
    """Hashes of observed values. Site names, shapes and number types do not enter."""

    joined: str  # all values in the program's order, however they are split into sites
    by_site: str  # each site's values, whatever the order of the sites
    unordered: str  # only to explain a mismatch
    continuous: int
    discrete: int
    dropped: str  # which rows of the table were left out; empty if none was


def fingerprint(observed: Iterable[Observed], dropped_rows: Sequence[int] = ()) -> Fingerprint:
    sites = list(observed)
    # Adding zero turns -0.0 into 0.0.
    values = [np.asarray(site.values, float).ravel() + 0.0 for site in sites]
    joined = np.concatenate([np.empty(0), *values])
    discrete = sum(site.values.size for site in sites if site.discrete)
    return Fingerprint(
        joined=_digest(joined),
        by_site=_digest(np.array(sorted(_digest(site) for site in values))),
        unordered=_digest(np.sort(joined)),
        continuous=joined.size - discrete,
        discrete=discrete,
        dropped=_digest(np.asarray(dropped_rows, np.int64)) if len(dropped_rows) else "",
    )


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:32]
