"""Put a sampler's output together with a description of the program, in a Fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayeslearn.evidence.coverage import mode_problems
from bayeslearn.evidence.estimate import Unnormalised
from bayeslearn.evidence.scouting import needs_scouts, resume, scout_problems
from bayeslearn.inference.health import rounding_problems
from bayeslearn.inference.room import require_room_for_draws
from bayeslearn.inference.settings import Settings
from bayeslearn.optimize.search import search_problems, weighty
from bayeslearn.program import description
from bayeslearn.program.arguments import Program, bind_arguments, program_name
from bayeslearn.program.probing import undefined_priors
from bayeslearn.program.target import Target, build_target
from bayeslearn.program.tracing import trace
from bayeslearn.results.labels import Labels
from bayeslearn.results.program_fit import Chains, observed_sites
from bayeslearn.runtime.devices import choose_device
from bayeslearn.runtime.threads import Workers
from bayeslearn.samplers import hamiltonian


class Job(NamedTuple):
    """A checked program, with its data and the options of the fit."""

    target: Target
    labels: Labels
    settings: Settings

    def fields(
        self, method: str, chains: Chains, problems: Sequence[str], notes: Sequence[str] = ()
    ) -> dict[str, Any]:
        """What every `ProgramFit` has. Faults that any method can have join its own `problems`."""
        target = self.target
        # Chains that move between the known modes would reach unknown ones too.
        crossing = chains.run and len(weighty(chains.peaks)[0]) > 1
        problems = [
            *mode_problems(chains.peaks, chains.positions, target.owners),
            *([] if crossing else search_problems(chains.peaks)),
            *rounding_problems(target, chains.positions),
            *problems,
        ]
        return self.described(method, chains, problems or self._scout(chains), notes)

    def described(
        self, method: str, chains: Chains, problems: Sequence[str], notes: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The same for a fit that has been judged already, or is exact."""
        target, trace = self.target, self.target.trace
        dropped, undefined = target.arguments.dropped_rows, undefined_priors(target)
        return {
            "name": program_name(target.program),
            "method": method,
            "seed": self.settings.seed,
            "priors": description.priors(trace),
            "problems": list(problems),
            "notes": [f"{len(dropped)} rows with missing values were dropped."] * bool(dropped)
            + [*notes],
            "observed": observed_sites(target),
            "dropped_rows": dropped,
            "unnormalised": {
                name: Unnormalised(cause, form=description.form(trace.sites[name]))
                for name, cause in description.unnormalised(trace).items()
            }
            | {name: Unnormalised(cause, form=form) for name, (cause, form) in undefined.items()},
            "labels": self.labels,
            "target": target,
            "chains": chains,
        }

    def _scout(self, chains: Chains) -> list[str]:
        if self.target.concave or not needs_scouts(chains.peaks):
            return []
        rng, run = np.random.default_rng([self.settings.seed, 0, 1]), chains.run
        with Workers() as workers:
            if not isinstance(run, hamiltonian.Run):
                run = resume(self.target, chains.positions, chains.peaks, 100, rng, workers)
            return scout_problems(run, chains.positions, rng, workers)


def prepare(program: Program, data: Any, settings: Settings) -> Job:
    """Check the program, its data and its labels. Nothing is compiled."""
    arguments = bind_arguments(program, data, settings.missing)
    device, traced = choose_device(settings.device), trace(program, arguments.values)
    labelled = {name: traced.sites[name].value.size for name in traced.discrete}
    require_room_for_draws(settings, traced.position.size, labelled)
    target = build_target(program, arguments, device, traced)
    labels = Labels({**description.dimensions(target.trace), **settings.dims}, settings.coords)
    labels.check({name: site.value.shape for name, site in target.trace.sites.items()})
    return Job(target, labels, settings)
