"""Cells that pass for data or for the levels of a factor, but are something else."""

import html
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayeslearn.errors import DataError

# "none", "unknown" and a bare "blank" are far more often true levels. Letter case matters
# in the short ones, since "Na" is sodium and "Nan" a name.
_PLACEHOLDER = re.compile(
    r"[?._\u2010-\u2015\u2026\u2212-]+|NA|na|NaN|nan|NAN|NaT|\\N|-99+(\.0)?"
    r"|(?i:[(<\[]?(missing|null|no data|not (available|recorded))[)>\]]?"
    r"|[(<\[](blank|empty)[)>\]]|<na>|#?n/a|n\. ?[ad]\.?|#(value!|div/0!|ref!|num!|null!|name\?))"
)
# Terminal colours, HTML tags, and Markdown's emphasis or quotes around a whole cell.
_MARKUP = re.compile(r"""\x1b\[[\d;]*m|</?[a-z]+ ?/?>|^(\*\*?|__?|[`'"])([^*]+)\1$""")
_JOINT = re.compile(r"(?<=[^\W\d])[-_ ](?=[^\W\d])")  # as in "non-smoker" and "non smoker"
_GENOTYPE = re.compile(r"(([a-z])/?\2)+", re.I)  # as in "Aa" and "aaBb", where case is the point
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"([0-2]?\d|3[01])(st|nd|rd|th|\.)?", r"(1[5-9]|2[01])\d\d"
_DATES = (
    r"\d{1,4}(?P<mark>[-/.]) ?\d{1,2}(?P=mark) ?\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d{8}(?=[T ]\d)",
    rf"{_YEAR}[-/M](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/]{_YEAR}",
    r"(0[1-9]|1[0-2])/([0-2]\d|3[01])|([0-2]\d|3[01])/(0[1-9]|1[0-2])",
    rf"{_YEAR}[- ]?(Q[1-4]|W\d\d(-\d)?)|Q[1-4][-/ ]?{_YEAR}",
    rf"({_DAY}[-/ ]?(of )?)?{_MONTH}[-/, ]*'?\d{{2,4}}|{_DAY}[-/ ]?{_MONTH}",
    rf"{_MONTH}[-/ ]{_DAY}([-/, ]+\d{{2,4}})?|{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY})?",
    # A day, a word and a year are a date in any language.
    rf"{_DAY}[-/ ](de )?[^\W\d]{{3,}}\.?[-/ ](de )?{_YEAR}|{_YEAR}年\d\d?月(\d\d?日)?",
)
_TIME = (
    r"(\d\d?[:h][0-5]\d(:[0-5]\d([.,]\d+)?)?( ?[ap]\.?m\.?)?|\d\d? ?[ap]\.?m\.?|(?<=[T ])\d{6})"
    r"( ?(Z|[A-Z]{2,3}T|UTC))?( ?[-+]\d\d(:?\d\d)?)?"
)
_DATE_OR_TIME = re.compile(
    rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?({'|'.join(_DATES)})"
    rf"((T|,? | at ){_TIME}( {_YEAR})?)?|(-?\d+ days?,? \+?)?{_TIME}",
    re.I,
)


def is_date(cell: Any) -> bool:
    """Whether it is text that spells a date, a time of day or both."""
    return isinstance(cell, str) and bool(_DATE_OR_TIME.fullmatch(" ".join(cell.split())))


def dates_error(name: Any, cell: Any, row: Any) -> DataError:
    quoted_name = name if str(name).isidentifier() else f"`{name}`"
    return DataError(
        f"Column {name!r} holds dates or times, such as {str(cell)!r} in row {row}. Convert them "
        "to numbers in the unit you want, as with (pd.to_datetime(column, format=...) - start)"
        f".dt.days, or write C({quoted_name}) to give each its own effect."
    )


def refuse_placeholders(
    column: pd.Series, levels: Collection[Any], way_out: str, meant: Collection[Any] = ()
) -> None:
    """Refuse a level such as "?" that stands for a missing value, unless it is `meant`."""
    words = [level.strip() for level in levels if isinstance(level, str)]
    for word in words:
        if _PLACEHOLDER.fullmatch(word) and word not in meant and not _fits_in(word, words):
            raise DataError(
                f"Column {column.name!r} has {word!r} in row {first_row(column, word)}, which "
                f"looks like a missing value. If it is one, read the file with na_values=[{word!r}]"
                f' or replace it with None, and pass missing="drop". If it is a true level, rename '
                f"it, or {way_out}."
            )


def refuse_twins(column: pd.Series, levels: Iterable[Any], way_out: str) -> None:
    """Refuse levels that differ only in case, spacing, Unicode form, markup or a full stop."""
    seen: dict[str, str] = {}
    words = list(map(str, levels))
    for level in [] if all(map(_GENOTYPE.fullmatch, words)) else words:
        plain = unicodedata.normalize("NFKC", html.unescape(level)).casefold().strip()
        plain = _MARKUP.sub(r"\2", plain)
        joined = _JOINT.sub("", " ".join(plain.split()))
        key = "".join(filter(str.isprintable, joined)).rstrip(".")
        if seen.setdefault(key, level) != level:
            raise DataError(
                f"Column {column.name!r} has both {seen[key]!a} and {level!a}. Spell them the "
                f"same way, or if they are different levels, {way_out}."
            )


def refuse_total(column: pd.Series, values: np.ndarray) -> None:
    """Refuse a last row that is the sum of those above it."""
    total, parts = values[-1], values[:-1]
    # Small counts, signed values and doubling doses can add up to the last one by chance.
    if len(parts) < 4 or (total < 100 and total % 1 == 0) or not total > 2.2 * parts.max():
        return
    if parts.min() >= 0 and np.isclose(parts.sum(), total, rtol=1e-6, atol=0):
        raise DataError(
            f"Column {column.name!r} has {total:.10g} in row {column.index[-1]}, which is the sum "
            "of the rows above it. Remove that row if it holds totals, or else move it up."
        )


def first_row(column: pd.Series, cell: Any) -> Any:
    return column.index[np.argmax(column.astype(str).str.strip() == str(cell))]


def _fits_in(word: str, levels: list[str]) -> bool:
    """Whether the other levels show it to be one of them: "-" beside "+", or "NA" beside "ZA"."""
    if word == "NA":
        return len(levels) > 1 and all(re.fullmatch("[A-Z]{2}", level) for level in levels)
    is_minus = re.fullmatch(r"[-\u2013\u2212]+", word)
    return bool(is_minus) and any(re.fullmatch(r"\++", level) for level in levels)
