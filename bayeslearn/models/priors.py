"""The priors of the ready-made models, as `bl.priors`.

Wherever a prior takes `shape` and `rate`, the precision 1/sigma^2 is Gamma(shape, rate), which is
to say that the variance is InvGamma(shape, rate). Leaving both at 0 gives the variance the
improper density 1/sigma^2.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeslearn.errors import ModelError

__all__ = [
    "JZS",
    "CauchyEffect",
    "Conjugate",
    "Flat",
    "GPrior",
    "Laplace",
    "Normal",
    "PerTerm",
    "UnitInformation",
]

# One number for all coefficients, one for each in the order of the summary, or one by name.
type PerCoefficient = ArrayLike | Mapping[str, float]

_LARGEST_SHAPE = 1e8  # beyond it, rounding in log Gamma(shape) shows in the evidence


@dataclass(frozen=True)
class Flat:
    """Flat on every coefficient, and 1/sigma^2 on the variance. Slopes get no Bayes factor.

    The posterior is then the classical one: its intervals are those of least squares.

    Example:
        >>> model = bl.Linear("y ~ x", prior=bl.priors.Flat())
        >>> bl.fit(model, table).summary()["mean"].round(2).tolist()[:2]
        [0.8, 2.1]
    """


@dataclass(frozen=True)
class JZS:
    """Jeffreys-Zellner-Siow (Liang et al. 2008): a `GPrior` with g ~ InvGamma(1/2, n scale^2/2).

    Args:
        scale: That of the resulting Cauchy prior on standardised slopes.

    Example:
        >>> model = bl.Linear("y ~ x", prior=bl.priors.JZS(scale=0.5))
        >>> bl.fit(model, table).method
        'exact'
    """

    scale: float = math.sqrt(2) / 4

    def __post_init__(self) -> None:
        require_number("scale", self.scale, positive=True)


@dataclass(frozen=True)
class GPrior:
    """Zellner's (1986) prior: slopes ~ N(0, g sigma^2 (Xc'Xc)^-1) on centred columns.

    The intercept is flat and the variance has 1/sigma^2.

    Args:
        g: By default the number of rows. The slopes are shrunk by g / (1 + g).

    Example:
        >>> model = bl.Linear("y ~ x", prior=bl.priors.GPrior(g=1))
        >>> bl.fit(model, table).summary()["mean"].round(2).tolist()[1]
        1.05
    """

    g: float | None = None

    def __post_init__(self) -> None:
        if self.g is not None:
            require_number("g", self.g, positive=True)


@dataclass(frozen=True)
class CauchyEffect:
    """The Bayesian t-test's prior (Rouder et al. 2009): (mu - null) / sigma ~ Cauchy(0, scale).

    Args:
        scale: The effect size that is exceeded with prior probability 1/2.
        null: The mean under the null hypothesis.

    Example:
        >>> model = bl.Normal("y", prior=bl.priors.CauchyEffect(null=4))
        >>> bl.fit(model, table).method
        'exact'
    """

    scale: float = math.sqrt(2) / 2
    null: float = 0.0

    def __post_init__(self) -> None:
        require_number("scale", self.scale, positive=True)
        require_number("null", self.null)


@dataclass(frozen=True, eq=False)
class Conjugate:
    """Normal-inverse-gamma: each coefficient ~ N(mean, (scale sigma)^2), intercept included.

    Args:
        mean: One number, one for each coefficient, or a dict by term.
        scale: The same. Or, for a covariance of sigma^2 V, the lower Cholesky factor of V.
        shape, rate: Those of the inverse gamma prior of sigma^2. Both 0 give it 1/sigma^2.
        learned_on: Set by `fit.as_prior()`, so that further rows are coded as the first were.

    Example:
        >>> model = bl.Linear("y ~ x", prior=bl.priors.Conjugate(0, 10, shape=2, rate=1))
        >>> bl.fit(model, table).method
        'exact'
    """

    mean: PerCoefficient = 0.0
    scale: PerCoefficient = 1.0
    _: KW_ONLY
    shape: float = 0.0
    rate: float = 0.0
    learned_on: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        _require_vector("mean", self.mean)
        scale = _numbers("scale", self.scale)
        if scale.ndim == 2:
            if len(scale) != scale.shape[1] or np.triu(scale, 1).any():
                raise ModelError(
                    "A matrix given as scale must be square and lower triangular. "
                    "For a covariance of sigma^2 V, pass np.linalg.cholesky(V)."
                )
            scale = np.diag(scale)
        _require_vector("scale", scale, positive=True)
        _require_gamma(self.shape, self.rate)


@dataclass(frozen=True, eq=False)
class Normal:
    """Each coefficient ~ N(mean, sd^2), intercept included, independently of sigma.

    Args:
        mean, sd: Each is one number, one for each coefficient, or a dict by term.
        shape, rate: Those of the inverse gamma prior of sigma^2. Both 0 give it 1/sigma^2.

    Example:
        >>> model = bl.Linear("y ~ x", prior=bl.priors.Normal(0, {"Intercept": 10, "x": 2}))
        >>> bl.fit(model, table).method
        'exact'
    """

    mean: PerCoefficient = 0.0
    sd: PerCoefficient = 1.0
    _: KW_ONLY
    shape: float = 0.0
    rate: float = 0.0

    def __post_init__(self) -> None:
        _require_vector("mean", self.mean)
        _require_vector("sd", self.sd, positive=True)
        _require_gamma(self.shape, self.rate)


@dataclass(frozen=True, eq=False)
class Laplace:
    """Each slope ~ Laplace(0, scale), independently of sigma. The intercept keeps its default.

    This is the Bayesian lasso (Park and Casella 2008), but with a scale in the units of the slopes.

    Args:
        scale: One number, one for each slope, or a dict by term.
        shape, rate: Those of the inverse gamma prior of sigma^2. Both 0 give it 1/sigma^2.

    Example:
        >>> model = bl.Linear("y ~ x", prior=bl.priors.Laplace(scale=0.5))
    """

    scale: PerCoefficient = 1.0
    _: KW_ONLY
    shape: float = 0.0
    rate: float = 0.0

    def __post_init__(self) -> None:
        _require_vector("scale", self.scale, positive=True)
        _require_gamma(self.shape, self.rate)


@dataclass(frozen=True, eq=False)
class PerTerm:
    """A NumPyro distribution for each term. A plain dict given as `prior=` means this.

    Every term needs one, except that "Intercept" and "sigma" keep their defaults if left out.
    A scalar distribution applies to each column of its term.

    Args:
        distributions: By term.

    Example:
        >>> model = bl.Linear("y ~ x", prior={"x": dist.StudentT(3), "sigma": dist.HalfNormal(5)})
        >>> type(model.prior).__name__
        'PerTerm'
    """

    distributions: Mapping[str, Any]

    def __post_init__(self) -> None:
        from numpyro.distributions import Distribution

        if not isinstance(self.distributions, Mapping):
            raise ModelError(
                "PerTerm takes a dict of NumPyro distributions by term, not "
                f"{self.distributions!r:.60}."
            )
        for term, distribution in self.distributions.items():
            if not isinstance(distribution, Distribution) or distribution.support.is_discrete:
                raise ModelError(
                    f"The prior of {term!r} must be a continuous NumPyro distribution, such as "
                    f"dist.Normal(0, 1), not {distribution!r}."
                )


@dataclass(frozen=True)
class UnitInformation:
    """The default outside the normal family: slopes ~ N(0, scale^2 n (Xc'Xc)^-1), centred.

    At the default scale the prior on the slopes holds as much information as one row does (Kass and
    Wasserman 1995): at even odds under the logit link, and at a mean of 1 under the log link.

    Args:
        scale: By default 2 under the logit link, and 1 under the log link.
        intercept_sd: That of the normal prior on the linear predictor at the column means. By
            default 2.5 under the logit link. Under the log link the default prior is flat.

    Example:
        >>> model = bl.Logistic("ill ~ age", prior=bl.priors.UnitInformation(scale=1))
    """

    scale: float | None = None
    intercept_sd: float | None = None

    def __post_init__(self) -> None:
        for name in ("scale", "intercept_sd"):
            if (value := getattr(self, name)) is not None:
                require_number(name, value, positive=True)


type Prior = (
    Flat | JZS | GPrior | CauchyEffect | Conjugate | Normal | Laplace | PerTerm | UnitInformation
)

# These are one and the same prior where there are no slopes.
FLAT_INTERCEPT = (Flat, GPrior, JZS)
# These are stated on columns that are centred and orthogonal.
WHITENED = (JZS, GPrior, UnitInformation)


def require_number(name: str, value: object, *, positive: bool = False) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or (positive and value <= 0):
        kind = "a positive" if positive else "a"
        raise ModelError(f"{name} must be {kind} finite number, not {value!r}.")


def _numbers(name: str, values: PerCoefficient) -> np.ndarray:
    try:
        numbers = np.asarray(
            list(values.values()) if isinstance(values, Mapping) else values, float
        )
    except (TypeError, ValueError):
        raise ModelError(f"{name} must hold numbers, not {values!r}.") from None
    if not np.isfinite(numbers).all():
        raise ModelError(f"{name} must hold finite numbers, not {values!r}.")
    return numbers


def _require_vector(name: str, values: PerCoefficient, *, positive: bool = False) -> None:
    numbers = _numbers(name, values)
    if numbers.ndim > 1:
        raise ModelError(f"{name} is one number or one for each coefficient, not a matrix.")
    if positive and (numbers <= 0).any():
        raise ModelError(f"{name} must be positive, but holds {numbers.min():g}.")


def _require_gamma(shape: float, rate: float) -> None:
    require_number("shape", shape)
    require_number("rate", rate)
    if not (shape == rate == 0 or min(shape, rate) > 0):
        raise ModelError(
            "shape and rate must both be positive, or both 0 for the prior 1/sigma^2, "
            f"not {shape!r} and {rate!r}."
        )
    if shape > _LARGEST_SHAPE:
        raise ModelError(
            f"shape can be at most {_LARGEST_SHAPE:g}, not {shape:g}. That already fixes sigma to "
            "four digits."
        )
