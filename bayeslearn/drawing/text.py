"""Users' labels as text that fits."""

import textwrap
from typing import Any

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that "$" stays a dollar sign


def shortened(label: object, longest: int) -> str:
    """On one line, and without its middle: labels mostly differ at their ends."""
    line, end = " ".join(str(label).split()), longest // 3
    return line if len(line) <= longest else f"{line[: longest - end - 3]}...{line[-end:]}"


def wrapped(label: object, width: int) -> str:
    """On about two lines."""
    return textwrap.fill(shortened(label, 2 * width - 6), width)
