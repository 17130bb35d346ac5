"""Assertions whose tolerance is the Monte Carlo error, as ArviZ estimates it."""

import warnings

import numpy as np
from arviz_stats.base import array_stats

import bayeslearn as bl

# Some thousands of comparisons are made, and one in 150,000 passes 4.5 errors by chance.
ERRORS = 4.5


def quiet_fit(*arguments, **options):
    """A fit that may have problems. Any other FitWarning fails its test."""
    with warnings.catch_warnings(action="ignore", category=bl.FitWarning):
        return bl.fit(*arguments, **options)


def assert_mean(draws, truth, truth_error=0.0):
    """`draws` is shaped (chain, draw, ...)."""
    draws = np.asarray(draws, float)
    error = array_stats.mcse(draws, chain_axis=0, draw_axis=1, method="mean")
    z = (draws.mean(axis=(0, 1)) - truth) / np.hypot(error, truth_error)
    assert np.all(np.abs(z) < ERRORS), f"off by {np.abs(z).max():.1f} standard errors"


def assert_moments(draws, mean, sd):
    assert_mean(draws, mean)
    assert_mean(((draws - mean) / sd) ** 2, 1.0)


def assert_evidence(evidence, truth, errors=3):
    assert evidence.reliable, evidence.problems
    assert evidence.se <= 0.01
    assert abs(evidence.log - truth) < errors * evidence.se, f"{evidence} against {truth}"
