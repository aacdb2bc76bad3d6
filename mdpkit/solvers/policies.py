"""The ways in which a user can state a policy, all read into one form."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.arguments import float_array
from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Horizon
from mdpkit.core.results import Solution
from mdpkit.core.rows import offsets_of, owners, sum_tolerance
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import Diagnostic, MdpError, did_you_mean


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
            raise MdpError(
                Diagnostic(f'the policy `{policy}` is neither "uniform" nor an action', help=hint)
            )
        return _from_answers(mdp, lambda _: policy)
    if callable(policy):
        return _from_function(mdp, policy)
    table = _as_array(policy)
    if table.shape == (mdp.n_states,) and table.dtype.kind in "OU":
        return _from_answers(mdp, table.item)
    if table.ndim == 2 and len(table) == mdp.n_states:
        return _from_chances(mdp, _by_pair(mdp, float_array("the policy", table)), table.dtype)
    if table.shape == (mdp.n_pairs,) and (mdp.n_pairs > mdp.n_states or table.any()):
        return _from_chances(mdp, float_array("the policy", table), table.dtype)
    if table.shape == (mdp.n_states,):
        return _from_actions(mdp, float_array("the policy", table))
    raise MdpError(
        f"a policy is an action for each of the {mdp.n_states} states, a probability for each of "
        f'the {mdp.n_pairs} pairs, "uniform", or a function of the state; '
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


def _as_array(policy: Any) -> Any:
    try:
        return np.asarray(policy)
    except ValueError:
        raise MdpError("the rows of the policy differ in length") from None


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
    if (
        bad := np.flatnonzero((actions < 0) | (actions >= counts) | (actions != actions.round()))
    ).size:
        raise _no_such_action(mdp, bad[0], f"{actions[bad[0]]:g}")
    pairs = mdp.offsets[:-1] + actions.astype(np.int32)
    return Policy(np.arange(mdp.n_states + 1, dtype=np.int32), pairs, np.ones(mdp.n_states))


def _from_chances(mdp: MDP, chances: Floats, precision: Any = np.float64) -> Policy:
    chances[mdp.offsets[:-1][mdp.terminal]] = 1.0
    sums, states = np.add.reduceat(chances, mdp.offsets[:-1]), owners(mdp.offsets)
    if (bad := np.flatnonzero(~(chances >= 0))).size:
        state = mdp.names.describe(states[bad[0]])
        raise MdpError(f"the policy has the probability {chances[bad[0]]} in state {state}")
    if (bad := np.flatnonzero(np.abs(sums - 1) > sum_tolerance(precision))).size:
        state = mdp.names.describe(bad[0])
        raise MdpError(
            f"the policy's probabilities in state {state} sum to {sums[bad[0]]:.12g}, not 1"
        )
    pairs = np.flatnonzero(chances).astype(np.int32)
    return Policy(
        offsets_of(np.bincount(states[pairs])), pairs, chances[pairs] / sums[states[pairs]]
    )


def _from_function(mdp: MDP, function: Callable[[dict[str, Any]], Any]) -> Policy:
    return _from_answers(mdp, lambda state: function(mdp.names.state(state)))


def _from_answers(mdp: MDP, answer_for: Callable[[int], Any]) -> Policy:
    """From each state's label, action number, or mapping of those to probabilities."""
    chances, offsets = np.zeros(mdp.n_pairs), mdp.offsets.tolist()
    labels = mdp.names.labels(slice(None)).tolist()
    for state in np.flatnonzero(~mdp.terminal).tolist():
        answer, own = answer_for(state), labels[offsets[state] : offsets[state + 1]]
        for action, chance in answer.items() if isinstance(answer, Mapping) else [(answer, 1.0)]:
            if isinstance(action, str) and action in own:
                action = own.index(action)
            if not (isinstance(action, Integral) and 0 <= int(action) < len(own)):
                raise _no_such_action(mdp, state, str(action))
            chances[offsets[state] + action] += chance
    return _from_chances(mdp, chances)


def _no_such_action(mdp: MDP, state: int, action: str) -> MdpError:
    labels = mdp.actions(state)
    listing = (
        f"its actions are {', '.join(labels[:8])}{', ...' * (len(labels) > 8)}, counting from 0"
    )
    hint = did_you_mean(action, labels) or listing
    message = (
        f"the policy takes `{action}` in state {mdp.names.describe(state)}, "
        "which has no such action"
    )
    return MdpError(Diagnostic(message, help=hint))
