"""Conversion of NumPy dtypes that JAX rejects."""

from typing import Any

import numpy as np


def to_supported_dtype(array: Any) -> Any:
    """A NumPy array in native byte order and at most float64. Other values pass through."""
    if not isinstance(array, np.ndarray):
        return array
    dtype = array.dtype.newbyteorder("=")
    return array.astype(np.float64 if dtype == np.longdouble else dtype, copy=False)
