"""When a second method's fit may replace a first one that has problems."""

from bayeslearn.evidence.coverage import mode_problems
from bayeslearn.inference.health import rounding_problems
from bayeslearn.optimize.modes import incomplete_problems
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.results.structured_fit import StructuredFit


def is_beyond_samplers(fit: ProgramFit) -> bool:
    """Whether the cause lies in the density or in the search, which every sampler shares."""
    chains, target = _continuous(fit).chains, _continuous(fit).target
    return bool(incomplete_problems(chains.peaks) or rounding_problems(target, chains.positions))


def answers(second: ProgramFit, first: ProgramFit) -> bool:
    """Whether it has no problems, and covers the modes that the first fit's search found."""
    if second.problems:
        return False
    peaks, own = _continuous(first).chains.peaks, _continuous(second)
    return not mode_problems(peaks, own.chains.positions, own.target.owners)


def _continuous(fit: ProgramFit) -> ProgramFit:
    return (fit.continuous if isinstance(fit, StructuredFit) else None) or fit
