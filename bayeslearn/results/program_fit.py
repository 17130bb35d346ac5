"""The Fit of a NumPyro program, whose posterior is known through Markov chains."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.errors import ModelError, quoted
from bayeslearn.evidence.bridge import Draws, Warp, bridge_evidence
from bayeslearn.evidence.coverage import mode_problems, weighty
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.marginals import Drawn
from bayeslearn.optimize import newton
from bayeslearn.optimize.modes import find_maximum, find_peaks
from bayeslearn.optimize.objective import DENSITY, LIKELIHOOD, POSTERIOR, Objective
from bayeslearn.optimize.starts import search_starts
from bayeslearn.program import description
from bayeslearn.program.function import Function
from bayeslearn.program.graph import Node
from bayeslearn.program.new_rows import new_arguments, require_separate_rows
from bayeslearn.program.simulation import simulation
from bayeslearn.program.sites import included
from bayeslearn.program.target import Target
from bayeslearn.results.fit import Fit, Maximum, Peak
from bayeslearn.results.prediction import Prediction
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.progress import Progress
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import metric, nuts
from bayeslearn.samplers.options import NUTS

_STREAMS = ("evidence", "modes", "maximum", "prediction")
_WIDER_SEARCH = 4


class Chains(NamedTuple):
    """Draws shaped (chain, draw, size), the peaks known so far, and the sampler if it is ours."""

    positions: np.ndarray
    peaks: list[newton.Peak]
    run: nuts.Run | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProgramFit(Fit):
    target: Target
    chains: Chains
    _maxima: dict[Peak, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def draws(self) -> Mapping[str, np.ndarray]:
        return self.target.constrain(self.chains.positions)

    def predict(self, new: Any = None, *, site: str | None = None) -> Prediction:
        """Predict at new rows, or at those fitted. `site` picks one of several responses."""
        return self._forwards(new, site, from_prior=False)

    def prior_predictive(self, new: Any = None, *, site: str | None = None) -> Prediction:
        for name, part in self.unnormalised.items():
            if self.target.trace.sites[name].role != "observed":
                raise ModelError(f"Site {name!r} {part.cause}, so the prior cannot be drawn from.")
        return self._forwards(new, site, from_prior=True)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        sites = [self.target.trace.sites[name] for name in self.observed]
        nodes = {site.name: site.pointwise for site in sites if site.pointwise}
        terms = self.target.compute(nodes, self.chains.positions)
        counted = {site.name: included(site) for site in sites}
        return {n: x if counted[n].all() else x[:, :, counted[n]] for n, x in terms.items()}

    def _replicates(self) -> Mapping[str, np.ndarray]:
        draws = {name: self.predict(site=name).draws for name in self.observed}
        counted = {name: included(self.target.trace.sites[name]) for name in draws}
        return {n: x if counted[n].all() else x[:, :, counted[n]] for n, x in draws.items()}

    def _rng(self, stream: str) -> np.random.Generator:
        """Each use has its own stream, so that no result depends on what was asked before it."""
        return np.random.default_rng([self.seed, 1 + _STREAMS.index(stream)])

    def _forwards(self, new: Any, site: str | None, from_prior: bool) -> Prediction:
        target, shape = self.target, self.chains.positions.shape[:2]
        responses = [observed.name for observed in target.trace.having("observed")]
        if site not in responses and (site is not None or len(responses) != 1):
            raise ModelError(
                f"The program observes {quoted(responses) or 'nothing'}. Predicting needs one "
                "observed site; with several, choose by site=."
            )
        name = site or responses[0]
        target.require_unchanged()
        arguments = target.arguments.values if new is None else new_arguments(target, new)
        forwards = simulation(target, arguments, from_prior)
        latents = {
            n: self.draws[n].reshape(-1, *self.draws[n].shape[2:]) for n in target.trace.layout
        }
        if new is not None:
            require_separate_rows(target, arguments, {n: x[0] for n, x in latents.items()})
        words = self._rng("prediction").integers(2**32, size=(math.prod(shape), 2), dtype=np.uint32)

        def compute(nodes: Mapping[str, Node]) -> dict[str, np.ndarray]:
            function = Function(forwards.inputs, dict(nodes), target.device)
            results = function.map(words, {} if from_prior else latents) if nodes else {}
            return {n: results[n].reshape(shape + results[n].shape[1:]) for n in nodes}

        return Prediction(
            expected=Drawn(compute({name: forwards.expected[name]})[name]),
            simulate=lambda: compute({name: forwards.observations[name]})[name],
            deterministic=compute(forwards.deterministic),
        )

    @cached_property
    def _all_peaks(self) -> list[newton.Peak]:
        """Evidence needs every mode, so it searches from more starts than the fit did."""
        with one_blas_thread(), Workers() as workers:
            objective = Objective(self.target, DENSITY, workers)
            starts = search_starts(
                self.target, self.chains.positions, _WIDER_SEARCH, self._rng("modes")
            )
            return find_peaks(objective, starts, self.chains.peaks)

    def _estimate_evidence(self, se: float) -> Evidence:
        target, positions, rng = self.target, self.chains.positions, self._rng("evidence")
        problems = self.problems or mode_problems(self._all_peaks, positions, target.owners)
        known = self.sample_stats.get("lp")
        if known is None:
            known = target.log_density(positions.reshape(-1, target.size))
        steps = np.mean(self.sample_stats.get("n_steps", 15))
        divergences: list[float] = []
        with one_blas_thread(), Workers() as workers:
            estimate = bridge_evidence(
                target.log_density,
                Draws(positions, known.reshape(positions.shape[:2])),
                # More draws would only sharpen a number that is not to be trusted.
                None if problems else self._further_draws(rng, workers, divergences),
                se=se,
                work_per_draw=(target.density.work + 1000) * (steps + 3),
                laplace=[Warp(p.position, p.factor) for p in weighty(self.chains.peaks)[0][:1]],
                rng=rng,
            )
        if divergences and np.mean(divergences) > 0.002:
            problems = ["Trajectories diverged in the further draws that the evidence needed."]
        return replace(estimate, problems=(*problems, *estimate.problems))

    def _further_draws(
        self, rng: np.random.Generator, workers: Workers, divergences: list[float]
    ) -> Callable[[int], Draws]:
        run = self.chains.run

        def more(count: int) -> Draws:
            nonlocal run
            run = run.onward(count, rng, workers) if run else self._adopt(count, rng, workers)
            divergences.append(run.records.diverging.mean())
            return Draws(run.records.positions, run.records.lp)

        return more

    def _adopt(self, count: int, rng: np.random.Generator, workers: Workers) -> nuts.Run:
        """Carry on, with our own sampler, from where another one stopped."""
        positions, modes = self.chains.positions, weighty(self.chains.peaks)[0]
        points = Objective(self.target, DENSITY, workers).evaluate(positions[:, -1])
        first = (
            metric.from_factor(modes[0].factor) if modes else metric.diagonal(positions.std((0, 1)))
        )
        start = nuts.Start(*points, first)
        return nuts.sample(self.target, start, NUTS(), count, rng, workers, Progress(shown=False))

    def _peak_position(self, at: Peak) -> np.ndarray:
        if at not in self._maxima:
            terms, what = {
                "mle": (LIKELIHOOD, "likelihood's maximum"),
                "map": (POSTERIOR, "posterior mode"),
            }[at]
            with one_blas_thread(), Workers() as workers:
                objective = Objective(self.target, terms, workers)
                starts = search_starts(self.target, self.chains.positions, 1, self._rng("maximum"))
                self._maxima[at] = find_maximum(objective, starts, what).position
        return self._maxima[at]

    def _peak(self, at: Peak) -> Mapping[str, np.ndarray]:
        return self.target.constrain(self._peak_position(at))

    def _maximum(self, at: Peak) -> Maximum:
        observations = description.count_observations(self.target.trace)
        self._peak_position(
            "mle"
        )  # the criteria need a regular likelihood, wherever they are taken
        with one_blas_thread(), Workers() as workers:
            likelihood = Objective(self.target, LIKELIHOOD, workers)
            (value,) = likelihood.evaluate(self._peak_position(at)[None]).values
        return Maximum(float(value), self.target.size, observations)
