"""Small data and programs, and what it means for two fits to be the same."""

import hashlib
import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayeslearn as bl


def table(seed=0, rows=40):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=rows), rng.uniform(1, 3, rows)
    group = rng.permutation(np.resize(["b/c", "ä", "a"], rows))
    y = 1 + x - x**2 / 2 + (group == "ä") + rng.normal(size=rows)
    won = np.where(x + rng.logistic(size=rows) > 0, "yes", "no")
    return pd.DataFrame({"x": x, "z": z, "group": group, "y": y, "won": won})


def robust(x, y=None, spread=2.0):
    slope = numpyro.sample("slope", dist.Normal(0, spread))
    scale = numpyro.sample("scale", dist.HalfNormal(2))
    numpyro.deterministic("ratio", slope / scale)
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.StudentT(4, slope * x, scale), obs=y)


def coin(y):
    chance = numpyro.sample("chance", dist.Beta(2, 4))
    numpyro.sample("y", dist.Bernoulli(chance), obs=y)


def quiet_fit(*args, **options):
    """Short runs have problems, which are saved like anything else."""
    with warnings.catch_warnings(action="ignore", category=bl.FitWarning):
        return bl.fit(*args, **{"seed": 1, "chains": 2, "draws": 300} | options)


def reloaded(fit, folder, *args, **options):
    fit.save(folder / "fit.nc")
    return bl.load(folder / "fit.nc", *args, **options)


def assert_same_report(fit, loaded):
    """All that needs no model."""
    assert repr(loaded) == repr(fit)
    assert list(loaded.draws) == list(fit.draws)
    for site, values in fit.draws.items():
        np.testing.assert_array_equal(loaded.draws[site], values, strict=True)
    np.testing.assert_equal(dict(loaded.sample_stats), dict(fit.sample_stats))
    np.testing.assert_equal(loaded.weights, fit.weights)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), rtol=1e-9)
    assert loaded.fingerprint == fit.fingerprint
    assert loaded.unnormalised == fit.unnormalised


def assert_same_predictions(fit, loaded, new):
    for rows in (None, new):
        ours, theirs = loaded.predict(rows), fit.predict(rows)
        np.testing.assert_allclose(ours.mean, theirs.mean, rtol=1e-11)
        np.testing.assert_allclose(ours.interval(), theirs.interval(), rtol=1e-9)
        np.testing.assert_allclose(ours.draws, theirs.draws, rtol=1e-9)


def figures(fit):
    """What a user may have published from a fit."""
    summary, evidence = fit.summary(), fit.evidence(shared=list(fit.unnormalised))
    new = pd.DataFrame({"x": [-0.5, 0.8], "z": [1.5, 2.0], "group": ["ä", "b/c"]})
    return {
        "draws": {site: hashlib.sha256(x.tobytes()).hexdigest() for site, x in fit.draws.items()},
        "rows": list(summary.index),
        "summary": {column: summary[column].tolist() for column in summary},
        "evidence": [evidence.log, evidence.se],
        "predicted": fit.predict(None if fit.name == "coin" else new).mean.tolist(),
    }
