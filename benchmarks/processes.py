"""Run a contestant in a process of its own, with its own caches and limits on time and memory."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress

MOST_KILOBYTES = 16 * 2**20


def results_of(command, job, caches, limit, **variables):
    """Whatever `command` had pickled by its end. It is given the paths of `job` and its output."""
    task, out = caches / "job", caches / "out"
    task.write_bytes(pickle.dumps(job))
    out.write_bytes(b"")
    environment = os.environ | {
        "XDG_CACHE_HOME": str(caches),
        "NUMBA_CACHE_DIR": str(caches / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={caches / 'pytensor'}",
        **variables,
    }
    capped = ["sh", "-c", f'ulimit -d {MOST_KILOBYTES}; exec "$@"', "sh", *command, task, out]
    with suppress(subprocess.TimeoutExpired):
        ended = subprocess.run(capped, env=environment, timeout=limit, capture_output=True)
        if ended.returncode:
            print(command, "failed:", ended.stderr.decode()[-300:], file=sys.stderr)
    found = []
    with out.open("rb") as results, suppress(EOFError, pickle.UnpicklingError):
        while True:
            found.append(pickle.load(results))
    return found
