import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """Two numeric predictors and a factor, with a continuous and a binary response."""
    rng = np.random.default_rng(1)
    x, z = rng.normal(3, 2, 60), rng.uniform(size=60)
    group = np.resize(["a", "b", "c"], 60)
    y = 1 + 0.4 * x + (group == "b") + rng.normal(size=60)
    return pd.DataFrame({"x": x, "z": z, "group": group, "y": y, "high": y > 2.5})


@pytest.fixture
def ten():
    """The sample of Kroese et al. (2019), chapter 2."""
    return {
        "x": [-0.9472, 0.5401, -0.2166, 1.1890, 1.3170, -0.4056, -0.4449, 1.3284, 0.8338, 0.6044]
    }
