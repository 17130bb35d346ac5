"""How `catalogue.tar.xz` and `catalogue.json` were made. They too are never made again.

This ran with the `bayeslearn` of commit 5d8a971 first on the path, and a scratch folder as its
argument. Each figure is that release's own, from the fit as it loaded it back.
"""

import json
import sys
import tarfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import numpyro.distributions as dist

import bayeslearn as bl
from tests.storage.fits import table
from tests.storage.format_1.catalogue import FIGURES, LINEAR, NORMAL, PROGRAMS, load

warnings.simplefilter("ignore", bl.FitWarning)
priors, data, short = bl.priors, table(rows=18), {"seed": 1, "chains": 2, "draws": 20}
gappy = data.assign(z=data.z.mask(data.index == 3), y=data.y.mask(data.index == 7))


def fit(model, rows=data, **options):
    return partial(bl.fit, model, rows, **short, **options)


def program(name, rows=data, **options):
    return {name: fit(PROGRAMS[name][0], rows, **options)}


def batch(model, prior, **options):
    first = fit(model(prior=prior), data[:12])()
    return fit(model(prior=first.as_prior()), data[12:], **options)


normal = partial(bl.Normal, "y")
linear = partial(bl.Linear, "y ~ x + group")
origin = partial(bl.Linear, "y ~ 0 + x + z")
logistic = partial(bl.Logistic, "won ~ x + group")
unknown = partial(bl.Polynomial, "y ~ x", 2)
fixed = partial(bl.Polynomial, "y ~ x", degree=2)

gamma = {"shape": 2, "rate": 3}
flat, jzs, gprior = priors.Flat(), priors.JZS(0.5), priors.GPrior(9)
conjugate, gaussian = priors.Conjugate(0.5, 2, **gamma), priors.Normal(0.5, 2, **gamma)
cauchy, laplace = priors.CauchyEffect(0.6, null=0.2), priors.Laplace(0.7)
averaged = {"jzs": jzs, "gprior": gprior, "conjugate": conjugate, "normal": gaussian}
of_mean = {"flat": flat, "conjugate": conjugate, "normal": gaussian}
slopes = {"x": dist.StudentT(3, 0, 1), "group": dist.Normal(0, 1.5)}
others = {"Intercept": dist.Normal(1, 3), "sigma": dist.HalfNormal(3)}
by_term = {"Intercept": 1, "x": 0.5, "group": -0.5}
correlated = np.linalg.cholesky(np.eye(4) + 0.5)
weighted = bl.Importance(size=200)

fits = {}
for label, prior in of_mean.items():
    fits[f"normal_{label}"] = fit(normal(prior=prior))
    fits[f"normal_{label}_fixed_mean"] = fit(normal(prior=prior, mean=0.3))
for label, prior in {
    "flat": flat,
    "conjugate": priors.Conjugate(0.5, 2),
    "normal": priors.Normal(0.5, 2),
}.items():
    fits[f"normal_{label}_fixed_variance"] = fit(normal(prior=prior, variance=2))
    fits[f"normal_{label}_fixed_both"] = fit(normal(prior=prior, mean=0.3, variance=2))
for label, prior in (averaged | {"flat": flat}).items():
    fits[f"linear_{label}"] = fit(linear(prior=prior))
    fits[f"linear_{label}_no_intercept"] = fit(origin(prior=prior))
    fits[f"fixed_degree_{label}"] = fit(fixed(prior=prior))
for label, prior in averaged.items():
    fits[f"unknown_degree_{label}"] = fit(unknown(prior=prior))
fits |= {
    "normal_cauchy": fit(normal(prior=cauchy)),
    "normal_cauchy_fixed_variance": fit(normal(prior=cauchy, variance=2)),
    "normal_batch": batch(normal, flat),
    "linear_no_slopes": fit(bl.Linear("y ~ 1")),
    "linear_cell_means": fit(bl.Linear("y ~ 0 + group")),
    "linear_gprior_default": fit(linear(prior=priors.GPrior())),
    "linear_conjugate_correlated": fit(linear(prior=priors.Conjugate([1, 0, 2, 0], correlated))),
    "linear_normal_by_term": fit(linear(prior=priors.Normal(by_term, [3, 2, 1, 1]))),
    "linear_dropped": fit(bl.Linear("y ~ x * group + log(z)"), gappy, missing="drop"),
    "linear_batch_flat": batch(linear, flat),
    "linear_batch_gprior": batch(linear, gprior),
    "linear_batch_conjugate": batch(linear, conjugate),
    "fixed_degree_batch": batch(fixed, flat),
    "unknown_degree_weighted": fit(unknown(degree_prior={0: 1, 2: 3})),
    **program("program_exact", {"y": np.arange(12) % 5}, method="exact"),
    **program("program_nuts", method="nuts"),
    **program("program_importance", method=weighted),
    **program("program_mixture"),
    **program("program_obs_mask", {"y": gappy.y.to_numpy()}, method="nuts", missing="keep"),
    **program("program_frame", {"frame": data}),
    **program("program_of_linear", LINEAR.arguments(data)),
    **program("program_of_normal", NORMAL.arguments(data)),
    **program("program_of_normal_nuts", NORMAL.arguments(data), method="nuts"),
    "program_log_density": partial(
        bl.sample, PROGRAMS["program_log_density"][0], np.zeros(2), **short
    ),
    "linear_laplace": fit(linear(prior=laplace)),
    "linear_per_term": fit(linear(prior=slopes)),
    "linear_per_term_sigma": fit(linear(prior=priors.PerTerm(slopes | others))),
    "logistic_unit_information": fit(logistic()),
    "logistic_normal": fit(logistic(prior=priors.Normal(0.5, 2))),
    "logistic_laplace": fit(logistic(prior=laplace)),
    "logistic_per_term": fit(logistic(prior=slopes)),
    "fixed_degree_laplace": fit(fixed(prior=priors.Laplace(0.7, **gamma))),
    "fixed_degree_per_term": fit(fixed(prior={"x": dist.Normal(0, 2), "x^2": dist.Cauchy(0, 1)})),
    "linear_jzs_nuts": fit(linear(), method="nuts"),
    "linear_jzs_gibbs": fit(linear(), method="gibbs"),
    "unknown_degree_gibbs": fit(unknown(prior=conjugate), method="gibbs"),
    "linear_gprior_metropolis": fit(linear(prior=gprior), method="metropolis"),
    "linear_conjugate_importance": fit(linear(prior=conjugate), method=weighted),
    "logistic_smc": fit(logistic(), method=bl.SMC(particles=16)),
    "normal_cauchy_nuts": fit(normal(prior=cauchy), method="nuts"),
    "normal_normal_gibbs": fit(NORMAL, method="gibbs"),
    "linear_flat_chees": fit(linear(prior=flat), method="chees"),
    "logistic_no_intercept": fit(bl.Logistic("won ~ 0 + x + z"), gappy, missing="drop"),
    "linear_batch_nuts": batch(linear, flat, method="nuts"),
}
# A sampled fit's file holds the sites of the model's program, and those differ by prior.
for name in [
    "normal_flat",
    "normal_conjugate",
    "normal_flat_fixed_mean",
    "normal_normal_fixed_variance",
    "linear_normal",
    "linear_jzs_no_intercept",
    "linear_per_term_sigma",
    "fixed_degree_jzs",
]:
    fits[f"{name}_nuts"] = partial(fits[name], method="nuts")

scratch, here, expected = Path(sys.argv[1]), Path(__file__).parent, {}
for name, run in fits.items():
    made = run()
    with suppress(bl.ModelError):
        made.evidence(shared=list(made.unnormalised))
    made.save(scratch / f"{name}.nc")
    for case in [name, f"{name}+model"] if name in PROGRAMS else [name]:
        loaded, new = load(scratch, case)
        expected[case] = {}
        for figure, compute in FIGURES.items():
            # What that release refused, or did not have, a later one is free to give.
            with suppress(bl.ModelError, AttributeError):
                expected[case][figure] = compute(loaded, new)

with tarfile.open(here / "catalogue.tar.xz", "w:xz") as archive:
    for name in fits:
        archive.add(scratch / f"{name}.nc", f"{name}.nc")
lines = (f"{json.dumps(case)}: {json.dumps(figures)}" for case, figures in expected.items())
(here / "catalogue.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
