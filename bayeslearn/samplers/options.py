"""The options of each sampler, as users pass them in `method=`."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from bayeslearn.errors import ModelError, require_count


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
    """

    target_accept: float | None = None
    warmup: int | None = None
    init: Mapping[str, ArrayLike] | None = None
    max_tree_depth: int = 10
    thin: int | None = None

    def __post_init__(self) -> None:
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ModelError(f"target_accept is between 0 and 1, not {self.target_accept!r}.")
        if self.warmup is not None:
            require_count("warmup", self.warmup, 0)
        if self.thin is not None:
            require_count("thin", self.thin, 1)
        if self.init is not None and not isinstance(self.init, Mapping):
            raise ModelError("init maps site names to starting values, such as {'mu': 0.0}.")
        require_count("max_tree_depth", self.max_tree_depth, 1)
