"""The NumPyro distributions that a file can name, and the arguments that make each one."""

from typing import Any

import numpy as np

_ARGUMENTS = {
    family: tuple(arguments.split())
    for arguments, families in {
        "loc scale": "Cauchy Gumbel Laplace Logistic LogNormal Normal SoftLaplace",
        "scale": "HalfCauchy HalfNormal",
        "low high": "LogUniform Uniform",
        "concentration rate": "Gamma InverseGamma",
        "concentration1 concentration0": "Beta Kumaraswamy",
        "df loc scale": "StudentT",
        "loc scale asymmetry": "AsymmetricLaplace",
        "rate": "Exponential",
        "df": "Chi2",
        "scale concentration": "Weibull",
        "scale alpha": "Pareto",
        "concentration": "Dirichlet",
        "loc scale_tril": "MultivariateNormal",
        "df loc scale_tril": "MultivariateStudentT",
        "scale num_steps": "GaussianRandomWalk",
        "probs": "CategoricalProbs",
        "logits": "CategoricalLogits",
        "mixing_distribution component_distribution": "MixtureSameFamily",
        "base_dist": "FoldedDistribution",
        "base_dist batch_shape": "ExpandedDistribution",
        "base_dist reinterpreted_batch_ndims": "Independent",
        "base_dist low": "LeftTruncatedDistribution",
        "base_dist high": "RightTruncatedDistribution",
        "base_dist low high": "TwoSidedTruncatedDistribution",
        "support batch_shape event_shape": "ImproperUniform",
    }.items()
    for family in families.split()
}
_SUPPORTS = ("real", "positive")


def describe(value: Any) -> dict[str, Any] | None:
    """What `build` needs. None for anything but a listed distribution."""
    family = type(value).__name__
    if family not in _ARGUMENTS or not type(value).__module__.startswith("numpyro."):
        return None
    arguments = {name: _on_host(getattr(value, name)) for name in _ARGUMENTS[family]}
    if "support" in arguments:
        from numpyro.distributions import constraints

        scalar = getattr(value.support, "base_constraint", value.support)
        named = (name for name in _SUPPORTS if scalar is getattr(constraints, name))
        arguments["support"] = next(named, value.support)
    return {"family": family, "arguments": arguments}


def build(family: str, arguments: dict[str, Any]) -> Any:
    # The package first: ArviZ leaves it half loaded, and importing a submodule then breaks it.
    import numpyro

    dist = numpyro.distributions
    given = {name: arguments[name] for name in _ARGUMENTS[family]}
    if "support" in given:
        supports = {name: getattr(dist.constraints, name) for name in _SUPPORTS}
        given["support"] = supports[given["support"]]
    return getattr(dist, family)(**given)


def _on_host(value: Any) -> Any:
    return np.asarray(value) if hasattr(value, "__array__") else value
