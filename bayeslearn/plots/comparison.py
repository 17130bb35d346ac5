"""The pictures of a model comparison."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bayeslearn.plots.canvas import canvas


def evidence_figure(
    names: Sequence[str],
    log_bayes_factor: np.ndarray,
    se: np.ndarray,
    probability: np.ndarray,
    reliable: np.ndarray,
) -> Figure:
    """A row for each model, from the top down."""
    figure = canvas(6.5, 1.3 + 0.4 * len(names))
    axes = figure.add_subplot()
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


def sensitivity_figure(
    setting: str,
    values: np.ndarray,
    log_bayes_factor: np.ndarray,
    se: np.ndarray,
    reliable: np.ndarray,
    fitted: float,
    flips: Sequence[float],
) -> Figure:
    """The log Bayes factor of `a` over `b` at ascending values of a setting."""
    figure = canvas(6.5, 4)
    axes = figure.add_subplot()
    axes.axhspan(-np.log(3), np.log(3), color="0.93", label="Bayes factor from 1/3 to 3")
    axes.axhline(0, color="0.5", linewidth=0.8)
    trusted = np.where(reliable, log_bayes_factor, np.nan)
    axes.plot(values, trusted, ".-")
    if se.any():
        low, high = trusted - 2 * se, trusted + 2 * se
        axes.fill_between(values, low, high, alpha=0.3, label="2 standard errors")
    if not reliable.all():
        axes.plot(values[~reliable], log_bayes_factor[~reliable], "xC3", label="unreliable")
    if values[0] <= fitted <= values[-1]:
        axes.axvline(fitted, color="0.3", linestyle=":", label=f"fitted: {fitted:.3g}")
    if flips:
        shown = ", ".join(f"{flip:.3g}" for flip in flips)
        axes.plot(flips, np.zeros(len(flips)), "oC1", label=f"the verdict flips: {shown}")
    if 0 < 10 * values[0] < values[-1]:
        axes.set_xscale("log")
    axes.set_xlabel(setting, parse_math=False)
    axes.set_ylabel("log Bayes factor (above 0 favours a)")
    axes.legend(fontsize="small")
    return figure
