"""A fit at a glance, as text and as HTML. Neither samples anything or estimates an evidence."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayeslearn.results import scalars, summary
from bayeslearn.results.blocked import Blocked
from bayeslearn.results.labels import Labels
from bayeslearn.results.page import (
    Block,
    Entries,
    Line,
    Remarks,
    Table,
    as_html,
    as_text,
    grouped,
    title,
)

if TYPE_CHECKING:
    import pandas as pd

    from bayeslearn.results.fit import Fit, Picks

_ROWS = 24
_MOST_SUMMARISED = 2000
_FORMATS = {"mcse_mean": ".2g", "r_hat": ".3f"} | dict.fromkeys(
    ("ess", "ess_bulk", "ess_tail"), ".0f"
)
_DEGREE_FORMATS = {"log_evidence": ".3f", "bic": ".3f"} | dict.fromkeys(
    ("prior", "probability", "bic_probability"), ".3g"
)
_PLAIN_NAMES = {"effects": "slopes", "level": "intercept", "variance": "sigma^2"}


def text(fit: "Fit") -> str:
    return as_text(_page(fit))


def html(fit: "Fit") -> str:
    return as_html(_page(fit))


def _page(fit: "Fit") -> list[Block]:
    polynomial = fit._over_degrees
    return [
        title(fit.name, f", fitted by method {fit.method!r} with seed {fit.seed}"),
        Line(fit.reason),
        Entries("Updates", grouped(_updates(fit)), ": "),
        Entries("Priors", fit.priors),
        *_estimates(fit),
        *([Table(polynomial.degrees, _DEGREE_FORMATS)] if polynomial else []),
        Remarks("Note", fit.notes),
        Remarks("Problem", fit.problems),
    ]


def _updates(fit: "Fit") -> Mapping[str, str]:
    """A formula's user has never seen the sites of its program."""
    if not fit._regression:
        return fit.updates
    quoted_site = re.compile(f"'({'|'.join(_PLAIN_NAMES)})'")
    return {
        _PLAIN_NAMES.get(site, site): quoted_site.sub(lambda at: repr(_PLAIN_NAMES[at[1]]), words)
        for site, words in fit.updates.items()
    }


def _estimates(fit: "Fit") -> list[Block]:
    sizes = scalars.sizes(fit)
    picks, total = _first_rows(sizes), sum(sizes.values())
    # The summary of Markov chains comes from their draws, and any other from something better.
    better = fit.method == "exact" or fit.weights is not None
    if better and total <= _MOST_SUMMARISED:
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
        frame = fit.summary().iloc[np.concatenate([starts[site] + picks[site] for site in picks])]
    else:
        frame = _from_draws(fit, picks)
    source = ", from the draws alone" * (better and total > _MOST_SUMMARISED)
    rest = f"These are {len(frame)} of {total:,} rows{source}. .summary() has them all."
    return [Table(_with_enough_digits(frame), _FORMATS), Line(rest * (len(frame) < total))]


def _first_rows(sizes: dict[str, int]) -> "Picks":
    """The sites take turns, so that a long one does not crowd out those after it."""
    turns = [site for turn in range(_ROWS) for site, size in sizes.items() if turn < size][:_ROWS]
    counts = {site: turns.count(site) for site in dict.fromkeys(turns)}
    # Of a very long site, a few rows say as much as twenty.
    return {site: np.arange(min(n, 5) if sizes[site] > 100 else n) for site, n in counts.items()}


def _from_draws(fit: "Fit", picks: "Picks") -> "pd.DataFrame":
    draws = fit._excerpt(picks)
    with np.errstate(invalid="ignore", over="ignore"):  # a deterministic site may be infinite
        further = summary.chain_columns(Blocked.of(fit._on_a_line(*x)) for x in draws.items())
        marginals = {site: fit._pool(site)(values) for site, values in draws.items()}
        frame = summary.table(marginals, further, Labels(), 0.95, "eti")
    return frame.set_axis([label for site in scalars.labels(fit, picks).values() for label in site])


def _with_enough_digits(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The mean and interval get four, or as many as tell the interval's ends apart."""
    columns = dict(zip(frame.columns, frame.to_numpy().T, strict=True))
    mean, _, lower, upper, *_ = columns
    low, high = columns[lower], columns[upper]
    with np.errstate(all="ignore"):
        needed = np.nan_to_num(np.log10(np.abs(low) / (high - low)), posinf=0)
        rounding = np.abs(columns[mean]) < 1e-12 * np.nan_to_num(high - low, posinf=0)
    digits = np.clip(np.ceil(needed) + 2, 4, 15).astype(int)
    located = {mean: np.where(rounding, 0.0, columns[mean]), lower: low, upper: high}
    worded = {name: list(map("{:.{}g}".format, x, digits)) for name, x in located.items()}
    return type(frame)(columns | worded, frame.index)
