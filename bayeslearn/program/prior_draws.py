"""Joint draws of every site from the prior, the observed ones included."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeslearn.program.description import require_drawable
from bayeslearn.program.function import Function
from bayeslearn.program.running import capture, run
from bayeslearn.program.simulation import draw_site
from bayeslearn.program.target import Target


def prior_draws(target: Target, names: Collection[str], words: np.ndarray) -> dict[str, np.ndarray]:
    """These sites' values, with a row for each key in `words`."""
    require_drawable(target.trace, "latent", "factor")

    def forwards(key: jax.Array) -> dict[str, Any]:
        sites = run(target.program, target.arguments.values, lambda site, _: draw_site(site, key))
        return {name: jnp.asarray(sites[name]["value"]) for name in names}

    return Function(*capture(forwards, words[0]), target.device).map(words)
