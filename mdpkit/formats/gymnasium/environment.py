"""A model as a Gymnasium environment."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from mdpkit.core.mdp import MDP, check_model
from mdpkit.core.objectives import Horizon, Reach
from mdpkit.errors import MdpError
from mdpkit.formats.actions import Actions

_FREE, _WALL, _TILE, _AGENT = np.array(
    [(250, 250, 250), (60, 60, 60), (86, 180, 233), (213, 94, 0)], np.uint8
)
_FRAME_PIXELS = 400


class Environment(gymnasium.Env[int, int]):
    """Action `a` is `action_labels[a]`, and `info["action_mask"]` says which a state allows.

    An action that the state does not allow is taken to be its first one, and `info["allowed"]` is
    then false. Rewards are to be maximized: costs are negative, and reaching a target earns 1. A
    horizon truncates. A world that changes counts its steps from the last `reset` with a seed.
    """

    def __init__(self, mdp: MDP, render_mode: str | None = None) -> None:
        check_model(mdp)
        modes = ["ansi", "human", *["rgb_array"] * (mdp.grid is not None)]
        if render_mode not in (None, *modes):
            raise MdpError(f"this model renders as {' or '.join(modes)}, not {render_mode!r}")
        self.metadata = {"render_modes": modes, "render_fps": 4}
        self.mdp, self.render_mode, self.initial_state_distrib = mdp, render_mode, mdp.start
        worlds = [mdp, *(change.world for change in mdp.changes)]
        actions = [Actions.of(world) for world in worlds]
        self.action_labels = tuple(dict.fromkeys(a for each in actions for a in each.labels))
        number_of = {label: number for number, label in enumerate(self.action_labels)}
        self._worlds = [
            _World(world, np.array([number_of[label] for label in labels])[codes])
            for world, (labels, codes) in zip(worlds, actions, strict=True)
        ]
        self.observation_space = spaces.Discrete(mdp.n_states)  # type: ignore[assignment]
        self.action_space = spaces.Discrete(len(self.action_labels))  # type: ignore[assignment]
        self.spec = EnvSpec("mdpkit/MDP-v0", "mdpkit:to_gymnasium", kwargs={"mdp": mdp})
        self._state: int | None = None
        self._episode_steps = self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode_steps, self._steps = 0, self._steps if seed is None else 0
        self._state = self._world.start(self.np_random.random())
        return self._state, self._observed()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise MdpError(f"an action is from 0 to {len(self.action_labels) - 1}, not {action!r}")
        world, state = self._world, self._current()
        pair, allowed = world.pair(state, action)
        outcome = world.mdp.outcomes.draw(pair, self.np_random.random())
        self._state, reward, ended = world.arrival(state, outcome)
        self._episode_steps, self._steps = self._episode_steps + 1, self._steps + 1
        objective, truncated = world.mdp.objective, False
        if isinstance(objective, Horizon) and not ended:
            truncated = self._episode_steps >= objective.n
            if truncated and objective.final is not None:
                reward += objective.sign * objective.discount * objective.final.item(self._state)
        return self._state, reward, ended, truncated, self._observed() | {"allowed": allowed}

    def action_masks(self) -> NDArray[np.int8]:
        """By action: 1 if the current state allows it."""
        mask = np.zeros(len(self.action_labels), np.int8)
        mask[self._world.actions[self._world.mdp.pairs(self._current())]] = 1
        return mask

    @cached_property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """The table of the first world, as Gymnasium's own small environments have it."""
        world, actions = self._worlds[0], range(len(self.action_labels))
        return {
            state: {action: world.listing(state, action) for action in actions}
            for state in range(self.mdp.n_states)
        }

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            return self._pixels()
        if self.render_mode == "human":
            print(self._text())
        return self._text() if self.render_mode == "ansi" else None

    @property
    def _world(self) -> _World:
        return self._worlds[sum(change.steps <= self._steps for change in self.mdp.changes)]

    def _current(self) -> int:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call `reset` first")
        return self._state

    def _observed(self) -> dict[str, Any]:
        if self.render_mode == "human":
            self.render()
        return {"action_mask": self.action_masks()}

    def _cell(self) -> Any:
        """The agent's row and column as an index, which is empty at `end`."""
        return tuple(self.mdp.state(self._current()).values())[:2] or []

    def _text(self) -> str:
        lines = []
        if self.mdp.grid is not None:
            cells = self.mdp.grid.cells.copy()
            cells[self._cell()] = "@"
            lines = list(map("".join, cells.tolist()))
        return "\n".join([*lines, self.mdp.names.describe(self._current())]) + "\n"

    def _pixels(self) -> NDArray[np.uint8]:
        assert self.mdp.grid is not None
        cells = self.mdp.grid.cells[..., None]
        image: NDArray[np.uint8] = np.select([cells == ".", cells == "#"], [_FREE, _WALL], _TILE)
        image[self._cell()] = _AGENT
        scale = max(_FRAME_PIXELS // max(cells.shape), 1)
        return image.repeat(scale, axis=0).repeat(scale, axis=1)


class _World:
    """A model, with the environment's number for the action of each pair."""

    def __init__(self, mdp: MDP, actions: Any) -> None:
        self.mdp, self.actions = mdp, actions
        self._ends = mdp.ends
        self._start_sums = np.cumsum(mdp.start)

    def start(self, uniform: float) -> int:
        return int(self._start_sums.searchsorted(uniform * self._start_sums[-1], side="right"))

    def pair(self, state: int, action: int) -> tuple[int, bool]:
        """The pair that an action means in a state, and whether the state allows the action."""
        pairs = self.mdp.pairs(state)
        fits = self.actions[pairs] == action
        return pairs.start + int(fits.argmax()), bool(fits.any())

    def arrival(self, state: int, outcome: int) -> tuple[int, float, bool]:
        """The next state, the reward, and whether the episode is over."""
        outcomes, objective = self.mdp.outcomes, self.mdp.objective
        following = state if self._ends[state] else outcomes.next_states.item(outcome)
        reward = outcomes.rewards.item(outcome)
        if isinstance(objective, Reach):
            reward = float(objective.target[following] and not self._ends[state])
        return following, objective.sign * reward + 0.0, self._ends.item(following)

    def listing(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        outcomes, (pair, _) = self.mdp.outcomes, self.pair(state, action)
        own = range(*outcomes.offsets[pair : pair + 2])
        return [(outcomes.probabilities.item(i), *self.arrival(state, i)) for i in own]
