"""A Bayes factor in words."""

import math

# Kass and Raftery's (1995) scale: the Bayes factor below which each word applies.
_STRENGTHS = ((3, "barely"), (20, "moderately"), (150, "strongly"))


def decisive(log: float, se: float) -> bool:
    """Whether a log Bayes factor is further from 0 than its error, or rounding, explains."""
    return bool(abs(log) > 2 * se + 1e-9)


def between(first: str, second: str, log: float, se: float) -> str:
    """One sentence on a reliable log Bayes factor of `first` over `second`."""
    if not decisive(log, se):
        return f"The data cannot tell {first} and {second} apart."
    winner, loser, lead = (first, second, log) if log > 0 else (second, first, -log)
    strength = next((word for limit, word in _STRENGTHS if lead < math.log(limit)), "very strongly")
    factor = f"{math.exp(lead):.3g}" if lead < 700 else f"e^{lead:.0f}"
    return f"The data {strength} favour {winner} over {loser}: Bayes factor {factor}."
