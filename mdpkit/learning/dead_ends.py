"""Episodes that could not end, which is the usual reason for a flat learning curve."""

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.rows import members
from mdpkit.core.types import Ints
from mdpkit.errors import Diagnostic, counted


def explain_dead_ends(mdp: MDP, last_states: Ints) -> tuple[Diagnostic, ...]:
    """A note if any episode, by the state in which it stopped, was stuck without being over."""
    states, episodes = np.unique(last_states[~mdp.terminal[last_states]], return_counts=True)
    entries = mdp.transitions.indptr[mdp.offsets]
    sources = states.repeat(np.diff(entries)[states])
    leaving = sources[mdp.transitions.indices[members(entries, states)] != sources]
    episodes[np.isin(states, leaving)] = 0
    if mdp.n_states == 1 or not episodes.any():
        return ()
    share = f"{episodes.sum():,} of {counted(len(last_states), 'episode')}"
    example = mdp.names.describe(states[episodes.argmax()])
    message = f"{share} got stuck in a state that is not terminal and that no action leaves"
    mend = "if play should end there, make it terminal; else truncate episodes sooner, by max_steps"
    return (Diagnostic(message, notes=(f"most often in {example}",), help=mend),)
