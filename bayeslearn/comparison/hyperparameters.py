"""One setting of a fit's prior, and the evidence at other values of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeslearn.comparison.refits import as_program, exact_evidence, samples_of
from bayeslearn.errors import ModelError, quoted
from bayeslearn.evidence.estimate import Evidence
from bayeslearn.inference.result import Fit
from bayeslearn.models import prior_summary, priors, variants
from bayeslearn.models.regression import Regression
from bayeslearn.models.regression_model import RegressionModel

_SCALES = ("scale", "sd", "g")
_OF_THE_COEFFICIENTS = (*_SCALES, "mean", "null")


@dataclass(frozen=True, eq=False)
class Hyperparameter(ABC):
    """`fitted` is the setting's value in the fit."""

    name: str
    fitted: np.ndarray

    @property
    def cheap(self) -> bool:
        """Whether evidences are exact, and need no fit."""
        return False

    @abstractmethod
    def arguments(self, setting: np.ndarray) -> dict[str, Any]:
        """Those of the model's program."""

    def evidences(
        self, fit: Fit, settings: Sequence[np.ndarray], se: float, executor: Executor | None
    ) -> list[Evidence]:
        """At settings that lie along a line, in order."""
        from bayeslearn.comparison.reweighting import ArgumentPath, evidence_path  # which load JAX

        run = as_program(fit)
        assert run is not None
        start = int(np.argmin([np.abs(setting - self.fitted).sum() for setting in settings]))
        path = ArgumentPath(lambda at: self.arguments(settings[at]), len(settings), start)
        return evidence_path(run, path, se, executor)


@dataclass(frozen=True, eq=False)
class _Argument(Hyperparameter):
    values: dict[str, Any]

    def arguments(self, setting: np.ndarray) -> dict[str, Any]:
        return self.values | {self.name: _plain(setting, self._whole)}

    @property
    def _whole(self) -> bool:
        return self.fitted.dtype.kind in "iu"


@dataclass(frozen=True, eq=False)
class _PriorSetting(Hyperparameter):
    regression: Regression

    @cached_property
    def cheap(self) -> bool:
        return exact_evidence(self.regression) is not None

    def arguments(self, setting: np.ndarray) -> dict[str, Any]:
        from bayeslearn.models import program_arguments

        return program_arguments.arguments(self._at(setting))

    def evidences(
        self, fit: Fit, settings: Sequence[np.ndarray], se: float, executor: Executor | None
    ) -> list[Evidence]:
        exact = [found for setting in settings if (found := exact_evidence(self._at(setting)))]
        return exact or super().evidences(fit, settings, se, executor)

    def _at(self, setting: np.ndarray) -> Regression:
        prior: Any = self.regression.model.prior
        prior = replace(prior, **{self.name: _plain(setting)})
        regression = variants.with_prior(self.regression, prior)
        if prior_summary.unnormalised(regression) != prior_summary.unnormalised(self.regression):
            raise ModelError(f"Setting {self.name!r} to {setting} changes what is improper.")
        return regression


def hyperparameter_of(fit: Fit, name: str | None) -> Hyperparameter | str:
    """The hyperparameter of this name, or the end of a sentence on why the fit has none."""
    if isinstance(fit.bound, RegressionModel):
        return _of_ready_made(fit.bound.regression, name)
    if (run := samples_of(fit)) is None:
        return "the fit has no model."
    from bayeslearn.program.arguments import parameters

    defaults = {key: each.default for key, each in parameters(run.target.program).items()}
    given = defaults | run.target.arguments.values
    numeric = [key for key, value in given.items() if _is_numeric(value)]
    if name not in numeric:
        return f"vary is one of the program's numeric arguments: {quoted(numeric) or 'none'}."
    return _Argument(str(name), np.asarray(given[name]), run.target.arguments.values)


def _of_ready_made(regression: Regression, name: str | None) -> Hyperparameter | str:
    prior = regression.model.prior
    known = [f.name for f in fields(prior) if f.name not in ("learned_on", "distributions")]
    if len(regression.columns) == regression.default_intercept:
        known = [setting for setting in known if setting not in _OF_THE_COEFFICIENTS]
    name = name or next((scale for scale in _SCALES if scale in known), None)
    if name not in known:
        return f"the settings of the prior {type(prior).__name__} are: {quoted(known) or 'none'}."
    value = getattr(prior, name)
    if hasattr(value, "keys"):
        skip = isinstance(prior, priors.Laplace) and regression.default_intercept
        value = regression.per_coefficient(name, value, skip)
    return _PriorSetting(
        name, np.asarray(regression.squares.rows if value is None else value), regression
    )


def _is_numeric(value: Any) -> bool:
    plain = isinstance(value, int | float) and not isinstance(value, bool)
    return plain or (hasattr(value, "dtype") and value.dtype.kind in "iuf")


def _plain(setting: np.ndarray, whole: bool = False) -> Any:
    """A whole number stays an integer where it was one, since it may be a count."""
    setting = np.asarray(setting)
    if whole and (setting == setting.round()).all():
        setting = setting.astype(int)
    return setting if setting.ndim else setting.item()
