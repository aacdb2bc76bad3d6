"""All that one agent knows and has done, as record arrays that the episode loop changes in place.

Values and rewards here are to be maximized, whatever the model's sense. Zero is every field's
blank, so that the pages of a large model's unvisited part are never touched.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.types import Floats, Ints
from mdpkit.learning import agents
from mdpkit.learning.worlds import Timeline, World

Records: TypeAlias = NDArray[Any]

NEVER = 2**62
"""A count that no run reaches."""

_MEMORY_IN_A_CHANGING_WORLD = 50

STATE = np.dtype(
    [
        ("value", "f8"),  # The largest q of the pairs that the present world allows.
        ("first", "u4"),  # Its first pair.
        ("n_known", "u4"),  # How many of its pairs planning may pick.
        ("arrivals", "u4"),  # The head of the list of outcomes that lead here.
    ],
    align=True,
)
PAIR = np.dtype(
    [
        ("state", "u4"),
        ("outcomes", "u4"),  # The head of the list of its outcomes.
        ("latest", "u4"),  # The one that happened last.
        ("place", "u4"),  # Where it stands in the queue.
        ("known", "?"),  # Whether it is among its state's `known`.
        ("tries", "i8"),
        ("tried_at", "i8"),
    ],
    align=True,
)
OUTCOME = np.dtype(
    [
        ("pair", "u4"),
        ("next_state", "u4"),
        ("next_of_pair", "u4"),
        ("next_arrival", "u4"),
        ("reward", "f8"),
        ("probability", "f8"),  # 0 once it is forgotten.
    ],
    align=True,
)
PLANNED = np.dtype(
    [("state", "u4"), ("pair", "u4"), ("next_state", "u4"), ("reward", "f8")], align=True
)
QUEUED = np.dtype([("priority", "f8"), ("pair", "u4")], align=True)
EPISODE = np.dtype(
    [("length", "i8"), ("return_", "f8"), ("last_state", "u4"), ("truncated", "?")], align=True
)
TALLY = np.dtype(
    [
        ("random", "u8"),
        ("steps", "i8"),
        ("updates", "i8"),
        ("reward", "f8"),
        ("n_visited", "i8"),
        ("n_outcomes", "i8"),
        ("n_queued", "i8"),
        # The episode under way, if there is one:
        ("playing", "?"),
        ("state", "i8"),
        ("intended", "i8"),  # The pair that Sarsa has chosen to take next, or -1.
        ("length", "i8"),
        ("return_", "f8"),
        ("weight", "f8"),  # The discount of its next reward.
    ],
    align=True,
)


class Method(IntEnum):
    """The agents, in the order of `agents.AGENTS`."""

    Q_LEARNING, SARSA, EXPECTED_SARSA, DYNA_Q, DYNA_Q_PLUS, SWEEPING = range(6)


class Settings(NamedTuple):
    """Any agent in one shape, for the one loop."""

    method: int
    alpha: float
    epsilon: float
    alpha_decay: float
    initial_q: float
    memory: int
    planning_steps: int = 0
    kappa: float = 0.0
    theta: float = 0.0

    @classmethod
    def of(cls, agent: agents.Agent, timeline: Timeline) -> Settings:
        given = dict(vars(agent))
        given["memory"] = min(given.get("memory") or _default_memory(timeline), NEVER)
        return cls([isinstance(agent, kind) for kind in agents.AGENTS].index(True), **given)


def _default_memory(timeline: Timeline) -> int:
    if timeline.deterministic:
        return 1
    return _MEMORY_IN_A_CHANGING_WORLD if len(timeline.worlds) > 1 else NEVER


class Learner(NamedTuple):
    """Arrays by state and by pair, but for `outcomes` and `queue`, which count from 1.

    Planning picks one of the first `n_visited` of `visited`, then one of that state's pairs in
    `known[first:first + n_known]`. `plan` holds the steps so drawn. `queue` is a binary heap.
    `tally` is a single record.
    """

    q: Floats
    n_updates: Ints
    states: Records
    pairs: Records
    outcomes: Records
    visited: Ints
    known: Ints
    plan: Records
    queue: Records
    tally: Records

    @classmethod
    def blank(cls, timeline: Timeline, agent: Settings, seed: np.random.SeedSequence) -> Learner:
        offsets = timeline.offsets
        n_states, n_pairs = len(offsets) - 1, int(offsets[-1])
        states, tally = np.zeros(n_states, STATE), np.zeros(1, TALLY)
        states["first"] = offsets[:-1]
        tally["random"] = seed.generate_state(1, np.uint64)
        learner = cls(
            q=np.zeros(n_pairs),
            n_updates=np.zeros(n_pairs, np.int64),
            states=states,
            pairs=np.zeros(n_pairs, PAIR),
            outcomes=np.zeros(1 + sum(len(w.next_states) for w in timeline.worlds), OUTCOME),
            visited=np.zeros(n_states, np.uint32),
            known=np.zeros(n_pairs, np.uint32),
            plan=np.zeros(agent.planning_steps, PLANNED),
            queue=np.zeros(1 + n_pairs, QUEUED),
            tally=tally,
        )
        if agent.initial_q:
            learner.q[:] = timeline.worlds[0].sign * agent.initial_q
            for world in timeline.worlds:
                learner.q[world.pairs[world.offsets[:-1][world.terminal]]] = 0.0
            learner.revalue(timeline.worlds[0])
        return learner

    def revalue(self, world: World) -> None:
        """Value each state by the actions that `world` allows there."""
        self.states["value"] = np.maximum.reduceat(world.by_row(self.q), world.offsets[:-1])
