"""Names for the axes of each site, and for each scalar in it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeslearn.errors import ModelError, quoted, suggestion


@dataclass(frozen=True)
class Labels:
    """ArviZ's `dims` and `coords`. The scalars of a `bare` site go by their coordinate alone."""

    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    bare: frozenset[str] = frozenset()

    def scalars(self, site: str, shape: tuple[int, ...], at: np.ndarray | None = None) -> list[str]:
        """A label for each scalar in C order, or for those `at` some places: `mu`, `L[a, b]`."""
        if not shape or not math.prod(shape):
            return [] if shape else [site]
        dims = self.dims.get(site, [""] * len(shape))
        axes = [self.coords.get(dim, range(size)) for dim, size in zip(dims, shape, strict=True)]
        indices = np.unravel_index(np.arange(math.prod(shape)) if at is None else at, shape)
        words = (_worded(axis, index) for axis, index in zip(axes, indices, strict=True))
        places = list(map(", ".join, zip(*words, strict=True)))
        return places if site in self.bare else [f"{site}[{place}]" for place in places]

    def check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse names and labels that do not suit sites of these shapes."""
        sizes = {dim: len(labels) for dim, labels in self.coords.items()}
        for site, dims in self.dims.items():
            if site not in shapes:
                raise ModelError(f"dims names {site!r}, not a site.{suggestion(site, shapes)}")
            if isinstance(dims, str) or len(dims) != len(shapes[site]):
                raise ModelError(
                    f"dims needs a list with one name for each axis of {site!r}, "
                    f"whose shape is {shapes[site]}, not {dims!r}."
                )
            for dim, size in zip(dims, shapes[site], strict=True):
                if sizes.setdefault(dim, size) != size:
                    raise ModelError(
                        f"Dimension {dim!r} has length {size} at site {site!r}, "
                        f"but {sizes[dim]} in coords or at another site."
                    )
        used = {dim for dims in self.dims.values() for dim in dims}
        if unused := self.coords.keys() - used:
            raise ModelError(f"coords labels {quoted(unused)}, which no plate or dims names.")


def _worded(axis: Sequence[Any], index: np.ndarray) -> list[str]:
    labels = axis if isinstance(axis, range) else list(axis)
    return [str(labels[at]) for at in index.tolist()]
