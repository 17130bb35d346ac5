"""A fork copies JAX's runtime without its threads, so it would hang at its first computation."""

import os
import sys
import threading
from typing import Any

from bayeslearn.errors import ModelError


def jax_is_usable() -> bool:
    return not _inherited


def require_jax() -> None:
    if _inherited:
        raise ModelError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            "workers with multiprocessing.get_context('spawn') or joblib's default backend, or "
            "pass the pool as executor= to a call that takes one."
        )


def _jax_has_started() -> bool:
    # Every public way to ask whether JAX has started would start it.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _only_python_threads() -> bool:
    threads = "/proc/self/task"
    return os.path.isdir(threads) and len(os.listdir(threads)) <= threading.active_count()


def _after_fork() -> None:
    global _inherited
    _inherited = _jax_has_started()


# The fork may have come before this package was imported. It then shows in JAX's threads being
# absent.
_inherited = _jax_has_started() and _only_python_threads()


def hold_across_forks(lock: Any) -> Any:
    """Take a lock around every fork, so that no child inherits it from a thread that it lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
