"""Logistic regressions on subsets of terms.

Laplace's method scores every subset, and importance sampling corrects those that matter.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg

from bayeslearn.comparison.selection.family import Correction, Draws, Family
from bayeslearn.comparison.selection.logit import Logit
from bayeslearn.families.separation import separated
from bayeslearn.models import priors
from bayeslearn.samplers.weights import resample

_FEWEST_DRAWS = 256
_FEWEST_CORRECTED, _USUALLY_CORRECTED, _MOST_CORRECTED = 4, 32, 512
_UNCORRECTED_SHARE = 1e-3
_MOST_LOGITS = 2 * 10**8  # draws times rows, which bounds the work on a long table
_MOST_ROWS_SCORED = 10**10  # subsets times rows


class LogisticFamily(Family):
    @property
    def most_affordable(self) -> int:
        return _MOST_ROWS_SCORED // self.full.squares.rows

    def log_evidence(self, subsets: np.ndarray) -> np.ndarray:
        return np.array([self._logit(subset)[0].laplace_log_evidence for subset in subsets])

    def correct(
        self, subsets: np.ndarray, probability: np.ndarray, se: float, rng: np.random.Generator
    ) -> Correction:
        order = np.argsort(-probability, kind="stable")
        needed = np.searchsorted(np.cumsum(probability[order]), 1 - _UNCORRECTED_SHARE) + 1
        budget = min(2 / se**2, self._affordable_draws)
        fewest = np.clip(
            self._affordable_draws // _FEWEST_DRAWS, _FEWEST_CORRECTED, _USUALLY_CORRECTED
        )
        shift, error, ess = np.zeros(len(subsets)), *np.full((2, len(subsets)), np.nan)
        for at in order[: np.clip(needed, fewest, _MOST_CORRECTED)]:
            logit = self._logit(subsets[at])[0]
            weighted = logit.importance(_FEWEST_DRAWS + int(budget * probability[at]), rng)
            shift[at] = weighted.log_evidence - logit.laplace_log_evidence
            error[at], ess[at] = weighted.se, weighted.ess

        approximate = np.isnan(error)
        checked, sizes = ~approximate, self.space.columns(subsets).sum(axis=1)
        guess, misfit = _by_size(sizes, checked, shift[checked], error[checked])
        shift[approximate] = guess[approximate]
        corrected = probability * np.exp(shift) / (probability @ np.exp(shift))
        share = corrected[approximate].sum()
        notes, problems = [], []
        if separated(self._features, self.full.design.y, self.full.squares.factor):
            notes.append(
                "The full set of terms separates the classes, so the prior drives the "
                "coefficients and the evidence of the subsets that do."
            )
        if approximate.any():
            notes.append(
                f"{approximate.sum():,} subsets, with probability {share:.2g} together, have "
                "Laplace approximations to their evidence. The table marks them approximate."
            )
        # A shift in log odds moves a probability by at most a quarter of its size.
        if min(share, 0.25) * misfit > se:
            problems.append(
                f"Subsets with probability {share:.2g} rest on Laplace's approximation, which was "
                f"off by about {misfit:.2g} in log evidence where it was checked. Use fewer terms."
            )
        if corrected[ess < 30].sum() > se:
            problems.append(
                "Importance sampling had too few effective draws for some probable subsets, so "
                "their errors are understated. Pass a smaller se, or use a tighter prior."
            )
        return Correction(shift, error, tuple(notes), tuple(problems))

    def sample(self, subset: np.ndarray, size: int, rng: np.random.Generator) -> Draws:
        logit, to_theta = self._logit(subset)
        # On a long table the posterior is so nearly normal that few draws are wasted.
        count = np.clip(self._affordable_draws, 1.2 * size, 8 * size)
        weighted = logit.importance(_FEWEST_DRAWS + int(count), rng)
        chosen = rng.permutation(resample(weighted.weights, size, rng))
        return weighted.draws[chosen] @ to_theta.T, np.zeros(size)

    @property
    def _affordable_draws(self) -> int:
        return _MOST_LOGITS // self.full.squares.rows

    def _logit(self, subset: np.ndarray) -> tuple[Logit, np.ndarray]:
        """It starts from the subset's best point under the full model's Laplace approximation."""
        kept, (whitener, mode) = self.space.columns(subset), self._full_laplace
        logit, to_theta = self._on(kept)
        return replace(
            logit, guess=np.linalg.lstsq(whitener[:, kept] @ to_theta, mode)[0]
        ), to_theta

    @cached_property
    def _full_laplace(self) -> tuple[np.ndarray, np.ndarray]:
        """whitener @ theta - mode is about N(0, I)."""
        logit, to_theta = self._on(np.ones(len(self.full.columns), bool))
        mean, root = logit.laplace
        return linalg.solve_triangular(to_theta @ root, np.eye(len(root))), np.linalg.solve(
            root, mean
        )

    def _on(self, kept: np.ndarray) -> tuple[Logit, np.ndarray]:
        """These columns' regression on well-conditioned coefficients u, and the map to theta."""
        root, target = self._prior[0][:, kept], self._prior[1] * kept
        # A row's weight is at most 1/4, so the curvature in u is at most the identity.
        bound = np.linalg.qr(np.vstack([self.full.squares.factor[:, kept] / 2, root]), mode="r")
        to_theta = linalg.solve_triangular(bound, np.eye(len(bound)), check_finite=False)
        volume = np.linalg.qr(root, mode="r").diagonal() / bound.diagonal()
        signed = to_theta.T @ self._signed[kept]
        log_volume = np.log(np.abs(volume)).sum()
        return Logit(signed, root @ to_theta, target, log_volume, np.zeros(len(bound))), to_theta

    @cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """root @ theta - target is N(0, I). A subset's prior takes its own columns of root."""
        full, prior = self.full, self.full.model.prior
        if isinstance(prior, priors.UnitInformation):
            slopes = full.squares.factor[1:, 1:] / (prior.scale * np.sqrt(full.squares.rows))
            return linalg.block_diag(1 / prior.intercept_sd, slopes), np.zeros(len(full.columns))
        mean, scale = full.gaussian_prior()
        return full.basis.to_beta / scale.diagonal()[:, None], mean / scale.diagonal()

    @cached_property
    def _features(self) -> np.ndarray:
        return self.full.basis.features(self.full.design.x)

    @cached_property
    def _signed(self) -> np.ndarray:
        return np.ascontiguousarray(self._features.T * (2 * self.full.design.y - 1))


def _by_size(
    sizes: np.ndarray, checked: np.ndarray, shift: np.ndarray, se: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each subset's shift as a line in its size, and the scatter beyond Monte Carlo error.

    Laplace's error grows with the number of coefficients. Left at 0, it would tilt the posterior
    toward whichever subsets happened to be corrected.
    """
    line = np.column_stack([np.ones(len(sizes)), sizes])
    guess = line @ np.linalg.lstsq(line[checked], shift)[0]
    scatter = np.sum((shift - guess[checked]) ** 2) / max(len(shift) - 2, 1) - np.mean(se**2)
    return np.clip(guess, shift.min(), shift.max()), float(np.sqrt(max(scatter, 0)))
