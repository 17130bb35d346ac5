"""One of ArviZ's plots, on a figure like those of ours."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayeslearn.drawing.layout import NotebookFigure
from bayeslearn.drawing.text import LITERAL, wrapped

type Group = Mapping[str, np.ndarray]


def numbered(arrays: Sequence[np.ndarray]) -> Group:
    """Variables go by number, since not every label is a name that xarray allows."""
    return {str(at): values for at, values in enumerate(arrays)}


def draw(
    function: str,
    groups: Mapping[str, Group],
    labels: Sequence[str],
    inches: tuple[float, float],
    caption: str = "",
    prob: float = 0.95,
    **options: Any,
) -> Figure:
    """Call `arviz.<function>` with the `options`, on variables that are `numbered`.

    Args:
        groups: Arrays by ArviZ's group and by variable.
        labels: What to call each variable.
        prob: That of any interval, and the level of any test of uniformity.
    """
    # Imported here because they take seconds, and our own plots need neither.
    import arviz as az
    import matplotlib.pyplot as plt

    settings = {"stats.ci_prob": prob, "stats.envelope_prob": prob, "plot.max_subplots": None}
    names = {str(at): wrapped(label, 26) for at, label in enumerate(labels)}
    shape = {"FigureClass": NotebookFigure, "figsize": inches, "layout": "constrained"}
    others = set(plt.get_fignums())
    try:
        with az.rc_context(settings), plt.ioff(), warnings.catch_warnings():
            # ArviZ's use of xarray is nothing that our user could change.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.simplefilter("ignore", FutureWarning)
            # It guesses that axes were swapped, and ours never are.
            warnings.filterwarnings("ignore", "Found chain dimension to be longer")
            collection = getattr(az, function)(
                az.from_dict(groups),
                backend="matplotlib",
                figure_kwargs=shape,
                **options,
            )
    finally:
        for number in set(plt.get_fignums()) - others:
            plt.close(number)  # so that the figure is its caller's alone
    figure = collection.viz["figure"].item()
    for axes in figure.axes:
        for text in axes.title, axes.xaxis.label, axes.yaxis.label:
            text.set(text=names.get(text.get_text(), text.get_text()), fontsize="medium", **LITERAL)
    if caption:
        figure.supxlabel(caption, fontsize="small", **LITERAL)
    return figure


def grid(panels: int) -> dict[str, Any]:
    """The options of `draw` for so many panels, in rows of up to three."""
    columns = 2 if panels == 4 else min(panels, 3)
    inches = max(3.4 * columns, 7), max(2.3 * -(-panels // columns) + 0.4, 3.6)
    return {"inches": inches, "col_wrap": columns}
