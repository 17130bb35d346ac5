"""The limits by which draws are judged, each with its reason."""

# R-hat. The stricter the limit, the more rests on the draws.
# A fit that is reported to the user (Vehtari et al. 2021).
R_HAT_FOR_A_FIT = 1.01
# The short runs within one mode. They are looked at only for whether they mix with another mode's,
# and a false alarm would give up a posterior that can be weighed.
R_HAT_WITHIN_A_MODE = 1.02
# One window of warm-up, whose few draws need only show that the chains have left their starts.
R_HAT_TO_END_WARMUP = 1.1
# A search over subsets, whose error bars come from the spread between its chains in any case.
R_HAT_FOR_A_SEARCH = 1.1

# Below 100 effective draws a chain, R-hat and tail quantiles are themselves unreliable (Vehtari et
# al. 2021). Weighted draws are held to the same total as four chains.
LEAST_ESS_PER_CHAIN = 100
LEAST_ESS = 4 * LEAST_ESS_PER_CHAIN

# The Pareto shape of importance weights (Vehtari et al. 2024). Above the first their variance is
# infinite, so a standard error means nothing. Above the second even the estimate converges too
# slowly to be of use.
PARETO_K_FOR_AN_ERROR = 0.5
PARETO_K_FOR_AN_ESTIMATE = 0.7
# Weights whose effective size is above this share of their number hardly vary, and then the shape
# of their tail does not matter.
NEARLY_EQUAL_WEIGHTS = 0.9

# Below this, resampling the momentum explores the energy levels too slowly (Betancourt 2016).
LOWEST_BFMI = 0.3
