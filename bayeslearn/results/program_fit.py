"""The Fit of a NumPyro program, whose posterior is known through Markov chains."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from bayeslearn.errors import FitWarning, ModelError, quoted
from bayeslearn.evidence.chains import Chains
from bayeslearn.evidence.coverage import mode_problems
from bayeslearn.evidence.estimate import Evidence, salted
from bayeslearn.evidence.methods import Estimator
from bayeslearn.marginals import Drawn, Marginals
from bayeslearn.optimize import newton
from bayeslearn.optimize.modes import find_maximum
from bayeslearn.optimize.objective import LIKELIHOOD, POSTERIOR, Objective
from bayeslearn.optimize.search import wider_search
from bayeslearn.optimize.starts import search_starts
from bayeslearn.program import description, measures
from bayeslearn.program.agreement import trial_draws
from bayeslearn.program.graph import Node
from bayeslearn.program.joint import Joint
from bayeslearn.program.new_rows import Predictor
from bayeslearn.program.pointwise import Pointwise
from bayeslearn.program.rows import picked
from bayeslearn.program.sites import included
from bayeslearn.program.target import Target
from bayeslearn.results import blocked
from bayeslearn.results.blocked import Blocked
from bayeslearn.results.evaluation import Evaluation
from bayeslearn.results.fit import Fit, Maximum, Peak, Picks
from bayeslearn.results.observations import Fingerprint, Observed, fingerprint, weights_digest
from bayeslearn.results.prediction import Prediction
from bayeslearn.results.program_prediction import Averaging, prediction
from bayeslearn.runtime.blas import one_blas_thread
from bayeslearn.runtime.threads import Workers

_STREAMS = ("evidence", "modes", "maximum", "prediction")
_TRIALS = 64  # draws that show whether a value depends on the parameters
_CHEAP = 500  # scalars whose draws are computed sooner than an excerpt of them compiles


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProgramFit(Fit):
    """`of_log_density` marks the fits of `sample`, whose program is not the user's."""

    target: Target
    chains: Chains
    of_log_density: bool = False
    _maxima: dict[Peak, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def draws(self) -> Mapping[str, np.ndarray]:
        return self._sites_at(self.chains.positions)

    def without(self, *sites: str) -> Self:
        """The same fit, less deterministic sites that are too long to summarise, export or save."""
        known = [site.name for site in self.target.trace.having("deterministic")]
        if unknown := [site for site in sites if site not in known]:
            raise ModelError(
                f"Only deterministic sites ({quoted(known) or 'none here'}) can be left out, and "
                f"{quoted(unknown)} is not one."
            )
        fit = replace(self, target=self.target.without(sites))
        fit._evidences.update(self._evidences)
        fit._maxima.update(self._maxima)
        return fit

    def predict(self, new: Any = None, *, site: str | None = None) -> Prediction:
        """Predict at new rows, or at those fitted. `site` picks one of several responses."""
        response = self._response(site)
        found = self._forwards(new, response, from_prior=False)
        self._pointwise.require_separate_rows(response)
        return found

    def prior_predictive(self, new: Any = None, *, site: str | None = None) -> Prediction:
        description.require_drawable(self.target.trace, "latent", "factor")
        return self._forwards(new, self._response(site), from_prior=True)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """A file may not say what measure its data have, but the program does."""
        unknown = any(seen.measure is None for seen in self.observed.values())
        observed = observed_sites(self.target) if unknown else self.observed
        return fingerprint((observed[site] for site in self.observed), self.dropped_rows)

    @property
    def _program(self) -> "ProgramFit":
        return self

    @property
    def _nodes(self) -> dict[str, Node]:
        return {x.name: x.value for x in self.target.trace.having("latent", "deterministic")}

    def _sites_at(self, positions: np.ndarray) -> Mapping[str, np.ndarray]:
        sizes = [node.size * positions.size // self.target.size for node in self._nodes.values()]
        if max(sizes) <= blocked.VALUES_PER_BLOCK:  # which a sampler has compiled while it waited
            return self.target.constrain(positions)
        return Evaluation.at(self.target, positions).sites(self._nodes)

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {site: node.shape for site, node in self._nodes.items()}

    def _excerpt(self, picks: Picks) -> dict[str, np.ndarray]:
        if sum(node.size for node in self._nodes.values()) <= _CHEAP:
            return super()._excerpt(picks)
        nodes = [picked(self._nodes[site], at) for site, at in picks.items()]
        found = Evaluation.at(self.target, self.chains.positions).whole(nodes)
        return dict(zip(picks, found, strict=True))

    @cached_property
    def _angles(self) -> Mapping[str, float]:
        return measures.angles(self.target)

    @cached_property
    def _pointwise(self) -> Pointwise:
        positions = self.chains.positions.reshape(-1, self.target.size)
        return Pointwise(self.target, positions[:: max(len(positions) // _TRIALS, 1)])

    def _likelihood_sites(self, site: str | None) -> Mapping[str, np.ndarray | None]:
        return {name: self._pointwise.repeats(name) for name in self._pointwise.sites(site)}

    def _in_blocks(self, site: str) -> Blocked:
        evaluation = Evaluation.at(self.target, self.chains.positions)
        counted = included(self.target.trace.sites[site])
        return evaluation.among(self._pointwise.terms(site), counted)

    def _prior_draws(self, observed: bool = True) -> Mapping[str, np.ndarray]:
        target, shape = self.target, self.chains.positions.shape[:2]
        target.require_unchanged()
        description.require_drawable(target.trace, "latent", "factor")
        joint = Joint(target.program, target.arguments.values, target.device)
        names = [*self.draws, *(self.observed if observed else ())]
        rows = joint.draw(names, math.prod(shape), self._rng("prediction"))
        drawn = {name: x.reshape(shape + x.shape[1:]) for name, x in rows.items()}
        return drawn | self._unmasked({name: drawn[name] for name in self.observed if observed})

    def _replicates(self) -> Mapping[str, np.ndarray]:
        drawn = {name: self._forwards(None, name, from_prior=False).draws for name in self.observed}
        return self._unmasked(drawn)

    def _unmasked(self, by_site: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        counted = {name: included(self.target.trace.sites[name]) for name in by_site}
        return {n: x if counted[n].all() else x[:, :, counted[n]] for n, x in by_site.items()}

    def _rng(self, stream: str) -> np.random.Generator:
        """Each use has its own stream, so that no result depends on what was asked before it."""
        return np.random.default_rng([self.seed, 1 + _STREAMS.index(stream)])

    def _latent_rows(self) -> Mapping[str, np.ndarray]:
        """The latents that predictions average over, a row for each draw."""
        return self.target.latents(self.chains.positions.reshape(-1, self.target.size))

    def _pooled(self, rows: np.ndarray) -> Marginals:
        """The posterior of something that has a value for each of `_latent_rows`."""
        return Drawn(self._kept(rows))

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        """The same as equally weighted draws."""
        return rows.reshape(self.chains.positions.shape[:2] + rows.shape[1:])

    def _forwards(self, new: Any, response: str, from_prior: bool) -> Prediction:
        target, latents = self.target, self._latent_rows()
        target.require_unchanged()
        self._pointwise.require_predictable(response)
        predictor = Predictor(target, response, from_prior, trial_draws(latents))
        run = predictor.at_fitted_rows() if new is None else predictor.at(new)
        shape = self.chains.positions.shape[:2]
        count = math.prod(shape) if from_prior else len(next(iter(latents.values())))
        words = self._rng("prediction").integers(2**32, size=(count, 2), dtype=np.uint32)
        values = [words, *(() if from_prior else jax.tree.leaves(latents))]
        at = Evaluation(dict(zip(run.inputs, values, strict=True)), (count,), target.device)

        def by_chain(rows: np.ndarray) -> np.ndarray:
            return rows.reshape(shape + rows.shape[1:])

        over = Averaging(self._pooled, self._kept, shape)
        if from_prior:
            over = Averaging(lambda rows: Drawn(by_chain(rows)), by_chain, shape)
        return prediction(run, at, over, self._nodes, response in self._angles)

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
        if self.chains.searched:
            return self.chains.peaks
        target, (positions, known, *_) = self.target, self.chains
        with one_blas_thread(), Workers() as workers:
            peaks = wider_search(target, positions, known, self._rng("modes"), workers)
        if not self.problems and (missed := mode_problems(peaks, positions, target.owners)):
            message = f"The evidence counts a mode that this fit's draws missed. {missed[0]}"
            warnings.warn(message, FitWarning, stacklevel=2)
        return peaks

    def _evidence_rng(self, method: str) -> np.random.Generator:
        return salted(self.seed, method.encode(), self.chains.positions[:, -1].tobytes())

    @one_blas_thread()
    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        rng = self._evidence_rng(method)
        with Workers() as workers:
            estimator = Estimator(
                self.target, self._all_peaks, self.chains, se, rng, workers, not self.problems
            )
            return estimator.by(method).doubted(*self.problems)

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


def observed_sites(target: Target) -> dict[str, Observed]:
    sites, words = target.trace.sites, measures.measures(target)
    return {
        name: Observed(
            values,
            sites[name].discrete,
            description.censoring(sites[name]),
            words[name],
            weights_digest(description.weights(sites[name])),
        )
        for name, values in description.observations(target.trace).items()
    }
