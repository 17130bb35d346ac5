import random
import types
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from bayeslearn.montecarlo.functions import Batched
from bayeslearn.montecarlo.inspecting import watch_generators


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, random.Random])
def test_rare_noise_from_a_helper_is_drawn_for_each_row(xp, generator):
    model = types.SimpleNamespace(source=generator(0))

    def shock():
        return model.source.random() < 0.01

    values = Batched(lambda x: xp.abs(x) + shock(), 0.0)(np.zeros(2000))
    assert 3 < values.sum() < 40


class Slotted:
    __slots__ = ("rng",)

    def __init__(self, rng):
        self.rng = rng

    def draw(self):
        return self.rng.random()


@pytest.mark.parametrize(
    "holding",
    [
        lambda rng: rng.random,
        lambda rng: partial(lambda given: given.random(), given=rng),
        lambda rng: lambda given={"all": [rng]}: given["all"][0].random(),
        lambda rng: Slotted(rng).draw,
    ],
)
@pytest.mark.parametrize("generator", [np.random.default_rng, random.Random])
def test_a_generator_is_found_however_it_is_held(holding, generator):
    draw = holding(generator(0))
    has_drawn = watch_generators(lambda: draw())
    assert not has_drawn()
    draw()
    assert has_drawn()
