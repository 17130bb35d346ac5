"""Arrays with a value for every draw and row, which are built a block of rows at a time.

For a million rows, one of them takes 30 GiB.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from bayeslearn.conjugate.mixtures import InBlocks, along
from bayeslearn.marginals import Drawn, Marginals
from bayeslearn.runtime.memory import each_block, require_room

type Pool = Callable[[np.ndarray], Marginals]

VALUES_PER_BLOCK = 2**20
_VALUES_IN_ALL_THREADS = 2**25
_MOST_BUILT_UNASKED = 2**24  # values of one site


@dataclass(frozen=True, eq=False)
class Pooled(InBlocks):
    """Marginals that are known only through draws, which `pool` reads a block at a time."""

    pool: Pool = Drawn


@dataclass(frozen=True, eq=False)
class Blocked:
    """An array shaped `(*leading, *shape)`, whose `leading` axes count the draws.

    Attributes:
        part: The array at some positions along the longest axis of `shape`.
        per_block: How many values a part should have.
    """

    leading: tuple[int, ...]
    shape: tuple[int, ...]
    part: Callable[[slice], np.ndarray]
    per_block: int | None = None

    @classmethod
    def of(cls, values: np.ndarray, leading: int = 2) -> "Blocked":
        shape = values.shape[leading:]

        def part(rows: slice) -> np.ndarray:
            return values[along(longest_axis(shape), rows)] if shape else values

        return cls(values.shape[:leading], shape, part)

    @property
    def axis(self) -> int:
        return longest_axis(self.shape)

    @property
    def rows(self) -> int:
        return max(self.shape, default=1)

    @property
    def size(self) -> int:
        return math.prod(self.leading + self.shape)

    @property
    def long(self) -> bool:
        """Whether it is too large to be built before somebody asks for all of it."""
        return self.size > _MOST_BUILT_UNASKED

    @property
    def length(self) -> int:
        """The rows in a block."""
        return block_length(self.size, self.rows, self.per_block or VALUES_PER_BLOCK)

    @property
    def _at_once(self) -> int:
        return max(_VALUES_IN_ALL_THREADS // (self.per_block or VALUES_PER_BLOCK), 1)

    def then(
        self, change: Callable[[np.ndarray], np.ndarray], leading: tuple[int, ...]
    ) -> "Blocked":
        """With a `change` to the draws of each part, which leaves them shaped `leading`."""
        return Blocked(leading, self.shape, lambda rows: change(self.part(rows)), self.per_block)

    def read(self, reader: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Shaped (figure, scalar), as `reader` gives them from draws shaped (*leading, scalar)."""

        def figures(rows: slice) -> np.ndarray:
            values = self.part(rows)
            found = reader(flat(values, len(self.leading)))
            return found.reshape(len(found), *(values.shape[len(self.leading) :] or [1]))

        return flat(
            np.concatenate(each_block(figures, self.rows, self.length, self._at_once), self.axis), 1
        )

    def marginals(self, pool: Pool = Drawn) -> Marginals:
        if self.length >= self.rows:
            return pool(self.part(slice(0, self.rows)))
        return Pooled(
            self.rows,
            lambda rows: pool(self.part(rows)),
            self.length,
            self.axis,
            self._at_once,
            pool,
        )

    def whole(self, what: str, way_out: str) -> np.ndarray:
        """The array itself, unless it cannot fit."""
        counts = f"{math.prod(self.leading):,} draws x {math.prod(self.shape):,} values"
        require_room(8 * self.size, f"{what}, at {counts},", way_out)
        first = self.part(slice(0, min(self.length, self.rows)))
        if self.length >= self.rows:
            return first
        values = np.empty(self.leading + self.shape, first.dtype)

        def fill(rows: slice) -> None:
            values[along(self.axis, rows)] = self.part(rows) if rows.start else first

        each_block(fill, self.rows, self.length, self._at_once)
        return values


@dataclass(frozen=True, eq=False, repr=False)
class Deferred(Mapping[str, np.ndarray]):
    """Values by site name, of which the long ones are built only when they are looked up.

    `withheld` says why some other sites are missing.
    """

    sites: Mapping[str, np.ndarray | Blocked]
    withheld: Mapping[str, str] = field(default_factory=dict)
    _built: dict[str, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, site: str) -> np.ndarray:
        if site in self.withheld:
            raise KeyError(f"Site {site!r} is left out, because {self.withheld[site]}.")
        if not isinstance(values := self.held(site), Blocked):
            return values
        way_out = (
            "summary() and predict().interval() work a block at a time, and "
            f"fit.without({site!r}) leaves a deterministic site out."
        )
        self._built[site] = values.whole(f"Site {site!r}", way_out)
        return self._built[site]

    def held(self, site: str) -> np.ndarray | Blocked:
        return self._built.get(site, self.sites[site])

    def __contains__(self, site: object) -> bool:
        return site in self.sites

    def __iter__(self) -> Iterator[str]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)

    def __repr__(self) -> str:
        return f"<draws of {', '.join(map(repr, self))}>"


def deferred(sites: Mapping[str, np.ndarray | Blocked]) -> Mapping[str, np.ndarray]:
    """A plain dict, if no site is left to be built."""
    arrays = {site: values for site, values in sites.items() if not isinstance(values, Blocked)}
    return arrays if len(arrays) == len(sites) else Deferred(sites)


def in_blocks(sites: Mapping[str, np.ndarray], leading: int = 2) -> dict[str, Blocked]:
    """Any values by site name, without building those that are deferred."""
    held = map(sites.held, sites) if isinstance(sites, Deferred) else sites.values()
    arrays = (x if isinstance(x, Blocked) else Blocked.of(x, leading) for x in held)
    return dict(zip(sites, arrays, strict=True))


def read_all(sites: list[Blocked], reader: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`Blocked.read` for the scalars of all these sites in turn. Neighbours share a pass."""
    found = []
    for long, run in groupby(sites, lambda site: site.length < site.rows):
        if long:
            found += [site.read(reader) for site in run]
        else:
            parts = [flat(site.part(slice(0, site.rows)), len(site.leading)) for site in run]
            joined = np.concatenate(parts, axis=-1)
            found.append(Blocked.of(joined, joined.ndim - 1).read(reader))
    return np.hstack(found)


def longest_axis(shape: tuple[int, ...]) -> int:
    """The one that is cut into blocks, counted from the end."""
    return int(np.argmax(shape)) - len(shape) if shape else -1


def block_length(values: int, rows: int, per_block: int) -> int:
    """The rows in each of nearly equal blocks."""
    return max(math.ceil(rows / max(math.ceil(values / per_block), 1)), 1)


def flat(values: np.ndarray, leading: int) -> np.ndarray:
    """With one axis for all of a site's scalars."""
    return values.reshape(*values.shape[:leading], math.prod(values.shape[leading:]))
