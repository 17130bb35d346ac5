"""The programs of models/, written for PyMC."""

import pymc as pm


def build(name, data):
    with pm.Model() as model:
        shared = {k: v if isinstance(v, int) else pm.Data(k, v) for k, v in data.items()}
        globals()[name](**shared, **({"width": data["x"].shape[1]} if "x" in data else {}))
    return model


def eight_schools(se, y):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("eta", 0, 1, shape=8))
    pm.Normal("response", theta, se, observed=y)


def radon(county, floor, counties, y):
    mu, tau = pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 1)
    slope, sigma = pm.Normal("slope", 0, 10), pm.HalfNormal("sigma", 1)
    intercepts = mu + tau * pm.Normal("eta", 0, 1, shape=counties)
    pm.Normal("response", intercepts[county] + slope * floor, sigma, observed=y)


def wells(x, y, width):
    pm.Bernoulli("response", logit_p=x @ pm.Normal("beta", 0, 10, shape=width), observed=y)


def doctor_visits(x, y, width):
    pm.Poisson("response", pm.math.exp(x @ pm.Normal("beta", 0, 2.5, shape=width)), observed=y)


def linear(x, y, width):
    mean = pm.Normal("intercept", 0, 100) + x @ pm.Normal("slopes", 0, 10, shape=width)
    pm.Normal("response", mean, pm.HalfCauchy("sigma", 2.5), observed=y)
