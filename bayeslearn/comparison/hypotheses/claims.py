"""A hypothesis as it is written, and the entries of a fit that it is about."""

import math
import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.errors import ModelError, quoted, suggestion

_RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
# The last relation counts, since a term such as I(x > 2) may hold one of its own.
_CLAIM = re.compile(r"\s*(.*?[^<>=!\s])\s*(==|<=|>=|[=<>])\s*([^<>=]+)")


class Claim(NamedTuple):
    """`name relation value`. The value of a point claim can be an array."""

    name: str
    relation: str
    value: Any

    @property
    def above(self) -> bool:
        return self.relation.startswith(">")

    def holds(self, values: np.ndarray) -> np.ndarray:
        return _RELATIONS[self.relation](values, self.value)

    def __str__(self) -> str:
        shown = np.array2string(np.asarray(self.value), formatter={"all": "{:g}".format})
        return f"{self.name} {self.relation} {shown}"


class Place(NamedTuple):
    """Some entries of a site, counted in C order."""

    site: str
    entries: tuple[int, ...]


def read_claims(statement: Any) -> list[Claim]:
    """One one-sided claim, or any number of point claims."""
    if isinstance(statement, Mapping):
        claims = [Claim(str(name), "=", _numbers(name, value)) for name, value in statement.items()]
    else:
        texts = statement if isinstance(statement, list | tuple) else [statement]
        claims = list(map(_parse, texts))
    if not claims or (len(claims) > 1 and any(claim.relation != "=" for claim in claims)):
        raise ModelError(
            f"A hypothesis is one inequality, or one or more equalities, unlike {statement!r}."
        )
    return claims


def locate(claim: Claim, places: Mapping[str, Place]) -> Place:
    unspaced = {name.replace(" ", ""): place for name, place in places.items()}
    place = places.get(claim.name) or unspaced.get(claim.name.replace(" ", ""))
    if place is None:
        raise ModelError(
            f"The fit has no parameter {claim.name!r}. It has {quoted(places)}."
            + suggestion(claim.name, places)
        )
    if claim.relation != "=" and len(place.entries) != 1:
        own = [n for n, p in places.items() if p == Place(place.site, place.entries[:1])]
        raise ModelError(
            f"{claim.name!r} has {len(place.entries)} entries, and a one-sided hypothesis is about "
            f"one, such as {quoted(own[:1])}."
        )
    return place


def read_pins(
    claims: list[Claim], places: Mapping[str, Place], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """For each site that point claims name, its fixed values, with NaN at the free entries."""
    pins: dict[str, np.ndarray] = {}
    for claim in claims:
        site, entries = locate(claim, places)
        pin = pins.setdefault(site, np.full(shapes[site], np.nan))
        if not np.isnan(pin.flat[list(entries)]).all():
            raise ModelError(f"The hypothesis fixes {claim.name!r} twice.")
        shape = pin.shape if len(entries) == pin.size else (len(entries),)
        try:
            pin.flat[list(entries)] = np.broadcast_to(claim.value, shape).ravel()
        except ValueError:
            given = np.shape(claim.value)
            raise ModelError(f"{claim.name!r} has shape {shape}, not {given}.") from None
    return pins


def _parse(text: Any) -> Claim:
    try:
        name, relation, number = _CLAIM.fullmatch(text).groups()  # type: ignore[union-attr]
        value = float(number)
    except (AttributeError, TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ModelError(
            f"A hypothesis is a name, one of = < > <= >=, and a number, as in 'mu = 0' or "
            f"'beta[1] > 0', unlike {text!r}."
        )
    return Claim(name, relation.replace("==", "="), value)


def _numbers(name: Any, value: Any) -> np.ndarray:
    try:
        numbers = np.asarray(value, float)
    except (TypeError, ValueError):
        numbers = np.asarray(np.nan)
    if not np.isfinite(numbers).all():
        raise ModelError(f"{name!r} can be fixed only at finite numbers, not at {value!r}.")
    return numbers
