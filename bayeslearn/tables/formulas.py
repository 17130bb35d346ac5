"""A formula's text, checked and split into its response and terms."""

from dataclasses import dataclass
from functools import lru_cache

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token

from bayeslearn.errors import ModelError
from bayeslearn.tables.expressions import Expression

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Formula:
    """`terms` maps each term's label to its factors. The intercept has none."""

    response: Expression
    terms: dict[str, tuple[Expression, ...]]

    @property
    def factors(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms.values() for factor in term))

    def for_formulaic(self) -> formulaic.SimpleFormula:
        """The right-hand side, with each factor to be looked up under its label, not run."""
        one = [Factor("1", eval_method="literal")]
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
        reason = str(error).splitlines()[0]
        raise ModelError(f"The formula {formula!r} cannot be read: {reason}") from None


@lru_cache(maxsize=256)
def _parse(formula: str, columns: tuple[str, ...]) -> Formula:
    _check_tokens(formula)
    response = _response(formula, _sides(formula, ()).lhs)
    others = tuple(name for name in columns if name not in response.columns)
    right = _sides(formula, others).rhs
    factors = {f.expr: _expression(f) for term in right if term != "1" for f in term.factors}
    if response.label in factors:
        raise ModelError(f"The response {response.label!r} is on both sides of {formula!r}.")
    if INTERCEPT in factors:
        raise ModelError(f"{INTERCEPT!r} is the constant term's name. Rename that column.")
    terms = [() if term == "1" else tuple(factors[f.expr] for f in term.factors) for term in right]
    return Formula(response, {":".join(f.label for f in term) or INTERCEPT: term for term in terms})


def _check_tokens(formula: str) -> None:
    """Comes first, because formulaic's parser runs parts of the Python that it meets."""
    operators = ""
    for token in tokenize(formula):
        if token.kind is Token.Kind.PYTHON:
            Expression.of_code(token.token)
        elif token.kind is Token.Kind.OPERATOR:
            operators += token.token
    if "|" in operators:
        raise ModelError(
            f"The formula {formula!r} has a '|'. Group terms such as (1|g) are not supported: "
            "add the group as a factor, or write the model as a NumPyro program."
        )
    if operators.count("~") != 1 or formula.lstrip().startswith("~"):
        raise ModelError(f"A formula has a response, one '~' and terms: 'y ~ x', not {formula!r}.")


def _sides(formula: str, columns: tuple[str, ...]) -> formulaic.StructuredFormula:
    context = {"__formulaic_variables_available__": columns}
    return formulaic.StructuredFormula(formula, _context=context)


def _response(formula: str, left: formulaic.SimpleFormula) -> Expression:
    if len(left) != 1 or len(left[0].factors) != 1:
        raise ModelError(
            f"The formula {formula!r} must have one response. Put arithmetic inside I(...)."
        )
    return _expression(left[0].factors[0])


def _expression(factor: Factor) -> Expression:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return Expression.of_column(factor.expr.strip())
    expression = Expression.of_code(factor.expr)
    if not expression.columns:
        raise ModelError(
            f"{factor.expr!r} in the formula uses no column. Put arithmetic inside I(...), and a "
            "column's name in backticks if it has spaces or is a number."
        )
    return expression
