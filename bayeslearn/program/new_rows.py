"""Run a fitted program on new rows, or say why that would be wrong.

A program does not declare which arguments are responses, predictors or row counts, and nothing here
is guessed from names. Each interpretation is tried on the program, and kept only if the results
confirm it.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from enum import Enum
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from bayeslearn.errors import DataError, ModelError, quoted
from bayeslearn.program.agreement import Judge, Key, Latents, Values, values_of
from bayeslearn.program.arguments import parameters, read_arguments, require_finite
from bayeslearn.program.checks import check_operands
from bayeslearn.program.columns import (
    changed_axis,
    has_labels,
    is_array,
    joined,
    length,
    numbered,
    picked_rows,
    same_values,
    stand_in,
    swapped,
    with_columns,
)
from bayeslearn.program.entries import Change, Parameters
from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node
from bayeslearn.program.holding import held, with_fitted_extremes
from bayeslearn.program.leaves import Leaves, Path, label, leaves, with_leaves
from bayeslearn.program.simulation import Simulation, later_rows, simulation
from bayeslearn.program.structure.discrete import row_labels
from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.target import Target

type Columns = Leaves  # those that have a value for each row, with the rows on their first axis
type Simulate = Callable[[Columns], Simulation]

_MOST_COUNTERS = 3
_COPIES = 7  # fitted rows that are offered as new ones, to check a prediction against
_REPEATS = 32  # copies of one row, which move a median or a mean to one side
_MIXES_ROWS = "its value at a row depends on the other rows"


@dataclass(frozen=True)
class Predictor:
    """Simulates the site `response`. The program is tried with a few posterior `draws`."""

    target: Target
    response: str
    from_prior: bool
    draws: list[Latents]
    fresh: tuple[str, ...] = ()  # labels that each new row draws for itself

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
        self._require_changeable(others)
        rows = next(map(length, present.values()), len(new) if hasattr(new, "columns") else None)
        if rows is None or not fitted:
            return simulation(self.target, self.arguments(given), self.response, self.from_prior)
        if len(lengths := {path: length(value) for path, value in present.items()}) > 1:
            if len(set(lengths.values()) - {1}) > 1:
                raise DataError(f"The new columns differ in length: {_labelled(lengths)}.")
            rows = max(lengths.values())
            present = {n: picked_rows(x, np.arange(rows) % lengths[n]) for n, x in present.items()}
        if not rows:
            raise DataError("The new data have no rows.")
        runs, present = _Runs(self, fitted, others, rows, axes).without_unread_labels(present)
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

    @cached_property
    def fitted(self) -> Leaves:
        return leaves(self.target.arguments.values)

    def arguments(self, changes: Leaves) -> dict[str, Any]:
        arguments: dict[str, Any] = with_leaves(self.target.arguments.values, changes)
        return arguments

    def _given(self, new: Any) -> Leaves:
        arguments, _ = read_arguments(self.target.program, new)
        if not arguments:
            raise DataError(f"The new data have none of {quoted(parameters(self.target.program))}.")
        # A column with no value at all, as a response yet to be seen, counts as left out.
        given = leaves(arguments, like=self.target.arguments.values)
        given = {path: value for path, value in given.items() if not _is_blank(value)}
        require_finite(_labelled(given))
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

    def _completed(self, simulate: Simulate, present: Columns, runs: "_Runs") -> Simulation:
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

    def _require_changeable(self, others: Leaves) -> None:
        """Whatever is changed and is not a column must be a setting, or be read entry by entry."""
        site, arrays, settings = self.target.trace.sites[self.response], {}, {}
        for path, new in others.items():
            old = self.fitted.get(path)
            if new is old or (old is not None and same_values(old, new)):
                continue
            if is_array(old) and is_array(new):
                arrays[path] = new
            elif _is_setting(old, site.value.shape) and _is_setting(new, site.value.shape):
                settings[path] = new
            elif self._holds_data(path) and not self._ignores({path: object()}):
                raise DataError(
                    f"{label(path)!r} is not as it was fitted, and its old and new values cannot "
                    "be joined to check that new rows are on the fitted scale. Leave it out if it "
                    "is unchanged. Otherwise pass arrays or tables, alone or in a dict, tuple or "
                    "dataclass that is laid out as in the fit."
                )
        # A dict of numbers may be a predictor for each group, and a new key a new group.
        keys = {
            p: x for p, x in settings.items() if p not in self.fitted and self._is_lookup(p[:-1])
        }
        if keys and not self._ignores(keys):
            raise DataError(
                f"The new entries {quoted(map(label, keys))} change the fitted rows, as when the "
                "program centres the entries. Do that outside the program."
            )
        if arrays:
            old = {path: self.fitted[path] for path in arrays}
            run = partial(self._parameters_with, settings, arrays)
            Change(old, arrays, run).require_separate_entries()

    def _inside(self, path: Path) -> list[Any]:
        return [value for other, value in self.fitted.items() if other[: len(path)] == path]

    def _holds_data(self, path: Path) -> bool:
        shape = self.target.trace.sites[self.response].value.shape
        return not all(_is_setting(value, shape) for value in self._inside(path))

    def _is_lookup(self, path: Path) -> bool:
        return bool(path) and all(
            isinstance(x, int | float | np.number) for x in self._inside(path)
        )

    def _ignores(self, changes: Leaves) -> bool:
        """Whether the fitted rows come out the same with these changes."""
        with suppress(DataError, ModelError):
            return same_values(*(self._parameters_with({}, {}, x) for x in ({}, changes)))
        return False

    def _parameters_with(self, settings: Leaves, new: Leaves, trial: Leaves) -> Parameters:
        """On the fitted rows. An integer that grew with an array follows the array's size."""
        shape, changes = self.target.trace.sites[self.response].value.shape, dict(trial)
        for path, value in settings.items():
            if not isinstance(old := self.fitted.get(path), int | np.integer):
                changes[path] = value
                continue
            changes[path] = old if old in shape else value
            for other, array in new.items():
                if (axis := changed_axis(self.fitted[other], array)) is not None:
                    size = self.fitted[other].shape[axis]
                    if array.shape[axis] - size == value - old:
                        changes[path] = old + trial[other].shape[axis] - size
        arguments = self.arguments(changes)
        run = simulation(self.target, arguments, self.response, self.from_prior, noisy=False)
        values = values_of(run, 1, self.draws).arrays
        return {key: values[key] for key in _parameters(set(values))}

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


@dataclass(frozen=True)
class _Runs:
    """Runs of the program on any rows. `others` are the new arguments that are not columns."""

    predictor: Predictor
    fitted: Columns
    others: Leaves
    rows: int
    axes: Mapping[Path, int]  # where the program has the rows of each column
    as_fitted: bool = True  # False once the fitted rows have gained or lost a column that is read

    @property
    def count(self) -> int:
        return length(dict(self.fitted))

    def without_unread_labels(self, present: Columns) -> tuple["_Runs", Columns]:
        """Trials repeat rows, and a repeated label can upset pandas, so unread ones are dropped."""
        if any(map(has_labels, self.fitted.values())):
            plain = replace(self, fitted=numbered(dict(self.fitted)))
            if not _same_outcome(self._outcome(), plain._outcome()):
                return self, present
            return plain, numbered(dict(present))
        return self, present

    def less_omitted_columns(self, present: Columns) -> "_Runs":
        """Trials use the columns that both tables have, which may change the fitted rows."""
        shared = {
            path: old[[name for name in old.columns if name in table.columns]]
            for path, table in present.items()
            if set(getattr(old := self.fitted[path], "columns", ()))
            - set(getattr(table, "columns", ()))
        }
        fewer = replace(self, fitted={**self.fitted, **shared})
        if not shared or (outcome := fewer._outcome()) is None:
            return self
        return replace(fewer, as_fitted=_same_outcome(self._outcome(), outcome))

    def with_added_columns(self, present: Columns) -> tuple["_Runs", Columns]:
        """Keep columns that only the new rows have, as an offset may be, if they are read by name.

        The fitted rows borrow values for them, so that the same trials can be run.
        """
        borrowed = np.arange(self.count) % self.rows
        added = {
            path: value
            for path, value in self.others.items()
            if is_array(value) and len(value) == self.rows
            if not is_array(self.predictor.fitted.get(path))
        }
        bare = replace(self, others={p: x for p, x in self.others.items() if p not in added})
        named, renamed = {**self.fitted, **picked_rows(added, borrowed)}, dict(self.fitted)
        trimmed, widened = dict(present), bool(added)
        for path, table in present.items():
            known = list(getattr(self.fitted[path], "columns", ()))
            if known and (extra := [name for name in table.columns if name not in known]):
                more = picked_rows(table[extra], borrowed)
                named[path] = with_columns(named[path], {name: more[name] for name in extra})
                renamed[path] = with_columns(
                    renamed[path], {f"\0{i}": more[n] for i, n in enumerate(extra)}
                )
                trimmed[path], widened = table[[n for n in table.columns if n in known]], True
        wide = replace(bare, fitted=named, as_fitted=False)
        if not widened:
            return self, present
        if _same_outcome(wide._outcome(), disguised := replace(bare, fitted=renamed)._outcome()):
            return bare, trimmed
        if not _same_outcome(disguised, bare._outcome()):
            raise DataError(
                "The new table has columns that the fitted one lacks, and the program reads "
                "columns both by name and by position. Fit it to a table with the same columns."
            )
        return wide, {**present, **added}

    def _outcome(self) -> Values | None:
        with suppress(DataError, ModelError):
            return self._values(self.fitted)
        return None

    def filled(self, present: Columns) -> dict[Path, Any]:
        return {
            name: present[name] if name in present else stand_in(column, self.rows)
            for name, column in self.fitted.items()
        }

    def on(self, columns: Columns, noisy: bool = True) -> Simulation:
        """Run on these rows. An integer equal to the fitted row count changes only if it must."""
        predictor = self.predictor
        target, response = predictor.target, predictor.response
        rows, fitted = length(dict(columns)), predictor.fitted
        placed = {path: swapped(x, self.axes.get(path, 0)) for path, x in columns.items()}
        counters = [
            name
            for name, value in fitted.items()
            if isinstance(value, int | np.integer)
            and value == self.count
            and np.array_equal(self.others.get(name, self.rows), self.rows)
        ]
        by_row = target.trace.sites[response].value.shape[:1] == (self.count,)
        refusal: Exception | None = None
        for changed in _subsets(counters[:_MOST_COUNTERS]):
            arguments = predictor.arguments(
                {**self.others, **dict.fromkeys(changed, rows), **placed}
            )
            try:
                result = simulation(
                    target, arguments, response, predictor.from_prior, predictor.fresh, noisy
                )
            except (DataError, ModelError) as error:
                refusal = error
                continue
            if not by_row or result.observation.shape[:1] == (rows,):
                return result
        raise refusal or DataError(
            f"The program gives {self.count} values of {response!r} for any number of rows, so it "
            "reads its rows from elsewhere. Make them its arguments."
        )

    def verified(self, new: Columns) -> Simulate:
        """A way to run on these rows in which each is treated as it would be among the fitted."""
        alone = None
        with suppress(DataError, ModelError):  # it may count its groups from its rows
            alone = self._differences_alone(new)
        if alone == set():
            return self.on
        try:
            among = self._differences_held(new) if self.as_fitted else None
        except (DataError, ModelError):
            if alone is None:
                self.on(new)  # whose refusal, if there is one, is about the user's own rows
                raise
            among = None
        if not self.as_fitted and (alone is None or _parameters(alone)):
            raise DataError(
                "The program reads a column that only the new or only the fitted data have, and "
                "its rows depend on each other, so they cannot be put on the fitted scale. Give "
                "both the same columns."
            )
        ways: list[tuple[set[Key] | None, Simulate]] = [
            (alone, self.on),
            (among, self._after_fitted_rows),
        ]
        usable = [(keys, way) for keys, way in ways if keys is not None and not _parameters(keys)]
        if not usable:
            raise DataError(
                f"The program's distribution of {self.predictor.response!r} at a row depends on "
                "the other rows or on their order, in a way that cannot be carried over to new "
                "rows, as with a lag, a running sum, a rank or a row's position. Work out such "
                "columns outside the program, and pass them in."
            )
        keys, way = min(usable, key=lambda pair: len(pair[0]))
        return lambda columns: way(columns).without([site for site, _ in keys], _MIXES_ROWS)

    def _differences_alone(self, new: Columns) -> set[Key]:
        """What changes when the new rows are run by themselves, after the fitted, or reversed."""
        count, rows = self.count, np.arange(self.rows)
        pool = joined(self.fitted, new)
        fitted, alone = self._values(self.fitted), self._values(new)
        lopsided = np.r_[count + rows[::-1], :count, np.zeros(_REPEATS, int)]
        orders = [np.arange(count + self.rows), lopsided]
        try:
            trials = [self._values(picked_rows(pool, order)) for order in orders]
        except (DataError, ModelError):
            if self.rows != count:
                raise
            # The number of rows is written into the program, so new rows take the places of some.
            orders = [rows + count * (rows % 2 == parity) for parity in (0, 1)]
            trials = [self._values(picked_rows(pool, order)) for order in orders]
        judge, found = Judge(fitted, trials[0]), set()
        for order, trial in zip(orders, trials, strict=True):
            (old,), (fresh,) = np.nonzero(order < count), np.nonzero(order >= count)
            found |= judge.differences(trial, fresh, alone, order[fresh] - count)
            found |= judge.differences(trial, old, fitted, order[old]) if old.size else set()
        return found

    def _differences_held(self, new: Columns) -> set[Key]:
        """What still changes when the statistics of the fitted rows are held.

        The fitted rows must come out as they were, and so must copies of some that are offered as
        new. The new rows must come out the same in another order, and beside other rows.
        """
        count, old, rows = self.count, np.arange(self.count), np.arange(self.rows)
        copies = np.r_[count - 1, np.random.default_rng(0).integers(count, size=_COPIES - 1)]
        copies = np.r_[copies, np.zeros(_REPEATS, int)]
        shuffled = joined(picked_rows(self.fitted, copies), picked_rows(new, rows[::-1]))
        fitted = self._read(self._reference, count)
        first = self._read(self._held(new), count + self.rows)
        second = self._read(self._held(shuffled), count + len(copies) + self.rows)
        differences = Judge(fitted, first).differences
        return (
            differences(first, old, fitted, old)
            | differences(second, np.arange(count + len(copies)), fitted, np.r_[old, copies])
            | differences(second, count + len(copies) + rows[::-1], first, count + rows)
        )

    @cached_property
    def _reference(self) -> Simulation:
        return self.on(self.fitted)

    def _held(self, new: Columns) -> Simulation:
        columns = joined(self.fitted, new)
        whole = self.on(with_fitted_extremes(columns, self.count))
        rows = self.count, length(columns)
        structure, before = jax.tree.structure(whole.law), self._reference
        ours, theirs = (run._replace(law=jax.tree.leaves(run.law)) for run in (whole, before))
        result = held(ours, theirs, rows, columns.values())
        if result is None:
            return whole
        return result._replace(law=jax.tree.unflatten(structure, result.law))

    def _after_fitted_rows(self, new: Columns) -> Simulation:
        result = later_rows(self._held(new), self._reference)
        check_operands({self.predictor.response: result.observation}, _labelled(new))
        return result

    def _values(self, columns: Columns) -> Values:
        return self._read(self.on(columns, noisy=False), length(dict(columns)))

    def _read(self, run: Simulation, rows: int) -> Values:
        latents = self.predictor.target.trace.having("latent")
        whole = [x.name for x in latents if x.event_dim and self.count not in x.value.shape]
        return values_of(run, rows, self.predictor.draws, whole)


def _parameters(keys: set[Key]) -> set[Key]:
    return {key for key in keys if key[1]}


def _labelled(values: Leaves) -> dict[str, Any]:
    return {label(path): value for path, value in values.items()}


def _same_outcome(first: Values | None, second: Values | None) -> bool:
    if first is None or second is None:
        return first is second
    return same_values(first.arrays, second.arrays)


def _is_setting(value: Any, response: tuple[int, ...]) -> bool:
    """Whether it is a number, a word, a date or a few of them, and so holds no rows."""
    if isinstance(value, tuple):
        return len(value) not in response and all(map(np.isscalar, value))
    if isinstance(value, date | timedelta | Enum | None):
        return True
    return np.isscalar(value) or getattr(value, "shape", None) == ()


def _subsets(names: list[Path]) -> Iterator[tuple[Path, ...]]:
    for size in range(len(names) + 1):
        yield from itertools.combinations(names, size)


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
