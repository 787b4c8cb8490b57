"""The constants that decide what advice is given, each with its reason.

Those that only bound time or memory stand beside the code that they bound. Lengths are in standard
deviations (SD) of a column.
"""

# The cost of a plan.
CHANGE_PRICE = 0.6  # SD, for each changed column: a long list of small changes is hard to follow
GRID_VALUES = 160  # tried for a column; among common values they lie about 0.03 SD apart
LONG_PLAN = 10  # changes; such a plan is often a seed that the search could not pare down

# Learned ranges: where the rows that meet the goal lie, column by column.
RANGE_TAIL = 0.05  # of those rows lie beyond each end; they owe their score to other columns
RANGE_ROWS = (
    40  # if fewer meet the goal, the next best join them, so that no range is one patient's
)
RANGE_BINS = 12  # along a column; in each, the share of rows that meet the goal is compared
RANGE_SLACK = 0.3  # of log odds: bins this near the best one are as good a place to move toward
HOLE_ODDS = 0.05  # of the odds on each side; a stretch with lower ones parts two groups of rows
SURCHARGE = 4.0  # times the price again, for moving past those rows' median or away from it
WELL_SHARE = 0.25  # of all rows, at least, set that median; the few best are those with the quirks
LEAST_CHANGE = 0.2  # SD; Cohen's small effect, and about the error of a bedside measurement

# Density in all related columns.
DENSITY_FLOOR = 0.02  # the share of real rows that lie in emptier places than a plan may
DENSITY_NOISE = 0.3  # of a log density that about ten rows carry; a floor allows for it
START_SLACK = 0.1  # a patient who starts below a floor may go this much further out
VOID_DISTANCE = 0.4  # from the nearest row; any nearer place is rare at worst, never a void
SETTING_SHARE = 0.02  # a value this common is a setting, such as a dose of 0
SETTING_GAP = 0.2  # a wider gap beside a setting is leapt, not crossed
UNRELATED_SHARE = 0.75  # of squared distance to neighbours; beyond it, such columns are left out
REPEATED_SHARE = 1 / 3  # but not if this share of rows would then coincide, and have no distances

# Density in one column, or in two that are tied.
TIE_STRENGTH = 0.04  # the share of one's entropy that the other explains: a correlation near 0.4
TIE_CHANCE = 1e-3  # that a column which is independent of all others gets a tie
TIES_PER_COLUMN = 4  # the strongest; further ones mostly repeat them
PAIR_BANDWIDTH = 0.2  # finer, and the gaps between charted values would look like voids
LEVEL_BANDWIDTH = 0.12  # against a level, whose rows all lie on one line, less smoothing will do
PAIR_ROWS = 4000  # with fewer rows, both bandwidths widen
PAIR_FLOOR = -3.8  # the log density 2.75 bandwidths from a lone row, so that only a void fails

# Computed columns.
FORMULA_SHARE = 0.99  # of rows must agree with a formula that is found; the rest may be slips
DECLARED_SHARE = 0.95  # and with one that the user vouches for
FEWEST_TELLING = 12  # rows off the usual value; a rarer flag would fit any formula
FALSE_FIND = 1e-4  # the chance that a table yields a formula that is none

# Companions: columns that go together without a formula.
COMPANION_FIT = 0.4  # the share of a column's variance that its partners explain, at least
COMPANION_GAIN = 0.15  # of what is left, for each partner; a weaker one would have to move absurdly
COMPANION_TAIL = 0.025  # of real rows lie further from what the partners imply, on each side
COMPANION_WHOLE = 0.95  # of real rows keep all ties of a column, which widen if it has many
LOOSE_STRAIN = 1.2  # times that far, for a patient who has no other way; further is no real state

# The order of actions.
ORDER_BANDWIDTH = 0.45  # wide enough that a sample of rows gives a smooth density
JOINT_STEP_COST = 50.0  # outweighs any density, so changes share a step only when they must
DELAY_COST = 1000.0  # of a move before one that `must_end` asks for; outweighs sharing a step
WAIT_WEIGHT = 1.0  # for each move kept waiting, per SD: density alone puts the slowest move first
LONGEST_MOVE = 3.0  # SD; and what a switch counts as, since it tends to follow from other changes
TIME_WEIGHT = 2.0  # of the direction of time against density, which cannot see it
PRIOR_MOVES = 3.0  # assumed each way, so that scarce transitions leave the order to density
LEAST_SHARE = 0.3  # a move is against time if fewer went its way; noise alone gives about a half

# Targets as ranges.
ROOM = 0.12  # beyond a target; a value that works only if it is hit exactly is a model's quirk
LEEWAY = 1.0  # the widest range; a clinician would aim no further past a target
MIXES = 64  # that must all pass; a share of 5% that fails would show 24 times in 25

# With no plan.
NEGLIGIBLE_GAIN = 0.03  # of all that the nearest plan gains; a change that adds less is left out
PARTIAL_AIMS = (1.0, 0.75, 0.5, 0.25)  # of that gain, tried in turn until the changes have an order

# Alternatives.
REUSE_PRICES = (0.0, 0.5, 2.0)  # one search each: the extra price of a column already in use
EASED_SHARE = 0.75  # of the best plan's change, which a plan that eases it may still make
QUALITY_POWER = 0.5  # quality falls slowly with cost, so that a really different plan can win
EASED_QUALITY = 0.01  # relative; a plan that only eases another is chosen last

# Other patients' privacy.
FEWEST_STAYS = 5  # behind a duration or a rare set of values; fewer could be one patient's
BLENDED = 12  # rows in the mean that stands for a route's node, which is then nobody's record
MATCH_CHANCE = 0.02  # values that chance would match with a training row less often are a copy
MATCH_LEAD = 1.5  # unless it shares them all, that row must share this much more than others do

# Wild cells: typos, which must not set a column's scale, range or precision.
WILD_GAP = 3  # times the others' reach from the median; a laboratory value's long tail stays inside
WILD_SHARE = 0.02  # of a column's cells, at most; more are a group of patients
WILD_REPEATS = 0.001  # beyond this share of cells, the gap must grow with their number's root
WILD_FEWEST_OTHERS = 20  # fewer cells do not show what a column's usual values are
