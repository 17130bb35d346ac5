"""Maximum likelihood by Newton's method or Fisher scoring, with standard errors."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayeslearn.errors import FitWarning, ModelError, require_choice, require_count
from bayeslearn.learning.likelihood import Likelihood, Point
from bayeslearn.montecarlo.conventions import tails
from bayeslearn.optimize.modes import find_maximum, find_modes, interior_maximum
from bayeslearn.optimize.newton import MOST_PARAMETERS, Mode
from bayeslearn.optimize.objective import LIKELIHOOD, Objective
from bayeslearn.optimize.scan import scanned_modes
from bayeslearn.optimize.starts import affordable_starts, dispersed
from bayeslearn.program.arguments import Program
from bayeslearn.reports.page import Block, Line, Shown, Table
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.seeds import choose_seed
from bayeslearn.runtime.threads import Workers

_INFORMATION = {"newton": "observed", "scoring": "expected"}
_LENGTHS = 0.5 ** np.r_[0:20, 20:64:4]
_SAME_LOG_LIKELIHOOD = 0.01
_WHAT = "likelihood's maximum"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MaximumLikelihood(Shown):
    """A maximum-likelihood estimate, labelled like a fit's summary.

    Attributes:
        value, se: The estimate of each scalar, and its standard error.
        covariance: The inverse of the information that the method uses. NaN unless `converged`.
        sites: The estimate as an array for each latent site.
        log_likelihood: At the estimate.
        history: The log likelihood and the estimate, at the start and after each step.
        converged, reason: Whether the iteration reached a maximum, and why it stopped.
        method, seed: Passing them again repeats the result.

    Example:
        >>> def counts(y):
        ...     rate = numpyro.sample("rate", dist.Exponential(1))
        ...     numpyro.sample("y", dist.Poisson(rate), obs=y)
        >>> found = bl.learning.maximum_likelihood(counts, {"y": [2, 4, 6, 4]}, seed=0)
        >>> found.converged, found.se.round(6).tolist()
        (True, [1.0])
    """

    value: pd.Series
    se: pd.Series
    covariance: pd.DataFrame
    sites: dict[str, np.ndarray]
    log_likelihood: float
    history: pd.DataFrame
    converged: bool
    reason: str
    method: str
    seed: int

    def interval(self, prob: float = 0.95) -> pd.DataFrame:
        """Wald intervals: the estimate, give or take so many standard errors.

        Args:
            prob: Their coverage.

        Returns:
            The `lower` and `upper` end for each scalar.

        Example:
            >>> def counts(y):
            ...     rate = numpyro.sample("rate", dist.Exponential(1))
            ...     numpyro.sample("y", dist.Poisson(rate), obs=y)
            >>> found = bl.learning.maximum_likelihood(counts, {"y": [2, 4, 6, 4]}, seed=0)
            >>> found.interval(0.95).loc["rate"].round(2).tolist()
            [2.04, 5.96]
        """
        margin = special.ndtri(tails(prob)[1]) * self.se
        return pd.DataFrame({"lower": self.value - margin, "upper": self.value + margin})

    def _page(self) -> list[Block]:
        heading = (
            f"MaximumLikelihood by {self.method!r} with seed {self.seed}: log likelihood "
            f"{self.log_likelihood:.10g}. {self.reason}"
        )
        table = pd.DataFrame({"value": self.value, "se": self.se})
        return [Line(heading, strong=True), Table(table, {"value": ".7g"})]


def maximum_likelihood(
    program: Program,
    data: Any,
    *,
    method: str = "newton",
    start: Any = None,
    steps: int = 200,
    missing: str = "raise",
    seed: int | None = None,
) -> MaximumLikelihood:
    """Maximise a NumPyro program's likelihood over its latent sites.

    Args:
        program: Its priors give each latent site a support, and count for nothing else.
        data, missing: As for `bl.fit`.
        method: "newton" uses the observed information, and Fisher's "scoring" the expected.
        start: A value for each latent site. By default, the highest maximum from many starts.
        steps: The most that are taken.
        seed: That of the starts. None picks one and records it.

    Returns:
        A `MaximumLikelihood`, with standard errors. A run that did not converge also warns.

    Raises:
        ModelError: If the maximum is on a boundary or a kink, or is not identified, or if the
            likelihood has too many modes for the highest to be found.

    Example:
        >>> def counts(y):
        ...     rate = numpyro.sample("rate", dist.Exponential(1))
        ...     numpyro.sample("y", dist.Poisson(rate), obs=y)
        >>> found = bl.learning.maximum_likelihood(counts, {"y": [2, 4, 6, 4]}, seed=0)
        >>> found.value.round(6).to_dict()
        {'rate': 4.0}
    """
    require_choice("method", method, tuple(_INFORMATION))
    require_count("steps", steps, 1)
    seed, likelihood = choose_seed(seed), Likelihood.of(program, data, missing)
    if likelihood.size > MOST_PARAMETERS:
        raise ModelError(
            f"The program has {likelihood.size} parameters, and the limit is {MOST_PARAMETERS}."
        )
    with one_blas_thread(), Workers() as workers:
        objective = Objective(likelihood.target, LIKELIHOOD, workers)
        newton = _Newton(likelihood, objective, _INFORMATION[method], seed)
        path, root = newton.run(start, steps)
        higher = (
            -np.inf if start is None or root is None else newton.highest_by_scan(path[-1], root)
        )
    end, names, taken = path[-1], likelihood.names, len(path) - 1
    reason = f"Converged in {taken} step{'s' * (taken != 1)}."
    if not (converged := root is not None):
        reason = f"Stopped short of the maximum after {taken} steps. Raise steps=, or omit start=."
        warnings.warn(reason, FitWarning, stacklevel=2)
    elif higher > end.log_likelihood + _SAME_LOG_LIKELIHOOD:
        reason += (
            f" This is a local maximum: another has log likelihood {higher:.10g}. Omit start=."
        )
        warnings.warn(reason, FitWarning, stacklevel=2)
    spread = np.full_like(end.jacobian, np.nan) if root is None else end.jacobian @ root
    records = [np.r_[point.log_likelihood, point.values] for point in path]
    return MaximumLikelihood(
        value=pd.Series(end.values, names, name="value"),
        se=pd.Series(np.linalg.norm(spread, axis=1), names, name="se"),
        covariance=pd.DataFrame(spread @ spread.T, names, names),
        sites=likelihood.by_site(end.values),
        log_likelihood=float(end.log_likelihood),
        history=pd.DataFrame(records, columns=["log_likelihood", *names]).rename_axis("step"),
        converged=converged,
        reason=reason,
        method=method,
        seed=seed,
    )


@dataclass(frozen=True)
class _Newton:
    """The textbook iteration, in the sites' own values and with their exact information.

    Its iterates are part of the result, so `optimize.newton`, which differences gradients in the
    unconstrained space, only supplies the start and confirms the end.
    """

    likelihood: Likelihood
    objective: Objective
    kind: str
    seed: int

    def run(self, start: Any, steps: int) -> tuple[list[Point], np.ndarray | None]:
        """The iterates, and the root at the last if it is a maximum."""
        if start is None:
            mode = self._highest()
            path, root = [self.likelihood.at(mode.position)], mode.factor
        else:
            path, root = [self.likelihood.given(start, "start")], np.eye(self.likelihood.size)
        while len(path) <= steps:
            here = path[-1]
            root, concave = self._whitened(here, root)
            slope = here.gradient @ root
            predicted_gain, rounding = slope @ slope / 2, 1e-13 * max(abs(here.log_likelihood), 1)
            better = self._step(here, root @ slope, rounding)
            path += [better] if better else []
            gain = better.log_likelihood - here.log_likelihood if better else 0.0
            if min(predicted_gain, gain) < rounding:
                break
        else:
            return path, None
        # A slope also vanishes on the way to a boundary or along a ridge, which this refuses.
        if start is not None:
            (near,) = find_modes(self.objective, path[-1].position[None])
            mode = interior_maximum(self.objective, near, _WHAT)
            if mode.distances(path[-1].position[None])[0] > 0.01:
                return path, None
        root, concave = self._whitened(path[-1], root)
        if not concave:
            raise ModelError(
                f"The {self.kind} information is singular at the {_WHAT}, which is on a kink or "
                "is not identified, so there are no standard errors."
            )
        return path, root

    def highest_by_scan(self, end: Point, root: np.ndarray) -> float:
        """The highest log likelihood that a scan finds, or this one if it is not rugged."""
        own = Mode(end.position, float(end.log_likelihood), root, converged=True)
        modes = scanned_modes(self.objective, [own], np.random.default_rng(self.seed))
        return (modes or [own])[0].value

    def _highest(self) -> Mode:
        objective, rng = self.objective, np.random.default_rng(self.seed)
        starts = dispersed(objective, affordable_starts(objective.target), rng).positions
        return find_maximum(objective, starts, _WHAT)

    def _whitened(self, here: Point, root: np.ndarray) -> tuple[np.ndarray, bool]:
        """A root of the inverse information, and whether that is positive definite.

        Where it is not, a direction's curvature counts by its size, so that steps still go uphill.
        """
        for _ in range(3):  # each pass resolves twelve more digits of the condition number
            information = self.likelihood.information(here, root, self.kind, self.seed)
            if not np.isfinite(information).all():
                raise ModelError(f"The {self.kind} information is not finite on the way.")
            scales = np.sqrt(np.abs(np.diag(information)))
            scales = np.where(scales > 1e-100, scales, 1.0)
            eigenvalues, axes = np.linalg.eigh(information / np.outer(scales, scales))
            root = root / scales @ (axes / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-12)))
            if np.abs(eigenvalues).min() > 1e-6:
                break
        return root, bool(eigenvalues.min() > 1e-6)

    def _step(self, here: Point, move: np.ndarray, rounding: float) -> Point | None:
        """The full step if it is good. Or else the best shorter one, or None if all go down.

        A step is straight in the sites' values, as textbooks have it. The shorter ones include
        those that are straight in the position, since they cannot leave the support.
        """
        values = here.values + np.outer(_LENGTHS, here.jacobian @ move)
        trials = np.vstack(
            [self.likelihood.positions(values), here.position + np.outer(_LENGTHS, move)]
        )
        inside = np.isfinite(trials).all(axis=1)
        trials[~inside] = here.position
        full = self.objective.evaluate(trials[:1]).values[0]
        if inside[0] and full - here.log_likelihood > 0.2 * here.gradient @ move - rounding:
            return self.likelihood.at(trials[0])
        # A long step may gain by emptying a weight or a scale, and there is no way back from that.
        bounded = ~self.objective.target.unbounded
        inside &= (np.abs(trials - here.position)[:, bounded] <= 1).all(axis=1)
        reached = np.where(inside, self.objective.evaluate(trials).values, -np.inf)
        return (
            self.likelihood.at(trials[reached.argmax()])
            if reached.max() > here.log_likelihood
            else None
        )
