"""The ready-made models. Each is a frozen description, which holds no data."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from bayeslearn.errors import ModelError, require_count
from bayeslearn.models import priors
from bayeslearn.models.priors import Prior, require_number

_ON_COEFFICIENTS = (priors.Normal, priors.Laplace, priors.PerTerm)
_AVERAGED = (priors.JZS, priors.GPrior, priors.Conjugate, priors.Normal)


class ReadyMade:
    """What the ready-made models have in common."""

    formula: str
    prior: Prior
    _takes: ClassVar[tuple[type, ...]]

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.formula, str):
            raise ModelError(f"bl.{kind} takes a string, not a {type(self.formula).__name__}.")
        if isinstance(self.prior, Mapping):
            object.__setattr__(self, "prior", priors.PerTerm(dict(self.prior)))
        if not isinstance(self.prior, self._takes):
            options = ", ".join(f"{option.__name__}()" for option in self._takes)
            raise ModelError(
                f"The prior of bl.{kind} is one of {options} from bl.priors, not {self.prior!r}."
            )

    @property
    def program(self) -> Callable[..., None]:
        """The model as a plain NumPyro program. `arguments` gives what to call it with."""
        from bayeslearn.models import bindings

        return bindings.program(self)

    def arguments(self, data: Any, *, missing: str = "raise") -> dict[str, Any]:
        """The keyword arguments of `program` for a table."""
        from bayeslearn.models import bindings
        from bayeslearn.models.regression import regression

        return bindings.arguments(regression(self, data, missing, screen=True))

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.formula!r})"


@dataclass(frozen=True)
class Normal(ReadyMade):
    """One column, drawn from N(mu, sigma^2). Giving `mean` or `variance` fixes it.

    `formula` is the column's name, or an expression such as "np.log(y)" or "after - before".
    """

    formula: str
    _: KW_ONLY
    prior: Prior = field(default_factory=priors.Flat)
    mean: float | None = None
    variance: float | None = None
    _takes = (priors.Flat, priors.Conjugate, priors.Normal, priors.CauchyEffect)

    def __post_init__(self) -> None:
        super().__post_init__()
        if "~" in self.formula:
            raise ModelError(
                f"bl.Normal takes one column, not the formula {self.formula!r}. Use bl.Linear."
            )
        if self.variance is not None:
            require_number("variance", self.variance, positive=True)
        if self.mean is not None:
            require_number("mean", self.mean)
            if isinstance(self.prior, priors.CauchyEffect):
                raise ModelError(
                    "CauchyEffect is a prior on the mean, which is fixed here. The t-test's null "
                    f"model is bl.Normal({self.formula!r}, mean={self.mean!r}), with no prior."
                )

    def __str__(self) -> str:
        fixed = {"mean": self.mean, "variance": self.variance}
        shown = "".join(f", {name}={value:g}" for name, value in fixed.items() if value is not None)
        return f"Normal({self.formula!r}{shown})"


@dataclass(frozen=True)
class Linear(ReadyMade):
    """A linear regression with normal errors, such as `Linear("y ~ x + group")`."""

    formula: str
    _: KW_ONLY
    prior: Prior = field(default_factory=priors.JZS)
    _takes = (priors.JZS, priors.GPrior, priors.Conjugate, priors.Flat, *_ON_COEFFICIENTS)


@dataclass(frozen=True)
class Logistic(ReadyMade):
    """A logistic regression for a response with two values."""

    formula: str
    _: KW_ONLY
    prior: Prior = field(default_factory=priors.UnitInformation)
    _takes = (priors.UnitInformation, *_ON_COEFFICIENTS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if getattr(self.prior, "shape", 0):
            raise ModelError("A logistic model has no variance, so leave out shape and rate.")


@dataclass(frozen=True, eq=False)
class Polynomial(ReadyMade):
    """A polynomial in one variable, with a prior on its degree.

    Attributes:
        max_degree: The degree runs from 0 to this.
        prior: On the coefficients of the raw powers. A lower degree takes the leading ones.
        degree_prior: Weights for the degrees from 0 up, or by degree in a dict. Equal by default.
        degree: Fixes the degree, in place of `max_degree` and `degree_prior`.
    """

    formula: str
    max_degree: int = 9
    _: KW_ONLY
    prior: Prior = field(default_factory=priors.JZS)
    degree_prior: ArrayLike | Mapping[int, float] | None = None
    degree: int | None = None
    _takes = Linear._takes

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("max_degree", self.max_degree, 0)
        if self.degree is not None:
            require_count("degree", self.degree, 0)
            if self.degree_prior is not None:
                raise ModelError("Give either a fixed degree or a degree_prior, not both.")
            return
        if not isinstance(self.prior, _AVERAGED):
            raise ModelError(
                "Weighing degrees needs an exact evidence for each, which the prior "
                f"{type(self.prior).__name__} does not give. Fix the degree with degree=, or use "
                "JZS, GPrior, Conjugate or Normal."
            )
        self.degree_weights()

    def degree_weights(self) -> np.ndarray:
        """The prior probability of each degree from 0 to `max_degree`."""
        degrees = range(self.max_degree + 1)
        given: Any = np.ones(len(degrees)) if self.degree_prior is None else self.degree_prior
        # A pandas Series goes by its index, as `fit.degree_probabilities` does.
        if hasattr(given, "keys") and set(given.keys()) <= set(degrees):
            given = [given.get(degree, 0.0) for degree in degrees]
        is_flat = (
            not hasattr(given, "keys") and np.iterable(given) and not any(map(np.iterable, given))
        )
        weights = np.asarray(given if is_flat else None)
        if weights.shape != (len(degrees),) or weights.dtype.kind not in "biuf":
            raise ModelError(
                f"degree_prior needs a weight for each degree from 0 to {self.max_degree}, "
                f"as a list or a dict, not {self.degree_prior!r}."
            )
        if (weights < 0).any() or not 0 < weights.sum() < np.inf:
            raise ModelError(
                "The weights in degree_prior must be finite, none negative and not all 0, "
                f"not {self.degree_prior!r}."
            )
        return weights / weights.sum()

    def __str__(self) -> str:
        size = f"max_degree={self.max_degree}" if self.degree is None else f"degree={self.degree}"
        return f"Polynomial({self.formula!r}, {size})"
