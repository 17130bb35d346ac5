"""Warp-III bridge sampling (Meng and Schilling 2002), with Meng and Wong's (1996) optimal bridge.

The posterior is shifted, scaled and symmetrised until it resembles a standard normal. The error
follows Fruehwirth-Schnatter (2004), with the draws' autocorrelation allowed for.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayeslearn.diagnostics import ess_mean
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.evidence.sizing import refine
from bayeslearn.samplers.student import matching

type LogDensity = Callable[[np.ndarray], np.ndarray]

# This and the work cap the further draws, however small an error is asked for.
_MOST_DRAWS = 400_000
_MOST_WORK = 4e11
_FEWEST_FRESH = 2000  # further draws in all chains, so that their error is itself well estimated
_FEWEST_DRAWS = 8
_FEWEST_EFFECTIVE = 100  # terms on either side of the bridge, for its error to be trusted
_UNSEEN = 1.5  # the posterior mass, in effective draws, that may lie where no draw fell


class EvaluatedDraws(NamedTuple):
    positions: np.ndarray  # (chain, draw, size)
    log_density: np.ndarray  # (chain, draw)


class Warp(NamedTuple):
    """`centre + factor @ z` carries a standard normal `z` to near the posterior."""

    centre: np.ndarray
    factor: np.ndarray  # a matrix, or its diagonal

    @property
    def log_volume(self) -> float:
        diagonal = self.factor.ndim == 1
        return float(np.log(self.factor).sum() if diagonal else np.linalg.slogdet(self.factor)[1])

    def log_normal(self, positions: np.ndarray) -> np.ndarray:
        """The log density of the warped normal at each row."""
        offsets = positions - self.centre
        diagonal = self.factor.ndim == 1
        z = offsets / self.factor if diagonal else np.linalg.solve(self.factor, offsets.T).T
        return -(np.sum(z**2, axis=1) + z.shape[1] * np.log(2 * np.pi)) / 2 - self.log_volume

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, len(self.centre)))
        return self.centre + (z * self.factor if self.factor.ndim == 1 else z @ self.factor.T)


class _Ratios(NamedTuple):
    """Log ratios of the symmetrised posterior to the warped normal, under draws from each."""

    posterior: np.ndarray  # (chain, draw)
    normal: np.ndarray  # (chain, draw)


def bridge_evidence(
    log_density: LogDensity,
    draws: EvaluatedDraws,
    more: Callable[[int], EvaluatedDraws],
    *,
    se: float,
    work_per_draw: float,
    laplace: Sequence[Warp],
    rng: np.random.Generator,
) -> Evidence:
    """Estimate from `draws`, as the pilot that sizes a run on `more`.

    Args:
        log_density: Unnormalised, at each row of positions.
        more: Gives so many further draws for each chain.
        work_per_draw: What a further draw costs, which sets the budget.
        laplace: Warps that were not fitted to the draws, to use if they suit better.
    """
    chains, length, size = draws.positions.shape
    if length < _FEWEST_DRAWS:
        return Evidence(np.nan, np.inf, "bridge", ("There are too few draws for an evidence.",))
    early = draws.positions[:, : length // 2]
    late = EvaluatedDraws(*(field[:, length // 2 :] for field in draws))
    given = dict(enumerate(laplace))
    warps = _moment_warps(early) | given
    if not warps:
        return Evidence(np.nan, np.inf, "bridge", ("The chains did not move.",))
    choice = min(warps, key=lambda kind: _divergence(warps[kind], late))
    pilot = _estimate(_ratios(log_density, warps[choice], late, rng))
    # The pilot's draws are not used again, so all of them may now shape the warp.
    warp = (_moment_warps(draws.positions) | given)[choice]
    return refine(
        pilot,
        lambda count: _ratios(log_density, warp, more(count), rng),
        lambda rounds: _estimate(_Ratios(*np.concatenate(rounds, axis=2))),
        se=se,
        basis=late.log_density.shape[1],
        least=max(_FEWEST_FRESH // chains, _FEWEST_DRAWS),
        most=max(int(min(_MOST_DRAWS, _MOST_WORK / work_per_draw)) // chains, length),
        width=chains * size,
    )


def _moment_warps(positions: np.ndarray) -> dict[str | int, Warp]:
    """A diagonal warp and, given enough distinct draws, a dense one."""
    rows = positions.reshape(-1, positions.shape[-1])
    if not (np.ptp(rows, axis=0).all() and rows.std(axis=0).all()):
        return {}
    centre = rows.mean(axis=0)
    warps: dict[str | int, Warp] = {"diagonal": Warp(centre, rows.std(axis=0))}
    if matched := matching(rows):
        warps["dense"] = Warp(matched.centres[0], matched.factors[0])
    return warps


def _divergence(warp: Warp, draws: EvaluatedDraws) -> float:
    """The Kullback-Leibler divergence from the posterior, up to a constant."""
    return float(-warp.log_normal(draws.positions.reshape(-1, len(warp.centre))).mean())


def _ratios(
    log_density: LogDensity, warp: Warp, draws: EvaluatedDraws, rng: np.random.Generator
) -> _Ratios:
    def ratio(positions: np.ndarray, own: np.ndarray) -> np.ndarray:
        mirrored = log_density(2 * warp.centre - positions)
        symmetrised = np.logaddexp(own, mirrored) - np.log(2)
        return (symmetrised - warp.log_normal(positions)).reshape(draws.log_density.shape)

    positions = draws.positions.reshape(-1, len(warp.centre))
    proposals = warp.draw(len(positions), rng)
    return _Ratios(
        ratio(positions, draws.log_density.ravel()), ratio(proposals, log_density(proposals))
    )


@np.errstate(divide="ignore", invalid="ignore")
def _estimate(ratios: _Ratios) -> Evidence:
    def effective(series: np.ndarray) -> float:
        # Antithetic chains can beat independent draws, but the error does not rely on that.
        return float(np.fmin(ess_mean(series[..., None])[0], series.size))

    log_odds = np.log(effective(ratios.posterior) / ratios.normal.size)
    log_evidence = float(np.median(ratios.posterior))
    for _ in range(1000):
        # Each term is the probability that its draw came from the other distribution.
        from_normal = special.expit(ratios.normal - log_evidence + log_odds)
        from_posterior = special.expit(log_evidence - log_odds - ratios.posterior)
        change = np.log(from_normal.mean() / from_posterior.mean()) - log_odds
        if not np.isfinite(change):
            return Evidence(np.nan, np.inf, "bridge", ("The posterior is too far from normal.",))
        log_evidence += change
        if abs(change) < 1e-10:
            break
    sides = [(from_normal, from_normal.size), (from_posterior, effective(from_posterior))]
    variance = sum(terms.var() / terms.mean() ** 2 / count for terms, count in sides)
    ess = min(count * terms.mean() ** 2 / np.mean(terms**2) for terms, count in sides)
    # Near a normal posterior, the error lies in tails so rare that the draws may hold none.
    variance += min((_UNSEEN / sides[1][1]) ** 2, 9 * variance)
    rounding = 1e-9 + 1e-13 * abs(log_evidence)  # all the error left if the posterior is normal
    problems = []
    if not ess >= _FEWEST_EFFECTIVE:
        problems.append(
            f"About {ess:.0f} draws carry the whole estimate, too few to trust its error: "
            "the posterior is far from normal, or the fit is short. Fit with more draws."
        )
    return Evidence(
        float(log_evidence), float(np.hypot(np.sqrt(variance), rounding)), "bridge", tuple(problems)
    )
