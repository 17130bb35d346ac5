"""What a comparison keeps of each model, worked out wherever that model is fitted."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from bayeslearn.comparison.common_rows import common_rows
from bayeslearn.comparison.stacking import Loo, pointwise_loo
from bayeslearn.errors import DataError, ModelError
from bayeslearn.inference.fit import fit
from bayeslearn.inference.result import Fit
from bayeslearn.models.ready_made import ReadyMade
from bayeslearn.posterior.blocks import in_blocks
from bayeslearn.reports import comparison_record
from bayeslearn.reports.comparison_record import Standing
from bayeslearn.results.scalars import sampled_part
from bayeslearn.runtime.executors import each, shares_memory


@dataclass(frozen=True, eq=False)
class Entry:
    """A DataTree has no `model` or `priors` to print.

    Attributes:
        loo: Its pointwise LOO, if that was asked for.
        given: The fit, its DataTree, or its `Saved` file.
    """

    standing: Standing
    loo: Loo | None
    given: Any
    model: str = ""
    priors: str = ""


class Saved(NamedTuple):
    """A sampled fit holds compiled code, so it leaves a worker as its file."""

    file: bytes
    model: Any = None
    data: Any = None

    @classmethod
    def of(cls, found: Fit) -> "Saved":
        if (run := sampled_part(found)) is found:  # long sites would dwarf all the rest
            sites, latents = in_blocks(run.draws), run.target.trace.layout
            long = [site for site in sites if sites[site].long and site not in latents]
            found = run.without(*long) if long else run
        with TemporaryDirectory() as folder:
            found.save(path := Path(folder, "fit.nc"))
            return cls(path.read_bytes())

    def load(self) -> Fit:
        from bayeslearn.inference.load import load

        with TemporaryDirectory() as folder:
            (path := Path(folder, "fit.nc")).write_bytes(self.file)
            data = None if isinstance(self.model, ReadyMade) else self.data
            return load(path, self.model, data=data)


def entry_of(name: str, given: Any, se: float, loo: bool) -> Entry:
    """Of a fit or its DataTree."""
    pointwise = pointwise_loo(name, given) if loo else None
    if not isinstance(given, Fit):
        carried = comparison_record.from_attrs(given.attrs)
        assert carried is not None
        return Entry(carried, pointwise, given)
    return Entry(
        comparison_record.of_fit(given, se),
        pointwise,
        given,
        f"{given.name}, by method {given.method!r}",
        "; ".join(map(" ~ ".join, given.priors.items())),
    )


def is_model(given: Any) -> bool:
    return isinstance(given, ReadyMade) or callable(given)


def in_turn(given: Any) -> bool:
    """Whether it is a fit on a GPU or a mesh, which takes its calls from one thread."""
    if not isinstance(given, Fit) or not (part := sampled_part(given)):
        return False
    from bayeslearn.runtime.devices import in_lockstep  # exact fits load no JAX

    return in_lockstep(part.target.device)


def fitted_entries(
    models: Mapping[str, Any],
    data: Any,
    options: Mapping[str, Any],
    se: float,
    loo: bool,
    executor: Executor | None,
) -> dict[str, Entry]:
    """Fit each model, and work out its evidence and criteria in the same place."""
    here = shares_memory(executor)
    unused = {name: _only_for_rivals(model, models, data) for name, model in models.items()}

    dropped: tuple[int, ...] = ()
    if options.get("missing") == "drop":
        data, dropped = common_rows(models, data, unused)
    note = f"Dropped {len(dropped)} rows for missing values in any of the models compared."

    def own_data(name: str) -> Any:
        return {key: data[key] for key in data if key not in unused[name]} if unused[name] else data

    def task(named: tuple[str, Any]) -> Entry:
        name, model = named
        try:
            found = fit(model, own_data(name), **options)
        except (ModelError, DataError) as refusal:
            counting = " Rows are counted without those dropped." * bool(dropped)
            raise type(refusal)(f"{name!r} cannot be fitted. {refusal}{counting}") from None
        if dropped:
            found = replace(found, dropped_rows=dropped, notes=[note, *found.notes])
        entry = entry_of(name, found, se, loo)
        return entry if here or not sampled_part(found) else replace(entry, given=Saved.of(found))

    entries = dict(zip(models, each(task, models.items(), executor), strict=True))
    for name, entry in entries.items():
        if isinstance(entry.given, Saved):
            entries[name] = replace(
                entry, given=Saved(entry.given.file, models[name], own_data(name))
            )
    return entries


def _only_for_rivals(model: Any, models: Mapping[str, Any], data: Any) -> set[str]:
    """A program refuses an argument that it lacks, but a rival may need it."""
    if not isinstance(data, Mapping):
        return set()
    lacking = {key for key in data if not _accepts(model, key)}
    return {key for key in lacking if any(_accepts(rival, key) for rival in models.values())}


def _accepts(model: Any, key: str) -> bool:
    if isinstance(model, ReadyMade):
        return True
    from bayeslearn.program.arguments import parameters  # exact fits load no JAX

    known = parameters(model)
    return key in known or any(each.kind is each.VAR_KEYWORD for each in known.values())
