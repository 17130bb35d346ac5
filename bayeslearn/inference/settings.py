"""The options of one call to `fit`, checked once."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from bayeslearn.errors import (
    ModelError,
    quoted,
    require_choice,
    require_count,
    require_flag,
    suggestion,
)
from bayeslearn.samplers.options import SAMPLERS, Options

_METHODS = ("auto", "exact", *SAMPLERS)
_MISSING = ("raise", "drop", "keep")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """See `bayeslearn.fit` for the meaning of each field."""

    seed: int
    method: str | Options = "auto"
    chains: int = 4
    draws: int = 1000
    progress: bool | None = None
    device: Any = None
    missing: str = "raise"
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_count("chains", self.chains, 1)
        require_count("draws", self.draws, 4)
        is_named = isinstance(self.method, str) and self.method in _METHODS
        if not is_named and type(self.method) not in SAMPLERS.values():
            raise ModelError(
                f"method is one of {quoted(_METHODS)} or its options, not {self.method!r}."
                + suggestion(str(self.method), _METHODS)
            )
        require_choice("missing", self.missing, _MISSING)
        if self.progress is not None:
            require_flag("progress", self.progress)
        _require_lists("coords", self.coords, "{'group': ['a', 'b']}")
        _require_lists("dims", self.dims, "{'effect': ['group']}")
        for site, dims in self.dims.items():
            if not all(isinstance(dim, str) for dim in dims):
                raise ModelError(f"dims needs a name for each axis of {site!r}, not {dims!r}.")


OPTIONS = tuple(each.name for each in fields(Settings))


def _require_lists(option: str, given: Any, example: str) -> None:
    def is_list(value: Any) -> bool:
        # A set, in whatever order it has, would mislabel the axes.
        is_ordered = not isinstance(value, set | frozenset)
        return isinstance(value, Collection) and is_ordered and getattr(value, "ndim", 1) == 1

    if not (isinstance(given, Mapping) and all(map(is_list, given.values()))):
        raise ModelError(
            f"{option} is a dict with a list for each name, such as {example}, not {given!r:.60}."
        )
