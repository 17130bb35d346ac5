"""Whether a logistic likelihood has a maximum."""

import numpy as np
from scipy.optimize import nnls


def separated(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether a hyperplane splits the classes of `y`, perhaps with some rows lying on it.

    By Stiemke's lemma there is none exactly when weights of at least 1 can balance the signed
    rows. With orthonormal columns the least imbalance is 0 or at least 1, so no tolerance enters.
    """
    signed = np.linalg.qr(x).Q.T * (2 * y - 1)
    return bool(nnls(signed, -signed.sum(axis=1))[1] > 0.5)
