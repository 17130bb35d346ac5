"""Compiled functions, kept in memory and on disk."""

import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np
import platformdirs

from bayeslearn.runtime.devices import Device, computing_on

_FUNCTIONS_IN_MEMORY = 128
_BYTES_ON_DISK = 256 * 2**20
# XLA stops at 256 bits by default. Wider vectors speed up `exp` and `log` on CPUs that have them.
_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


@lru_cache(maxsize=_FUNCTIONS_IN_MEMORY)
def compiled(function: Callable[..., Any], device: Device, *static: Hashable) -> Callable[..., Any]:
    """`function` under `jit`, with its first arguments fixed. Its results are NumPy arrays."""
    _use_disk_cache()

    def specialised(*arguments: Any) -> Any:
        return function(*static, *arguments)

    specialised.__name__ = function.__name__
    jitted = jax.jit(specialised, compiler_options=_OPTIONS)

    def call(*arguments: Any) -> Any:
        with computing_on(device):
            return jax.tree.map(np.asarray, jitted(*arguments))

    return call


@cache
def _use_disk_cache() -> None:
    if os.environ.get("BAYESLEARN_NO_DISK_CACHE") or jax.config.jax_compilation_cache_dir:
        return
    with suppress(OSError):  # a read-only home only costs compile time
        folder = platformdirs.user_cache_path("bayeslearn") / "jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # whoever can write here can run code in this process
        jax.config.update("jax_compilation_cache_max_size", _BYTES_ON_DISK)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
        jax.config.update("jax_compilation_cache_dir", str(folder))
