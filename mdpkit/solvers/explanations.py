"""Why a value is infinite or undefined, in the model's own names."""

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.core.types import Ints, Mask
from mdpkit.errors import Diagnostic
from mdpkit.solvers.objectives.cycles import NoLimit
from mdpkit.solvers.posing import pose
from mdpkit.solvers.structure.witnesses import way_to_class

_SHOWN_STEPS = 8


def explain_no_limit(mdp: MDP, fault: NoLimit) -> Diagnostic:
    state = mdp.names.describe(_state_of(mdp, fault.pair))
    return Diagnostic(
        f"the total from state {state} has no limit: {fault}",
        notes=(f"the cycle: {_describe(mdp, fault.cycle)}",),
        help="use `average` or `discounted(g)`, or give the cycle an end",
    )


def explain_infinities(solution: Solution) -> list[Diagnostic]:
    """For each of inf and -inf that occurs, a trap or cycle behind it, and a way there."""
    return [
        _explain(solution, states, infinity)
        for infinity in (np.inf, -np.inf)
        if (states := solution.values == infinity).any()
    ]


def _explain(solution: Solution, states: Mask, infinity: float) -> Diagnostic:
    mdp, rows = solution.mdp, pose(solution.mdp).rows
    choices = rows.mask((mdp.offsets[:-1] + solution.policy)[states])
    way, cycle = way_to_class(rows, choices, int(np.argmax(states * (1 + mdp.start))))
    count = np.count_nonzero(states)
    subject = "1 state is" if count == 1 else f"{count:,} states are"
    if infinity * mdp.objective.sign > 0:
        cause, name = "a cycle within reach keeps paying", "cycle"
    else:
        cause, name = "no policy surely avoids a trap that keeps costing", "trap"
    notes = [f"the {name}: {_describe(mdp, cycle)}"]
    if len(way):
        notes.append(f"reached by: {_describe(mdp, way)}")
    return Diagnostic(f"{subject} worth {infinity}: {cause}", notes=tuple(notes))


def _state_of(mdp: MDP, pair: int) -> int:
    return int(np.searchsorted(mdp.offsets, pair, side="right")) - 1


def _describe(mdp: MDP, pairs: Ints) -> str:
    shown = pairs[:_SHOWN_STEPS]
    steps = [
        f"{mdp.names.describe(_state_of(mdp, pair))} {label}"
        for pair, label in zip(shown, mdp.names.labels(shown), strict=True)
    ]
    if len(pairs) > len(shown):
        steps.append(f"... ({len(pairs):,} states in all)")
    return " -> ".join(steps)
