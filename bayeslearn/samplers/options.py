"""The options of each sampler, as users pass them in `method=`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from bayeslearn.errors import ModelError, quoted, require_count, require_probability

_INDEPENDENT = ("student", "prior")
_SCANS = ("systematic", "random_order", "random", "reversible")


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """The No-U-Turn sampler (Hoffman and Gelman 2014).

    Attributes:
        target_accept: The mean acceptance probability that the step size is tuned to. By default
            0.8, raised during warm-up if trajectories diverge.
        warmup: Warm-up draws per chain. By default warm-up ends once the tuning is stable.
        init: Starting values by site name, as the program sees them. Each has the site's shape,
            or a leading axis with a value for each chain. Sites left out start as usual.
        max_tree_depth: A trajectory has fewer than 2**max_tree_depth steps.
        thin: Transitions for each kept draw. By default 1, or 2 where the posterior is far enough
            from normal for draws to be correlated, and transitions are cheap.

    Example:
        >>> bl.fit(bl.Normal("y", variance=4), table, method=bl.NUTS(thin=2), seed=0).method
        'nuts'
    """

    target_accept: float | None = None
    warmup: int | None = None
    init: Mapping[str, ArrayLike] | None = None
    max_tree_depth: int = 10
    thin: int | None = None

    def __post_init__(self) -> None:
        _check_target(self.target_accept)
        require_count("max_tree_depth", self.max_tree_depth, 1)
        _check_chain_options(self)

    @property
    def most_depth(self) -> float:
        return self.max_tree_depth

    def subchains_for(self, draws: int) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class ChEES:
    """Hamiltonian Monte Carlo on many short chains, which all take the same number of steps.

    That number is tuned by the criterion of Hoffman, Radul and Sountsov (2021).

    Attributes:
        subchains: How many share the start and the draws of each of the fit's chains. By default
            16, or fewer if that leaves any with under 8 draws.
        max_steps: In one trajectory.
        thin: Transitions for each kept draw. By default enough to halve their correlation, up to 8.
        target_accept, warmup, init: As for `NUTS`. Every subchain makes the warm-up draws.

    Example:
        >>> bl.fit(bl.Normal("y", variance=4), table, method=bl.ChEES(subchains=8), seed=0).method
        'chees'
    """

    subchains: int | None = None
    target_accept: float | None = None
    warmup: int | None = None
    init: Mapping[str, ArrayLike] | None = None
    max_steps: int = 1000
    thin: int | None = None

    def __post_init__(self) -> None:
        _check_target(self.target_accept)
        require_count("max_steps", self.max_steps, 2)
        if self.subchains is not None:
            require_count("subchains", self.subchains, 1)
        _check_chain_options(self)

    @property
    def most_depth(self) -> float:
        return math.log2(self.max_steps / 1.5)  # the jitter adds up to a half

    def subchains_for(self, draws: int) -> int:
        if self.subchains and draws < 4 * self.subchains:
            raise ModelError(
                f"Each of {self.subchains} subchains needs 4 draws, so draws must be at least "
                f"{4 * self.subchains}, not {draws}."
            )
        return self.subchains or min(max(draws // 8, 1), 16)


@dataclass(frozen=True, kw_only=True)
class Metropolis:
    """The Metropolis-Hastings sampler (Hastings 1970).

    Attributes:
        proposal: "walk" is a normal random walk. A function from the present values to NumPyro
            distributions, both by site name, is a proposal of your own. Anything that
            `Importance` takes gives the independence sampler.
        scale: Fixes the walk's step in the unconstrained space, which is otherwise learnt: one
            sd, one for each coordinate, or a square root of the covariance matrix.
        thin: Steps for each kept draw. By default 4, and 3 more for each parameter, up to 200.
        warmup: Warm-up draws per chain, each of `thin` steps. By default 300.
        init: Starting values, as for `NUTS`.

    Example:
        >>> bl.fit(bl.Normal("y", variance=4), table, method=bl.Metropolis(thin=8), seed=0).method
        'metropolis'
    """

    proposal: str | Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] = "walk"
    scale: ArrayLike | None = None
    thin: int | None = None
    warmup: int | None = None
    init: Mapping[str, ArrayLike] | None = None

    def __post_init__(self) -> None:
        if not callable(self.proposal):
            _check_proposal(self.proposal, ("walk", *_INDEPENDENT))
        if self.scale is not None and self.proposal != "walk":
            raise ModelError("scale is the random walk's. Another proposal has its own.")
        _check_chain_options(self)


@dataclass(frozen=True, kw_only=True)
class Gibbs:
    """The Gibbs sampler (Geman and Geman 1984), with its updates derived from the program.

    Attributes:
        conditionals: Your own updates, by site name. Each is a function from the present values,
            by site name, to that site's full conditional as a NumPyro distribution.
        scan: The order of the updates in a sweep. "systematic" keeps one order, "random_order"
            shuffles it, "random" picks each update afresh, and "reversible" goes there and back.
        thin: Sweeps for each kept draw. By default warm-up chooses.
        warmup: Warm-up sweeps per chain. By default 200.
        init: Starting values, as for `NUTS`.

    Example:
        >>> bl.fit(bl.Normal("y", variance=4), table, method=bl.Gibbs(warmup=50), seed=0).method
        'gibbs'
    """

    conditionals: Mapping[str, Callable[[Any], Any]] | None = None
    scan: str = "systematic"
    thin: int | None = None
    warmup: int | None = None
    init: Mapping[str, ArrayLike] | None = None

    def __post_init__(self) -> None:
        if self.scan not in _SCANS:
            raise ModelError(f"scan is one of {quoted(_SCANS)}, not {self.scan!r}.")
        given = self.conditionals or {}
        if not isinstance(given, Mapping) or not all(map(callable, given.values())):
            raise ModelError("conditionals maps site names to functions of the present values.")
        _check_chain_options(self)


@dataclass(frozen=True, kw_only=True)
class Importance:
    """Self-normalised importance sampling, checked by its Pareto k (Vehtari et al. 2024).

    Attributes:
        proposal: "student" is a Student t at each mode, adapted on pilot draws. "prior" is the
            prior. A dict gives a NumPyro distribution for each latent site.
        size: The number of proposals. By default enough to be worth `chains * draws` independent
            draws, and at most ten times that.

    Example:
        >>> model = bl.Normal("y", variance=4)
        >>> bl.fit(model, table, method=bl.Importance(size=8000), seed=0).method
        'importance'
    """

    proposal: str | Mapping[str, Any] = "student"
    size: int | None = None

    def __post_init__(self) -> None:
        _check_proposal(self.proposal, _INDEPENDENT)
        if self.size is not None:
            require_count("size", self.size, 2)


@dataclass(frozen=True, kw_only=True)
class SMC:
    """Sequential Monte Carlo, tempered from the prior (Del Moral, Doucet and Jasra 2006).

    Attributes:
        particles: In each of 32 or more independent runs, whose spread gives the errors.

    Example:
        >>> model = bl.Normal("y", variance=4, prior=bl.priors.Normal(0, 10))
        >>> bl.fit(model, table, method=bl.SMC(particles=512), seed=0).method
        'smc'
    """

    particles: int = 256

    def __post_init__(self) -> None:
        require_count("particles", self.particles, 16)


type Options = NUTS | ChEES | Metropolis | Gibbs | Importance | SMC

SAMPLERS: dict[str, type[Options]] = {
    "nuts": NUTS,
    "chees": ChEES,
    "metropolis": Metropolis,
    "gibbs": Gibbs,
    "importance": Importance,
    "smc": SMC,
}


def _check_target(target: float | None) -> None:
    if target is not None:
        require_probability("target_accept", target)


def _check_chain_options(options: NUTS | ChEES | Metropolis | Gibbs) -> None:
    if options.warmup is not None:
        require_count("warmup", options.warmup, 0)
    if options.thin is not None:
        require_count("thin", options.thin, 1)
    if options.init is not None and not isinstance(options.init, Mapping):
        raise ModelError("init maps site names to starting values, such as {'mu': 0.0}.")


def _check_proposal(proposal: object, names: tuple[str, ...]) -> None:
    if not isinstance(proposal, Mapping) and proposal not in names:
        raise ModelError(
            f"proposal is one of {quoted(names)} or a dict of distributions by site name, "
            f"not {proposal!r}."
        )
