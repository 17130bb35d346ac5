"""`load`, the way back from a file."""

import os
from typing import Any

from bayeslearn.inference.result import Fit
from bayeslearn.storage import loading


def load(path: str | os.PathLike[str], model: Any = None, *, data: Any = None) -> Fit:
    """Open a file that `fit.save` wrote. No code is run from it.

    A ready-made model comes back whole. A program comes back with its draws, summary and saved
    evidence, and regains the rest with `model`.

    Args:
        path: The file.
        model: The program that was fitted, or the log density that `sample` was given. It is
            checked against saved log densities.
        data: Those of the program's arguments that could not be saved, such as functions.

    Returns:
        The `Fit`.

    Raises:
        DataError: If the file is truncated, damaged, foreign, or from a newer release.
        ModelError: If `model` is not the one that was fitted, or a saved formula is not allowed.

    Example:
        >>> line.save(folder / "line.nc")
        >>> bl.load(folder / "line.nc").evidence() == line.evidence()
        True
    """
    return Fit(*loading.load(path, model, data))
