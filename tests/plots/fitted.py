"""One normal mean, fitted once by each method, and ways to read a figure back."""

import re
from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.text import Text

import bayeslearn as bl
from bayeslearn.drawing.densities import Span

METHODS = ("exact", "nuts", "metropolis", "gibbs", "importance", "smc")
Y = np.random.default_rng(0).normal(1.5, 1, 8)
ODD = "$a^$ <b>"  # which matplotlib would refuse as mathematics


def means(y=None):
    """Step for step the ready-made model's program, so that the two compile once."""
    variance = numpyro.sample("variance", dist.InverseGamma(3.0, 2.0))
    sigma = numpyro.deterministic("sigma", jnp.sqrt(variance))
    mu = numpyro.sample("mu", dist.Normal(0.0, 1.0))
    with numpyro.plate("row", len(Y)):
        numpyro.sample("y", dist.Normal(mu, sigma), obs=y)


MODELS = {"program": means, "ready-made": bl.Normal("y", prior=bl.priors.Normal(shape=3, rate=2))}


@cache
def fitted(model, method):
    return bl.fit(MODELS[model], {"y": Y}, method=method, chains=2, seed=1)


def edited(fit, **record):
    return replace(fit, posterior=replace(fit.posterior, **record))


def table(rows=60):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(1, 5, (2, rows))
    group = rng.choice([ODD, "_b", "c" * 90], rows)
    won = rng.random(rows) < 1 / (1 + np.exp(z - x))
    return pd.DataFrame({"x": x, "z": z, "g": group, "y": x**2 + rng.normal(size=rows), "won": won})


def labelled(axes, label):
    (artist,) = (child for child in axes.get_children() if child.get_label() == label)
    return artist


def outline(axes, label):
    """The distinct x of a filled band, and its lower and upper edge there."""
    points = pd.DataFrame(labelled(axes, label).get_paths()[0].vertices).groupby(0)[1]
    return points.min().index.to_numpy(), points.min().to_numpy(), points.max().to_numpy()


def drawn_words(figure):
    """All the text of a figure, once it has been drawn without error."""
    figure.draw_without_rendering()
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def panels(figure):
    return {axes.get_xlabel(): axes for axes in figure.axes}


def visible(axes, label):
    x, y = labelled(axes, label).get_data()
    inside = Span(*axes.get_xlim()).holds(x)
    return x[inside], y[inside]


def assert_density(x, height, truth, share):
    """To within a share of its peak."""
    np.testing.assert_allclose(height, truth.pdf(x), atol=share * truth.pdf(x).max())


def titles(figure):
    return [axes.get_title() for axes in figure.axes if axes.axison]


def p_values(figure):
    """Those that ArviZ writes on a test of uniformity."""
    return [float(p) for p in re.findall(r"p=([\d.]+)", drawn_words(figure))]
