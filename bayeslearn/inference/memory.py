"""Whether the draws that a fit asks for can be held in memory."""

from collections.abc import Mapping

from bayeslearn.inference.settings import Settings
from bayeslearn.runtime.memory import require_room
from bayeslearn.samplers.options import SMC, ChEES, Importance

# A position and its gradient, both again as the blocks are joined, and the sites' values.
_COPIES = 5
_DISCRETE_COPIES = 3  # which have no gradient
_RECORD = 16  # numbers that a sampler keeps beside each draw
_SMC_RUNS = 32


def require_room_for_draws(
    settings: Settings, parameters: int, discrete: Mapping[str, int] = {}
) -> None:
    """`discrete` has the size of each discrete site that is among the `parameters`."""
    whole, method = sum(discrete.values()), settings.method
    each = 8 * (_COPIES * (parameters - whole) + _DISCRETE_COPIES * whole + _RECORD)

    def require(count: int, points: str, way_out: str) -> None:
        require_room(int(count) * each, f"{points} of {parameters:,} parameters", way_out)

    chains = int(settings.chains)
    way_out = "Take fewer draws or chains; thin= makes each worth more."
    if 2 * whole > parameters:
        way_out = (
            f"Take fewer draws, or sum {max(discrete, key=discrete.__getitem__)!r} out in the "
            "program, as dist.MixtureSameFamily does, so that its values are not kept."
        )
    require(chains * int(settings.draws), f"{chains:,} chains x {settings.draws:,} draws", way_out)
    if warmup := getattr(method, "warmup", None):
        # At most the last window is held, which is about half.
        warming = chains * (
            int(method.subchains_for(settings.draws)) if isinstance(method, ChEES) else 1
        )
        what = f"A warm-up of {warming:,} chains x {warmup:,} draws"
        require(warming * int(warmup) // 2, what, "Shorten warmup.")
    if isinstance(method, Importance) and method.size:
        require(method.size, f"{method.size:,} proposals", "Pass a smaller size.")
    if isinstance(method, SMC) or method == "smc":
        particles = int(getattr(method, "particles", SMC.particles))
        runs = f"{_SMC_RUNS} runs x {particles:,} particles"
        require(_SMC_RUNS * particles, runs, "Pass fewer particles, or use NUTS.")
