"""Independent tasks on any `concurrent.futures` executor, or in turn without one.

An executor says neither how many workers it has nor which one gets an item. So an item is first
sent without the task and its data. A worker that lacks the task replies so and is sent it. That
reveals a new worker, so one more item is kept in flight from then on. The data thus travel about
once for each worker, every worker is kept busy, and little is pending.
"""

import itertools
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import AbstractContextManager, closing
from operator import length_hint
from typing import Any

from bayeslearn.errors import ModelError
from bayeslearn.runtime import pickling, remote
from bayeslearn.runtime.threads import CORES

_LOST = (
    "The executor lost a worker, or could not start one, so the fits were not finished. A worker "
    "may have been killed for lack of memory: use fewer at once. A script that starts processes "
    "must do so under `if __name__ == '__main__':`."
)


def each[T, R](task: Callable[[T], R], items: Iterable[T], executor: Executor | None) -> list[R]:
    """`task` of every item."""
    with results(task, items, executor) as found:
        return list(found)


def results[T, R](
    task: Callable[[T], R], items: Iterable[T], executor: Executor | None
) -> AbstractContextManager[Iterator[R]]:
    """`task` of each item in order, for a `with` block. Leaving it cancels what is pending.

    Large data belong in `task`, which may be a closure. The items are read only as they are
    needed, in this thread. A task's warnings and errors are raised here.
    """
    require_executor(executor)
    if executor is None:
        return closing(task(item) for item in items)
    return closing(_gathered(task, items, executor))


def require_executor(executor: Any, device: Any = None) -> None:
    """`device` is what the user gave for the fits."""
    if executor is None:
        return
    if isinstance(device, list | tuple) or hasattr(device, "over"):
        # Fits that share a mesh would wait for each other for ever.
        raise ModelError("Give either an executor or several devices, not both.")
    if not isinstance(executor, Executor):
        raise ModelError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or "
            f"Dask's client.get_executor(), not {executor!r:.60}."
        )


def shares_memory(executor: Executor | None) -> bool:
    """Whether tasks and results stay in this process, and so need not be pickled."""
    return executor is None or isinstance(executor, ThreadPoolExecutor)


def _gathered(task: Callable[[Any], Any], items: Iterable[Any], executor: Executor) -> Any:
    attempt, pack, unpack = _HERE if shares_memory(executor) else _ELSEWHERE
    job, parcel = uuid.uuid4().hex, remote.Parcel(pack(task))
    waiting = enumerate(map(pack, items))
    flying: dict[Future, tuple[int, Any]] = {}
    ready: dict[int, Any] = {}
    places = 1
    shown: dict[Any, Any] = {}  # so that a warning repeats no more than it would have here

    def send(number: int, item: Any, parcel: remote.Parcel | None = None) -> None:
        flying[_asked(executor.submit, attempt, job, item, parcel)] = number, item

    try:
        if isinstance(executor, ProcessPoolExecutor):
            # It starts a process only for a task that finds none idle. Let them start together.
            for _ in range(min(CORES, length_hint(items, CORES))):
                _asked(executor.submit, int)
        for turn in itertools.count():
            while turn not in ready:
                for upcoming in itertools.islice(waiting, places - len(flying)):
                    send(*upcoming)
                if not flying:
                    return
                # A wait without a timeout can sleep through a signal, or a pool's shutdown.
                wait(flying, 0.1, FIRST_COMPLETED)
                for future in [future for future in flying if future.done()]:
                    number, item = flying.pop(future)
                    if (reply := _asked(future.result)) is None:
                        places += 1
                        send(number, item, parcel)
                    else:
                        ready[number] = _opened(unpack(reply), shown)
            yield ready.pop(turn)
    finally:
        for future in flying:
            future.cancel()
        if shares_memory(executor):
            parcel.task = None  # or idle threads would keep the data alive


def _asked(call: Callable[..., Any], *arguments: Any) -> Any:
    """Call the executor. A task's errors are in its outcome, so any here is the executor's."""
    try:
        return call(*arguments)
    except Exception as error:
        error.add_note(_LOST)
        raise


def _opened(outcome: remote.Outcome, shown: dict[Any, Any]) -> Any:
    for text, kind, file, line in outcome.warnings:
        warnings.warn_explicit(text, kind, file, line, registry=shown)
    if outcome.error:
        raise outcome.error
    return outcome.value


def _same(value: Any) -> Any:
    return value


_HERE: tuple[Callable[..., Any], ...] = (remote.attempt_here, _same, _same)
_ELSEWHERE: tuple[Callable[..., Any], ...] = (remote.attempt, pickling.pack, pickling.unpack)
