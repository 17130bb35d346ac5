"""Formulas whose operators do something other than the arithmetic that they appear to.

Outside `I(...)` the operators act on sets of terms: `-` removes, `*` crosses, `/` nests and `**`
crosses a set with itself. Where one of them has nothing to act on, arithmetic was meant.
"""

import re
from collections.abc import Callable, Sequence

import formulaic

from bayeslearn.errors import ModelError
from bayeslearn.tables.formulas import Formula

_SUMS, _PRODUCTS, _POWERS = ("+", "-"), ("*", ":", "/"), ("**", "^")


def refuse_arithmetic(formula: Formula, is_measured: Callable[[str], bool]) -> None:
    """`is_measured` says whether the factor with a given label is a quantity, not a grouping."""
    words = ["+", *formula.words, "+"]  # so that every word has two neighbours

    def refuse(start: int, end: int, meaning: str, otherwise: str = "") -> ModelError:
        text = " ".join("." if _is_dot(word) else word for word in words[start:end])
        text = text.replace("( ", "(").replace(" )", ")").replace(" ** ", "**")
        text = re.sub(r"factor\d+", lambda name: formula.factor_of[name[0]].source, text)
        return ModelError(
            f"In a formula, {text!r} is not arithmetic: {meaning}. To compute it, write "
            f"I({text.replace('^', '**').replace(':', '*')}).{otherwise}"
        )

    for at, word in enumerate(words[1:-1], 1):
        if word[0].isdigit() and next(w for w in words[at - 1 :: -1] if w != "(") not in _POWERS:
            start, end = _reach(words, at, _SUMS, outermost=True)
            if end - start > 1:
                raise refuse(start, end, "a number can only add or remove the intercept")
        elif word in _POWERS and words[at + 1] != "1":
            start, end = _operand(words, at, -1), _operand(words, at, 1)
            if not _is_dot(words[start]) and _terms(words[start:at]) == _terms(words[start:end]):
                raise refuse(start, end, f"{word!r} crosses terms, and leaves these as they are")
    for at, word in enumerate(words[1:-1], 1):
        if word == "-" and not words[at + 1][0].isdigit():
            end = _reach(words, at + 1, _SUMS)[1]
            emptied = [*words[: at + 1], "absent", *words[end:]]
            if _terms(emptied[1:-1]) == _terms(formula.words):
                start = (
                    _reach(words, at - 1, _SUMS)[0] if words[at - 1] not in set("+-(*:/") else at
                )
                meaning = "'-' removes a term, and that term is not there to remove"
                raise refuse(start, end, meaning, " Otherwise check its spelling.")
        elif word in _PRODUCTS:
            start, end = _reach(words, at, _SUMS)[0], _operand(words, at, 1)
            left, right = (_factors(formula, part) for part in (words[start:at], words[at:end]))
            squared = len(right) == 1 and right <= left and not any(map(_is_dot, words[start:end]))
            if squared and all(map(is_measured, right)):
                raise refuse(start, end, "a term crossed with itself is that term again")
            if word == "/" and all(map(is_measured, left | right)):
                meaning = "'/' nests terms, so that a/b stands for a + a:b"
                raise refuse(start, end, meaning, " If you mean those terms, write them out.")


def _is_dot(word: str) -> bool:
    """A dot is spelt out as one word, such as "(a + b)", and may stand for a single column."""
    return len(word) > 1 and word[0] == "("


def _terms(words: Sequence[str]) -> set[frozenset[str]]:
    right = formulaic.StructuredFormula("y ~ " + " ".join(words)).rhs
    return {frozenset(factor.expr for factor in term.factors) for term in right}


def _factors(formula: Formula, words: Sequence[str]) -> set[str]:
    return {formula.factor_of[name].label for name in re.findall(r"factor\d+", " ".join(words))}


def _depths(words: Sequence[str]) -> list[int]:
    """How many parentheses enclose each word. A parenthesis counts as inside itself."""
    depths, depth = [], 0
    for word in words:
        depth += word == "("
        depths.append(depth)
        depth -= word == ")"
    return depths


def _operand(words: Sequence[str], at: int, step: int) -> int:
    """Where the operand on one side of the operator `at` starts or, to its right, ends."""
    start, end = _reach(words, at + step, (*_SUMS, *_PRODUCTS, *_POWERS))
    return start if step < 0 else end


def _reach(
    words: Sequence[str], at: int, stops: Sequence[str], outermost: bool = False
) -> tuple[int, int]:
    """The stretch around a word up to the nearest `stops` or parentheses that enclose it."""
    depths = _depths(words)
    level = 0 if outermost else depths[at] - (words[at] in ("(", ")"))

    def bounds(place: int) -> bool:
        return depths[place] == level and words[place] in (*stops, "(", ")")

    start = next(place for place in range(at - 1, -1, -1) if bounds(place))
    return start + 1, next(place for place in range(at + 1, len(words)) if bounds(place))
