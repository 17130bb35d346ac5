"""What the maker of `catalogue.tar.xz` and its test share: the programs, and the figures pinned."""

import hashlib

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayeslearn as bl

NEW = pd.DataFrame({"x": [-0.5, 0.8], "z": [1.5, 2.0], "group": ["ä", "b/c"]})
LINEAR = bl.Linear("y ~ x + group")
NORMAL = bl.Normal("y", prior=bl.priors.Normal(0.5, 2, shape=2, rate=3))


def counts(y):
    rate = numpyro.sample("rate", dist.Gamma(2, 1))
    numpyro.sample("y", dist.Poisson(rate), obs=y)


def heavy_tailed(x, y=None):
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    scale = numpyro.sample("scale", dist.HalfNormal(2))
    numpyro.deterministic("ratio", slope / scale)
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.StudentT(4, slope * x, scale), obs=y)


def mixture(y):
    means = numpyro.sample("means", dist.Normal(jnp.array([-1.0, 2.0]), 0.5))
    scale = numpyro.sample("scale", dist.LogNormal(0, 0.3))
    share = numpyro.sample("share", dist.Beta(4, 4))
    with numpyro.plate("row", len(y)):
        label = numpyro.sample("label", dist.Bernoulli(share))
        numpyro.sample("y", dist.Normal(means[label], scale), obs=y)


def masked(y):
    mean = numpyro.sample("mean", dist.Normal(0, 2))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mean, 1.5), obs=y, obs_mask=~np.isnan(y))


def framed(frame):
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    mean = slope * frame["x"].to_numpy()
    numpyro.sample("y", dist.Normal(mean, 1.5), obs=frame["y"].to_numpy())


def log_density(x):
    return -jnp.sum((x - jnp.array([1.0, -2.0])) ** 2) / 2


# What `model=` takes for each file of a program, and the rows at which it then predicts.
PROGRAMS = {
    "program_exact": (counts, None),
    "program_nuts": (heavy_tailed, NEW[["x"]]),
    "program_importance": (heavy_tailed, NEW[["x"]]),
    "program_mixture": (mixture, None),
    "program_obs_mask": (masked, None),
    "program_frame": (framed, {"frame": NEW.assign(y=0.0)}),
    "program_log_density": (log_density, None),
    "program_of_linear": (LINEAR.program, None),
    "program_of_normal": (NORMAL.program, None),
    "program_of_normal_nuts": (NORMAL.program, None),
}


def load(folder, case):
    """The fit and its new rows. A case is a file's name, then "+model" if it is given its model."""
    name, attached, _ = case.partition("+model")
    model, new = PROGRAMS[name] if attached else (None, NEW)
    return bl.load(folder / f"{name}.nc", model=model), None if name.startswith("normal") else new


def checksums(arrays):
    return {
        name: f"{x.dtype}{list(x.shape)} {hashlib.sha256(x.tobytes()).hexdigest()[:16]}"
        for name, x in arrays.items()
    }


def columns(frame):
    return {"rows": frame.index.tolist()} | frame.to_dict("list")


def evidence(fit):
    found = fit.evidence(shared=list(fit.unnormalised))
    return {"log": found.log, "se": found.se, "method": found.method, "reliable": found.reliable}


def weights(fit):
    found = fit.weights
    return found and checksums({"values": found.values}) | {"ess": found.ess, "k": found.pareto_k}


def each_degree(fit, figure):
    return {str(degree): figure(fit.at_degree(degree)) for degree in fit.degrees.index}


FIGURES = {
    "name": lambda fit, new: fit.name,
    "method": lambda fit, new: fit.method,
    "reason": lambda fit, new: fit.reason,
    "updates": lambda fit, new: dict(fit.updates),
    "seed": lambda fit, new: fit.seed,
    "priors": lambda fit, new: dict(fit.priors),
    "notes": lambda fit, new: list(fit.notes),
    "problems": lambda fit, new: list(fit.problems),
    "dropped_rows": lambda fit, new: list(fit.dropped_rows),
    "unnormalised": lambda fit, new: sorted(fit.unnormalised),
    "draws": lambda fit, new: checksums(fit.draws),
    "sample_stats": lambda fit, new: checksums(fit.sample_stats),
    "weights": lambda fit, new: weights(fit),
    "weighted_draws": lambda fit, new: checksums(fit.weighted_draws),
    "summary": lambda fit, new: columns(fit.summary()),
    "evidence": lambda fit, new: evidence(fit),
    "bic": lambda fit, new: fit.bic(),
    "aic": lambda fit, new: fit.aic(),
    "predicted": lambda fit, new: fit.predict(new).mean.tolist(),
    "log_likelihood": lambda fit, new: {
        site: float(values.sum()) for site, values in fit.log_likelihood().items()
    },
    "degree_probabilities": lambda fit, new: fit.degree_probabilities.tolist(),
    "degrees": lambda fit, new: columns(fit.degrees),
    "draws_at_degree": lambda fit, new: each_degree(fit, lambda at: checksums(at.draws)),
    "summary_at_degree": lambda fit, new: each_degree(fit, lambda at: columns(at.summary())),
}
