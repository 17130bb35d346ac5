"""How these files were made. They stand for users' files, so they are never made again."""

import json
from pathlib import Path

import bayeslearn as bl
from tests.storage.fits import coin, figures, quiet_fit, robust, table

data, short = table(), {"draws": 20}
counts = data.assign(y=data.z.round())
fits = {
    "polynomial": quiet_fit(bl.Polynomial("y ~ x", 3), data, **short),
    "poisson": quiet_fit(
        bl.GLM("y ~ x + group", "poisson"), counts, method=bl.Importance(size=500), **short
    ),
    "robust": quiet_fit(robust, data, method="nuts", **short),
    "coin": quiet_fit(coin, {"y": [0, 1, 0]}, **short),
}
here = Path(__file__).parent
expected = {name: figures(fit) for name, fit in fits.items()}
for name, fit in fits.items():
    fit.save(here / f"{name}.nc")
(here / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
