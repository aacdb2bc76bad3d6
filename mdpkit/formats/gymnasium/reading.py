"""This module reads a table `P[state][action] = [(probability, next, reward, terminated)]`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from mdpkit import limits
from mdpkit.core import arrays
from mdpkit.core.arguments import as_array
from mdpkit.core.mdp import MDP
from mdpkit.core.names import Variable
from mdpkit.core.objectives import Objective, check_objective
from mdpkit.core.outcomes import Outcomes, expected_rewards
from mdpkit.core.rows import offsets_of, owners
from mdpkit.core.types import Ints, Mask
from mdpkit.errors import ModelError
from mdpkit.formats.gymnasium import fidelity

_FORM = (
    "P[s][a] must list (probability, next state, reward, terminated), for every state and action"
)
_OUTCOME = np.dtype([("probability", "f8"), ("next", "f8"), ("reward", "f8"), ("ends", "?")])


def from_gymnasium(env: Any, *, objective: Objective, start: Any = None) -> MDP:
    """Return the model in an environment's table `P`, with the same state and action numbers.

    A step that is `terminated` leads to one more state, `end`, unless its next state is over
    anyway. A time limit is no part of the model.

    Args:
        env: An environment, or a bare table, in which `P[state][action]` lists each outcome as
            (probability, next state, reward, terminated).
        objective: What to optimize.
        start: As for `MDP.from_arrays`. By default it is the environment's.

    Returns:
        The model. A solution's `policy[observation]` is an action for the environment.

    Raises:
        ModelError: There is no such table, or it may not describe what the environment does.
    """
    check_objective(objective)
    core = SimpleNamespace(P=env) if isinstance(env, Mapping | list) else fidelity.unwrapped(env)
    n_states, n_actions = _sizes(core)
    limits.PAIRS.check(n_states * n_actions, "the environment")
    objective = objective.for_states(n_states)
    table, rows = _read_table(core.P, n_states, n_actions)
    fidelity.check_steps(core)
    states, following = owners(rows) // n_actions, table["next"].astype(np.int32)
    terminal = _terminal(table, states, following, objective, n_states)
    to_end = table["ends"] & ~terminal[following] & ~terminal[states]
    following[to_end] = n_states
    extra = int(to_end.any())

    pairs = arrays.Pairs(
        sp.csr_array((table["probability"], following, rows), (len(rows) - 1, n_states + extra)),
        expected_rewards(table["probability"], table["reward"], rows)[0],
        np.arange(n_states).repeat(n_actions),
        None,
        lambda row: f"P[{row // n_actions}][{row % n_actions}]",
        borrowed=True,
    )
    start = fidelity.start_of(core) if start is None else start
    terminal = np.append(terminal, np.ones(extra, bool))
    fields = arrays.assemble(pairs, terminal, _padded(start, n_states, extra))
    if extra:
        variables = (Variable("state", np.arange(n_states, dtype=np.int32)),)
        fields["names"] = replace(fields["names"], variables=variables, end=n_states)
    outcomes = Outcomes(rows, following, table["probability"], table["reward"])
    fields["build_outcomes"] = partial(_with_loops, outcomes, terminal, n_actions)
    return MDP(objective=objective.map_arrays(lambda array: np.pad(array, (0, extra))), **fields)


def _sizes(core: Any) -> tuple[int, int]:
    """Return the numbers of states and actions: those of the spaces, or else those of the table."""
    try:
        sizes = [len(core.P), max(len(core.P[state]) for state in range(len(core.P)))]
    except (LookupError, TypeError, ValueError):
        raise ModelError(_FORM) from None
    for k, name in enumerate(("observation_space", "action_space")):
        if (space := getattr(core, name, None)) is not None:
            if not hasattr(space, "n") or space.shape or getattr(space, "start", 0):
                raise ModelError("observations and actions must both be Discrete, and count from 0")
            sizes[k] = int(space.n)
    if not all(sizes):
        raise ModelError(_FORM)
    return sizes[0], sizes[1]


def _read_table(P: Any, n_states: int, n_actions: int) -> tuple[NDArray[Any], Ints]:
    """Return the outcomes that can occur, and the offsets of each pair's."""
    try:
        lists = [
            [tuple(outcome) for outcome in P[state][action] if outcome[0] != 0]
            for state in range(n_states)
            for action in range(n_actions)
        ]
        table = np.array(list(chain.from_iterable(lists)), _OUTCOME)
    except (LookupError, TypeError, ValueError):
        raise ModelError(_FORM) from None
    counts = np.array(list(map(len, lists)))
    if not counts.all():
        state, action = divmod(int(counts.argmin()), n_actions)
        raise ModelError(f"P[{state}][{action}] has no outcome")
    if (strays := np.setdiff1d(table["next"], np.arange(n_states))).size:
        raise ModelError(f"P leads to state {strays[0]:g}, outside 0..{n_states - 1}")
    return table, offsets_of(counts)


def _terminal(table: Any, states: Ints, following: Ints, objective: Objective, size: int) -> Mask:
    """Return the states that have nothing more to give, and into which every step is terminated.

    A target must be seen to be reached, and what follows it does not count.
    """
    terminal = np.ones(size, bool)
    terminal[states[~table["ends"] | (table["reward"] != 0)]] = False
    terminal[following[~table["ends"]]] = False
    return terminal if objective.target is None else terminal | objective.target


def _padded(value: Any, n_states: int, extra: int) -> Any:
    """Return a mask or an array of reals by state, with an entry for `end`.

    Anything else as it is.
    """
    array = as_array("start", value)
    is_by_state = array.shape == (n_states,) and array.dtype.kind in "bf"
    return np.pad(value, (0, extra)) if is_by_state else value


def _with_loops(given: Outcomes, terminal: Mask, n_actions: int) -> Outcomes:
    """Return the table's outcomes, with one free loop in place of all of a terminal state's."""
    states = owners(given.offsets) // n_actions
    kept, loops = ~terminal[states], np.flatnonzero(terminal).astype(np.int32)
    pairs = np.append(owners(given.offsets)[kept], loops * n_actions)
    order = np.argsort(pairs, kind="stable")
    return Outcomes(
        offsets_of(np.unique(pairs, return_counts=True)[1]),
        np.append(given.next_states[kept], loops)[order],
        np.append(given.probabilities[kept], np.ones(len(loops)))[order],
        np.append(given.rewards[kept], np.zeros(len(loops)))[order],
    )
