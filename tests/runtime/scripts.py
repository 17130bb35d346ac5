"""Run a script in a new interpreter, which has its own JAX, threads and caches."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

_OPENING = """
import os, sys
import jax, jax.numpy as jnp, numpy as np, numpyro, numpyro.distributions as dist

Y = np.linspace(-1, 3, 9)

def robust(y):
    numpyro.sample("y", dist.StudentT(4, numpyro.sample("mu", dist.Normal()), 1), obs=y)
"""


def run(script, returncode=0, **environment):
    """What it printed."""
    path = {"PYTHONPATH": str(Path(__file__).parents[2])}
    ended = subprocess.run(
        [sys.executable, "-c", _OPENING + dedent(script)],
        env=os.environ | path | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ended.returncode == returncode, (ended.returncode, ended.stderr[-2000:])
    return ended.stdout.strip()
