"""Keep within memory: work a block at a time, and refuse what cannot fit before it is tried."""

from collections.abc import Callable
from functools import cache
from threading import Semaphore

from bayeslearn.errors import ModelError
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.resources import usable_bytes
from bayeslearn.runtime.threads import Workers

# The two sizes of a block, in float64 values.
CACHED_VALUES = 2**17  # 1 MiB, so that repeated passes over a block stay in the processor's cache
BUFFERED_VALUES = 2**22  # 32 MiB: little memory, yet enough to hide the cost of each call

_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def require_room(nbytes: float, what: str, way_out: str) -> None:
    """Refuse a request for more bytes than the machine has.

    `what` begins the message ("4,000 draws of 1,000,000 rows") and the sentence `way_out` ends it.
    The limit is the whole memory, not what is free, so that a call is refused always or never.
    """
    if nbytes > (limit := machine_bytes()):
        raise ModelError(
            f"{what} would need {in_units(nbytes)} of memory, and this machine has "
            f"{in_units(limit)}. {way_out}"
        )


def block_slices(size: int, length: int) -> list[slice]:
    """Consecutive slices of at most `length` that cover `range(size)`."""
    return [slice(first, min(first + length, size)) for first in range(0, size, length)]


def each_block[T](task: Callable[[slice], T], size: int, length: int, at_once: int) -> list[T]:
    """`task` for each run of `length` positions among `size`, on at most `at_once` cores."""
    first, *rest = block_slices(size, length) or [slice(0, 0)]
    if not rest or at_once == 1:
        return [task(rows) for rows in (first, *rest)]
    turns = Semaphore(at_once)

    def in_turn(rows: slice) -> T:
        with turns:
            return task(rows)

    with one_blas_thread(), Workers() as workers:
        # The first goes alone, to compile or cache whatever they all share.
        return [task(first), *workers.each(in_turn, rest)]


machine_bytes = cache(usable_bytes)


def in_units(nbytes: float) -> str:
    """For example "29.8 GiB"."""
    power = min(max(int(nbytes).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{nbytes / 1024**power:,.1f} {_UNITS[power]}"
