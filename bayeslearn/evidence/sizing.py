"""How many draws an estimate gets: a pilot sizes a run of fresh ones.

The pilot itself is not kept. Stopping because it looked precise would favour errors that are
understated, and its draws are the fit's, whose noise two fits with one seed have in common.
"""

import math
from collections.abc import Callable

from bayeslearn.evidence.estimate import Evidence

_MARGIN = 1.4  # on the size that a pilot asks for, since its own error is uncertain
_VALUES_PER_ROUND = 2**22


def refine[Part](
    pilot: Evidence,
    draw: Callable[[int], Part],
    estimate: Callable[[list[Part]], Evidence],
    *,
    se: float,
    basis: int,
    least: int,
    most: int,
    width: int,
) -> Evidence:
    """Draw until `se` is met or `most` units are spent. An infinite `se` takes the pilot as it is.

    Args:
        draw: Gives so many fresh units, each of which takes `width` values of memory.
        basis: The units behind the pilot.
    """
    found, parts, done = pilot, [], 0
    while math.isfinite(se + found.se) and done < most and (found.se > se or not done):
        goal = int(min(max(_MARGIN * basis * (found.se / se) ** 2, least), most))
        while done < goal:
            count = min(goal - done, max(_VALUES_PER_ROUND // width, 1))
            parts.append(draw(count))
            done += count
        found, basis = estimate(parts), done
    return found
