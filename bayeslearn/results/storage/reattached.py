"""Loaded fits of programs whose sampler or integral was not saved."""

from dataclasses import dataclass
from typing import Any

from bayeslearn.evidence.estimate import Evidence
from bayeslearn.results.program_fit import ProgramFit
from bayeslearn.results.storage.detached import RecordedFit
from bayeslearn.results.structured_fit import StructuredFit
from bayeslearn.results.weighted_fit import WeightedFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LoadedExactFit(RecordedFit, StructuredFit):
    """The program's draws, with what its integral gave."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LoadedWeightedFit(WeightedFit):
    """Without the proposal, a further evidence starts from the resampled draws."""

    sampler: Any = None

    def _estimate_evidence(self, se: float, method: str) -> Evidence:
        for found in self._evidences.values():
            suits = found.method == self.method and method in ("auto", self.method)
            if suits and (self.problems or (found.reliable and found.se <= se)):
                return found
        return ProgramFit._estimate_evidence(self, se, method)
