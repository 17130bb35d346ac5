"""Where, and in what precision, the package computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from bayeslearn.errors import ModelError

type Device = Any  # JAX does not export the class in a form that type checkers accept


def choose_device(wanted: str | Device | None) -> Device:
    """The device that `device=` names, or JAX's default."""
    wanted = wanted or jax.config.jax_default_device
    if isinstance(wanted, jax.Device):
        return wanted
    try:
        return jax.local_devices(backend=wanted)[0]
    except (RuntimeError, TypeError) as error:
        raise ModelError(f"JAX has no device {wanted!r}; it has {jax.devices()}.") from error


@contextmanager
def computing_on(device: Device) -> Iterator[None]:
    """Float64 on one device, for this thread alone: the caller's own settings stay as they are."""
    with jax.enable_x64(True), jax.default_device(device):
        yield
