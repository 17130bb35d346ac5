"""How these files were made. They stand for users' files, so they are never made again."""

import json
from pathlib import Path

import numpyro.distributions as dist

import bayeslearn as bl
from tests.storage.fits import coin, figures, quiet_fit, robust, table

data, short = table(), {"draws": 20}
gappy = data.assign(z=data.z.mask(data.index == 3))
earlier = quiet_fit(bl.Linear("y ~ scale(x)", prior=bl.priors.Flat()), data[:30])
fits = {
    "linear": quiet_fit(
        bl.Linear("y ~ group + bs(x, df=4) + log(z)"), gappy, missing="drop", **short
    ),
    "batch": quiet_fit(bl.Linear("y ~ scale(x)", prior=earlier.as_prior()), data[30:], **short),
    "polynomial": quiet_fit(bl.Polynomial("y ~ x", 3), data, **short),
    "logistic": quiet_fit(
        bl.Logistic("won ~ x", prior={"x": dist.Normal(0.0, 2.0)}),
        data,
        method=bl.Importance(size=500),
        **short,
    ),
    "whitened": quiet_fit(bl.Logistic("won ~ x + z"), data, method="gibbs", **short),
    "degrees": quiet_fit(bl.Polynomial("y ~ x", 2), data, method="gibbs", **short),
    "robust": quiet_fit(robust, data, method="nuts", **short),
    "coin": quiet_fit(coin, {"y": [0, 1, 0]}, **short),
}
here = Path(__file__).parent
expected = {name: figures(fit) for name, fit in fits.items()}
for name, fit in fits.items():
    fit.save(here / f"{name}.nc")
(here / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
