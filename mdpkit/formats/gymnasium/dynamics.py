"""This module puts a model in Gymnasium's terms: one list of actions, and rewards to maximize."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.mdp import MDP
from mdpkit.core.rows import members, sizes_of
from mdpkit.core.types import Floats, Ints
from mdpkit.formats.common import ActionIndex

NOT_ALLOWED = -1

_FREE, _WALL, _TILE, _AGENT = np.array(
    [(250, 250, 250), (60, 60, 60), (86, 180, 233), (213, 94, 0)], np.uint8
)
_FRAME_PIXELS = 400
_MOST_TABULATED = 50_000_000
"""Up to this many states times actions, the pair of each is looked up in one table."""


class EnvironmentDynamics:
    """One world of a model. Pair `i` is the environment's action `labels[actions[i]]`."""

    def __init__(self, labels: Sequence[str], mdp: MDP, own: ActionIndex) -> None:
        number_of = {label: number for number, label in enumerate(labels)}
        self.actions: Ints = np.array([number_of[label] for label in own.labels])[own.codes]
        self.mdp, self.n_actions = mdp, len(labels)
        self.objective, self.sign, self.ends = mdp.objective, mdp.objective.sign, mdp.ends
        self.horizon = mdp.objective.steps
        self._starts = np.flatnonzero(mdp.start)
        self._start_sums = np.cumsum(mdp.start[self._starts])

    def start(self, uniforms: Any) -> Any:
        """Return the start state that each uniform number selects."""
        sums = self._start_sums
        return self._starts[sums.searchsorted(uniforms * sums[-1], side="right")]

    def pair(self, state: int, action: int) -> int:
        """Return the pair that an action means in a state, or `NOT_ALLOWED`."""
        if self._tables is None:
            return self._tabulate(np.array([state])).item(action)
        return self._tables[0].item(state, action)

    def pairs(self, states: Ints, actions: Ints) -> Ints:
        """Return `pair` for each of `states` and `actions`."""
        if self._tables is None:
            return self._tabulate(states)[np.arange(len(states)), actions]
        return self._tables[0].take(states * self.n_actions + actions)

    def masks(self, states: Any) -> NDArray[np.int8]:
        """Return a new mask of the allowed actions, for a state or for each of an array of them."""
        if self._tables is None:
            allowed = self._tabulate(np.ravel(states)) != NOT_ALLOWED
            masks = allowed.view(np.int8).reshape(*np.shape(states), -1)
        elif type(states) is int:
            masks = self._tables[1][states].copy()
        else:
            masks = self._tables[1].take(states, axis=0)
        return np.asarray(masks)

    @cached_property
    def _tables(self) -> tuple[Ints, NDArray[np.int8]] | None:
        """The pairs and the masks by state and action, unless they would be too large."""
        if self.mdp.n_states * self.n_actions > _MOST_TABULATED:
            return None
        pairs = self._tabulate(np.arange(self.mdp.n_states))
        return pairs, (pairs != NOT_ALLOWED).view(np.int8)

    def _tabulate(self, states: Ints) -> Ints:
        pairs, counts = members(self.mdp.offsets, states), sizes_of(self.mdp.offsets, states)
        table = np.full((len(states), self.n_actions), NOT_ALLOWED, np.int32)
        table[np.arange(len(states)).repeat(counts), self.actions[pairs]] = pairs
        return table

    def arrive(self, state: int, next_state: int, reward: float) -> tuple[int, float, bool]:
        """Return the next state, the reward to maximize and `terminated`, for a sampled step."""
        if self.ends.item(state):
            return state, 0.0, True
        if self.objective.is_probability:
            reward = float(self.objective.target.item(next_state))
        return next_state, self.sign * reward + 0.0, self.ends.item(next_state)

    def arrive_all(self, states: Ints, next_states: Ints, rewards: Floats) -> tuple[Ints, Floats]:
        """Return the next states and the rewards that `arrive` gives for many steps."""
        if self.objective.is_probability:
            rewards = self.objective.target.take(next_states)
        goes_on = ~self.ends.take(states)
        return np.where(goes_on, next_states, states), self.sign * rewards * goes_on + 0.0

    @cached_property
    def final_rewards(self) -> Floats:
        """By state: what the last step of a horizon earns besides, if it ends there."""
        final = 0.0 if self.objective.final is None else self.objective.final
        return np.where(self.ends, 0.0, self.sign * self.objective.discount * final)

    def listing(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """Return the entry of Gymnasium's table `P` for one state and action."""
        table, pair = self.mdp.outcomes, self.pair(state, action)
        pair = self.mdp.offsets.item(state) if pair == NOT_ALLOWED else pair
        own = slice(*table.offsets[pair : pair + 2])
        columns = table.probabilities[own], table.next_states[own], table.rewards[own]
        outcomes = zip(*(column.tolist() for column in columns), strict=True)
        return [(p, *self.arrive(state, next_state, reward)) for p, next_state, reward in outcomes]

    def text(self, state: int) -> str:
        """Return the map with `@` for the agent, if there is one, and the state's variables."""
        lines = []
        if self.mdp.grid is not None:
            cells = self.mdp.grid.cells.copy()
            cells[self._cell(state)] = "@"
            if (walls := self.mdp.grid.thin_walls) is not None:
                cells = _with_thin_walls(cells, walls.right, walls.below)
            lines = list(map("".join, cells.tolist()))
        return "\n".join([*lines, self.mdp.names.describe(state)]) + "\n"

    def pixels(self, state: int) -> NDArray[np.uint8]:
        """Return the map with the agent on it, as an RGB image."""
        grid = self.mdp.grid
        assert grid is not None
        kinds = [grid.is_wall[..., None], grid.is_marked[..., None]]
        image: NDArray[np.uint8] = np.select(kinds, [_WALL, _TILE], _FREE)
        image[self._cell(state)] = _AGENT
        scale = max(_FRAME_PIXELS // max(grid.cells.shape), 1 if grid.thin_walls is None else 3)
        image = image.repeat(scale, axis=0).repeat(scale, axis=1)
        if (walls := grid.thin_walls) is not None:
            thickness = 1 + scale // 20
            for row, col in scale * np.argwhere(walls.right):
                image[row : row + scale, col + scale - thickness : col + scale] = _WALL
            for row, col in scale * np.argwhere(walls.below):
                image[row + scale - thickness : row + scale, col : col + scale] = _WALL
        return image

    def _cell(self, state: int) -> Any:
        """Return the agent's row and column as an index, which is empty at `end`."""
        return tuple(self.mdp.state(state).values())[:2] or []


def _with_thin_walls(cells: NDArray[np.str_], right: Any, below: Any) -> NDArray[np.str_]:
    spread = np.full((2 * len(cells) - 1, 2 * cells.shape[1] - 1), " ")
    spread[::2, ::2] = cells
    spread[::2, 1::2][right], spread[1::2, ::2][below] = "|", "-"
    return spread
