"""A formula's text, checked and split into its response and terms."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token

from bayeslearn.errors import ModelError
from bayeslearn.tables.expressions import Expression

INTERCEPT = "Intercept"
_WORD = re.compile(r"\*\*|%in%|[\w.]+|\S")
_FACTORS = (Token.Kind.NAME, Token.Kind.PYTHON)


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula.

    Attributes:
        terms: Each term's factors, by its label. The intercept has none.
        words: The right-hand side as written, an operator or an operand at a time.
        factor_of: The factor that each name among those words stands for.
    """

    response: Expression
    terms: dict[str, tuple[Expression, ...]]
    words: tuple[str, ...]
    factor_of: dict[str, Expression]

    @property
    def factors(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms.values() for factor in term))

    def for_formulaic(self) -> formulaic.SimpleFormula:
        """The right-hand side, with each factor to be looked up under its label, not run."""
        # formulaic tells factors apart by their text. A column may be called "1", but never "1 ".
        one = [Factor("1 ", eval_method="literal")]
        terms = [
            Term([Factor(factor.label, eval_method="lookup") for factor in factors] or one)
            for factors in self.terms.values()
        ]
        return formulaic.SimpleFormula(terms, _ordering="none")


def parse(formula: str, columns: tuple[str, ...] = ()) -> Formula:
    """Check a formula, which needs no data. A `.` stands for the rest of `columns`."""
    if not isinstance(formula, str):
        raise ModelError(f"A formula is a string such as 'y ~ x', not {type(formula).__name__}.")
    try:
        return _parse(formula, columns if "." in formula else ())
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"`factor\d+`", "a term", str(error).splitlines()[0])
        raise ModelError(
            f"The formula {formula!r} cannot be read: {reason} Any arithmetic goes inside I(...)."
        ) from None


@lru_cache(maxsize=256)
def _parse(formula: str, columns: tuple[str, ...]) -> Formula:
    tokens = list(tokenize(formula))
    _check_shape(formula, tokens)
    response = _expression(tokens[0])
    others = [Expression.of_column(name) for name in columns if name not in response.columns]

    # formulaic expands the operators, but sees factors only as stand-ins: its parser would run
    # parts of their Python.
    names: dict[str, str] = {}
    factors: dict[str, Expression] = {}

    def stand_in(factor: Expression) -> str:
        if factor.label == response.label:
            raise ModelError(f"The response {response.label!r} is on both sides of {formula!r}.")
        if factor.label == INTERCEPT:
            raise ModelError(f"{INTERCEPT!r} is the constant term's name. Rename that column.")
        name = names.setdefault(factor.label, f"factor{len(names)}")
        if factors.setdefault(name, factor).columns != factor.columns:
            raise ModelError(
                f"{factor.label!r} is both a column and a transform. Rename the column."
            )
        return name

    def spelling(token: Token) -> str:
        if token.token == ".":
            return f"({' + '.join(map(stand_in, others)) or '1'})"
        return stand_in(_expression(token)) if token.kind in _FACTORS else token.token

    spelt = [spelling(token) for token in tokens[1:]]
    right = formulaic.StructuredFormula("y " + " ".join(spelt)).rhs
    if any(f.expr not in factors for term in right if term != "1" for f in term.factors):
        raise ModelError(
            f"The formula {formula!r} has a number as a term. Put arithmetic inside I(...), "
            "as in I(2 * x) or I(x / 10)."
        )
    terms = [() if term == "1" else tuple(factors[f.expr] for f in term.factors) for term in right]
    labelled = {":".join(f.label for f in term) or INTERCEPT: term for term in terms}
    if len(labelled) < len(terms):
        raise ModelError(f"A column in {formula!r} is named like an interaction. Rename it.")
    # formulaic joins neighbouring operators, as in "~-", into one token.
    words = [
        word
        for token, text in zip(tokens[1:], spelt, strict=True)
        for word in ([text] if token.token == "." else _WORD.findall(text))
    ]
    return Formula(response, labelled, tuple(words[1:]), factors)


def _check_shape(formula: str, tokens: list[Token]) -> None:
    operators = "".join(token.token for token in tokens if token.kind is Token.Kind.OPERATOR)
    if "|" in operators:
        raise ModelError(
            f"The formula {formula!r} has a '|'. Group terms such as (1|g) are not supported: "
            "add the group as a factor, or write the model as a NumPyro program."
        )
    for left, right in pairwise(tokens):
        if left.kind in _FACTORS and right.kind in _FACTORS:
            raise ModelError(
                f"The formula {formula!r} has no operator between {left.token!r} and "
                f"{right.token!r}. Put a name with spaces in backticks."
            )
        if left.kind in _FACTORS and left.token != "." and right.token in ("^", "**"):
            raise ModelError(
                f"In a formula, {right.token!r} crosses terms and leaves {left.token!r} as it is. "
                f"For a power, write I({left.token}**2)."
            )
    if not (
        len(tokens) > 2
        and tokens[0].kind in _FACTORS
        and tokens[1].token.startswith("~")
        and operators.count("~") == 1
    ):
        raise ModelError(
            f"A formula has one response, a '~' and terms, as in 'y ~ x', unlike {formula!r}. "
            "Put arithmetic inside I(...)."
        )


def _expression(token: Token) -> Expression:
    if token.kind is Token.Kind.PYTHON:
        return Expression.of_code(token.token)
    return Expression.of_column(token.token.strip())
