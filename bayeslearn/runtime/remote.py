"""The worker's side of `executors`."""

import multiprocessing
import os
import subprocess
import sys
import threading
import traceback
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from bayeslearn.runtime.forks import hold_across_forks, jax_is_usable
from bayeslearn.runtime.pickling import pack, unpack

_INTERPRETER = uuid.uuid4()
_LOCK = hold_across_forks(threading.Lock())
_listeners: list[warnings.catch_warnings] = []
_worker = threading.local()


def _process() -> tuple[uuid.UUID, int]:
    """Identifies this process, both among forks and among machines."""
    return _INTERPRETER, os.getpid()


@dataclass(repr=False)
class Parcel:
    """A task, packed if it has to travel, and the process that sent it."""

    task: Any
    sender: tuple[uuid.UUID, int] = field(default_factory=_process)


class Outcome(NamedTuple):
    """Each warning is its text, category, file and line."""

    value: Any
    error: Exception | None
    warnings: list[tuple[str, type[Warning], str, int]]


def attempt_here(job: str, item: Any, parcel: Parcel | None) -> Outcome | None:
    """The job's outcome for this item. None if this thread has yet to be given the parcel."""
    if not (parcel := _kept(job, parcel)):
        return None
    try:
        return Outcome(parcel.task(item), None, [])
    except Exception as error:
        return Outcome(None, error, [])


def attempt(job: str, item: bytes, parcel: Parcel | None) -> bytes | None:
    """The same, with the task, the item and the outcome packed."""
    if not jax_is_usable():
        return _relayed(job, item, parcel)
    if not (parcel := _kept(job, parcel)):
        return None
    with _listening(parcel.sender != _process()) as heard:
        try:
            if isinstance(parcel.task, bytes):
                _worker.parcel = parcel = Parcel(unpack(parcel.task), parcel.sender)
            return pack(Outcome(parcel.task(unpack(item)), None, heard))
        except Exception as error:
            return pack(Outcome(None, _portable(error), heard))


def _kept(job: str, parcel: Parcel | None) -> Parcel | None:
    """The parcel that this thread holds. It keeps only the latest."""
    if parcel:
        _worker.job, _worker.parcel = job, parcel
    return _worker.parcel if getattr(_worker, "job", None) == job else None


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it does not survive pickling."""
    where = "In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()
    try:
        error = unpack(pack(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(where)
    return error


@contextmanager
def _listening(wanted: bool) -> Iterator[list]:
    """Collect this thread's warnings, for the sender's filters to judge.

    Filters are process-wide. Each listener restores what it found, so they are undone last to
    first, whichever thread leaves.
    """
    _worker.heard = []
    if not wanted:
        yield _worker.heard
        return
    with _LOCK:
        _listeners.append(warnings.catch_warnings(action="always"))
        _listeners[-1].__enter__()
        warnings.showwarning = _hear  # type: ignore[assignment]
    try:
        yield _worker.heard
    finally:
        with _LOCK:
            _listeners.pop().__exit__(None, None, None)


def _hear(message: Any, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
    getattr(_worker, "heard", []).append((str(message), category, filename, lineno))


# Forking is how ProcessPoolExecutor starts workers on Linux. One that cannot use JAX hands its work
# to a new interpreter.


def _relayed(*request: Any) -> Any:
    line = vars(_worker).pop("line", None) or _new_interpreter()
    try:
        line.send(request)
        reply = line.recv()
    except (EOFError, OSError):
        raise BrokenExecutor("A worker's process ended abruptly.") from None
    _worker.line = line  # kept only if no reply is outstanding
    return reply


def _new_interpreter() -> Connection:
    """Start a Python process, which ends when its connection closes.

    Unlike a process that `multiprocessing` spawns, it does not run the user's script again.
    """
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        command = [sys.executable, "-Pc", f"from {__name__} import serve; serve({theirs.fileno()})"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment)
    return ours


def serve(handle: int) -> None:
    line = Connection(handle)
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            line.send(attempt(*line.recv()))
