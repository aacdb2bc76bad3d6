"""The ways in which a user can state a policy, all read into one form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.arguments import as_array, float_array
from mdpkit.core.mdp import MDP
from mdpkit.core.names import describe_state
from mdpkit.core.objectives import Horizon
from mdpkit.core.results import Solution
from mdpkit.core.rows import SUM_TOLERANCE, offsets_of, owners, sum_tolerance
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import Diagnostic, MdpError, did_you_mean, listed

_ACTION = str, int, np.integer


class Policy(NamedTuple):
    """State s takes `pairs[offsets[s]:offsets[s + 1]]`, each with its entry of `chances`."""

    offsets: Ints
    pairs: Ints
    chances: Floats

    @property
    def is_deterministic(self) -> bool:
        return len(self.pairs) == len(self.offsets) - 1


def read_policy(mdp: MDP, policy: Any) -> Policy:
    """Check a policy against a model. What it says of terminal states is ignored."""
    if isinstance(policy, Solution):
        policy = policy.policy
    if isinstance(policy, str) and policy == "uniform":
        counts = np.diff(mdp.offsets)
        return _from_chances(mdp, np.repeat(1 / counts, counts))
    if isinstance(policy, str):
        if policy not in mdp.names.action_labels:
            hint = did_you_mean(policy, ["uniform", *mdp.names.action_labels])
            message = f'the policy `{policy}` is neither "uniform" nor an action'
            raise MdpError(Diagnostic(message, help=hint))
        return _from_answers(mdp, [policy] * mdp.n_states)
    if isinstance(policy, Mapping):
        policy = partial(_look_up, policy)
    if callable(policy):
        states = zip(mdp.names.states(), mdp.terminal.tolist(), strict=True)
        return _from_answers(mdp, [None if ends else policy(state) for state, ends in states])
    table = as_array("the policy", policy)
    if table.shape == (mdp.n_states,) and table.dtype.kind in "OU":
        return _from_answers(mdp, table.tolist())
    if table.ndim == 2 and len(table) == mdp.n_states:
        return _from_chances(mdp, _by_pair(mdp, float_array("the policy", table)), table.dtype)
    if table.shape == (mdp.n_pairs,) and (mdp.n_pairs > mdp.n_states or table.any()):
        return _from_chances(mdp, float_array("the policy", table), table.dtype)
    if table.shape == (mdp.n_states,):
        return _from_actions(mdp, float_array("the policy", table))
    raise MdpError(
        f"a policy is an action for each of the {mdp.n_states} states, a probability for each of "
        f'the {mdp.n_pairs} pairs, "uniform", a dict, or a function of the state; '
        f"not {f'an array of shape {table.shape}' if table.ndim else repr(policy)}"
    )


def has_stages(mdp: MDP, policy: Any) -> bool:
    """Whether `policy` is a solution that has a policy for each step of the model's horizon."""
    if not (isinstance(policy, Solution) and isinstance(planned := policy.mdp.objective, Horizon)):
        return False
    if not isinstance(mdp.objective, Horizon) or mdp.objective.n != planned.n:
        raise MdpError(
            f"this solution is a plan for {planned.n} steps, "
            f"but the objective is `{mdp.objective}`; "
            "to keep to its first policy, pass `solution.policy`"
        )
    return True


def chances_in(mdp: MDP, state: int, answer: Any) -> list[float]:
    """By action of one state, from a label, a number, or a mapping of those to probabilities."""
    labels = mdp.actions(state)
    chances = [0.0] * len(labels)
    for action, chance in answer.items() if isinstance(answer, Mapping) else [(answer, 1.0)]:
        if isinstance(action, str) and action in labels:
            action = labels.index(action)
        if not (isinstance(action, int | np.integer) and 0 <= action < len(labels)):
            raise _no_such_action(mdp, state, str(action))
        if not (isinstance(chance, float | Real) and float(chance) >= 0):
            raise _no_probability(mdp, state, chance)
        chances[action] += float(chance)
    if abs(sum(chances) - 1) > SUM_TOLERANCE:
        raise _wrong_sum(mdp, state, sum(chances))
    return chances


def _look_up(policy: Mapping[Any, Any], state: dict[str, Any]) -> Any:
    """A state's key is the value of its variable, or a tuple of the values of several."""
    values = tuple(tuple(value) if isinstance(value, list) else value for value in state.values())
    key = values[0] if len(values) == 1 else values
    try:
        return policy[key]
    except KeyError:
        message = f"the policy has no entry for the state {describe_state(state)}"
        raise MdpError(Diagnostic(message, help=f"that state's key is {key!r}")) from None


def _by_pair(mdp: MDP, table: Floats) -> Floats:
    counts = np.diff(mdp.offsets)
    if (wrong := np.flatnonzero((counts != table.shape[1]) & ~mdp.terminal)).size:
        state = mdp.names.describe(wrong[0])
        raise MdpError(
            f"the policy has {table.shape[1]} columns, "
            f"but state {state} has {counts[wrong[0]]} actions"
        )
    return table[np.arange(table.shape[1]) < counts[:, None]]


def _from_actions(mdp: MDP, actions: Floats) -> Policy:
    actions, counts = np.where(mdp.terminal, 0, actions), np.diff(mdp.offsets)
    is_wrong = (actions < 0) | (actions >= counts) | (actions != actions.round())
    if (bad := np.flatnonzero(is_wrong)).size:
        raise _no_such_action(mdp, bad[0], f"{actions[bad[0]]:g}")
    pairs = mdp.offsets[:-1] + actions.astype(np.int32)
    return Policy(np.arange(mdp.n_states + 1, dtype=np.int32), pairs, np.ones(mdp.n_states))


def _from_chances(mdp: MDP, chances: Floats, precision: Any = np.float64) -> Policy:
    chances[mdp.offsets[:-1][mdp.terminal]] = 1.0
    sums, states = np.add.reduceat(chances, mdp.offsets[:-1]), owners(mdp.offsets)
    if (bad := np.flatnonzero(~(chances >= 0))).size:
        raise _no_probability(mdp, states[bad[0]], chances.item(bad[0]))
    if (bad := np.flatnonzero(np.abs(sums - 1) > sum_tolerance(precision))).size:
        raise _wrong_sum(mdp, bad[0], sums[bad[0]])
    pairs = np.flatnonzero(chances).astype(np.int32)
    offsets = offsets_of(np.bincount(states[pairs]))
    return Policy(offsets, pairs, chances[pairs] / sums[states[pairs]])


def _from_answers(mdp: MDP, answers: Sequence[Any]) -> Policy:
    """From each state's answer, as for `chances_in`. Plain actions are matched all at once."""
    labels, states, firsts = mdp.names.action_labels, owners(mdp.offsets), mdp.offsets[:-1]
    places = np.arange(mdp.n_pairs, dtype=np.int32) - firsts[states]
    code_of = {key: code for code, key in enumerate([*labels, *range(places.max() + 1)])}
    codes = [code_of.get(each, -1) if isinstance(each, _ACTION) else -1 for each in answers]
    wanted = np.array(codes, np.int32)[states]
    chances = ((wanted == mdp.names.action_codes) | (wanted == len(labels) + places)).astype(float)
    for state in np.flatnonzero((np.add.reduceat(chances, firsts) != 1) & ~mdp.terminal).tolist():
        chances[mdp.pairs(state)] = chances_in(mdp, state, answers[state])
    return _from_chances(mdp, chances)


def _no_such_action(mdp: MDP, state: int, action: str) -> MdpError:
    labels, name = mdp.actions(state), mdp.names.describe(state)
    message = f"the policy takes `{action}` in state {name}, which has no such action"
    hint = did_you_mean(action, labels) or f"its actions are {listed(labels)}, counting from 0"
    return MdpError(Diagnostic(message, help=hint))


def _no_probability(mdp: MDP, state: int, chance: Any) -> MdpError:
    name = mdp.names.describe(state)
    return MdpError(f"the policy has the probability {chance!r} in state {name}")


def _wrong_sum(mdp: MDP, state: int, total: float) -> MdpError:
    name = mdp.names.describe(state)
    return MdpError(f"the policy's probabilities in state {name} sum to {total:.12g}, not 1")
