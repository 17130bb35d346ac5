"""Keep NumPy's linear algebra on one thread while our own threads need the cores."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which must be loaded to be found

from bayeslearn.runtime.forks import hold_across_forks


def _controller() -> Any:
    """The thread pools' controller.

    Importing threadpoolctl switches off a check in Intel's OpenMP, which only the user should do.
    """
    was_set = "KMP_DUPLICATE_LIB_OK" in os.environ
    from threadpoolctl import ThreadpoolController

    if not was_set:
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    return ThreadpoolController()


_LIBRARIES = _controller()
_LOCK = hold_across_forks(threading.Lock())
_limits: list = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On small matrices, waking BLAS threads costs more than the work, and they spin afterwards.

    The limit is process-wide. Each restores what it found, so undoing them last to first, whichever
    thread leaves, ends with the user's own setting.
    """
    with _LOCK:
        _limits.append(_LIBRARIES.limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _limits.pop().restore_original_limits()
