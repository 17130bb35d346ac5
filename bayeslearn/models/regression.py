"""A ready-made model and a table, as the arrays of one regression."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.conjugate import basis as bases
from bayeslearn.conjugate.basis import Basis
from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.conjugate.posterior import Noise
from bayeslearn.errors import DataError, ModelError, quoted, suggestion
from bayeslearn.families import Family, family_named
from bayeslearn.models import priors
from bayeslearn.models.ready_made import GLM, Normal, Polynomial, ReadyMade
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.memory import require_room
from bayeslearn.tables.design import Design, design
from bayeslearn.tables.formulas import INTERCEPT
from bayeslearn.tables.frames import as_frame

_EXPRESSION = re.compile(r"[\w.]+\(.*\)|`.*`|.+ [-+*/] .+")


class Coefficients(NamedTuple):
    """Working and reported coefficients, (..., p), and sigma, (...), if the family has one."""

    theta: np.ndarray
    beta: np.ndarray
    sigma: np.ndarray | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression:
    """The linear predictor is offset + basis.features(design.x) @ theta.

    Attributes:
        columns: A label for each entry of beta.
        terms: Each term's positions in beta.
        offset: A normal model's fixed mean.
        unused: Coefficients of a polynomial's `max_degree` that this degree lacks.
    """

    model: ReadyMade
    design: Design
    basis: Basis
    squares: LeastSquares
    columns: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    offset: float = 0.0
    unused: tuple[str, ...] = ()

    @property
    def family(self) -> Family:
        return family_named(self.model.family)

    @property
    def is_mean_only(self) -> bool:
        """Whether it is `Normal`, whose one coefficient is called mu."""
        return isinstance(self.model, Normal)

    @property
    def degree_prior(self) -> np.ndarray | None:
        """The probability of each degree, if it is a polynomial's and unknown."""
        model = self.model
        unknown = isinstance(model, Polynomial) and model.degree is None
        return model.degree_weights() if unknown else None  # type: ignore[attr-defined]

    @property
    def noise(self) -> Noise:
        return _noise(self.model)

    @property
    def free_sigma(self) -> bool:
        return self.family.conjugate and self.noise.fixed is None

    @property
    def slopes(self) -> int:
        return len(self.columns) - self.basis.intercept

    @property
    def default_intercept(self) -> bool:
        """Whether the intercept's prior is `intercept_sd`, and not one of the coefficients'."""
        prior = self.model.prior
        if isinstance(prior, priors.Laplace | priors.PerTerm):
            return INTERCEPT in self.terms and INTERCEPT not in _named_by(prior)
        return self.basis.intercept and isinstance(
            prior, (*priors.FLAT_INTERCEPT, priors.UnitInformation)
        )

    @property
    def intercept_sd(self) -> float | None:
        """That of the linear predictor at the column means. None for a flat prior."""
        return getattr(self.model.prior, "intercept_sd", self.family.intercept_sd)

    @property
    def default_sigma(self) -> bool:
        """Whether `noise` is the prior of sigma."""
        return self.free_sigma and "sigma" not in _named_by(self.model.prior)

    @cached_property
    def noiseless(self) -> bool:
        """Whether the residuals are no more than the rounding error of the fitted terms."""
        squares = self.squares
        terms = np.linalg.norm(squares.effects)
        if squares.identified and isinstance(self.model, GLM):
            beta = self.basis.to_beta @ squares.solve(squares.effects)
            terms = bases.column_lengths(self.design.x) @ np.abs(beta)
        return bool(np.sqrt(squares.residual) <= 32 * np.finfo(float).eps * terms)

    @cached_property
    def separated(self) -> bool:
        """Whether the data put no bound on some coefficients."""
        if not self.family.separation:
            return False
        features = self.basis.features(self.design.x)
        return self.family.is_separated(features, self.design.y, self.squares.factor)

    @cached_property
    def whitener(self) -> np.ndarray:
        """Multiplying the working columns by this makes X'X equal to n I."""
        return self.squares.solve(np.eye(len(self.columns))) * np.sqrt(self.squares.rows)

    def rows(self, new: Any) -> np.ndarray:
        """The design matrix of a table, or of the fitted rows."""
        return self.design.x if new is None else self.design.rows(new)

    def raw(self, rows: np.ndarray) -> np.ndarray:
        """The columns that beta multiplies."""
        size = len(self.columns)
        return rows[:, -1:] ** np.arange(size) if isinstance(self.model, Polynomial) else rows

    def at_degree(self, degree: int) -> "Regression":
        """A polynomial's regression on its leading powers."""
        assert isinstance(self.model, Polynomial)
        columns = self.columns[: degree + 1]
        return replace(
            self,
            model=replace(self.model, degree=degree, degree_prior=None),
            basis=self.basis.leading(degree + 1),
            squares=self.squares.leading(degree + 1),
            columns=columns,
            terms={column: self.terms[column] for column in columns},
            unused=self.columns[degree + 1 :] + self.unused,
        )

    def coefficients(self, sites: Mapping[str, np.ndarray]) -> Coefficients:
        """From the sites of a closed form or of the program, which may share any leading axes."""
        sigma = sites.get("sigma")
        if "theta" in sites:
            return Coefficients(sites["theta"], sites["beta"], sigma)
        if self.is_mean_only:
            mu = sites["mu"][..., None] if self.columns else np.empty((*sites["sigma"].shape, 0))
            if self.noise.fixed is not None:
                sigma = np.full(mu.shape[:-1], self.noise.fixed**0.5)
            return Coefficients(mu, mu, sigma)
        beta = sites["beta"]
        used = np.arange(beta.shape[-1]) <= sites["degree"][..., None] if "degree" in sites else 1
        beta = beta * used
        if not isinstance(self.model.prior, priors.WHITENED):
            return Coefficients(beta @ self.basis.to_theta.T, beta, sigma)
        # Not from beta, in which high powers cancel.
        parts = [sites[name] for name in ("level", "effects") if name in sites]
        whitened = np.concatenate([part.reshape(*beta.shape[:-1], -1) for part in parts], axis=-1)
        return Coefficients((whitened * used) @ self.whitener.T, beta, sigma)

    def sites(self, parameters: Coefficients) -> dict[str, np.ndarray]:
        """The free parameters under their public names."""
        sites = {"beta": parameters.beta}
        if isinstance(self.model, Normal):
            sites = {"mu": parameters.beta[..., 0]} if self.columns else {}
        if self.free_sigma and parameters.sigma is not None:
            sites["sigma"] = parameters.sigma
        return sites

    def per_coefficient(
        self, name: str, values: priors.PerCoefficient, skip: int = 0
    ) -> np.ndarray:
        """A prior's setting for each coefficient after the first `skip`."""
        columns = self.columns[skip:]
        if hasattr(values, "keys"):  # a dict, or a pandas Series
            named: Any = values
            term_of = {self.columns[at]: term for term in self.terms for at in self.terms[term]}
            self.require_known(name, named.keys(), [*columns, *(term_of[c] for c in columns)])
            keys = [column if column in named else term_of[column] for column in columns]
            if absent := [key for key in dict.fromkeys(keys) if key not in named]:
                raise ModelError(f"The prior's {name} has no value for {quoted(absent)}.")
            return np.array([named[key] for key in keys], float)
        numbers = np.asarray(values, float)
        if numbers.ndim and len(numbers) not in (len(columns), len(columns) + len(self.unused)):
            raise ModelError(
                f"The prior's {name} is for {len(numbers)} coefficients, but the model has "
                f"{len(columns + self.unused)} that take it: {quoted(columns + self.unused)}."
            )
        leading = numbers[(slice(len(columns)),) * numbers.ndim]
        return leading if numbers.ndim else np.full(len(columns), numbers)

    def require_known(self, setting: str, names: Any, known: list[str]) -> None:
        for name in names:
            if name not in (*known, *self.unused):
                raise ModelError(
                    f"The prior's {setting} names {name!r}, which is not one of "
                    f"{quoted(dict.fromkeys(known))}.{suggestion(str(name), known)}"
                )

    def laplace_scale(self) -> np.ndarray:
        assert isinstance(self.model.prior, priors.Laplace)
        return self.per_coefficient("scale", self.model.prior.scale, skip=self.default_intercept)

    def lasso_scales(self) -> np.ndarray | None:
        """The coefficients' scales if the prior is `Laplace`, or the same thing written by term."""
        prior = self.model.prior
        if isinstance(prior, priors.Laplace):
            return self.laplace_scale()
        if not isinstance(prior, priors.PerTerm) or self.free_sigma != self.default_sigma:
            return None
        from numpyro.distributions import Laplace  # loaded already, for the prior itself

        wanted = list(self.terms)[self.default_intercept :]
        given = [prior.distributions[term] for term in wanted]
        if not given or any(type(d) is not Laplace or np.any(d.loc) for d in given):
            return None
        sizes = (len(self.terms[term]) for term in wanted)
        return np.hstack([np.full(n, d.scale, float) for d, n in zip(given, sizes, strict=True)])

    def gaussian_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of a `Conjugate` or `Normal` prior, and its lower triangular scale."""
        prior = self.model.prior
        assert isinstance(prior, priors.Conjugate | priors.Normal)
        if isinstance(prior, priors.Normal):
            scale = self.per_coefficient("sd", prior.sd)
        else:
            scale = self.per_coefficient("scale", prior.scale)
        root = scale if scale.ndim == 2 else np.diag(scale)
        return self.per_coefficient("mean", prior.mean), root


@one_blas_thread()
def bind(model: ReadyMade, data: Any, missing: str, *, screen: bool = False) -> Regression:
    """Check the table and factorise it. A polynomial gets the highest degree that it can have.

    `screen` also refuses likely misreadings. It is for a user's table, and not for a saved one.
    """
    if earlier := getattr(model.prior, "learned_on", None):
        return earlier.next_batch(model, data, missing)
    table = _design(model, data, missing, saved=not screen)
    require_ordinary_sizes(table)
    columns, terms, unused = table.columns, table.terms, tuple[str, ...]()
    offset = 0.0
    if isinstance(model, Polynomial):
        basis, columns, unused = _polynomial(model, table)
        terms = {column: (power,) for power, column in enumerate(columns)}
    elif isinstance(model, Normal):
        basis, columns, terms = bases.centred(table.x), ("mu",), {"mu": (0,)}
        if model.mean is not None:
            basis, columns, terms, offset = bases.unchanged(0), (), {}, model.mean
    elif not columns:
        raise ModelError(f"{model} has no terms, not even an intercept.")
    else:
        basis = bases.centred(table.x) if _has_intercept(table) else bases.unchanged(len(columns))
    squares = LeastSquares.of(basis.features(table.x), table.y - offset, intercept=basis.intercept)
    result = Regression(
        model=model,
        design=table,
        basis=basis,
        squares=squares,
        columns=columns,
        terms=terms,
        offset=offset,
        unused=unused,
    )
    if result.free_sigma and result.noise.improper and result.noiseless:
        raise DataError(
            f"{model} fits {table.response!r} exactly, up to rounding, so nothing keeps sigma away "
            "from 0. Check that the response is not computed from the predictors, or give the "
            "variance a proper prior, as in bl.priors.Conjugate(shape=..., rate=...)."
        )
    return result


def require_ordinary_sizes(table: Design) -> None:
    """Sums of squares, and their reciprocals, must fit in float64."""
    sizes = np.abs(table.y).max(), *np.maximum(table.x.max(axis=0), -table.x.min(axis=0))
    for name, size in zip((table.response, *table.columns), sizes, strict=True):
        if size and not 1e-100 <= size <= 1e100:
            raise DataError(f"The values of {name!r} are of size {size:.1e}. Change their units.")


def _noise(model: ReadyMade) -> Noise:
    shape, rate = (getattr(model.prior, name, 0.0) for name in ("shape", "rate"))
    return Noise(shape, rate, getattr(model, "variance", None))


def _named_by(prior: priors.Prior) -> Mapping[str, Any]:
    return prior.distributions if isinstance(prior, priors.PerTerm) else {}


def _has_intercept(table: Design) -> bool:
    # With no more rows than columns, any columns span the constant.
    return INTERCEPT in table.terms or (table.spans_constant and len(table.y) > len(table.columns))


def formula_of(model: ReadyMade, data: Any) -> str:
    """The whole formula, of which `Normal` states only the response."""
    return f"{_response(model, data)} ~ 1" if isinstance(model, Normal) else model.formula


def _design(model: ReadyMade, data: Any, missing: str, saved: bool) -> Design:
    formula = formula_of(model, data)
    proper = not _noise(model).improper and not isinstance(model.prior, priors.Laplace)
    proper = proper or getattr(model, "mean", None) is not None
    family = family_named(model.family)
    proper = proper or (not family.conjugate and isinstance(model.prior, priors.Normal))
    return design(formula, data, family=family, missing=missing, proper_prior=proper, saved=saved)


def _response(model: Normal, data: Any) -> str:
    """A header such as "mass(kg)" is a column, though it reads like an expression."""
    text = model.formula.strip()
    computed = _EXPRESSION.fullmatch(text) and text not in as_frame(data).columns
    return f"{{{text}}}" if computed else f"`{text}`"


def _polynomial(model: Polynomial, table: Design) -> tuple[Basis, tuple[str, ...], tuple[str, ...]]:
    """The basis, the labels of its powers, and those of the higher ones up to `max_degree`."""
    if INTERCEPT not in table.terms or len(table.columns) != 2 or table.categorical:
        raise ModelError(
            "A polynomial needs an intercept and one numeric predictor, as in 'y ~ x', but "
            f"{model.formula!r} gives the columns {quoted(table.columns)}."
        )
    name, x = table.columns[-1], table.x[:, -1]
    degree = int(model.degree_weights().nonzero()[0][-1]) if model.degree is None else model.degree
    option = "max_degree" if model.degree is None else "degree"
    distinct = len(np.unique(x))
    if (highest := min(distinct - 1, len(x) - 2)) < degree:
        raise DataError(
            f"Degree {degree} needs {degree + 1} distinct values of {name!r} and {degree + 2} "
            f"rows, but there are {distinct} in {len(x)} rows. Lower {option} to {max(highest, 0)}."
        )
    what = f"Degree {degree:,} on {len(x):,} rows"
    require_room(24 * (degree + 1) * (len(x) + degree**2), what, f"Lower {option}.")
    with np.errstate(all="ignore"):  # judged just below
        basis = bases.orthogonal_polynomials(x, degree)
        features = basis.features(table.x)
        error = np.abs(features.T @ features / len(x) - np.eye(degree + 1)).max()
    if not (error < 1e-3 and np.isfinite([basis.to_beta, basis.to_theta]).all()):
        raise DataError(
            f"The values of {name!r}, from {x.min():g} to {x.max():g}, are too unevenly spread or "
            f"too extreme for degree {degree} in float64. Lower {option}, or transform {name!r}."
        )
    size = (model.max_degree if model.degree is None else degree) + 1
    labels = (INTERCEPT, name, *(f"{name}^{power}" for power in range(2, size)))
    return basis, labels[: degree + 1], labels[degree + 1 : size]
