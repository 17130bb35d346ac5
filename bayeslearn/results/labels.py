"""Names for the axes of each site, and for each scalar in it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bayeslearn.errors import ModelError, quoted, suggestion


@dataclass(frozen=True)
class Labels:
    """ArviZ's `dims` and `coords`. The scalars of a `bare` site go by their coordinate alone."""

    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    bare: frozenset[str] = frozenset()

    def scalars(self, site: str, shape: tuple[int, ...]) -> list[str]:
        """A label for each scalar of a site, in C order: `mu`, `theta[0]`, `L[a, b]`."""
        if not shape:
            return [site]
        dims = self.dims.get(site, [""] * len(shape))
        axes = [self.coords.get(dim, range(size)) for dim, size in zip(dims, shape, strict=True)]
        places = [", ".join(map(str, place)) for place in itertools.product(*axes)]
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
