"""A ready-made model as a learner.

The table is read once. A fold then takes rows of its design matrix, and everything that depends on
their values comes from the training rows: centring, the prior's scale, and a formula's summaries
and knots. Only the list of a factor's levels is shared.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from bayeslearn.conjugate import basis as bases
from bayeslearn.conjugate.least_squares import LeastSquares
from bayeslearn.errors import DataError
from bayeslearn.learning import predictive
from bayeslearn.learning.downdating import Factorisation
from bayeslearn.learning.estimable import submodels
from bayeslearn.learning.forecasts import Forecast, Students
from bayeslearn.learning.learners import Learner, Part, members
from bayeslearn.learning.tables import length
from bayeslearn.models import priors
from bayeslearn.models.ready_made import Polynomial, ReadyMade
from bayeslearn.models.regression import Regression, regression
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.tables.aliasing import dependence
from bayeslearn.tables.design import Design
from bayeslearn.tables.frames import as_frame

# These take their scale from the columns, so they say nothing of one that the rows leave open.
_FROM_THE_ROWS = (*priors.FLAT_INTERCEPT, priors.UnitInformation)


@dataclass(frozen=True, eq=False)
class RegressionLearner(Learner):
    problem: Regression
    data: Any
    seed: int
    y: np.ndarray
    positions: np.ndarray
    notes: tuple[str, ...]
    binary: bool

    @classmethod
    def of(cls, model: ReadyMade, data: Any, missing: str, seed: int) -> "RegressionLearner":
        problem = regression(model, data, missing, screen=True)
        design = problem.design
        positions = np.arange(len(design.y))
        if len(positions) < length(data):
            positions = np.setdiff1d(as_frame(data).index, design.dropped_rows).astype(int)
        return cls(problem, data, seed, design.y, positions, design.notes, problem.binary)

    @property
    def least_squares(self) -> bool:
        """Whether the predicted mean is that of least squares."""
        return isinstance(self.problem.model.prior, priors.Flat)

    def with_response(self, y: np.ndarray) -> "RegressionLearner":
        return replace(self, y=y, problem=_on(self.problem, self.problem.design.x, y))

    def forecasts(self, train: np.ndarray, test: np.ndarray) -> Iterator[Part]:
        problem, design, y = self.problem, self._coded_by(train), self.y[train]
        fold = _on(problem, design.x[train], y)
        if isinstance(problem.model, Polynomial):
            if len(np.unique(design.x[train, -1])) < len(problem.columns):
                raise DataError(
                    f"A training set has too few distinct values of {design.columns[-1]!r} for "
                    f"degree {len(problem.columns) - 1}. Lower it, or use more folds."
                )
        elif isinstance(problem.model.prior, _FROM_THE_ROWS) and dependence(fold.design.x).aliased:
            for rows, x, without in submodels(design, train, test):
                smaller = _on(_with_columns(problem, x[train]), x[train], y)
                yield Part(rows, self._fitted(smaller, x[rows]), without)
            return
        yield Part(test, self._fitted(fold, design.x[test]))

    def without(self, rows: np.ndarray) -> Iterator[Part]:
        with one_blas_thread():
            return iter(list(super().without(rows)))

    def downdated(self, folds: np.ndarray) -> Iterator[Part]:
        problem, x = self.problem, self.problem.design.x
        if (whole := self._factorisation()) is None:
            return

        def left_out(rows: np.ndarray) -> Students | None:
            squares = whole.without(rows)
            return squares and predictive.exactly(replace(problem, squares=squares), x[rows])

        single = folds.max() + 1 == len(folds) and problem.free_sigma
        if single and self.least_squares:
            rows, laws = whole.one_at_a_time(self.y)
            if len(rows):
                yield Part(rows, Students(laws.loc[:, 0], laws.__getitem__))  # type: ignore[arg-type]
        elif single and predictive.shrinks_evenly(problem):
            rows, level, fitted, unexplained = whole.one_at_a_time_about_the_mean(self.y)
            if len(rows):
                kept = predictive.shrinkage(problem, unexplained, len(folds) - 1)

                def law(one: slice) -> Any:
                    return cast(Students, left_out(rows[one])).build(np.s_[:])

                yield Part(rows, Students(level + kept * (fitted - level), law, block=1))
        else:
            for rows in members(folds):
                if forecast := left_out(rows):
                    yield Part(rows, forecast)

    def best_means(self, train: np.ndarray, test: np.ndarray, truth: np.ndarray) -> np.ndarray:
        if self.binary:
            return super().best_means(train, test, truth)
        problem = self.problem
        x = problem.basis.features(problem.design.x)
        squares = LeastSquares.of(x[train], truth[train] - problem.offset, intercept=False)
        return problem.offset + x[test] @ squares.solve(squares.effects)

    def _factorisation(self) -> Factorisation | None:
        """None unless the columns are the same for every fold, and the posterior is exact."""
        problem, squares = self.problem, self.problem.squares
        if not predictive.is_exact(problem) or self._learns or not problem.columns:
            return None
        # Under an improper prior, a table with no noise was refused already.
        if not problem.noise.improper and problem.noiseless:
            return None
        if not squares.identified:
            return None
        features = problem.basis.features(problem.design.x)
        return Factorisation.of(features, self.y - problem.offset, squares)

    @cached_property
    def _learns(self) -> bool:
        """Whether the formula takes more from the rows than the lists of their levels."""
        memory = self.problem.design.coding.memory
        settled = getattr(self.problem.model.prior, "learned_on", None)
        return not settled and not all(isinstance(entry, list) for entry in memory.values())

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return as_frame(self.data).loc[self.positions]

    def _coded_by(self, train: np.ndarray) -> Design:
        """Every row's columns, under what the formula learns from the rows `train`."""
        design = self.problem.design
        if not self._learns or len(train) == len(self.y):
            return design
        memory: dict[str, Any] = {}
        for call, entry in design.coding.memory.items():
            if isinstance(entry, list):
                memory[call] = entry
            elif call.startswith("Call(func=Name(id='bs'") and "extrapolation" not in call:
                # Wider ends only extend the outer pieces, to held-out rows that bs would refuse.
                memory[call] = {end: entry[end] for end in ("lower_bound", "upper_bound")}
        coding = replace(design.coding, memory=memory)
        for rows in (self._frame.iloc[train], self._frame):  # the first fills the memory
            x = coding.apply({name: rows[name] for name in coding.levels}, rows.index)
        return replace(design, x=x)

    def _fitted(self, fold: Regression, x: np.ndarray) -> Forecast:
        rows, size = fold.squares.rows, len(fold.columns)
        if (fold.noise.improper or fold.binary) and rows <= size:
            raise DataError(
                f"A training set has {rows} rows, too few for {fold.model}. Use more rows or "
                "folds, or fewer terms."
            )
        if fold.free_sigma and fold.noise.improper and not fold.squares.residual > 0:
            raise DataError(f"{fold.model} fits a training set exactly, so sigma has no posterior.")
        if predictive.is_exact(fold):
            return predictive.exactly(fold, x)
        return predictive.sampled(fold, x, self.seed)


def _on(problem: Regression, x: np.ndarray, y: np.ndarray) -> Regression:
    """The regression on other rows. Its basis may stay, since priors are set by `squares`."""
    features = problem.basis.features(x)
    constant = problem.basis.intercept and bool((features[:, 0] == 1).all())
    squares = LeastSquares.of(features, y - problem.offset, intercept=constant)
    return replace(problem, design=replace(problem.design, x=x, y=y), squares=squares)


def _with_columns(problem: Regression, x: np.ndarray) -> Regression:
    size = x.shape[1]
    basis = bases.centred(x) if problem.basis.intercept else bases.unchanged(size)
    return replace(problem, basis=basis, columns=tuple(map(str, range(size))), terms={})
