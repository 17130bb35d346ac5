"""Run a fitted program on new rows, or say why that would be wrong.

A program does not declare which arguments are responses, predictors or row counts, and nothing here
is guessed from names. Each interpretation is tried on the program, and kept only if the results
confirm it.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from bayeslearn.errors import DataError, ModelError, quoted
from bayeslearn.program.agreement import Judge, Key, Latents, Values, values_of
from bayeslearn.program.arguments import parameters, read_arguments, require_finite
from bayeslearn.program.checks import check_operands
from bayeslearn.program.columns import joined, length, picked_rows, same_values, stand_in
from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node
from bayeslearn.program.holding import held
from bayeslearn.program.simulation import Simulation, later_rows, simulation
from bayeslearn.program.structure.discrete import row_labels
from bayeslearn.program.structure.factor_graph import FactorGraph
from bayeslearn.program.target import Target

type Columns = Mapping[str, Any]  # the arguments that have a value for each row
type Simulate = Callable[[Columns], Simulation]

_MOST_COUNTERS = 3
_COPIES = 7  # fitted rows that are offered as new ones, to check a prediction against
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
        given, _ = read_arguments(self.target.program, new)
        if not given:
            raise DataError(f"The new data have none of {quoted(parameters(self.target.program))}.")
        # A column with no value at all, as a response yet to be seen, counts as left out.
        given = {name: value for name, value in given.items() if not _is_blank(value)}
        require_finite(given)
        fitted = self._columns(given)
        others = {name: value for name, value in given.items() if name not in fitted}
        for name, value in others.items():
            self._require_separate_entries(name, value)
        present = {n: _as_rows(n, given[n], fitted[n]) for n in fitted if n in given}
        rows = next(map(length, present.values()), len(new) if hasattr(new, "columns") else None)
        if rows is None or not fitted:
            arguments = self.target.arguments.values | given
            return simulation(self.target, arguments, self.response, self.from_prior)
        if len(lengths := {name: length(value) for name, value in present.items()}) > 1:
            if len(set(lengths.values()) - {1}) > 1:
                raise DataError(f"The new columns differ in length: {lengths}.")
            rows = max(lengths.values())
            present = {n: picked_rows(x, np.arange(rows) % lengths[n]) for n, x in present.items()}
        if not rows:
            raise DataError("The new data have no rows.")
        runs = _Runs(self, fitted, others, rows)
        if present and all(same_values(value, fitted[name]) for name, value in present.items()):
            with suppress(DataError):
                return self._completed(runs.on, present, runs)
        labels = self.target.trace.discrete and row_labels(FactorGraph(self.target), self.response)
        if labels and not self.fresh:
            return replace(self, fresh=(labels.name,)).at(new)
        self._require_rows_alike(fitted)
        return self._completed(runs.verified(runs.filled(present)), present, runs)

    def _columns(self, given: Mapping[str, Any]) -> Columns:
        """The arguments with a value for each row: as long as the response, or else the longest."""
        fitted, site = self.target.arguments.values, self.target.trace.sites[self.response]
        lengths = {name: n for name, value in fitted.items() if (n := length(value))}
        offered = [lengths.get(name) for name in given]
        counts = [size for size in site.value.shape if size in offered]
        counts += [size for size in site.value.shape[:1] if size in lengths.values()]
        count = counts[0] if counts else max(lengths.values(), default=0)
        return {name: fitted[name] for name, n in lengths.items() if n == count}

    def _completed(self, simulate: Simulate, present: Columns, runs: "_Runs") -> Simulation:
        """The columns, with stand-ins for omitted ones, which must not affect the results."""
        columns = runs.filled(present)
        result = simulate(columns)
        for name in runs.fitted:
            if name not in present:
                other = columns | {name: stand_in(runs.fitted[name], runs.rows, descending=True)}
                result = self._free_of(name, result, simulate(other))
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

    def _require_separate_entries(self, name: str, new: Any) -> None:
        """Refuse new values of, say, a predictor for each group that the program centres itself.

        With every second entry changed, each parameter must be as with all or with none changed.
        """
        fitted = self.target.arguments.values
        old = fitted.get(name)
        if not isinstance(old, np.ndarray) or length(old) < 2 or np.shape(new) != old.shape:
            return
        if same_values(old, new):
            return
        rows, pool = np.arange(len(old)), joined(old, new)
        halves = [pool[rows + len(old) * (rows % 2 == parity)] for parity in (0, 1)]
        arguments = (fitted | {name: value} for value in (old, new, *halves))
        runs = (simulation(self.target, x, self.response, False, noisy=False) for x in arguments)
        try:
            before, after, *mixed = (values_of(run, 1, self.draws).arrays for run in runs)
        except (DataError, ModelError):  # its entries go together, as those of a covariance do
            return
        close = partial(np.isclose, rtol=1e-9, atol=0, equal_nan=True)
        for half, key in itertools.product(mixed, _parameters(set(before))):
            if not (close(half[key], before[key]) | close(half[key], after[key])).all():
                raise DataError(
                    f"The program combines the entries of {name!r}, as when it centres them, so "
                    "new values may not be on the fitted scale. Do that outside the program."
                )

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
    others: Mapping[str, Any]
    rows: int

    @property
    def count(self) -> int:
        return length(dict(self.fitted))

    def filled(self, present: Columns) -> dict[str, Any]:
        return {
            name: present[name] if name in present else stand_in(column, self.rows)
            for name, column in self.fitted.items()
        }

    def on(self, columns: Columns, noisy: bool = True) -> Simulation:
        """Run on these rows. An integer equal to the fitted row count changes only if it must."""
        predictor = self.predictor
        target, response = predictor.target, predictor.response
        rows, fitted = length(dict(columns)), target.arguments.values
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
            arguments = {**fitted, **self.others, **dict.fromkeys(changed, rows), **columns}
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
            among = self._differences_held(new)
        except (DataError, ModelError):
            if alone is None:
                self.on(new)  # whose refusal, if there is one, is about the user's own rows
                raise
            among = None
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
        orders = [np.arange(count + self.rows), *[count + rows[::-1]] * (self.rows > 1)]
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
        shuffled = joined(picked_rows(self.fitted, copies), picked_rows(new, rows[::-1]))
        fitted = self._read(self._reference, count)
        first = self._read(self._held(new), count + self.rows)
        second = self._read(self._held(shuffled), count + _COPIES + self.rows)
        differences = Judge(fitted, first).differences
        return (
            differences(first, old, fitted, old)
            | differences(second, np.arange(count + _COPIES), fitted, np.r_[old, copies])
            | differences(second, count + _COPIES + rows[::-1], first, count + rows)
        )

    @cached_property
    def _reference(self) -> Simulation:
        return self.on(self.fitted)

    def _held(self, new: Columns) -> Simulation:
        columns = joined(self.fitted, new)
        whole, rows = self.on(columns), (self.count, length(columns))
        structure, before = jax.tree.structure(whole.law), self._reference
        ours, theirs = (run._replace(law=jax.tree.leaves(run.law)) for run in (whole, before))
        result = held(ours, theirs, rows, columns.values())
        if result is None:
            return whole
        return result._replace(law=jax.tree.unflatten(structure, result.law))

    def _after_fitted_rows(self, new: Columns) -> Simulation:
        result = later_rows(self._held(new), self._reference)
        check_operands({self.predictor.response: result.observation}, new)
        return result

    def _values(self, columns: Columns) -> Values:
        return self._read(self.on(columns, noisy=False), length(dict(columns)))

    def _read(self, run: Simulation, rows: int) -> Values:
        latents = self.predictor.target.trace.having("latent")
        whole = [x.name for x in latents if x.event_dim and self.count not in x.value.shape]
        return values_of(run, rows, self.predictor.draws, whole)


def _parameters(keys: set[Key]) -> set[Key]:
    return {key for key in keys if key[1]}


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    for size in range(len(names) + 1):
        yield from itertools.combinations(names, size)


def _is_blank(value: Any) -> bool:
    floats = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0
    return value is None or bool(floats and np.isnan(value).all())


def _as_rows(name: str, value: Any, fitted: Any) -> Any:
    if hasattr(fitted, "columns") and not hasattr(value, "columns"):
        return type(fitted)(_as_rows(name, value, np.asarray(fitted)), columns=fitted.columns)
    if hasattr(fitted, "columns") and set(fitted.columns) <= set(value.columns):
        return value[list(fitted.columns)]  # The program may read them by position.
    if not isinstance(fitted, np.ndarray):
        return value
    rows = np.atleast_1d(value)
    if rows.shape[1:] != fitted.shape[1:]:
        raise DataError(
            f"{name!r} has shape {rows.shape}, but was fitted with shape {fitted.shape}."
        )
    return rows
