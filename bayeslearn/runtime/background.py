"""Calls that cannot be stopped, such as XLA's compiler, run where Ctrl-C need not wait for them."""

import atexit
import ctypes
import gc
import io
import platform
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

_NAME = "bayeslearn-background"
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def in_background[R](call: Callable[..., R], *arguments: Any) -> Future[R]:
    """The call runs to its end, whether or not anybody still waits for it."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except BaseException as error:
            future.set_exception(error)
        if _GLIBC:
            # It keeps a heap for each thread, and every one would stay at the compiler's peak.
            _GLIBC.malloc_trim(0)

    threading.Thread(target=run, name=_NAME, daemon=True).start()
    return future


@atexit.register
def _at_exit() -> None:
    """Wait at exit for any compilation, since Python crashes if it shuts down during one.

    A script that Ctrl-C has ended does not wait. It dies by the signal, as it would have anyway.
    """
    running = [thread for thread in threading.enumerate() if thread.name == _NAME]
    interrupted = isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt)
    if running and interrupted and not hasattr(sys, "ps1"):
        atexit.register(id, _Interruption())
    else:
        for thread in running:
            thread.join()


class _Interruption:
    """Python drops the arguments of its exit handlers once all of those have run."""

    def __del__(self) -> None:
        for file in gc.get_objects():
            if issubclass(type(file), io.IOBase):
                with suppress(Exception):
                    file.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
