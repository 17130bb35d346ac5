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
from bayeslearn.models import priors
from bayeslearn.models.descriptions import Linear, Logistic, Normal, Polynomial, ReadyMade
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.memory import require_room
from bayeslearn.tables.design import Design, design
from bayeslearn.tables.formulas import INTERCEPT
from bayeslearn.tables.frames import as_frame

_EXPRESSION = re.compile(r"[\w.]+\(.*\)|`.*`|.+ [-+*/] .+")


class Parameters(NamedTuple):
    """Working and reported coefficients, (..., p), and sigma, (...), which is None if binary."""

    theta: np.ndarray
    beta: np.ndarray
    sigma: np.ndarray | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression:
    """The response's mean, or its logit, is offset + basis.features(design.x) @ theta.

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
    def binary(self) -> bool:
        return isinstance(self.model, Logistic)

    @property
    def noise(self) -> Noise:
        return _noise(self.model)

    @property
    def free_sigma(self) -> bool:
        return not self.binary and self.noise.fixed is None

    @property
    def slopes(self) -> int:
        return len(self.columns) - self.basis.intercept

    @property
    def default_intercept(self) -> bool:
        """Whether the intercept is flat or, for a binary response, normal at the column means."""
        prior = self.model.prior
        if isinstance(prior, priors.Laplace | priors.PerTerm):
            return INTERCEPT in self.terms and INTERCEPT not in _named_by(prior)
        return self.basis.intercept and isinstance(
            prior, (*priors.FLAT_INTERCEPT, priors.UnitInformation)
        )

    @property
    def default_sigma(self) -> bool:
        """Whether `noise` is the prior of sigma."""
        return self.free_sigma and "sigma" not in _named_by(self.model.prior)

    @cached_property
    def noiseless(self) -> bool:
        """Whether the residuals are no more than the rounding error of the fitted terms."""
        squares = self.squares
        terms = np.linalg.norm(squares.effects)
        if squares.identified and isinstance(self.model, Linear):
            beta = self.basis.to_beta @ squares.solve(squares.effects)
            terms = bases.column_lengths(self.design.x) @ np.abs(beta)
        return bool(np.sqrt(squares.residual) <= 32 * np.finfo(float).eps * terms)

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

    def sites(self, parameters: Parameters) -> dict[str, np.ndarray]:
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
def regression(model: ReadyMade, data: Any, missing: str, *, screen: bool = False) -> Regression:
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
    if not result.binary and result.noise.improper and result.noiseless:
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
    if isinstance(model, Logistic):
        return design(formula, data, response="binary", missing=missing, saved=saved)
    proper = not _noise(model).improper and not isinstance(model.prior, priors.Laplace)
    proper = proper or getattr(model, "mean", None) is not None
    return design(
        formula, data, response="continuous", missing=missing, proper_prior=proper, saved=saved
    )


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
