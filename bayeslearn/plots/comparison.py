"""The picture of a model comparison."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure


def evidence_figure(
    names: Sequence[str],
    log_bayes_factor: np.ndarray,
    se: np.ndarray,
    probability: np.ndarray,
    reliable: np.ndarray,
) -> Figure:
    """A row for each model, from the top down."""
    figure, axes = plt.subplots(figsize=(6.5, 1.3 + 0.4 * len(names)), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    rows = np.arange(len(names))
    axes.hlines(rows, log_bayes_factor, 0, color="0.85", zorder=0)
    axes.errorbar(log_bayes_factor, rows, xerr=2 * se, fmt="o", capsize=6, markersize=4)
    axes.set_yticks(rows, [str(name) for name in names], parse_math=False)
    axes.set(ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel("log Bayes factor against the best model (bars: 2 standard errors)")
    words = [
        f"{p:.3g}" if ok else "unreliable" for p, ok in zip(probability, reliable, strict=True)
    ]
    right = axes.secondary_yaxis("right")
    right.set_yticks(rows, words)
    right.set_ylabel("probability")
    return figure
