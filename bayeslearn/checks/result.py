"""The outcome of simulation-based calibration, as the user sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayeslearn.checks import uniformity
from bayeslearn.errors import quoted
from bayeslearn.reports.page import Block, Line, Remarks, Shown, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARMS = 0.01  # the most often that a right method fails, over all quantities together
_MOST_PANELS = 9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Calibration(Shown):
    """The ranks of true values among posterior draws. A right method makes them uniform.

    Attributes:
        ranks: A row for each simulation, and a column for each latent scalar and for the log
            likelihood. Ranks run from 0 to `draws`.
        draws: How many draws of each fit were ranked.
        seed: Passing it to `calibrate` again repeats this result.
        notes: How many fits had problems or were refused, and the first reason.

    Example:
        >>> model = bl.Normal("y", variance=1, prior=bl.priors.Normal(0, 1))
        >>> bl.calibrate(model, table, simulations=20, seed=0).table.index.tolist()
        ['mu', 'log likelihood']
    """

    ranks: pd.DataFrame
    draws: int
    seed: int
    notes: list[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        """By quantity: its mean rank from 0 to 1, the central 90%'s coverage, and the test."""
        ranks, levels = self.ranks, self.draws + 1
        places = (ranks + 0.5) / levels
        p_values = uniformity.p_values(ranks.to_numpy(), levels)
        columns = {
            "mean_rank": places.mean(),
            "coverage90": ((places - 0.5).abs() < 0.45).mean(),
            "p_value": p_values,
            "passed": p_values > self._level,
        }
        return pd.DataFrame(columns, ranks.columns)

    @property
    def passed(self) -> bool:
        return bool(self.table["passed"].all())

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if self.passed:
            return (
                f"The ranks from {len(self.ranks)} simulations show no sign of a wrong posterior."
            )
        failed = self.table[~self.table["passed"]].sort_values("p_value")
        return (
            f"The posterior is wrong: the ranks of {quoted(failed.index)} are not uniform "
            f"(p = {failed['p_value'].iloc[0]:.1g})."
        )

    def plot(self) -> "Figure":
        """The ranks' empirical CDF less the uniform one, for the nine least uniform quantities."""
        from bayeslearn.drawing.calibration import rank_figure  # matplotlib is slow to import

        names = self.table.sort_values("p_value", kind="stable").index[:_MOST_PANELS]
        count, levels = len(self.ranks), self.draws + 1
        below = uniformity.counts_below(self.ranks[names].to_numpy(), levels)
        band = np.array(uniformity.band(count, levels, self._level))
        return rank_figure(list(names), below.T / count, band / count)

    @property
    def _level(self) -> float:
        return FALSE_ALARMS / self.ranks.shape[1]

    def _page(self) -> list[Block]:
        table = self.table.sort_values("passed", kind="stable")  # a long one must show its failures
        shown = Table(table, dict.fromkeys(table, ".3g"))
        return [shown, Remarks("Note", self.notes), Line(self.verdict, strong=True)]
