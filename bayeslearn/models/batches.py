"""Coding a later batch of rows as the first was coded, so that two batches equal one fit."""

from dataclasses import replace
from typing import Any, NamedTuple

from bayeslearn.errors import ModelError
from bayeslearn.models.descriptions import ReadyMade
from bayeslearn.tables.coding import evaluate, read
from bayeslearn.tables.design import Design, design
from bayeslearn.tables.expressions import Expression, Memory
from bayeslearn.tables.frames import as_frame, column_named


class EarlierBatch(NamedTuple):
    """The fit whose posterior became a prior. Its levels, centres and knots still hold."""

    model: ReadyMade
    design: Design

    def next_batch(self, model: ReadyMade, formula: str, data: Any, missing: str) -> Design:
        if "".join(str(model).split()) != "".join(str(self.model).split()):
            raise ModelError(
                f"This prior is the posterior of {self.model}, so it does not suit {model}."
            )
        alone = f"{formula.partition('~')[0]} ~ 1"
        batch = design(alone, data, response="continuous", missing=missing, proper_prior=True)
        frame = as_frame(data).drop(index=list(batch.dropped_rows))
        _require_row_by_row(batch.coding.formula.response, frame)
        return replace(
            self.design,
            y=batch.y,
            x=self.design.rows(frame),
            notes=batch.notes,
            dropped_rows=batch.dropped_rows,
        )


def _require_row_by_row(response: Expression, frame: Any) -> None:
    learnt: Memory = {}
    table = {name: column_named(frame, name) for name in response.columns}
    evaluate(response, read([response], table), frame.index, learnt)
    if learnt:
        raise ModelError(
            f"The response {response.label!r} would be on a different scale in each batch. "
            "Compute it in the table, with the same constants for both."
        )
