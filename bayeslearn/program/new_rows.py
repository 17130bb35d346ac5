"""The arguments with which a fitted program predicts at new rows, and when it cannot."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeslearn.errors import DataError, ModelError
from bayeslearn.program.arguments import parameters, read_arguments, require_finite
from bayeslearn.program.graph import evaluate, upstream, value_of
from bayeslearn.program.simulation import simulation
from bayeslearn.program.target import Target


def new_arguments(target: Target, new: Any) -> dict[str, Any]:
    """`new`, completed by the fitted arguments that do not have a value for each row."""
    fitted = target.arguments.values
    given, positions = read_arguments(target.program, new)
    responses = _responses(target)
    require_finite({name: value for name, value in given.items() if name not in responses})
    columns = _columns(target)
    for name in columns:
        if name not in given and name not in responses:
            raise DataError(f"The new data have no {name!r}, which has a value for each row.")
        if given.get(name) is not None and np.shape(given[name])[1:] != fitted[name].shape[1:]:
            raise DataError(
                f"{name!r} has shape {np.shape(given[name])}, but was fitted with rows of shape "
                f"{fitted[name].shape[1:]}."
            )
    given |= {name: np.atleast_1d(given[name]) for name in columns if given.get(name) is not None}
    counts = [len(given[name]) for name in columns if given.get(name) is not None]
    rows = counts[0] if counts else None if positions is None else len(positions)
    if rows is None or not columns:
        return fitted | given
    arguments = _with_row_count(target, rows) | given
    for name in (name for name in columns if given.get(name) is None):
        # NaN has the shape that the program may read, and is refused if it is used as a predictor.
        optional = getattr(parameters(target.program).get(name), "default", ...) is None
        blank = np.full((rows, *fitted[name].shape[1:]), np.nan)
        arguments[name] = None if optional and len(columns) > len(responses) else blank
    predictors = [name for name in columns if name not in responses]
    if any(not np.array_equal(arguments[name], fitted[name]) for name in predictors):
        _require_no_latent_per_row(target, columns)
    return arguments


def require_separate_rows(
    target: Target, arguments: Mapping[str, Any], latents: Mapping[str, np.ndarray]
) -> None:
    """Refuse a program that, say, centres a column by its mean: new rows would change the mean.

    Appending rows must leave the expected response at the earlier rows as it was.
    """
    fitted, columns = target.arguments.values, _columns(target)
    present = [name for name in columns if arguments[name] is not None]
    if not present:
        return
    old = {**arguments, **_with_row_count(target, len(fitted[present[0]]), arguments)}
    old |= {name: fitted[name] for name in present}
    for first, second in ((old, arguments), (arguments, old)):
        joined = {name: np.concatenate([first[name], second[name]]) for name in present}
        longer = _with_row_count(target, len(joined[present[0]]), arguments) | joined
        pairs = zip(
            _expected(target, first, latents), _expected(target, longer, latents), strict=False
        )
        for alone, among in pairs:
            prefix = among[tuple(map(slice, alone.shape))]
            if not np.allclose(alone, prefix, rtol=1e-9, atol=0, equal_nan=True):
                raise DataError(
                    "The program's prediction for a row depends on the other rows, as when it "
                    "standardises or recodes a column itself, so new rows would not be on the "
                    "fitted scale. Transform the data outside the program."
                )


def _expected(
    target: Target, arguments: Mapping[str, Any], latents: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Empty if the program does not run on so many rows, or if its expectation is random."""
    try:
        forwards = simulation(target, arguments, from_prior=False)
    except (DataError, ModelError):
        return []
    words, *inputs = forwards.inputs
    nodes = list(forwards.expected.values())
    given = dict(zip(inputs, (latents[name] for name in sorted(latents)), strict=True))
    return [] if words in upstream(nodes) else evaluate(nodes, given)


def _responses(target: Target) -> list[str]:
    fitted, observed = target.arguments.values, target.trace.having("observed")
    seen = [value_of(site.value) for site in observed if site.value.constant]
    direct = [
        name
        for name in _columns(target)
        if any(site.name == name for site in observed)
        or any(np.array_equal(fitted[name], values) for values in seen)
    ]
    signature = parameters(target.program)
    optional = [n for n in _columns(target) if getattr(signature.get(n), "default", ...) is None]
    return direct or optional


def _columns(target: Target) -> list[str]:
    """The arguments that have a value for each row: the arrays as long as a response, or longer."""
    lengths = {
        name: len(value)
        for name, value in target.arguments.values.items()
        if isinstance(value, np.ndarray) and value.ndim
    }
    counts = {site.value.shape[0] for site in target.trace.having("observed") if site.value.shape}
    columns = [name for name, length in lengths.items() if length in counts]
    return columns or [name for name in lengths if lengths[name] == max(lengths.values())]


def _with_row_count(
    target: Target, rows: int, others: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The fitted arguments or `others`, with any argument that counts the rows set to `rows`."""
    fitted = target.arguments.values
    counts = {len(fitted[name]) for name in _columns(target)}
    counters = [n for n, v in fitted.items() if isinstance(v, int | np.integer) and v in counts]
    return {**(others or fitted), **dict.fromkeys(counters, rows)}


def _require_no_latent_per_row(target: Target, columns: list[str]) -> None:
    shapes = [target.arguments.values[name].shape for name in columns]
    counts = {shape[0] for shape in shapes} - {size for shape in shapes for size in shape[1:]}
    for site in target.trace.having("latent"):
        if counts.intersection(site.value.shape) - {1}:
            raise DataError(
                f"Site {site.name!r} has a latent for each fitted row, so the fit says nothing "
                "about new rows. Call predict() without data for the fitted rows."
            )
