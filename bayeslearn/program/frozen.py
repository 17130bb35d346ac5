"""Arrays that nothing can change, and which can therefore be shared without a copy."""

from typing import Any

import numpy as np

_VALUES_PER_COPY = 2**15  # few enough to stay in the cache while they are transposed


def frozen(value: Any, dtype: Any = None, by_column: bool = False) -> np.ndarray:
    """The array itself if it is frozen already, and otherwise a read-only copy.

    `by_column` copies a tall matrix so that each column lies together, as a likelihood reads it.
    """
    array = np.asarray(value)
    if _is_frozen(array) and array.dtype == (dtype or array.dtype):
        return array
    if by_column and array.ndim == 2 and array.shape[0] > array.shape[1] > 0:
        copy = np.empty(array.shape, dtype or array.dtype, order="F")
        step = _VALUES_PER_COPY // array.shape[1] + 8
        for first in range(0, len(array), step):
            copy[first : first + step] = array[first : first + step]
    else:
        copy = np.array(array, dtype)
    copy.flags.writeable = False
    return copy


def _is_frozen(array: Any) -> bool:
    """Whether an array and its base are both read-only, since a view changes with its base."""
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return False
    return array.flags.owndata or _is_frozen(array.base)
