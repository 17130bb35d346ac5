"""The observed data of a fit, and a fingerprint that tells whether two fits saw the same."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Observed(NamedTuple):
    """The values at one observed site.

    `discrete` ones have a probability mass, not a density, and so do those with a `censoring` code.

    Attributes:
        measure: Words for a density that is not the usual one, such as one on a simplex.
        weights: A hash of the factors on its log density, or empty if it is not scaled.

    Those two are None where they are unknown, as in a file that does not hold them.
    """

    values: np.ndarray
    discrete: bool
    censoring: np.ndarray | None = None
    measure: str | None = ""
    weights: str | None = ""


class Fingerprint(NamedTuple):
    """Hashes of observed values. Site names, shapes and number types do not enter."""

    joined: str  # all values in the program's order, however they are split into sites
    by_site: str  # each site's values, whatever the order of the sites
    unordered: str  # only to explain a mismatch
    continuous: int
    discrete: int
    censored: str  # which values are only bounds; empty if none is
    dropped: str  # which rows of the table were left out; empty if none was
    measure: str | None = None  # those of the sites, or None if one is unknown
    weights: str | None = None  # likewise


def fingerprint(observed: Iterable[Observed], dropped_rows: Sequence[int] = ()) -> Fingerprint:
    sites = list(observed)
    # Adding zero turns -0.0 into 0.0.
    values = [np.asarray(site.values, float).ravel() + 0.0 for site in sites]
    joined = np.concatenate([np.empty(0), *values])
    discrete = sum(site.values.size for site in sites if site.discrete)
    codes = [np.zeros(s.values.size, int) if s.censoring is None else s.censoring for s in sites]
    censoring = np.concatenate([np.empty(0, int), *codes])
    return Fingerprint(
        joined=_digest(joined),
        by_site=_digest(np.array(sorted(_digest(site) for site in values))),
        unordered=_digest(np.sort(joined)),
        continuous=joined.size - discrete,
        discrete=discrete,
        censored=_digest(censoring) if censoring.any() else "",
        dropped=_digest(np.asarray(dropped_rows, np.int64)) if len(dropped_rows) else "",
        measure=_joined([site.measure for site in sites]),
        weights=_joined([site.weights for site in sites]),
    )


def weights_digest(weights: np.ndarray | None) -> str:
    return "" if weights is None or (weights == 1).all() else _digest(weights.astype(float))


def _joined(words: list[str | None]) -> str | None:
    return None if None in words else ", ".join(sorted(set(filter(None, words))))


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()[:32]
