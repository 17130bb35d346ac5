"""One fit on several devices, which may belong to several processes.

Every process runs the same Python on the same data and seed, and they meet only inside compiled
calls. So those calls must come in the same order everywhere: from one thread, and sized by counts
rather than by the clock.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from bayeslearn.errors import DataError, ModelError, quoted

_AXES = ("chains", "rows")
_FEWEST_ROWS_EACH = 32


@dataclass(frozen=True)
class Sharded:
    """Several devices for one fit, to pass as `device=`.

    Attributes:
        over: "chains" gives each device all the data and a share of the chains, particles or
            proposals. "rows" gives each a share of the data.
        devices: By default all of JAX's, in every process that `jax.distributed` has joined.

    Example:
        >>> device = bl.Sharded("rows")  # for bl.fit(program, data, device=device)
    """

    over: str = "chains"
    devices: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if self.over not in _AXES:
            raise ModelError(f"over is one of {quoted(_AXES)}, not {self.over!r}.")


class Team:
    """The devices of one fit.

    Its mesh reaches other processes only inside `together`. Whatever is asked of the fit later is
    worked out on this process's devices, so that one process can ask without the others.
    """

    def __init__(self, wanted: Sharded) -> None:
        given = jax.devices() if wanted.devices is None else wanted.devices
        devices = list(given) if isinstance(given, Iterable) else [given]
        known = all(isinstance(each, jax.Device) for each in devices)
        if not known or len(set(devices)) < len(devices) or len({d.platform for d in devices}) != 1:
            raise ModelError(f"Give distinct JAX devices of one kind, not {devices}.")
        if len({each.process_index for each in devices}) not in (1, jax.process_count()):
            raise ModelError("Give devices of this process alone, or of every process.")
        own = [each for each in devices if each.process_index == jax.process_index()]
        if not own:
            raise ModelError(f"None of {devices} belongs to this process.")
        self._everyone = Mesh(np.array(devices), (wanted.over,))
        self.mesh = Mesh(np.array(own), (wanted.over,))
        self.home = own[0]

    @contextmanager
    def together(self, seed: int, job: Iterable[Any]) -> Iterator[int]:
        """Work with the other processes, which must have the same `job`. Gives the first's seed."""
        alone = self.mesh
        if self._everyone == alone:
            yield seed
            return
        digest = 0
        for part in job:
            digest = zlib.crc32(part, digest)
        self.mesh = self._everyone
        try:
            own = np.frombuffer(seed.to_bytes(32) + digest.to_bytes(4), np.uint8)
            every = np.asarray(multihost_utils.process_allgather(own))
            if (every[:, 32:] != own[32:]).any():
                raise DataError(
                    "The processes were given different data or options. Each needs all the rows, "
                    "and takes its own share of them."
                )
            yield int.from_bytes(every[0, :32].tobytes())
        except jax.errors.JaxRuntimeError as error:
            error.add_note("Another process of this fit may have stopped. Start them all again.")
            raise
        finally:
            self.mesh = alone


class Resident:
    """An array that stays on whichever mesh last used it."""

    def __init__(self, array: Any, divisible: bool) -> None:
        self.array, self.divisible = np.asarray(array), divisible
        self._placed: Any = None

    def on(self, mesh: Mesh) -> jax.Array:
        """A divided array is padded to equal shares, and its reader must cut the padding off."""
        if self._placed is None or self._placed.sharding.mesh != mesh:
            array, axes = self.array, [None] * self.array.ndim
            long = max(array.shape, default=0) >= _FEWEST_ROWS_EACH * mesh.size
            if self.divisible and long and "rows" in mesh.axis_names:
                axis = int(np.argmax(array.shape))
                axes[axis] = "rows"  # type: ignore[call-overload]
                extra = [(0, -n % mesh.size * (at == axis)) for at, n in enumerate(array.shape)]
                array = np.pad(array, extra)
            self._placed = _spread(array, mesh, *axes)
        return self._placed


def onto(mesh: Mesh, arguments: Any) -> Any:
    """The arguments of a compiled call, as arrays that span the mesh."""
    return jax.tree.map(
        lambda x: x.on(mesh) if isinstance(x, Resident) else _spread(np.asarray(x), mesh), arguments
    )


def side_by_side(function: Callable[..., Any], common: Any, *inputs: Any) -> Any:
    """`function(common, *row)` under `vmap`. On a mesh of chains, each device takes some rows."""
    mesh = jax.sharding.get_abstract_mesh()
    mapped = jax.vmap(lambda common, row: function(common, *row), (None, 0))
    if not mesh.empty:
        mapped = partial(_traced_off_mesh, mapped)
    if "chains" not in mesh.axis_names:
        return mapped(common, inputs)
    count, split = len(jax.tree.leaves(inputs)[0]), PartitionSpec("chains")
    rows = np.arange(count + -count % mesh.size) % count
    each = jax.shard_map(
        mapped, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )
    return jax.tree.map(lambda x: x[:count], each(common, jax.tree.map(lambda x: x[rows], inputs)))


def _traced_off_mesh(function: Callable[..., Any], *arguments: Any) -> Any:
    """JAX traces a derivative rule, such as that of `softplus`, only once in a process.

    Traced on one mesh, it would be refused on any other.
    """
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        closed, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    leaves = jax.core.eval_jaxpr(closed, closed.consts, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(results), leaves)


def _spread(array: np.ndarray, mesh: Mesh, *axes: str | None) -> jax.Array:
    # `device_put` would send the whole array round, to check that the processes agree on it.
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
