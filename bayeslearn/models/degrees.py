"""What a polynomial of unknown degree says about each degree."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayeslearn.errors import ModelError, NoSuchMember
from bayeslearn.models.regression_model import RegressionModel
from bayeslearn.posterior.base import Posterior
from bayeslearn.posterior.closed_form import ClosedForm


def probabilities(model: Any, posterior: Posterior) -> pd.Series:
    """Exact, or the share of a sampler's draws at each degree."""
    exact = _over_degrees(model)
    shares = exact.probabilities
    if posterior.of_program:
        counts = np.bincount(posterior.draws["degree"].ravel(), minlength=len(shares))
        shares = counts / counts.sum()
    return _by_degree(exact, shares, 0.0).rename("probability")


def table(model: Any, posterior: Posterior) -> pd.DataFrame:
    """By degree: the prior, the posterior, and BIC's approximation to it."""
    exact = _over_degrees(model)
    bic = np.array([_bic(*at_degree(model, degree)) for degree in range(len(exact.components))])
    columns = {
        "prior": _by_degree(exact, np.asarray(exact.degree_prior), 0.0),
        "log_evidence": _by_degree(exact, exact.log_evidences, np.nan),
        "probability": probabilities(model, posterior),
        "bic": _by_degree(exact, bic, np.nan),
        "bic_probability": _by_degree(exact, special.softmax(exact.log_prior - bic / 2), 0.0),
    }
    return pd.DataFrame(columns)


def at_degree(model: Any, degree: int) -> tuple[RegressionModel, ClosedForm]:
    """The model and its exact posterior, given the degree."""
    exact = _over_degrees(model)
    if not isinstance(degree, Integral) or not 0 <= degree < len(exact.components):
        raise ModelError(
            f"The fitted degrees are 0 to {len(exact.components) - 1}, not {degree!r}."
        )
    return RegressionModel.of(model.regression.at_degree(degree)), exact.at_degree(degree)


def _over_degrees(model: Any) -> ClosedForm:
    if not isinstance(model, RegressionModel) or model.degrees is None:
        raise NoSuchMember(
            f"Only a bl.Polynomial of unknown degree has degrees to weigh, unlike {model.name}."
        )
    return model.degrees


def _by_degree(exact: ClosedForm, values: np.ndarray, beyond: float) -> pd.Series:
    index = pd.RangeIndex(np.asarray(exact.degree_prior).size, name="degree")
    return pd.Series(np.r_[values, np.full(len(index) - len(values), beyond)], index)


def _bic(model: RegressionModel, posterior: ClosedForm) -> float:
    return math.nan if model.regression.noiseless else model.criteria(posterior, "mle").bic
