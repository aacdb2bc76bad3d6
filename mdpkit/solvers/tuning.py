"""Every threshold that steers the solvers, with its reason.

None of them bears on whether a bound holds: the certificate does not import this module.
"""

from mdpkit.core.loops import is_repeated

# The size of a model

TINY_SIZE = 2_000
"""Up to this many nonzeros, building a SciPy matrix costs more than NumPy's products lose."""

INTERPRETED_SIZE = 100_000
"""Python gets through a graph search over this many nonzeros sooner than numba loads."""

INTERPRETED_SWEEP_SIZE = 1_000
"""Python sweeps this many nonzeros hundreds of times before numba would have loaded."""

DENSE_STATES = 200
"""Up to this many states a dense LU costs no more than a few backups, so values are made exact."""

DENSE_ROUNDS = 20
"""Policy iteration on a tiny problem ends far sooner than this, unless rounding makes it cycle."""

TIE_STATES = 2_000
"""Up to this many states, a policy that has near ties is evaluated exactly to tell true ones."""

SHARED_SIZE = 100_000
"""Afterstates with up to this many nonzeros are multiplied out, for a policy's flat rows."""

MANY_ACTIONS = 32
"""With this many actions a state, backups are the cost, and policy iteration needs the fewest."""

COSTLY_ACTIONS = 500
"""With this many, a backup costs more than an exact evaluation, so none is left rough."""


def is_large(n_pairs: int, size: int) -> bool:
    """Whether kernels repay loading numba. A few long rows gain little over SciPy's product."""
    least = 2_500 if is_repeated() else 5_000 if size >= 400_000 else 20_000
    return n_pairs >= least or size >= 2_500_000


# Reductions

ACYCLIC_SHARE = 1 / 8
"""The share of states in the acyclic prefix from which splitting it off pays for the copy."""

COMPACT_SHARE = 1 / 2
"""The share of undecided states below which they are solved in a copy of their own."""

SPARSE_SHARE = 1 / 8
"""Rewards in a smaller share of the states are sources from which values spread and fade."""

PLAIN_ROUNDS = 4
"""After this many rounds, a fixed point on the graph is likely to be losing one state a round."""

TRAP_STATES = 100
"""The largest closed set that such a fixed point then searches for between its rounds."""

REWEIGHTING_PASSES = 20
"""A shaping potential is found in a few passes; a cycle that pays would take them all."""

FAINT_REWARDS = 1e-2
"""Cycles of rewards this much smaller than their neighbours' are weighed on their own scale."""

# The search for bounds

ROUNDS = 3
"""How often a method is asked for smaller residuals before their remainder is solved for."""

NEAR_MISS = 100
"""Bounds that are too wide by less than this factor are quickest mended by another round."""

LIKELY_STEPS = 1_000
"""The first guess at the length of an episode, by which a residual grows into an error."""

PLATEAU_SPREAD = 1e-9
"""A step that changes the value by less than this share of it is level."""

PLATEAU_STATES = 12
"""A plateau of fewer states cannot delay a policy for long."""

PLATEAU_SHARE, PLATEAU_COST = 0.1, 1e-12
"""A step of the perturbed problem costs this share of the residual tolerance, since its policy is
slow; but at first no less than that share of the value, at which sweeps still converge."""

PLATEAU_ROOM = 16
"""The upper bound is raised this many costs beyond a backup, so that it soon stops rising."""

PLATEAU_ROUNDS = 1_000
"""If it still rises after this many rounds, the chain mixes too slowly for sweeps."""

DECIMAL_STATES = 100
"""Up to this many states long decimals are quick, and tell the ties on a plateau apart."""

DECIMAL_OPERATIONS = 20_000_000
"""The multiplications of 100 digits to spend on an answer: about ten seconds."""

OPTIONAL_DECIMAL_OPERATIONS = 300_000
"""The multiplications to spend on relative digits, once the absolute error is within `tol`."""

VANISHING_DISCOUNTS = (1 - 1e-8, 1 - 1e-9, 1 - 1e-10, 1 - 1e-12, 1 - 1e-13)
"""The discounts that stand in for 1 under `average`. Each round gains about as many digits as
its horizon exceeds the mixing time, and doubles leave no room for a longer one."""

# Value iteration and modified policy iteration

HOPELESS_BACKUPS = 100_000
"""A method that would need more backups hands over to policy iteration."""

CALL_COST = 20_000
"""A backup could read this many nonzeros in the time that it takes to call it."""

FORCING = 0.1
"""The forcing term: the share of a backup's residual that a policy's evaluation may leave."""

ALIKE_TOLERANCES = 1e3
"""Within this ratio, holding all states to the least tolerance costs less than finer bounds."""

RELATIVE_SWEEPS = 24
"""The sweeps between two looks at the gains of the end components, which cost about as much."""

SLOW_ROUNDS = 12
"""With more rounds than this to go, it pays to look for a short cut."""

MIXING_ROUNDS, MIXING_SWEEPS = 60, 600
"""`auto` gives modified policy iteration about what ordering the states or an LU would cost."""

MIXING_PROBE, LEAST_MIXING = 6, 0.05
"""After this many sweeps, a chain that mixes gains this much a sweep beyond the discount."""

ANDERSON_DEPTH, FLAT_ANDERSON_DEPTH = 8, 3
"""The iterates that an Anderson step mixes. More save next to no products, and cost a pass each."""

ANDERSON_RESTART = 3
"""If the residual grows by this factor, the earlier iterates have misled, and are dropped."""

ANDERSON_STRIDE = 4
"""The sweeps between two such steps: an even number, to hide a chain's alternation."""

ANDERSON_RATE = 0.3
"""The log of a flat sweep's gain below which a step, which costs about one sweep, pays."""

ANDERSON_GAINS = 0.2, 0.99
"""The share of the residual's variance that a step must promise to cancel, if it goes beyond the
last iterate, and if it goes back. Where values travel as a front, going back only flattens it."""

NARROW_SHARE = 1e-3
"""Backups of this share of the states cost next to nothing beside a full one."""

SAMPLE = 1_000
"""The states or pairs from which a statistic of all of them is estimated."""

# Policy iteration and its linear equations

QUICK_ROUNDS = 3
"""Many problems take no more rounds than this, and looking ahead would only double their cost."""

SLOW_IMPROVEMENTS = 3
"""This many rounds with few switches and no fall in the residual mean that values propagate a state
at a time."""

LOOKAHEAD = 2_000
"""The most backups that then stand in for one improvement."""

LEAST_DISCOUNT = 1 - 1e-4
"""The strongest discount that keeps a nearly improper policy's equations regular."""

KRYLOV_STATES = 600
"""Up to this many states, a sparse LU beats iteration even if it fills in completely."""

KRYLOV_ROUNDS = 100
"""The rounds of BiCGSTAB after which the cost of an LU is estimated, to decide how to go on."""

FACTORED_KRYLOV_ROUNDS = 2_000
"""A factored operator has no LU to fall back on, only sweeps, so BiCGSTAB gets far longer."""

KRYLOV_RESTARTS = 6
"""BiCGSTAB gains at most ten digits, and is restarted from the true residual this often."""

LU_CORRECTIONS = 6
"""The most steps of iterative refinement after an LU."""

ELIMINATION_OPERATIONS = 30_000_000
"""The multiplications to spend on an ill-conditioned chain's distribution: some ten seconds."""

# Gauss-Seidel

WINDOW_DEPTH = 30
"""The width of the sliding window, in moves. What lies beyond it hardly affects its front."""

SMALL_COMPONENT = 30_000
"""Components of up to this many nonzeros are swept many to a call."""

CALL_BUDGET = 20_000_000
"""The nonzeros to read in one call of a kernel, which then returns in time for Ctrl-C."""

SLOW_COMPONENTS = 50
"""This many slow components get policy iteration one by one; then all get it together."""

SWEEPS_WITH_SOURCES, SWEEPS_WITHOUT_SOURCES = 2_000, 400
"""The sweeps that a component may take. Without a source to order by, equations win sooner."""

TRIAL_ROUNDS = 25
"""The rounds that a component gets before their rate is taken to predict the rest."""

AGAINST_ORDER = 0.1
"""If more of the probability runs against a depth-first order, a breadth-first one is tried."""

PADDED_WIDTH = 4
"""Rows up to this length are padded to one length, so that numba unrolls their sums."""
