"""Compiled functions, kept in memory and on disk."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayeslearn.runtime import disk_cache
from bayeslearn.runtime.background import in_background
from bayeslearn.runtime.constants import may_hold_data
from bayeslearn.runtime.devices import Device, computing_on
from bayeslearn.runtime.sharding import Team, onto
from bayeslearn.runtime.threads import Workers, awaited

_FUNCTIONS_IN_MEMORY = 128
_SHAPES_OF_EACH = 64
# Without this, atomic additions come in any order, and a seed does not repeat a fit.
_GPU_OPTIONS = {"xla_gpu_exclude_nondeterministic_ops": True}
_CPU_OPTIONS = {
    # Wider vectors than XLA's default speed up `exp` and `log` on CPUs that have them.
    "xla_cpu_prefer_vector_width": 512,
}
# For loops that already have a core each. Without its own threads and library calls, XLA compiles
# a whole loop into one kernel, and LLVM's higher levels add only compile time to that. Only the
# experimental option stops the library calls, which XLA makes from a few thousand rows on.
_SERIAL_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
}


class Compiled:
    """A function that runs in float64 on a device or a mesh, and returns NumPy arrays.

    It is compiled in the background for each new shape of its arguments, since the thread that is
    inside XLA cannot hear Ctrl-C.
    """

    def __init__(
        self, function: Callable[..., Any], where: Any, static: tuple, serial: bool
    ) -> None:
        def specialised(*arguments: Any) -> Any:
            return function(*static, *arguments)

        self._name = specialised.__name__ = function.__name__
        self._definition = function, where, static, serial
        self._static = static
        self._mesh = where if isinstance(where, Mesh) else None
        self._device = where.local_devices[0] if self._mesh else where
        whole = NamedSharding(where, PartitionSpec()) if self._mesh else None
        self._options = _options(self._device.platform, serial)
        self._jitted = jax.jit(specialised, out_shardings=whole, compiler_options=self._options)
        self._executables: dict[Hashable, Future] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> Any:
        return _rebuilt, self._definition

    def __call__(self, *arguments: Any) -> Any:
        with computing_on(self._device):
            if self._mesh:
                arguments = onto(self._mesh, arguments)
            executable = awaited(self._executable(arguments))
            return jax.tree.map(np.asarray, executable(*arguments))

    def prepare(self, workers: Workers, *arguments: Any) -> Future | None:
        """Start compiling for arguments like these, which must ask for no work. None if it is done.

        A mesh takes its calls from one thread, and so compiles on the first of them.
        """
        if self._mesh or self._executable(arguments).done():
            return None
        return workers.submit(self, *arguments)

    def _executable(self, arguments: tuple) -> Future:
        """Lowering needs the GIL, so its caller waits for it. XLA's part goes on meanwhile."""
        leaves, structure = jax.tree.flatten(arguments)
        shardings = tuple(leaf.sharding for leaf in leaves) if self._mesh else ()
        signature = structure, shardings, *map(_kind, leaves)
        with self._lock:
            found = self._executables.get(signature)
            if found is None or (found.done() and found.exception()):
                lowered = awaited(in_background(self._lower, arguments))
                found = self._executables[signature] = in_background(self._compile, lowered)
                if len(self._executables) > _SHAPES_OF_EACH:
                    del self._executables[next(iter(self._executables))]
        return found

    def _lower(self, arguments: tuple) -> jax.stages.Lowered:
        with self._computing():
            return self._jitted.lower(*arguments)

    def _compile(self, lowered: jax.stages.Lowered) -> Any:
        with self._computing():
            if not self._may_be_stored:
                return lowered.compile()
            return disk_cache.load_or_compile(lowered, self._name, self._device, self._options)

    @cached_property
    def _may_be_stored(self) -> bool:
        return not (self._mesh or may_hold_data(self._static))

    @contextmanager
    def _computing(self) -> Iterator[None]:
        with computing_on(self._device), jax.set_mesh(self._mesh):
            yield


def compiled(
    function: Callable[..., Any], device: Device, *static: Hashable, serial: bool = False
) -> Compiled:
    """`function` with its first arguments fixed. A `serial` one uses one core, if on a CPU."""
    return _compiled(function, device.mesh if isinstance(device, Team) else device, static, serial)


_compiled = lru_cache(maxsize=_FUNCTIONS_IN_MEMORY)(Compiled)


def _rebuilt(*definition: Any) -> Compiled:
    return _compiled(*definition)


def _kind(leaf: Any) -> Any:
    if not hasattr(leaf, "dtype"):
        return type(leaf)
    return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)


def _options(platform: str, serial: bool) -> dict[str, Any]:
    if platform != "cpu":
        return _GPU_OPTIONS
    return _CPU_OPTIONS | (_SERIAL_OPTIONS if serial else {})
