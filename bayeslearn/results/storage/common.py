"""The part of the record that every fit has, and the way back to a fit's fields."""

from typing import Any

import numpy as np

from bayeslearn.evidence.estimate import Evidence, Unnormalised
from bayeslearn.results.fit import Fit, Weights
from bayeslearn.results.labels import Labels
from bayeslearn.results.observations import Observed
from bayeslearn.results.storage import values
from bayeslearn.results.storage.container import Record

_AS_THEY_ARE = ("name", "method", "reason", "updates", "priors", "problems", "notes")
_UNKNOWN = {"measure": None, "weights": None}


def record(fit: Fit) -> Record:
    labels, weights = fit.labels, fit.weights
    return {name: getattr(fit, name) for name in _AS_THEY_ARE} | {
        "seed": int(fit.seed),
        "draws": dict(fit.draws),
        "sample_stats": dict(fit.sample_stats),
        "weights": weights
        and {"values": weights.values, "ess": weights.ess, "pareto_k": weights.pareto_k},
        "observed": {
            site: {"values": seen.values, "discrete": seen.discrete, "censoring": seen.censoring}
            for site, seen in fit.observed.items()
        },
        "measures": {
            site: {"measure": seen.measure, "weights": seen.weights}
            for site, seen in fit.observed.items()
        },
        "angles": dict(fit._angles),
        "dropped_rows": np.array(fit.dropped_rows, np.int64),
        "unnormalised": {
            site: {"cause": part.cause, "conventional": part.conventional, "form": part.form}
            for site, part in fit.unnormalised.items()
        },
        "dims": {site: values.labels(dims) for site, dims in labels.dims.items()},
        "coords": {values.labels([dim])[0]: values.labels(x) for dim, x in labels.coords.items()},
        "bare": sorted(labels.bare),
        "exact_log_evidence": fit._exact_evidence(),
        "evidences": [
            {"asked": {"method": method, "se": float(se)}, **_evidence(found)}
            for (method, se), found in fit._evidences.items()
        ],
    }


def build[F: Fit](kind: type[F], stored: Record, /, **own: Any) -> F:
    """A fit of this class, given the fields that are the class's `own`."""
    measures = stored.get("measures", {})  # which a file need not hold
    fit = kind(
        **{name: stored[name] for name in (*_AS_THEY_ARE, "seed", "sample_stats")},
        weights=stored["weights"] and Weights(**stored["weights"]),
        observed={
            site: Observed(**seen, **measures.get(site, _UNKNOWN))
            for site, seen in stored["observed"].items()
        },
        dropped_rows=tuple(stored["dropped_rows"].tolist()),
        unnormalised={site: Unnormalised(**part) for site, part in stored["unnormalised"].items()},
        labels=Labels(stored["dims"], stored["coords"], frozenset(stored["bare"])),
        **own,
    )
    for found in stored["evidences"]:
        estimate = Evidence(found["log"], found["se"], found["method"], tuple(found["problems"]))
        fit._evidences[found["asked"]["method"], found["asked"]["se"]] = estimate
    remember(fit, draws=stored["draws"])
    return fit


def remember(fit: Fit, **results: Any) -> None:
    """Fill a fit's cached properties, so that it never draws or derives them again."""
    vars(fit).update(results)


def _evidence(found: Evidence) -> Record:
    problems = list(found.problems)
    return {"log": found.log, "se": found.se, "method": found.method, "problems": problems}
