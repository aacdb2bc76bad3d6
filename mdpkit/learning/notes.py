"""Episodes that could not end, which is the usual reason for a flat learning curve."""

import numpy as np

from mdpkit.core.dead_ends import dead_ends
from mdpkit.core.mdp import MDP
from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, counted


def explain_dead_ends(mdp: MDP, last_states: Ints) -> tuple[Diagnostic, ...]:
    """A note if any episode, by the state in which it stopped, was stuck without being over."""
    stuck = last_states[dead_ends(mdp)[last_states]]
    if not len(stuck):
        return ()
    share = f"{len(stuck):,} of {counted(len(last_states), 'episode')}"
    example = mdp.names.describe(int(np.bincount(stuck).argmax()))
    message = f"{share} got stuck in a state that is not terminal and that no action leaves"
    mend = "if play should end there, make it terminal; else truncate episodes sooner, by max_steps"
    return (Diagnostic(message, notes=(f"most often in {example}",), help=mend),)
