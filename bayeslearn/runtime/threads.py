"""Worker threads that stop when their caller does."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

CORES = os.cpu_count() or 1


class Workers(ThreadPoolExecutor):
    """A pool for one `with` block. Compiled code releases the GIL, so its threads run at once.

    Leaving the block, by Ctrl-C too, waits only for each task's next `checkpoint`.
    """

    def __init__(self) -> None:
        super().__init__(max(CORES, 2), thread_name_prefix="bayeslearn")
        self._leaving = threading.Event()

    def each[T, R](self, task: Callable[[T], R], items: Iterable[T]) -> list[R]:
        futures = [self.submit(task, item) for item in items]
        return [self.result(future) for future in futures]

    def result[R](self, future: Future[R]) -> R:
        # A wait without a timeout can sleep through a signal.
        while wait([future], timeout=0.1).not_done:
            pass
        return future.result()

    def checkpoint(self) -> None:
        if self._leaving.is_set():
            raise CancelledError

    def __exit__(self, *exception: Any) -> None:
        self._leaving.set()
        self.shutdown(cancel_futures=True)
