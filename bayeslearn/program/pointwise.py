"""Which terms of a program's log density belong to which observation.

A `factor` does not say whether it is part of the prior or of the likelihood. So the program is
traced again on more rows and with other numbers. A factor that stays as it was is a prior's.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeslearn.errors import DataError, ModelError, quoted
from bayeslearn.program.columns import length, picked_rows
from bayeslearn.program.description import direct_latents, has_fixed_data
from bayeslearn.program.graph import FLOAT, Node, datum, evaluate, scalar, upstream, value_of
from bayeslearn.program.measures import measures
from bayeslearn.program.sites import Site, Trace, included
from bayeslearn.program.target import Target
from bayeslearn.program.tracing import trace

_INSTEAD = (
    "Put the whole likelihood in the distribution of an observed site, as NumPyro's truncated and "
    "censored distributions do."
)


@dataclass(frozen=True, eq=False)
class Pointwise:
    """A program's likelihood, observation by observation. `positions` are some posterior draws."""

    target: Target
    positions: np.ndarray

    def sites(self, chosen: str | None = None) -> list[str]:
        """All the sites with data, or the chosen one, unless that would leave a term out."""
        names = [site.name for site in self._with_data if chosen in (None, site.name)]
        for term in self._others:
            if term.name == chosen:
                raise ModelError(
                    f"Site {chosen!r} {_describe(term)}, so it has no data to leave out."
                )
            if term.name in self._shares:
                continue
            if candidates := [name for name in names if self._goes_with(term, self._sites[name])]:
                raise ModelError(
                    f"Site {term.name!r} {_describe(term)}, and may be part of the likelihood of "
                    f"{quoted(candidates)}, but cannot be split among its observations. {_INSTEAD}"
                )
            if chosen is None and self._reads_data(term):
                alone = (
                    f" If it is a prior, loo({names[0]!r}) takes that site alone." if names else ""
                )
                raise ModelError(
                    f"Site {term.name!r} {_describe(term)}, and reads data, so a pointwise "
                    f"likelihood would leave part of the model out. {_INSTEAD}{alone}"
                )
        return names

    def terms(self, name: str) -> Node:
        """The log likelihood of each observation at a site, with its share of any factor."""
        total = _pointwise(self._sites[name])
        for owner, share in self._shares.values():
            if owner == name:
                total = Node(total.shape, FLOAT, jax.lax.add_p, (total, share))
        return total

    def repeats(self, name: str) -> np.ndarray | None:
        """How many observations each term that is not masked stands for. None if each is one."""
        site = self._sites[name]
        if site.scale is None:
            return None
        weights = value_of(site.scale) if site.scale.constant else np.asarray(np.nan)
        if (np.abs(weights - weights.round()) < 1e-9).all():
            terms, total = self._at(self.target.trace, site.pointwise, site.total)
            # Under `to_event` a weight covers the last axes too.
            for padding in range(terms.ndim + 1):
                with suppress(ValueError):
                    counts = np.broadcast_to(weights[(..., *[None] * padding)], terms.shape)
                    if np.isclose(np.sum(counts * terms), total, rtol=1e-9, atol=0):
                        counts = counts[included(site)].round().astype(int)
                        return None if (counts == 1).all() else counts
        raise ModelError(
            f"Site {name!r} has its log density scaled, and not by a whole number for each "
            "observation, so it is not clear what leaving one out means. Use frequency weights, or "
            "put the weights in the distribution, as in Normal(mean, sigma / sqrt(weight))."
        )

    def require_predictable(self, name: str) -> None:
        """Refuse a site whose own distribution may not be the one that the model gives its data."""
        site = self._sites[name]
        if site.scale and not site.scale.constant:
            raise ModelError(
                f"Site {name!r} has its log density scaled by a parameter, so its distribution is "
                "not that of the data. Put the parameter in the distribution."
            )
        if not site.value.constant and self._varies(site).all():
            raise ModelError(
                f"Site {name!r} observes values that depend on the parameters, such as residuals, "
                "so its draws would not be data. Observe the data themselves."
            )
        for factor in self.target.trace.having("factor"):
            if self._latents(factor) & self._latents(site) and self._goes_with(factor, site):
                raise ModelError(
                    f"The factor {factor.name!r} may truncate or reshape the distribution of "
                    f"{name!r}, which draws from it would ignore. {_INSTEAD}"
                )

    def require_separate_rows(self, name: str) -> None:
        """Refuse a site whose rows depend on each other, so that their marginal mean misleads."""
        site = self._sites[name]
        if not site.event_dim or site.discrete or measures(self.target).get(name):
            return
        if _pointwise(site).size > 1:
            # Several series are no different if all they share is a kernel over an argument.
            lengths = map(length, self.target.arguments.values.values())
            centre, points = site.parameters.get("loc"), site.value.shape[-1]
            kernel = (
                value_of(x) for x in self._constants(site) if x.shape[-2:] == (points, points)
            )
            if not (centre and centre.constant and points in lengths):
                return
            if not any(x.size != site.value.size and len(np.unique(x)) > 3 for x in kernel):
                return
        if root := site.parameters.get("scale_tril"):
            (values,) = self._at(self.target.trace, root)
            if site.family is dist.MultivariateNormal and not np.tril(values, -1).any():
                return
        raise ModelError(
            f"Site {name!r} models its rows jointly, as a Gaussian process does, so a prediction "
            "from its distribution would be the prior mean, and ignore the observed values. "
            "Condition on them yourself, from fit.draws, or make the process a latent site and "
            "observe it with noise. to_arviz(predictive=True) gives whole new series."
        )

    @property
    def _sites(self) -> dict[str, Site]:
        return self.target.trace.sites

    @cached_property
    def _with_data(self) -> list[Site]:
        """The sites that observe data. In a scan, only the draws show that a value is fixed."""
        return [
            site
            for site in self.target.trace.having("observed")
            if has_fixed_data(site)
            or ((site.mask is None or site.mask.constant) and not self._varies(site).any())
        ]

    @property
    def _others(self) -> list[Site]:
        terms = self.target.trace.having("observed", "factor")
        return [site for site in terms if site not in self._with_data]

    def _varies(self, site: Site) -> np.ndarray:
        values = self.target.compute({"": site.value}, self.positions)[""]
        return ~((values == values[0]) | (np.isnan(values) & np.isnan(values[0]))).all(axis=0)

    def _latents(self, site: Site) -> set[str]:
        return set(direct_latents(self.target.trace, [_pointwise(site)]))

    def _goes_with(self, term: Site, site: Site) -> bool:
        """Whether a term changes with a site's rows, or whether that cannot be ruled out."""
        grown = self._grown(site, self._variations)
        if any(self._changes(term, other) for other in grown):
            return True
        # A normalising constant involves every parameter of its distribution.
        if not self._latents(term) >= self._latents(site):
            return not grown and not self._latents(term)
        count = _pointwise(site).size
        numbers = (value_of(node) for node in self._constants(term) if node.size == 1)
        return not grown or (count > 2 and any(abs(x.item()) == count for x in numbers))

    def _reads_data(self, term: Site) -> bool:
        arrays = (value_of(node) for node in self._constants(term) if node.dtype.kind == "f")
        varied = any(array.size > 1 and np.ptp(array) != 0 for array in arrays)
        return varied or any(self._changes(term, other) for other in self._variations)

    def _constants(self, term: Site) -> list[Node]:
        latents = {site.value for site in self.target.trace.having("latent")}
        return [node for node in upstream([term.total or term.value], latents) if node.constant]

    @cached_property
    def _shares(self) -> dict[str, tuple[str, Node]]:
        """For each factor that splits among the rows of one site, that site and each row's part."""
        found = {}
        for factor in self.target.trace.having("factor"):
            changed = [other for other in self._variations if self._changes(factor, other)]
            candidates = [(x, t) for x in self._with_data for t in self._grown(x, changed)]
            if len(candidates) == 1 and (share := self._share(factor, *candidates[0])):
                found[factor.name] = candidates[0][0].name, share
        return found

    def _share(self, factor: Site, site: Site, grown: Trace) -> Node | None:
        """A factor with an entry for each row, or one that is proportional to their number."""
        scales = [
            1 if x.scale is None else self._at(self.target.trace, x.scale)[0]
            for x in (factor, site)
        ]
        if not included(site).all() or not np.array_equal(scales[0], scales[1]):
            return None
        ours, theirs = ([_pointwise(x), _pointwise(grown.sites[x.name])] for x in (factor, site))
        if [node.shape for node in ours] == [node.shape for node in theirs]:
            return ours[0]
        before, after = (
            self._at(t, t.sites[factor.name].total)[0] for t in (self.target.trace, grown)
        )
        even = np.isclose(before / theirs[0].size, after / theirs[1].size, rtol=1e-9, atol=0)
        if even and site.scale is None and factor.total:
            return scalar(jnp.divide, factor.total, datum(float(theirs[0].size)))
        return None

    def _grown(self, site: Site, among: list[Trace]) -> list[Trace]:
        shape = _pointwise(site).shape
        return [t for t in among if _pointwise(t.sites[site.name]).shape != shape]

    def _changes(self, term: Site, other: Trace) -> bool:
        before, after = (self._at(t, t.sites[term.name].total) for t in (self.target.trace, other))
        return not np.allclose(before, after, rtol=1e-12, atol=0)

    def _at(self, traced: Trace, *nodes: Any) -> list[np.ndarray]:
        return evaluate(nodes, {traced.position: self.positions[0]})

    @cached_property
    def _variations(self) -> list[Trace]:
        """The program on other arguments, wherever it has the same sites and latents on them."""
        fitted, found = self.target.trace, []
        terms = {site.name for site in fitted.having("observed", "factor")}
        for options in _other_arguments(self.target.arguments.values):
            for arguments in options:
                with suppress(DataError, ModelError), np.errstate(all="ignore"):
                    other = trace(self.target.program, arguments)
                    if other.layout == fitted.layout and terms <= other.sites.keys():
                        found.append(other)
                        break
        return found


def _other_arguments(values: dict[str, Any]) -> Iterator[list[dict[str, Any]]]:
    """More rows in all arguments of one length, with or without their count; or another number."""
    numbers = {n: x for n, x in values.items() if isinstance(x, int | float | np.number)}
    lengths = {name: length(value) for name, value in values.items()}
    for count in set(lengths.values()) - {0}:
        # Every row is repeated and some twice, so that changes in different rows do not cancel.
        rows = np.r_[:count, :count, : (count + 1) // 2]
        more = {n: picked_rows(x, rows) for n, x in values.items() if lengths[n] == count}
        counters = {n: type(x)(len(rows)) for n, x in numbers.items() if x == count}
        yield [values | more | counters, values | more][: 1 + bool(counters)]
    for name, number in numbers.items():
        if not isinstance(number, bool) and number not in set(lengths.values()) - {0}:
            yield [values | {name: number + 1}]


def _pointwise(site: Site) -> Node:
    assert site.pointwise is not None
    return site.pointwise


def _describe(term: Site) -> str:
    if term.role == "factor":
        return "is a factor"
    return "observes values, or has a mask, that may depend on the parameters"
