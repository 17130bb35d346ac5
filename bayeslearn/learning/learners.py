"""A model with its data: something that can be fitted to some rows and asked about others."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayeslearn.learning.forecasts import Forecast


class Part(NamedTuple):
    """A forecast of some rows, made `without` the terms that their training rows left open."""

    rows: np.ndarray
    forecast: Forecast
    without: tuple[str, ...] = ()


class Learner(ABC):
    """Rows are numbered among those that were kept.

    Attributes:
        y: The response at each row.
        positions: Where each row is in the table.
        notes: Sentences on what was done to the table.
    """

    y: np.ndarray
    positions: np.ndarray
    notes: tuple[str, ...]
    binary: bool

    @abstractmethod
    def forecasts(self, train: np.ndarray, test: np.ndarray) -> Iterator[Part]:
        """Fit to the rows `train`. The parts cover `test` between them."""

    @abstractmethod
    def with_response(self, y: np.ndarray) -> "Learner":
        """The same model and predictors with other responses."""

    def held_out(self, folds: np.ndarray) -> Iterator[Part]:
        """Each row's forecast from the rows of the other folds, which are numbered from 0."""
        for rows in members(folds):
            yield from self.without(rows)

    def without(self, rows: np.ndarray) -> Iterator[Part]:
        return self.forecasts(np.delete(np.arange(len(self.y)), rows), rows)

    def means(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        means = np.empty(len(self.y))
        for part in self.forecasts(train, test):
            means[part.rows] = part.forecast.point
        return means[test]

    def best_means(self, train: np.ndarray, test: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """At `test`, those of the best function that the model has, from many rows `train`."""
        return (self if self.binary else self.with_response(truth)).means(train, test)


def members(folds: np.ndarray) -> list[np.ndarray]:
    """The rows of each fold."""
    return np.split(np.argsort(folds, kind="stable"), np.cumsum(np.bincount(folds))[:-1])


def index_of(table: object, positions: np.ndarray) -> pd.Index:
    return table.index[positions] if isinstance(table, pd.DataFrame) else pd.Index(positions)
