"""The result that every model and every method returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from bayeslearn.errors import ModelError, quoted, suggestion
from bayeslearn.evidence.estimate import METHODS, Evidence, Unnormalised, approximation
from bayeslearn.marginals import Circular, Drawn, IntervalKind, Marginals, unwrapped
from bayeslearn.results import export, standing, summary, views
from bayeslearn.results.blocked import Blocked, Pool, flat, in_blocks
from bayeslearn.results.labels import Labels
from bayeslearn.results.loo import psis_loo, repeated
from bayeslearn.results.observations import Fingerprint, Observed, fingerprint
from bayeslearn.results.prediction import Prediction
from bayeslearn.runtime.memory import require_room
from bayeslearn.runtime.pickling import Portable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from bayeslearn.models.regression import Regression
    from bayeslearn.results.polynomial_fit import PolynomialFit
    from bayeslearn.results.program_fit import ProgramFit

type Peak = Literal["mle", "map"]
type Picks = Mapping[str, np.ndarray]  # by site, positions among its scalars in C order


class Maximum(NamedTuple):
    """The likelihood at its maximum or at the posterior mode, as BIC and AIC need it."""

    log_likelihood: float
    parameters: int
    observations: int


class Weights(NamedTuple):
    """Weights that sum to 1, their effective sample size, and the shape of their upper tail."""

    values: np.ndarray
    ess: float
    pareto_k: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Portable, ABC):
    """A posterior, and everything that follows from it.

    Attributes:
        name: The model, as it is printed.
        method: The method that ran.
        reason: Why `auto` chose that method. Empty if the user named it.
        updates: Under Gibbs sampling, the update that each site got.
        seed: Passing it to `fit` again repeats this fit.
        priors: The prior of each parameter, as it is printed. Empty for `sample`.
        problems: Reasons not to trust the fit. Empty when it is healthy.
        notes: Things worth knowing that do not make the fit wrong.
        observed: The data at each observed site.
        dropped_rows: Positions of the table's rows that `missing="drop"` left out.
        unnormalised: The parts of the model whose density has an unknown constant.
        sample_stats: The sampler's record of each draw, under ArviZ's names.
        weights: Those of importance sampling or SMC, before resampling.
        labels: Names of dimensions and their coordinates.
    """

    name: str
    method: str
    reason: str = ""
    updates: Mapping[str, str] = field(default_factory=dict)
    seed: int
    priors: Mapping[str, str]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    observed: Mapping[str, Observed]
    dropped_rows: tuple[int, ...] = ()
    unnormalised: Mapping[str, Unnormalised] = field(default_factory=dict)
    sample_stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    weights: Weights | None = None
    labels: Labels = field(default_factory=Labels)
    _evidences: dict[tuple[str, float], Evidence] = field(default_factory=dict, init=False)

    @property
    @abstractmethod
    def draws(self) -> Mapping[str, np.ndarray]:
        """Equally weighted posterior draws by site name, each shaped (chain, draw, ...)."""

    @abstractmethod
    def predict(self, new: Any = None) -> Prediction:
        """Predict the response at new rows, or at the rows that were fitted."""

    @abstractmethod
    def prior_predictive(self, new: Any = None) -> Prediction:
        """Like `predict`, but from the prior, which must be proper."""

    @abstractmethod
    def _in_blocks(self, site: str) -> Blocked:
        """One site of `log_likelihood`, computed a block of observations at a time."""

    @abstractmethod
    def _prior_draws(self) -> Mapping[str, np.ndarray]:
        """The sites of `draws` and of `observed`, drawn together from a proper prior."""

    def _exact_evidence(self) -> float | None:
        """The log evidence if it is known exactly. Exact fits override this."""
        return None

    @abstractmethod
    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        """By any method but "bic", or a refusal, taking every unknown constant as 1."""

    @abstractmethod
    def _peak(self, at: Peak) -> Mapping[str, np.ndarray]:
        """Each site's value at the likelihood's maximum or the posterior mode."""

    @abstractmethod
    def _maximum(self, at: Peak) -> Maximum:
        """Raises ModelError where information criteria are not valid."""

    @property
    def _program(self) -> "ProgramFit | None":
        """The fit itself if it is a program's, or that of a sampled ready-made model's program."""
        return None

    @property
    def _regression(self) -> "Regression | None":
        """The problem that was fitted, if the model is a ready-made one."""
        return None

    @property
    def _over_degrees(self) -> "PolynomialFit | None":
        """The fit itself if it is that of a polynomial whose degree is unknown."""
        return None

    @property
    def _angles(self) -> Mapping[str, float]:
        """The sites that are angles, each with the lower end of its turn."""
        return {}

    def _pool(self, site: str, pool: Pool = Drawn) -> Pool:
        """What reads a site's marginals from its draws."""
        return (
            partial(Circular, low=self._angles[site], pool=pool) if site in self._angles else pool
        )

    def _on_a_line(self, site: str, draws: np.ndarray) -> np.ndarray:
        """Draws of a site, without the jump that an angle makes at the end of its turn."""
        return unwrapped(draws, self._angles[site]) if site in self._angles else draws

    def _likelihood_sites(self, site: str | None) -> Mapping[str, np.ndarray | None]:
        """The observed sites or the one named, with the frequency weights of any that has such."""
        return dict.fromkeys(name for name in self.observed if site in (None, name))

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """The sites of the summary, in its order."""
        return {site: values.shape[2:] for site, values in self.draws.items()}

    def _excerpt(self, picks: Picks) -> dict[str, np.ndarray]:
        """The draws of a few scalars, shaped (chain, draw, pick), without computing the others."""
        return {site: flat(self.draws[site], 2)[..., at] for site, at in picks.items()}

    def _marginals(self) -> Mapping[str, Marginals]:
        """The sites that the summary shows. Exact fits override this."""
        return {site: x.marginals(self._pool(site)) for site, x in in_blocks(self.draws).items()}

    def _diagnostics(self, marginals: Mapping[str, Marginals]) -> Mapping[str, np.ndarray]:
        """The summary's columns on Monte Carlo error."""
        if self.method == "exact":
            return {}
        draws = in_blocks(self.draws)
        return summary.chain_columns(
            draws[site].then(partial(self._on_a_line, site), draws[site].leading)
            for site in marginals
        )

    def _replicates(self) -> Mapping[str, np.ndarray]:
        """New observations at the fitted rows, by site name."""
        (site,) = self.observed
        return {site: self.predict().draws}

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        """The log likelihood of each observation by site name, shaped (chain, draw, ...).

        A row with a frequency weight comes that many times. Refuses where `loo` does.
        """
        way_out = "loo() needs none of it, since it works a block of rows at a time."
        found = {}
        for site, repeats in self._likelihood_sites(None).items():
            terms = self._in_blocks(site).whole(f"The log likelihood of {site!r}", way_out)
            found[site] = terms if repeats is None else repeated(terms, repeats, 2)
        return found

    def summary(self, prob: float = 0.95, *, kind: IntervalKind = "eti") -> "pd.DataFrame":
        """A row per scalar: mean, sd, an interval and, for sampled fits, diagnostics.

        `kind` is "eti" (equal tails), "hdi" (highest density), "lower" or "upper" (one-sided).
        """
        marginals = self._marginals()
        return summary.table(marginals, self._diagnostics(marginals), self.labels, prob, kind)

    def mode(self) -> "pd.Series":
        """The joint posterior mode, labelled like the summary."""
        return summary.point(self._peak("map"), self.labels, "mode")

    def mle(self) -> "pd.Series":
        """The maximum-likelihood estimate, labelled like the summary."""
        return summary.point(self._peak("mle"), self.labels, "mle")

    def evidence(
        self, *, se: float = 0.01, method: str = "auto", shared: Collection[str] = ()
    ) -> Evidence:
        """The log evidence, worked on until its standard error is `se` or a budget is spent.

        `method` is "exact", "importance", "bridge" or "smc", which run or refuse, or "auto", which
        chooses among them. "laplace" and "bic" are approximations, and never `reliable`.

        An improper prior leaves an unknown constant, and is refused. Naming its site in `shared`
        takes the constant as 1, which is meaningful only beside a model with that same site.
        """
        if not (isinstance(se, Real) and se > 0):
            raise ModelError(f"se must be positive, and a number, not {se!r}.")
        if not isinstance(method, str) or method not in METHODS:
            hint = suggestion(str(method), METHODS)
            raise ModelError(f"method is one of {quoted(METHODS)}, not {method!r}.{hint}")
        if method == "bic":  # which ignores the prior
            return approximation(-self.bic() / 2, method)
        standing.require_normalised(self.unnormalised, standing.names(shared))
        if method in ("auto", "exact") and (log := self._exact_evidence()) is not None:
            return Evidence(log, 0.0, "exact")
        if (method, se) not in self._evidences:
            self._evidences[method, se] = self._estimate_evidence(se, method)
        return self._evidences[method, se]

    def loo(self, site: str | None = None) -> Any:
        """ArviZ's pointwise PSIS-LOO, over every observed site or over the one that is named.

        A whole-number `scale` is a frequency weight, and a factor is shared among the rows that it
        belongs to. Any other term of the likelihood is refused, and never left out. It works in
        blocks of rows, so its memory does not grow as draws times rows.
        """
        if not (repeats := self._likelihood_sites(site)):
            raise ModelError(
                f"LOO needs an observed site, and the model has {quoted(self.observed) or 'none'}."
            )
        sites = {name: self._in_blocks(name) for name in repeats}
        return psis_loo(sites, repeats, list(in_blocks(self.draws).values()), self.labels)

    def bic(self, at: Peak = "mle") -> float:
        """-2 log L + k log n, at the likelihood's maximum or at the posterior mode ("map")."""
        best = self._maximum(_checked(at))
        return -2 * best.log_likelihood + best.parameters * math.log(best.observations)

    def aic(self, at: Peak = "mle") -> float:
        """-2 log L + 2 k, at the likelihood's maximum or at the posterior mode ("map")."""
        best = self._maximum(_checked(at))
        return -2 * best.log_likelihood + 2 * best.parameters

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """Hashes of the observed values, which must match for evidences to be compared."""
        return fingerprint(self.observed.values(), self.dropped_rows)

    @property
    def idata(self) -> "xr.DataTree":
        """The fit as an ArviZ DataTree, which `compare` also takes."""
        return self.to_arviz()

    def to_arviz(
        self, *, log_likelihood: bool = False, predictive: bool = False, prior: bool | None = None
    ) -> "xr.DataTree":
        """`idata`, with the groups that hold a value for every draw and observation.

        `prior` adds `prior` and `prior_predictive`, or refuses. By default `predictive` adds them
        too, if the prior can be drawn from.
        """
        with_prior = predictive and not self.unnormalised if prior is None else prior
        self._require_room(log_likelihood + predictive, with_prior)
        drawn = self._prior_draws() if prior else {}
        if prior is None and predictive:
            with suppress(ModelError):
                drawn = self._prior_draws()
        groups = {
            "posterior": self.draws,
            "sample_stats": self.sample_stats,
            "observed_data": {site: seen.values for site, seen in self.observed.items()},
            "log_likelihood": self.log_likelihood() if log_likelihood else {},
            "posterior_predictive": self._replicates() if predictive else {},
            "prior": {site: drawn[site] for site in self.draws if site in drawn},
            "prior_predictive": {site: drawn[site] for site in self.observed if site in drawn},
        }
        # An export never samples more: it carries the best evidence so far, or the draws' own.
        asked = (se for method, se in self._evidences if method == "auto")
        record = standing.of_fit(self, se=min(asked, default=math.inf))
        attrs = {"method": self.method, "seed": self.seed, **standing.to_attrs(record)}
        return export.tree(groups, self.labels, attrs)

    def _require_room(self, by_row: int = 0, prior: bool = False, copies: int = 1) -> None:
        """For the draws, perhaps those of the prior, and so many values for each draw and row."""
        sites = in_blocks(self.draws)
        if not sites:
            return
        longest = max(sites, key=lambda site: sites[site].size)
        count = math.prod(sites[longest].leading)
        values = (1 + prior) * sum(math.prod(site.shape) for site in sites.values())
        rows = (by_row + prior) * sum(seen.values.size for seen in self.observed.values())
        require_room(
            8 * copies * count * (values + rows),
            f"{count:,} draws x {values + rows:,} values",
            "Leave out the groups that have a value for each row: loo() and predict().interval() "
            "work a block of rows at a time."
            if rows > values
            else f"Most are those of {longest!r}. "
            f"If it is deterministic, fit.without({longest!r}) leaves it out.",
        )

    def plot(self, *kinds: str, **options: Any) -> "Figure":
        """The pictures that suit this fit, or those that are named. See `pictures.plot`."""
        from bayeslearn.results import pictures  # which loads matplotlib

        return pictures.plot(self, *kinds, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `load` and ArviZ open. A failure leaves any old one."""
        from bayeslearn.results import storage  # which knows every kind of fit

        storage.save(self, path)

    def __repr__(self) -> str:
        return views.text(self)

    def _repr_html_(self) -> str:
        return views.html(self)


def _checked(at: Peak) -> Peak:
    if at not in ("mle", "map"):
        raise ModelError(f"at is one of {quoted(['mle', 'map'])}, not {at!r}.")
    return at
