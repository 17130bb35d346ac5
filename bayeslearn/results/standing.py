"""What a comparison needs from one fit. A DataTree carries it in one JSON attribute."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol

from bayeslearn.errors import ModelError, as_names
from bayeslearn.evidence.estimate import Evidence, Unnormalised
from bayeslearn.results.observations import Fingerprint

_ATTRIBUTE = "bayeslearn_standing"


class Scored(Protocol):
    """The part of a `Fit` that a standing is made from."""

    @property
    def fingerprint(self) -> Fingerprint: ...

    @property
    def unnormalised(self) -> Mapping[str, Unnormalised]: ...

    def evidence(self, *, se: float, shared: Collection[str]) -> Evidence: ...

    def bic(self) -> float: ...

    def aic(self) -> float: ...


class Standing(NamedTuple):
    """`evidence` takes unknown constants as 1. `no_bic` says why `bic` and `aic` are NaN."""

    fingerprint: Fingerprint
    unnormalised: Mapping[str, Unnormalised]
    evidence: Evidence
    bic: float
    aic: float
    no_bic: str


def of_fit(fit: Scored, se: float) -> Standing:
    try:
        evidence = fit.evidence(se=se, shared=list(fit.unnormalised))
    except ModelError as refusal:
        evidence = Evidence(math.nan, math.nan, "none", (str(refusal),))
    try:
        bic, aic, no_bic = fit.bic(), fit.aic(), ""
    except ModelError as refusal:
        bic, aic, no_bic = math.nan, math.nan, str(refusal)
    return Standing(fit.fingerprint, fit.unnormalised, evidence, bic, aic, no_bic)


def to_attrs(standing: Standing) -> dict[str, str]:
    record = standing._asdict() | {
        "fingerprint": standing.fingerprint._asdict(),
        "evidence": asdict(standing.evidence),
    }
    return {_ATTRIBUTE: json.dumps(record)}


def from_attrs(attrs: Mapping[Any, Any]) -> Standing | None:
    """None if the attributes are not those of one of our DataTrees."""
    if _ATTRIBUTE not in attrs:
        return None
    record = json.loads(attrs[_ATTRIBUTE])
    evidence = record["evidence"]
    return Standing(
        Fingerprint(**record["fingerprint"]),
        {site: Unnormalised(*part) for site, part in record["unnormalised"].items()},
        Evidence(**evidence | {"problems": tuple(evidence["problems"])}),
        record["bic"],
        record["aic"],
        record["no_bic"],
    )


def names(shared: Collection[str]) -> frozenset[str]:
    return frozenset(as_names("shared", shared))


def require_normalised(parts: Mapping[str, Unnormalised], shared: Collection[str]) -> None:
    """Refuse any unknown constant that is neither conventional nor named as shared."""
    for site, part in parts.items():
        if not part.conventional and site not in shared:
            raise ModelError(
                f"Site {site!r} {part.cause}, so the evidence is known only up to a constant. "
                "Use a proper, normalised distribution there. If every model being compared has "
                f"that same site with the same meaning, pass shared=[{site!r}]."
            )
