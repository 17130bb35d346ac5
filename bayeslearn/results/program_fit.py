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
from bayeslearn.evidence.scouting import resume
from bayeslearn.marginals import Drawn, Marginals
from bayeslearn.optimize import newton
from bayeslearn.optimize.modes import find_maximum, find_peaks
from bayeslearn.optimize.objective import DENSITY, LIKELIHOOD, POSTERIOR, Objective
from bayeslearn.optimize.starts import WIDER_SEARCH, search_starts
from bayeslearn.program import description
from bayeslearn.program.function import Function
from bayeslearn.program.new_rows import Predictor
from bayeslearn.program.prior_draws import prior_draws
from bayeslearn.program.rows import take_rows
from bayeslearn.program.sites import included
from bayeslearn.program.target import Target
from bayeslearn.results.fit import Fit, Maximum, Peak
from bayeslearn.results.loo import Block, Pointwise, row_blocks
from bayeslearn.results.prediction import Prediction
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import metropolis, nuts

_STREAMS = ("evidence", "modes", "maximum", "prediction")


class Chains(NamedTuple):
    """Draws shaped (chain, draw, size), the peaks known so far, and the sampler if it is ours."""

    positions: np.ndarray
    peaks: list[newton.Peak]
    run: nuts.Run | metropolis.Run | None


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
        description.require_drawable(self.target.trace, "latent", "factor")
        return self._forwards(new, site, from_prior=True)

    def log_likelihood(self) -> Mapping[str, np.ndarray]:
        sites = [self.target.trace.sites[name] for name in self.observed]
        nodes = {site.name: site.pointwise for site in sites if site.pointwise}
        return self._unmasked(self.target.compute(nodes, self.chains.positions))

    def _in_blocks(self, site: str) -> Pointwise:
        positions, traced = self.chains.positions, self.target.trace.sites[site]
        counted, terms = included(traced), traced.pointwise
        assert terms is not None
        places = np.cumsum(counted).reshape(counted.shape or 1) - 1
        axis = int(np.argmax(places.shape))
        length = places.shape[axis]

        def block(rows: np.ndarray) -> Block:
            node = take_rows(terms, axis, rows) if terms.shape else terms
            values = self.target.compute({site: node}, positions)[site]
            kept = np.take(counted, rows, axis).ravel()
            values = values.reshape(*positions.shape[:2], -1)[..., kept]
            return Block(np.take(places, rows, axis).ravel()[kept], values)

        blocks = map(block, row_blocks(length, positions[..., 0].size * places.size // length))
        shape = counted.shape if counted.all() else (int(counted.sum()),)
        return Pointwise(shape, (each for each in blocks if each.places.size))

    def _prior_draws(self, observed: bool = True) -> Mapping[str, np.ndarray]:
        self.target.require_unchanged()
        shape = self.chains.positions.shape[:2]
        names = [*self.draws, *(self.observed if observed else ())]
        rows = prior_draws(self.target, names, self._words(math.prod(shape)))
        drawn = {name: x.reshape(shape + x.shape[1:]) for name, x in rows.items()}
        return drawn | self._unmasked({name: drawn[name] for name in self.observed if observed})

    def _words(self, count: int) -> np.ndarray:
        """A JAX key for each of so many simulations."""
        return self._rng("prediction").integers(2**32, size=(count, 2), dtype=np.uint32)

    def _replicates(self) -> Mapping[str, np.ndarray]:
        return self._unmasked({name: self.predict(site=name).draws for name in self.observed})

    def _unmasked(self, by_site: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        counted = {name: included(self.target.trace.sites[name]) for name in by_site}
        return {n: x if counted[n].all() else x[:, :, counted[n]] for n, x in by_site.items()}

    def _rng(self, stream: str) -> np.random.Generator:
        """Each use has its own stream, so that no result depends on what was asked before it."""
        return np.random.default_rng([self.seed, 1 + _STREAMS.index(stream)])

    def _latent_rows(self) -> Mapping[str, np.ndarray]:
        """The latents that predictions average over, a row for each draw."""
        draws = self.draws
        return {n: draws[n].reshape(-1, *draws[n].shape[2:]) for n in self.target.trace.layout}

    def _pooled(self, rows: np.ndarray) -> Marginals:
        """The posterior of something that has a value for each of `_latent_rows`."""
        return Drawn(self._kept(rows))

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        """The same as equally weighted draws."""
        return rows.reshape(self.chains.positions.shape[:2] + rows.shape[1:])

    def _forwards(self, new: Any, site: str | None, from_prior: bool) -> Prediction:
        target, latents = self.target, self._latent_rows()
        target.require_unchanged()
        first = {name: values[0] for name, values in latents.items()}
        predictor = Predictor(target, self._response(site), from_prior, first)
        forwards = predictor.at_fitted_rows() if new is None else predictor.at(new)
        shape = self.chains.positions.shape[:2]
        count = math.prod(shape) if from_prior else len(next(iter(latents.values())))
        words = self._words(count)

        def compute(nodes: Any) -> Any:
            function = Function(forwards.inputs, nodes, target.device)
            return function.map(words, {} if from_prior else latents)

        def kept(rows: np.ndarray) -> np.ndarray:
            return rows.reshape(shape + rows.shape[1:]) if from_prior else self._kept(rows)

        expected, deterministic = compute((forwards.expected, forwards.deterministic))
        return Prediction(
            Drawn(kept(expected)) if from_prior else self._pooled(expected),
            lambda: kept(compute(forwards.observation)),
            deterministic={name: kept(rows) for name, rows in deterministic.items()},
        )

    def _response(self, site: str | None) -> str:
        observed = self.target.trace.having("observed")
        names = [each.name for each in observed]
        # A conditioned parameter is an observed site too, but not one that anybody predicts.
        likely = [each.name for each in observed if each.value.size > 1] or names
        if site in names or (site is None and len(likely) == 1):
            return site or likely[0]
        raise ModelError(
            f"The program observes {quoted(names) or 'nothing'}. Predicting needs one observed "
            "site; with several, choose by site=."
        )

    @cached_property
    def _all_peaks(self) -> list[newton.Peak]:
        """Evidence needs every mode, so it searches from more starts than the fit did."""
        with one_blas_thread(), Workers() as workers:
            objective = Objective(self.target, DENSITY, workers)
            starts = search_starts(
                self.target, self.chains.positions, WIDER_SEARCH, self._rng("modes")
            )
            return find_peaks(objective, starts, self.chains.peaks)

    @one_blas_thread()
    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        positions, owners = self.chains.positions, self.target.owners
        problems = self.problems or mode_problems(self._all_peaks, positions, owners)
        # More draws would only sharpen a number that is not to be trusted.
        estimate = self._estimate(se, more=not problems)
        return replace(estimate, problems=(*problems, *estimate.problems))

    def _estimate(self, se: float, more: bool) -> Evidence:
        target, positions, rng = self.target, self.chains.positions, self._rng("evidence")
        known = self.sample_stats.get("lp")
        if known is None:
            known = target.log_density(positions.reshape(-1, target.size))
        steps = np.mean(self.sample_stats.get("n_steps", 15))
        divergences: list[float] = []
        with Workers() as workers:
            estimate = bridge_evidence(
                target.log_density,
                Draws(positions, known.reshape(positions.shape[:2])),
                self._further_draws(rng, workers, divergences) if more else None,
                se=se,
                work_per_draw=(target.density.work + 1000) * (steps + 3),
                laplace=[Warp(p.position, p.factor) for p in weighty(self.chains.peaks)[0][:1]],
                rng=rng,
            )
        if divergences and np.mean(divergences) > 0.002:
            problem = "Trajectories diverged in the further draws that the evidence needed."
            return replace(estimate, problems=(problem, *estimate.problems))
        return estimate

    def _further_draws(
        self, rng: np.random.Generator, workers: Workers, divergences: list[float]
    ) -> Callable[[int], Draws]:
        run = self.chains.run

        def more(count: int) -> Draws:
            nonlocal run
            if run:
                run = run.onward(count, rng, workers)
            else:
                run = resume(
                    self.target, self.chains.positions, self.chains.peaks, count, rng, workers
                )
            divergences.append(float(np.mean(run.stats.get("diverging", 0))))
            return Draws(run.records.positions, run.records.lp)

        return more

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
        # The criteria need a regular likelihood, wherever they are taken.
        self._peak_position("mle")
        (value,) = self.target.density.map(self._peak_position(at)[None]).log_likelihood
        return Maximum(float(value), self.target.size, observations)
