"""`plot`, the way in."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

from matplotlib.figure import Figure

from bayeslearn.drawing import regression
from bayeslearn.drawing.canvas import Panel, Section, stacked
from bayeslearn.errors import DataError, ModelError, quoted, suggestion
from bayeslearn.models.model import Model
from bayeslearn.plots import curves, parameters, weighing
from bayeslearn.posterior.base import Posterior

KINDS = ("degrees", "curve", "calibration", "importance", "marginals")

type Names = str | Sequence[str] | None


def plot(
    model: Model[Any],
    posterior: Posterior,
    *kinds: str,
    names: Names = None,
    x: Names = None,
    prob: float = 0.95,
) -> Figure:
    """The pictures that suit the fit, or those of the `kinds` that are given, in one figure.

    Args:
        kinds: Any of "marginals", "curve", "calibration", "degrees" and "importance".
        names: The parameters to show: sites, a formula's terms, or rows of the summary.
        x: The predictor that the curve runs along, or two for a logistic decision surface.
        prob: The probability in each band and interval.
    """
    for kind in kinds:
        if not isinstance(kind, str) or kind not in KINDS:
            hint = suggestion(str(kind), KINDS) or " To choose parameters, pass names=."
            raise ModelError(f"A fit's pictures are {quoted(KINDS)}, not {kind!r}.{hint}")
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise ModelError(f"An interval's probability is between 0 and 1, not {prob!r}.")
    chosen, along = _listed("names", names), _listed("x", x)
    wanted = kinds or _first_wanted(model, posterior, chosen, along)
    large: list[Panel] = [_degrees(model, posterior)] if "degrees" in wanted else []
    if "curve" in wanted:
        # A program shows only by running whether it has a curve.
        with suppress(*() if kinds or along else (ModelError, DataError)):
            large.append(curves.curve(model, posterior, along, prob))
    if "calibration" in wanted:
        large.append(curves.calibration(model, posterior, prob))
    sections = [Section(large)]
    if "importance" in wanted:
        sections.append(weighing.section(model, posterior, chosen))
    if "marginals" in wanted:
        sections += parameters.sections(model, posterior, chosen, prob)
    warning = "This fit has problems, so do not trust the picture. See .problems."
    return stacked(sections, warning if posterior.problems else "")


def _first_wanted(
    model: Model[Any], posterior: Posterior, names: list[str], along: list[str]
) -> list[str]:
    # Somebody who named the method wants to see it at work.
    last = "importance" if weighing.applies(posterior) and not posterior.reason else "marginals"
    if names or along:
        return ["curve"] * bool(along) + [last] * bool(names)
    if getattr(model, "degrees", None):
        return ["degrees", "curve"]
    if last == "importance":
        return [last]
    return [*curves.suited(model), last]


def _degrees(model: Any, posterior: Posterior) -> Panel:
    from bayeslearn.models import degrees  # which loads formulas

    table = degrees.table(model, posterior)[["prior", "probability", "bic_probability"]]
    prior, probability, by_bic = table.to_numpy().T
    return partial(regression.degrees, prior=prior, posterior=probability, by_bic=by_bic)


def _listed(option: str, given: Names) -> list[str]:
    if given is None or isinstance(given, str):
        return [] if given is None else [given]
    with suppress(TypeError):
        if (names := list(given)) and all(isinstance(name, str) for name in names):
            return list(dict.fromkeys(names))
    raise ModelError(f"{option} is a name or a list of names, not {given!r:.60}.")
