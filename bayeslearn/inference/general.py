"""What `auto` does with a continuous posterior that has no structure to use."""

import numpy as np

from bayeslearn.inference import markov
from bayeslearn.inference.assembly import Job
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers.options import NUTS


def by_default(job: Job, rng: np.random.Generator, workers: Workers) -> ProgramFit:
    return markov.by_nuts(job, NUTS(), rng, workers)
