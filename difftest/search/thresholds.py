"""The figures that steer the search, each with its reason. `benchmarks/ablation.py` shows what each rule is worth."""

# Ranking
SAME_CYCLES = 1.002  # Within this a count has not changed: its fixed costs move a little with any rewrite.
SAME_NOISE_DB = 0.5  # What merged weights may add to the noise of their own layer, which is one of many.
POOL_PENALTY = 1  # Cycles for each value that an average pool reads, since its result keeps its input's coarser scale.
WORTH_OF_A_DB = 0.0025  # As a share of the goal's measure, so that no accuracy is given up for nothing.
WORTH_OF_FLASH = 0.2  # Where weights may change: of programs that are about as quick, the smallest.
SMALL_FILE_BYTES = 2400  # Added to each size in that comparison, so that a few bytes of a tiny model decide nothing.
WORTH_OF_TIME = 0.1  # Under the goals of flash and RAM: of programs that are about as small, the quickest.

# Accuracy
AIM_ABOVE_DB = 0.4  # The validation samples are few, so the search aims a little above parity.
AIM_BELOW_PLAIN_DB = 6.0  # TFLite can ruin an output, and that is no reason to.
# Under the first figure int8 serves a model poorly, and the search then aims at the second. A state with feedback
# needs more, since its errors add up over longer sequences than the samples.
POOR_DB, GOOD_DB = 15.0, 22.0
POOR_WITH_STATE_DB, GOOD_WITH_STATE_DB = 26.0, 28.0
WORTH_WIDENING_DB = 3.0  # Below the aim, a smaller gain is not worth more cycles.
CHEAP = 1.01  # What 16 bits may cost, in cycles and in RAM, where nothing needs them.
CHEAP_BYTES = 1024  # So little RAM is cheap in any model, as it is for parity.
SURE = 1.3  # Standard errors by which a user's bound is cleared, so that the report's samples will show it too.
COMPILED_DB = 0.2  # What the compilers' own rounding may cost.

# Changed weights
LEAST_SPENT_DB = 19.5  # However low the reference is, no slice is traded to below this.
SHIFTED_SLACK_DB = 1.0  # How much more than plain int8 they may lose on shifted samples.
SHIFTED_COPIES = 4
MOST_ROUNDINGS = 10
NEAR_ENOUGH_DB = 0.15  # A margin so small is not worth another rounding.
PRUNED_SHARE = 0.6  # of the spare noise. The rest is left for the rounding.

# Tiles
MOST_SLOWDOWN = 1.5  # unless a slower program is the only one that fits the budget
