import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayeslearn import ModelError
from bayeslearn import montecarlo as mc
from bayeslearn.montecarlo.functions import Batched

SETTINGS = types.SimpleNamespace(shift=1.0)


SHIFTS = np.zeros(1)


def test_a_jax_function_that_splits_its_own_key_is_refused():
    key = jax.random.key(0)

    def noisy(x):
        nonlocal key
        key, fresh = jax.random.split(key)
        return x + jax.random.normal(fresh)

    with pytest.raises(ModelError, match="noise="):
        mc.minimize(noisy, (0, 1))


def test_compiled_code_sees_what_has_changed(monkeypatch):
    scale = 1

    def shifted(x):
        return x + SHIFTS[0]

    def sealed(x):
        return scale * jnp.abs(shifted(x))

    def configured(x):
        return jnp.abs(x) + SETTINGS.shift

    def at_one(f):
        return Batched(f, 0.0)(np.ones(1))[0]

    monkeypatch.setitem(globals(), "SHIFTS", np.zeros(1))
    assert (at_one(sealed), at_one(configured)) == (1, 2)
    SHIFTS[0] = 2
    monkeypatch.setattr(SETTINGS, "shift", 4.0)
    assert (at_one(sealed), at_one(configured)) == (3, 5)
    scale = 2
    assert at_one(sealed) == 6
