"""A user's fit-and-predict function as a learner. It gets its tables in the kind that they came."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.errors import DataError, quoted, require_choice, suggestion
from bayeslearn.families import Family, assumed_family
from bayeslearn.learning.learners import Learner, Part
from bayeslearn.learning.responses import Response
from bayeslearn.learning.tables import (
    column_of,
    incomplete,
    names,
    regular,
    take,
    with_column,
    without_column,
)
from bayeslearn.montecarlo.functions import in_float64
from bayeslearn.tables.indexes import require_aligned


@dataclass(frozen=True, eq=False)
class FunctionLearner(Learner):
    function: Callable[[Any, Any], Any]
    table: Any
    name: Any
    response: Response
    y: np.ndarray
    positions: np.ndarray
    notes: tuple[str, ...]
    family: Family

    @classmethod
    def of(
        cls, function: Callable[[Any, Any], Any], data: Any, name: Any, missing: str
    ) -> "FunctionLearner":
        require_choice("missing", missing, ("raise", "drop"))
        table = regular(data)
        if name not in (columns := names(table)):
            raise DataError(
                f"The table has no column {name!r}.{suggestion(str(name), columns)} Name the one "
                f"to predict with response=. Its columns are {quoted(columns)}."
            )
        column = pd.Series(column_of(table, name), name=name)
        positions, notes = np.arange(len(column)), []
        if missing == "drop" and (gaps := incomplete(table, len(column))).any():
            positions = positions[~gaps]
            table = take(table, positions)
            notes.append(f"Dropped {gaps.sum()} of {len(gaps)} rows for missing values.")
        if not len(positions):
            raise DataError(" ".join(["The table has no rows to fit.", *notes]))
        response = Response.of(column.iloc[positions])
        family = assumed_family(response.y)
        return cls(function, table, name, response, response.y, positions, tuple(notes), family)

    def forecasts(self, train: np.ndarray, test: np.ndarray) -> Iterator[Part]:
        new = without_column(take(self.table, test), self.name)
        with in_float64():
            output = self.function(take(self.table, train), new)
        require_aligned({"predictions": output, "test": new})
        yield Part(test, self.response.forecast(output, train, len(test)))

    def with_response(self, y: np.ndarray) -> "FunctionLearner":
        return replace(
            self, y=y, table=with_column(self.table, self.name, self.response.decoded(y))
        )
