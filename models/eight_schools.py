"""The effect of coaching in eight schools, partly pooled. Data: Rubin (1981)."""

import numpy as np
import numpyro
import numpyro.distributions as dist


def model(se, y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", len(se)):
        eta = numpyro.sample("eta", dist.Normal(0, 1))
        theta = numpyro.deterministic("theta", mu + tau * eta)
        numpyro.sample("y", dist.Normal(theta, se), obs=y)


def load():
    return {
        "se": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
        "y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    }


if __name__ == "__main__":
    import bayeslearn as bl

    print(bl.fit(model, load()))
