"""What a picture shows of a model, a solution or a learner: one moment, in some of the states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from mdpkit.core.arguments import whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.names import describe_state
from mdpkit.core.objectives import Average, Reach
from mdpkit.core.results import Evaluation, Iterate, Solution
from mdpkit.core.rows import owners
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import Diagnostic, MdpError
from mdpkit.learning import Run, Snapshot

Result: TypeAlias = MDP | Evaluation | Run
Where: TypeAlias = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Frame:
    """By state, `values` and the pair `taken`. By pair, `best` masks the actions to show.

    Where all states have one `gain`, it would make a blank picture, so `values` holds their bias.
    """

    mdp: MDP
    values: Floats | None = None
    best: Mask | None = None
    taken: Ints | None = None
    caption: str = ""
    gain: float | None = None

    @property
    def value_title(self) -> str:
        objective = self.mdp.objective
        if isinstance(objective, Reach):
            return "probability"
        if isinstance(objective, Average):
            gain = "cost per step" if objective.minimize else "gain per step"
            return gain if self.gain is None else f"bias, at a {gain} of {self.gain:.4g}"
        return "expected cost" if objective.minimize else "value"


def frame_of(result: Result, step: int | None = None) -> Frame:
    """The end, or else moment number `step` of the result's `history`."""
    if isinstance(result, Run) or step is not None:
        moments = history(result)
        last = len(moments) - 1
        step = last if step is None else whole_number("step", step, 0, last)
        return _moment(result, moments[step], step)
    if isinstance(result, MDP):
        return Frame(result)
    if not isinstance(result, Evaluation):
        raise MdpError(f"expected a model, a solution or a run, not {type(result).__name__}")
    mdp, values = result.mdp, result.significant_values
    frame = Frame(mdp, values)
    if isinstance(result, Solution):
        frame = _acting(mdp, values, result.policy, result.action_values.best)
    if result.bias is not None and np.ptp(values) <= 2 * result.error_bound:
        return replace(frame, values=result.bias, gain=float(values[0]))
    return frame


def history(result: Result) -> Sequence[Iterate]:
    """A solution's iterates, or a run's snapshots."""
    moments = result.snapshots if isinstance(result, Run) else getattr(result, "iterates", ())
    if not moments:
        mend = 'keep them with `solve(mdp, method="value-iteration", keep_iterates=True)`'
        raise MdpError(Diagnostic("this result has no iterates", help=mend))
    return moments


def _moment(result: Any, moment: Iterate, step: int) -> Frame:
    if not isinstance(moment, Snapshot):
        mdp = result.mdp
        best = np.zeros(mdp.n_pairs, bool)
        best[mdp.offsets[:-1] + moment.policy] = True
        caption = f"{result.method.replace('-', ' ')}, iteration {step + 1:,}"
        return _acting(mdp, moment.values, moment.policy, best, caption)
    mdp, states = moment.world, owners(moment.world.offsets)
    best = moment.q == moment.values[states]
    undecided = np.logical_and.reduceat(best, mdp.offsets[:-1]) & (np.diff(mdp.offsets) > 1)
    caption = f"{result.agent.name}: episode {moment.episodes:,}, step {moment.steps:,}"
    return _acting(mdp, moment.values, moment.policy, best & ~undecided[states], caption)


def _acting(mdp: MDP, values: Floats, policy: Ints, best: Mask, caption: str = "") -> Frame:
    """No action is shown where the episode is over, or where all are infinitely bad."""
    hopeless = mdp.objective.sign * values == -np.inf
    best = best & ~np.repeat(mdp.ends | hopeless, np.diff(mdp.offsets))
    return Frame(mdp, values, best, mdp.offsets[:-1] + policy, caption)


def states_where(mdp: MDP, where: Where) -> Ints:
    """The states, `end` aside, whose variables have the given values."""
    if not isinstance(where, Mapping | None):
        raise MdpError(f'where fixes variables, as in {{"has_key": True}}; not {where!r}')
    chosen = np.ones(mdp.n_states - (mdp.names.end is not None), bool)
    for name, value in (where or {}).items():
        for column, code in mdp.names.variable(name).columns(value):
            chosen &= column == code
    if not chosen.any():
        raise MdpError(f"no state has {describe_state(where or {})}")
    return np.flatnonzero(chosen)


def live_states(mdp: MDP, where: Where) -> Ints:
    """As `states_where`, without the terminal ones, unless all are."""
    states = states_where(mdp, where)
    return live if (live := states[~mdp.terminal[states]]).size else states
