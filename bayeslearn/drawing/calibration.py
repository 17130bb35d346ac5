"""The rank plot of simulation-based calibration."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bayeslearn.drawing.layout import new_figure
from bayeslearn.drawing.text import LITERAL, wrapped


def rank_figure(names: Sequence[str], cdfs: np.ndarray, band: np.ndarray) -> Figure:
    """A panel for each row of `cdfs`. The two rows of `band` bound those of uniform ranks."""
    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = new_figure(1 + 2.6 * columns, 1 + 2 * rows)
    places = np.linspace(0, 1, cdfs.shape[1])
    for at, (name, cdf) in enumerate(zip(names, cdfs, strict=True)):
        axes = figure.add_subplot(rows, columns, at + 1, sharey=figure.axes[0] if at else None)
        inside = ((band[0] <= cdf) & (cdf <= band[1])).all()
        axes.fill_between(places, *(band - places), color="0.88", linewidth=0)
        axes.plot(places, cdf - places, color="C0" if inside else "C3")
        axes.set_title(wrapped(name, 30), fontsize="medium", **LITERAL)
        axes.set(xlim=(0, 1), xlabel="rank of the true value")
        if at % columns:
            axes.tick_params(labelleft=False)
        else:
            axes.set_ylabel("CDF less uniform CDF")
    figure.suptitle("A right posterior stays in the grey band", fontsize="medium")
    return figure
