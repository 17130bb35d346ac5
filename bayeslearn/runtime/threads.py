"""Worker threads that stop when their caller does."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

from bayeslearn.runtime.resources import usable_cores

CORES = usable_cores()

_worker = threading.local()


class Workers(ThreadPoolExecutor):
    """A pool for one `with` block. Compiled code releases the GIL, so its threads run at once.

    Leaving the block, by Ctrl-C too, waits only for each task's next `checkpoint`.
    """

    def __init__(self) -> None:
        self._leaving = threading.Event()
        super().__init__(max(CORES, 2), "bayeslearn", setattr, (_worker, "leaving", self._leaving))

    def each[T, R](self, task: Callable[[T], R], items: Iterable[T]) -> list[R]:
        futures = [self.submit(task, item) for item in items]
        return [self.result(future) for future in futures]

    def result[R](self, future: Future[R]) -> R:
        return awaited(future)

    def checkpoint(self) -> None:
        if self._leaving.is_set():
            raise CancelledError

    def __exit__(self, *exception: Any) -> None:
        self._leaving.set()
        self.shutdown(cancel_futures=True)


def awaited[R](future: Future[R]) -> R:
    """Its result. The main thread gives up at Ctrl-C, and a worker when its block is left."""
    # A wait without a timeout can sleep through a signal.
    while not future.done() and wait([future], timeout=0.1).not_done:
        if hasattr(_worker, "leaving") and _worker.leaving.is_set():
            raise CancelledError
    return future.result()
