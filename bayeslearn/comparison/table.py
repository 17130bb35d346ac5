"""Several fits side by side."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayeslearn.comparison.rules import admit
from bayeslearn.errors import ModelError
from bayeslearn.results import standing
from bayeslearn.results.fit import Fit
from bayeslearn.results.standing import Standing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Kass and Raftery's (1995) scale: the Bayes factor below which each word applies.
_STRENGTHS = ((3, "barely"), (20, "moderately"), (150, "strongly"), (np.inf, "very strongly"))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models ranked by their evidence, with equal prior probabilities.

    Attributes:
        table: A row for each model, best first. Bayes factors are against the best.
        best: The model that the data favour. None if an evidence is unreliable, or if the best two
            are within two standard errors.
        verdict: The outcome in one sentence.
        notes: Why an evidence is unreliable, or a BIC is missing.
    """

    table: pd.DataFrame
    best: str | None
    verdict: str
    notes: list[str]

    def plot(self) -> "Figure":
        """The log Bayes factors, with bars of two standard errors."""
        from bayeslearn.plots.comparison import evidence_figure  # matplotlib is slow to import

        columns = ("log_bayes_factor", "se", "probability", "reliable")
        return evidence_figure(list(self.table.index), *(self.table[c].to_numpy() for c in columns))

    def __repr__(self) -> str:
        formats = dict.fromkeys(("se", "probability"), "{:.3g}".format)
        shown = self.table.to_string(formatters=formats, float_format="{:.3f}".format)
        return "\n".join([shown, *self.notes, self.verdict])


def compare(
    fits: Mapping[str, Any], *, se: float = 0.01, shared: Collection[str] = ()
) -> Comparison:
    """Rank models by their evidence.

    Args:
        fits: Fits to the same data, or their DataTrees, by name.
        se: The standard error wanted of each log evidence.
        shared: Improper sites that all models have with the same meaning, so that they cancel.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ModelError("compare takes two or more fits by name, as in {'small': a, 'large': b}.")
    standings = {
        name: standing.of_fit(entrant, se) if isinstance(entrant, Fit) else entrant
        for name, entrant in admit(fits, shared).items()
    }
    table = _table(standings)
    notes = [f"{name}: {why}" for name, s in standings.items() for why in s.evidence.problems]
    notes += [f"{name} has no BIC. {s.no_bic}" for name, s in standings.items() if s.no_bic]
    return Comparison(table, *_verdict(table), notes)


def _table(standings: Mapping[str, Standing]) -> pd.DataFrame:
    logs, errors = np.array([(s.evidence.log, s.evidence.se) for s in standings.values()]).T
    probability = special.softmax(logs)
    # The delta method: d probability[i] / d log[j] = probability[i] (1[i = j] - probability[j]).
    slopes = probability[:, None] * (np.eye(len(logs)) - probability)
    table = pd.DataFrame(
        {
            "log_evidence": logs,
            "se": errors,
            "log_bayes_factor": logs - logs.max(),
            "probability": probability,
            "probability_se": np.linalg.norm(slopes * errors, axis=1),
            "bic": [s.bic for s in standings.values()],
            "reliable": [s.evidence.reliable for s in standings.values()],
        },
        index=list(standings),
    )
    return table.sort_values("log_evidence", ascending=False, kind="stable")


def _verdict(table: pd.DataFrame) -> tuple[str | None, str]:
    if not table["reliable"].all():
        doubtful = ", ".join(map(repr, table.index[~table["reliable"]]))
        return None, f"No model is declared best, because the evidence of {doubtful} is unreliable."
    first, second = table.index[:2]
    lead = -table["log_bayes_factor"].iloc[1]
    if lead <= 2 * np.hypot(*table["se"].iloc[:2]) + 1e-9:
        return None, f"The data cannot tell {first!r} and {second!r} apart."
    strength = next(word for limit, word in _STRENGTHS if lead < np.log(limit))
    factor = f"{np.exp(lead):.3g}" if lead < 700 else f"e^{lead:.0f}"
    return first, f"The data {strength} favour {first!r} over {second!r}: Bayes factor {factor}."
