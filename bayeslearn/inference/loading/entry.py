"""`load`, the way back from a file."""

import os
from pathlib import Path
from typing import Any

from bayeslearn.errors import DataError, ModelError
from bayeslearn.results.fit import Fit
from bayeslearn.results.storage import common, container
from bayeslearn.results.storage.container import Record
from bayeslearn.results.storage.detached import DetachedFit


def load(path: str | os.PathLike[str], model: Any = None, *, data: Any = None) -> Fit:
    """Open a file that `fit.save` wrote. No code is run from it.

    A ready-made model comes back whole. A program comes back with its draws, summary and saved
    evidence, and regains the rest with `model`.

    Args:
        path: The file.
        model: The program that was fitted, or the log density that `sample` was given. It is
            checked against saved log densities.
        data: Those of the program's arguments that could not be saved, such as functions.

    Raises:
        DataError: If the file is truncated, damaged, foreign, or from a newer release.
        ModelError: If `model` is not the one that was fitted, or a saved formula is not allowed.
    """
    path = Path(path).expanduser()
    stored = container.read(path)
    try:
        return _rebuild(stored, model, data)
    except (DataError, ModelError) as error:
        raise type(error)(f"'{path}' cannot be loaded. {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        if model is not None:  # whose own faults these may be
            raise
        raise container.damaged(path, error) from error


def _rebuild(stored: Record, model: Any, data: Any) -> Fit:
    # Imported here because exact fits load no JAX, and programs no formula machinery.
    own = stored.get("ready_made")
    if data is not None and (own or model is None):
        raise ModelError("data is for a program's unsaved arguments, and goes with model=.")
    if own and (own["model"] or model is not None):
        from bayeslearn.inference.loading import ready_made

        return ready_made.rebuild(stored, model)
    if model is None:
        return common.build(DetachedFit, stored, record=stored)
    from bayeslearn.inference.loading import programs

    return programs.rebuild(stored, *programs.bound(stored["program"], model, data))
