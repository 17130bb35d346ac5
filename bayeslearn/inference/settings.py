"""The options of one call to `fit`, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayeslearn.errors import ModelError, quoted, require_count, suggestion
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
        if type(self.method) not in SAMPLERS.values() and self.method not in _METHODS:
            raise ModelError(
                f"method is one of {quoted(_METHODS)} or its options, not {self.method!r}."
                + suggestion(str(self.method), _METHODS)
            )
        if self.missing not in _MISSING:
            raise ModelError(f"missing is one of {quoted(_MISSING)}, not {self.missing!r}.")
