"""A program's fit, from its saved draws and the program, which is checked against them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import numpyro.distributions as dist

from bayeslearn.errors import DataError, ModelError, quoted
from bayeslearn.inference.bare import density_program
from bayeslearn.models.descriptions import ReadyMade
from bayeslearn.program import description
from bayeslearn.program.arguments import Program, bind_arguments, parameters, read_arguments
from bayeslearn.program.structure.dependence import Dependence
from bayeslearn.program.structure.discrete import sum_out
from bayeslearn.program.target import Target, build_target
from bayeslearn.results.program_fit import Chains, ProgramFit
from bayeslearn.results.storage import common
from bayeslearn.results.storage.container import Record
from bayeslearn.results.storage.programs import log_joint, points, transformed
from bayeslearn.results.storage.reattached import LoadedExactFit, LoadedWeightedFit
from bayeslearn.results.structured_fit import StructuredFit
from bayeslearn.runtime.devices import choose_device
from bayeslearn.runtime.forks import require_jax
from bayeslearn.samplers.weights import Population


def bound(own: Record, model: Any, data: Any) -> tuple[Program, dict[str, Any]]:
    """The program and all its arguments: those that were saved, and the rest from `data`."""
    if isinstance(model, ReadyMade):
        raise ModelError(f"It holds the fit of a program, not of {model}.")
    known, unstored = parameters(model), own["unstored"]
    if own["kind"] == "log_density":
        given, known = dict(data or {}), {}
    else:
        given = read_arguments(model, data)[0]
    # A default, such as one that functools.partial sets, may well be the value that was used.
    optional = [name for name, each in known.items() if each.default is not each.empty]
    if lacking := [name for name in unstored if name not in given and name not in optional]:
        raise ModelError(
            f"The argument {quoted(lacking)} could not be saved. Pass it again, as in "
            f"bl.load(path, model, data={{{lacking[0]!r}: ...}})."
        )
    if own["kind"] == "log_density":
        return _of_log_density(model, given["start"] if unstored else None, own["shape"]), {}
    return model, own["arguments"] | {name: given[name] for name in unstored if name in given}


def rebuild(stored: Record, program: Program, arguments: Mapping[str, Any]) -> ProgramFit:
    require_jax()
    try:
        bound = bind_arguments(program, arguments, "keep", saved=True)
    except DataError as error:
        raise _different(stored["program"], f"the saved data do not suit it. {error}") from None
    bound = bound._replace(dropped_rows=tuple(stored["dropped_rows"].tolist()))
    target = build_target(program, bound, choose_device(None))
    target = target.without(
        {x.name for x in target.trace.having("deterministic")} - {*stored["draws"]}
    )
    positions, own = _positions(target, stored), stored["program"]
    shape = next(iter(stored["draws"].values())).shape[:2]
    bare = own.get("kind") == "log_density"
    build = partial(common.build, target=target, of_log_density=bare)
    if weighted := own["weighted"]:
        log_weights, chosen = weighted["log_weights"], weighted["chosen"]
        population = Population(positions.reshape(*log_weights.shape, -1), log_weights)
        chains = Chains(positions[chosen], [], None)
        fit = build(LoadedWeightedFit, stored, chains=chains, population=population, chosen=chosen)
        common.remember(fit, weighted_draws=weighted["draws"])
        return fit
    chains = Chains(positions.reshape(*shape, -1), [], None)
    if stored["exact_log_evidence"] is not None:
        return build(LoadedExactFit, stored, chains=chains, record=stored)
    if not target.trace.discrete:
        return build(ProgramFit, stored, chains=chains)
    continuous = _summed_out(target, chains.positions, stored)
    return build(StructuredFit, stored, chains=chains, continuous=continuous)


def _summed_out(target: Target, positions: np.ndarray, stored: Record) -> ProgramFit | None:
    if (summed := sum_out(Dependence(target))) is None:
        return None
    draws = {name: stored["draws"][name] for name in summed.target.trace.layout}
    chains = Chains(positions[..., ~target.discrete], [], None)
    inner = stored | {"draws": draws, "evidences": []}
    return common.build(ProgramFit, inner, target=summed.target, chains=chains)


def _positions(target: Target, stored: Record) -> np.ndarray:
    """A row for each saved point. Refuses a program that is not the one fitted."""
    own, values, layout = stored["program"], points(stored), target.trace.layout
    _require_same_sites(target, stored, values)
    probes, saved = own["probes"]["points"], own["probes"]["log_joint"]

    def misplaced(positions: np.ndarray) -> list[str]:
        found = target.constrain(positions[probes])
        return [name for name, x in values.items() if not _close(found[name], x[probes])]

    # Values alone would do, but for those that rounding has put on the edge of their support.
    free = {**values, **own["unconstrained"]}
    positions = np.hstack([free[name].reshape(len(free[name]), -1) for name in layout], dtype=float)
    if positions.shape[1] != target.size or misplaced(positions):
        # NumPyro may have changed how it maps a support onto the real line.
        latents = {name: values[name] for name in layout}
        positions = target.unconstrain(latents, np.zeros((len(positions), target.size)))
    found = log_joint(target, positions[probes])
    agree = np.isclose(found, saved, rtol=1e-10, atol=1e-5, equal_nan=True)
    if not agree.all():
        at = agree.argmin()
        raise _different(
            own, f"a saved draw had log density {saved[at]:.10g}, and now has {found[at]:.10g}"
        )
    if differing := misplaced(positions):
        raise _different(own, f"it gives site {quoted(differing)} other values")
    return positions


def _require_same_sites(target: Target, stored: Record, values: Mapping[str, np.ndarray]) -> None:
    own, trace = stored["program"], target.trace
    shapes = {site.name: site.value.shape for site in trace.having("latent", "deterministic")}
    differing = {*own["latents"]} ^ trace.layout.keys()
    differing |= {name for name, x in values.items() if shapes.get(name) != x.shape[1:]}
    differing |= {*own["unconstrained"]} ^ {*transformed(target)}
    differing |= {*stored["observed"]} ^ description.observations(trace).keys()
    if differing:
        raise _different(own, f"the two differ in site {quoted(sorted(differing))}")


def _close(found: np.ndarray, saved: np.ndarray) -> bool:
    """Each scalar is judged on the scale of its own draws."""
    sizes = np.abs(np.nan_to_num(saved + 0.0, posinf=0, neginf=0))
    return np.allclose(found, saved, rtol=1e-6, atol=1e-6 * np.median(sizes, 0), equal_nan=True)


def _different(own: Record, how: str) -> ModelError:
    unsaved = f", and the unsaved {quoted(own['unstored'])}" if own.get("unstored") else ""
    return ModelError(
        f"The model is not the one that was fitted: {how.rstrip('.')}. Check its code, any "
        f"globals that it reads{unsaved}."
    )


def _of_log_density(log_density: Callable[[Any], Any], start: Any, shape: list[int]) -> Program:
    """The program that `sample` fits. Only a `start` that is a distribution enters its density."""
    if start is not None and not isinstance(start, dist.Distribution):
        raise ModelError(f"start was a NumPyro distribution, not {start!r}.")
    return density_program(log_density, start or dist.Normal(np.zeros(shape), 1).mask(False))
