"""Run a fitted program on new rows, or say why that would be wrong.

A program does not declare which arguments are responses, predictors or row counts, and nothing here
is guessed from names. Each interpretation is tried on the program, and kept only if the results
confirm it.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bayeslearn.errors import DataError, quoted
from bayeslearn.program.arguments import parameters, read_arguments, require_finite
from bayeslearn.program.changes import Changes
from bayeslearn.program.columns import (
    changed_axis,
    is_array,
    length,
    picked_rows,
    same_values,
    stand_in,
    swapped,
)
from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node
from bayeslearn.program.leaves import Leaves, Path, label, labelled, leaves
from bayeslearn.program.simulation import Simulation, simulation
from bayeslearn.program.structure.discrete import row_labels
from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.trials import Columns, Runs, Simulate, Simulator


@dataclass(frozen=True)
class Predictor(Simulator):
    """Decides which of the new arguments are rows, and simulates the response at them."""

    def at_fitted_rows(self) -> Simulation:
        return simulation(self.target, self.target.arguments.values, self.response, self.from_prior)

    def at(self, new: Any) -> Simulation:
        given = self._given(new)
        axes = self._row_axes(given)
        fitted = {path: swapped(self.fitted[path], axis) for path, axis in axes.items()}
        present: Columns = {
            path: _as_rows(label(path), swapped(given[path], axis), fitted[path])
            for path, axis in axes.items()
            if path in given
        }
        others = {path: value for path, value in given.items() if path not in fitted}
        Changes(self).require_allowed(others)
        rows = next(map(length, present.values()), len(new) if hasattr(new, "columns") else None)
        if rows is None or not fitted:
            return simulation(self.target, self.arguments(given), self.response, self.from_prior)
        if len(lengths := {path: length(value) for path, value in present.items()}) > 1:
            if len(set(lengths.values()) - {1}) > 1:
                raise DataError(f"The new columns differ in length: {labelled(lengths)}.")
            rows = max(lengths.values())
            present = {n: picked_rows(x, np.arange(rows) % lengths[n]) for n, x in present.items()}
        if not rows:
            raise DataError("The new data have no rows.")
        runs, present = Runs(self, fitted, others, rows, axes).without_unread_labels(present)
        runs, present = runs.less_omitted_columns(present).with_added_columns(present)
        unchanged = all(same_values(value, runs.fitted[path]) for path, value in present.items())
        if present and unchanged and runs.as_fitted:
            with suppress(DataError):
                return self._completed(runs.on, present, runs)
        labels = self.target.trace.discrete and row_labels(FactorGraph(self.target), self.response)
        if labels and not self.fresh:
            return replace(self, fresh=(labels.name,)).at(new)
        self._require_rows_alike(fitted)
        return self._completed(runs.verified(runs.filled(present)), present, runs)

    def _given(self, new: Any) -> Leaves:
        arguments, _ = read_arguments(self.target.program, new)
        if not arguments:
            raise DataError(f"The new data have none of {quoted(parameters(self.target.program))}.")
        # A column with no value at all, as a response yet to be seen, counts as left out.
        given = leaves(arguments, like=self.target.arguments.values)
        given = {path: value for path, value in given.items() if not _is_blank(value)}
        require_finite(labelled(given))
        return given

    def _row_axes(self, given: Leaves) -> dict[Path, int]:
        """The leaves with a value for each row: as long as the response, or else the longest."""
        fitted, shape = self.fitted, self.target.trace.sites[self.response].value.shape
        lengths = {path: len(x) for path, x in fitted.items() if is_array(x) and len(x)}
        # A changed matrix may have its rows on a later axis.
        later = {
            path: changed_axis(old, given[path])
            for path, old in fitted.items()
            if isinstance(old, np.ndarray) and isinstance(given.get(path), np.ndarray)
            if given[path].ndim == old.ndim > 1 and not same_values(old, given[path])
        }
        offered = [fitted[p].shape[later.get(p) or 0] for p in given if p in lengths]
        counts = [size for size in shape if size in offered]
        counts += [size for size in shape[:1] if size in lengths.values()]
        count = counts[0] if counts else max(lengths.values(), default=0)
        axes = {p: fitted[p].shape.index(count) for p in later if count in fitted[p].shape}
        return {path: 0 for path, n in lengths.items() if n == count} | axes

    def _completed(self, simulate: Simulate, present: Columns, runs: Runs) -> Simulation:
        """The columns, with stand-ins for omitted ones, which must not affect the results."""
        columns = runs.filled(present)
        result = simulate(columns)
        for name in runs.fitted:
            if name not in present:
                other = columns | {name: stand_in(runs.fitted[name], runs.rows, descending=True)}
                result = self._free_of(label(name), result, simulate(other))
        return result

    def _free_of(self, name: str, first: Simulation, second: Simulation) -> Simulation:
        """`first`, less whatever changed with the stand-in for the omitted column `name`."""

        def same(ours: list[Node | None], theirs: list[Node | None]) -> bool:
            a = Function(first.inputs, ours, self.target.device)
            b = Function(second.inputs, theirs, self.target.device)
            if a.same_as(b):
                return True
            draw = {} if self.from_prior else self.draws[0]
            latents = {name: value[None] for name, value in draw.items()}
            return same_values(*(f.map(np.zeros((1, 2), np.uint32), latents) for f in (a, b)))

        if not same(*([run.expected, run.observation] for run in (first, second))):
            raise DataError(f"The new data have no {name!r}, which {self.response!r} depends on.")
        changed = [
            site
            for site, node in first.deterministic.items()
            if not same([node], [second.deterministic.get(site)])
        ]
        return first.without(changed, f"it depends on {name!r}, which the new data lack")

    def _require_rows_alike(self, columns: Columns) -> None:
        """Refuse a latent for each fitted row, and rows that are modelled jointly."""
        shapes = [np.shape(x) for x in jax.tree.leaves(dict(columns))]
        counts = {shape[0] for shape in shapes} - {size for s in shapes for size in s[1:]} - {1}
        for site in self.target.trace.having("latent"):
            if counts.intersection(site.value.shape) and not (
                self.from_prior or site.name in self.fresh
            ):
                raise DataError(
                    f"Site {site.name!r} has a latent for each fitted row, so the fit says nothing "
                    "about new rows. predict() gives the fitted rows."
                )
        site = self.target.trace.sites[self.response]
        if len(site.value.shape) == site.event_dim > 0:
            raise DataError(
                f"Site {self.response!r} models its rows jointly, as one observation, so new rows "
                "would ignore the fitted ones. Condition on those yourself, from fit.draws."
            )


def _is_blank(value: Any) -> bool:
    floats = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0
    return value is None or bool(floats and np.isnan(value).all())


def _as_rows(name: str, value: Any, fitted: Any) -> Any:
    if hasattr(fitted, "columns") and not hasattr(value, "columns"):
        return type(fitted)(_as_rows(name, value, np.asarray(fitted)), columns=fitted.columns)
    if hasattr(fitted, "columns") and set(fitted.columns) <= set(value.columns):
        extra = [column for column in value.columns if column not in fitted.columns]
        return value[[*fitted.columns, *extra]]  # The program may read them by position.
    if not isinstance(fitted, np.ndarray):
        return value if is_array(value) else np.atleast_1d(value)
    rows = np.atleast_1d(value)
    if rows.shape[1:] != fitted.shape[1:]:
        raise DataError(
            f"{name!r} has shape {rows.shape}, but was fitted with shape {fitted.shape}."
        )
    return rows
