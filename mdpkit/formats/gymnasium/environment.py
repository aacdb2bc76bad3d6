"""This module offers a model as a Gymnasium environment. Importing it registers the id."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from mdpkit.core.arguments import whole_number
from mdpkit.core.mdp import MDP
from mdpkit.core.results import Solution
from mdpkit.core.samples import check_steps_suffice
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import MdpError
from mdpkit.formats.common import ActionIndex, check_exportable
from mdpkit.formats.gymnasium.dynamics import NOT_ALLOWED, EnvironmentDynamics

ID = "mdpkit/MDP-v0"

gymnasium.register(ID, "mdpkit:to_gymnasium", vector_entry_point=f"{__name__}:VectorEnvironment")


class _BaseEnvironment:
    """What an environment and a vector of them share."""

    def __init__(self, mdp: MDP, render_mode: str | None) -> None:
        check_exportable(mdp)
        check_steps_suffice(mdp, "an agent in an environment")
        modes = ["ansi", "human", *["rgb_array"] * (mdp.grid is not None)]
        if render_mode not in (None, *modes):
            raise MdpError(f"this model renders as {' or '.join(modes)}, not {render_mode!r}")
        self.metadata: dict[str, Any] = {"render_modes": modes, "render_fps": 4}
        self.mdp, self.render_mode = mdp, render_mode
        self.spec: Any = replace(
            gymnasium.spec(ID), kwargs={"mdp": mdp, "render_mode": render_mode}
        )
        # One list of actions serves every world that the model changes into.
        changes = {change.steps: change.world for change in mdp.changes}
        self._begins, worlds = zip(*sorted(({0: mdp} | changes).items()), strict=True)
        indices = list(map(ActionIndex.of, worlds))
        self.action_labels = tuple(dict.fromkeys(a for index in indices for a in index.labels))
        self._worlds = list(map(partial(EnvironmentDynamics, self.action_labels), worlds, indices))
        self._count_steps(0)
        self._state: Any = None
        """The current state; in a vector environment, that of each copy."""

    def action_masks(self) -> NDArray[np.int8]:
        """Return 1 for each action that the current state allows, with a row for each copy."""
        return self._world.masks(self._current())

    def policy(self, solution: Solution) -> Ints:
        """Return, by observation, the environment's action that `solution` takes.

        Under a horizon that is the first step's; `solution.stage(k)` has the later ones.

        Args:
            solution: A solution of this environment's model, or of a world that it changes into.

        Returns:
            An array of shape (n_states,).

        Raises:
            MdpError: This is no solution of the environment's model.
        """
        if not isinstance(solution, Solution):
            raise MdpError(f"expected a solution, as `solve` gives, not {type(solution).__name__}")
        for world in self._worlds:
            if world.mdp.has_same_pairs(solution.mdp):
                return np.asarray(world.actions[world.mdp.offsets[:-1] + solution.policy])
        raise MdpError("this solution is of a model with other states or actions")

    def _current(self) -> Any:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call `reset` first")
        return self._state

    def _count_steps(self, steps: int) -> None:
        self._steps, self._world = steps, self._worlds[bisect_right(self._begins, steps) - 1]

    def _frame(self, state: int) -> Any:
        if self.render_mode == "rgb_array":
            return self._world.pixels(state)
        if self.render_mode == "human":
            print(self._world.text(state))
        return self._world.text(state) if self.render_mode == "ansi" else None

    def _bad_action(self, action: object) -> MdpError:
        return MdpError(f"an action is from 0 to {len(self.action_labels) - 1}, not {action!r}")


class Environment(_BaseEnvironment, gymnasium.Env[int, int]):
    """A model as an environment whose observations are its state numbers.

    Action `a` is `action_labels[a]`, and `info["action_mask"]` says which a state allows. An
    action that the state does not allow is taken to be its first one, and `info["allowed"]` is
    then false. Rewards are to be maximized: costs are negative, and reaching a target earns 1. A
    horizon truncates. A world that changes counts its steps from the last `reset` with a seed.
    """

    def __init__(self, mdp: MDP, render_mode: str | None = None) -> None:
        super().__init__(mdp, render_mode)
        self.initial_state_distrib = mdp.start
        self.observation_space = spaces.Discrete(mdp.n_states)  # type: ignore[assignment]
        self.action_space = spaces.Discrete(len(self.action_labels))  # type: ignore[assignment]
        self._stage = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Draw a start state, and return it with its `action_mask`, as `gymnasium.Env` says."""
        super().reset(seed=seed)
        self._count_steps(self._steps if seed is None else 0)
        self._state, self._stage = int(self._world.start(self.np_random.random())), 0
        if self.render_mode == "human":
            self.render()
        return self._state, {"action_mask": self.action_masks()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take an action, and return the five results that `gymnasium.Env` states.

        If the state does not allow the action, its first is taken and `info["allowed"]` is false.

        Raises:
            MdpError: The action is not in the action space.
        """
        world, state = self._world, self._current()
        is_whole = type(action) is int or isinstance(action, np.integer)
        if not (0 <= action < world.n_actions if is_whole else self.action_space.contains(action)):
            raise self._bad_action(action)
        pair = world.pair(state, int(action))
        allowed = pair != NOT_ALLOWED
        pair = pair if allowed else world.mdp.offsets.item(state)
        state, reward, ended = world.arrive(
            state, *world.mdp.sampler(pair, self.np_random.random())
        )
        self._state, self._stage = state, self._stage + 1
        truncated = world.horizon is not None and self._stage >= world.horizon and not ended
        if truncated:
            reward += world.final_rewards.item(state)
        if self.mdp.changes:
            self._count_steps(self._steps + 1)
        if self.render_mode == "human":
            self.render()
        info = {"action_mask": self.action_masks(), "allowed": allowed}
        return state, reward, ended, truncated, info

    @cached_property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """The table of the first world, as Gymnasium's own small environments have it."""
        world, actions = self._worlds[0], range(len(self.action_labels))
        return {
            state: {action: world.listing(state, action) for action in actions}
            for state in range(self.mdp.n_states)
        }

    def render(self) -> Any:
        """Return or print the current state, as `render_mode` says."""
        return self._frame(self._current()) if self.render_mode else None


class VectorEnvironment(_BaseEnvironment, VectorEnv[Any, Any, Any]):
    """`num_envs` independent copies of an `Environment`, stepped together as arrays.

    A copy whose episode has ended ignores its next action and starts anew, as is Gymnasium's
    default. A world that changes counts the calls of `step` from the last `reset` with a seed.
    """

    def __init__(self, mdp: MDP, num_envs: int, render_mode: str | None = None) -> None:
        super().__init__(mdp, render_mode)
        self.num_envs = self.spec.kwargs["num_envs"] = whole_number("num_envs", num_envs, 1)
        self.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        self.single_observation_space = spaces.Discrete(mdp.n_states)
        self.single_action_space = spaces.Discrete(len(self.action_labels))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._stages = np.zeros(self.num_envs, np.int64)
        self._is_over = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Ints, dict[str, Any]]:
        """Draw a start state for every copy, and return them with their `action_mask`."""
        if options and "reset_mask" in options:
            raise MdpError("this environment resets all its copies together, without `reset_mask`")
        super().reset(seed=seed)
        self._count_steps(self._steps if seed is None else 0)
        self._state = self._world.start(self.np_random.random(self.num_envs))
        self._stages[:], self._is_over[:] = 0, False
        return self._observe()

    def step(self, actions: Any) -> tuple[Ints, Floats, Mask, Mask, dict[str, Any]]:
        """Take an action in each copy, and return the five arrays that `VectorEnv` states.

        Raises:
            MdpError: The actions are not in the action space.
        """
        world, before, actions = self._world, self._current(), self._checked(actions)
        pairs = world.pairs(before, actions)
        allowed, uniforms = pairs != NOT_ALLOWED, self.np_random.random(self.num_envs)
        pairs = pairs if allowed.all() else np.where(allowed, pairs, world.mdp.offsets.take(before))
        states, rewards = world.arrive_all(before, *world.mdp.sample(pairs, uniforms))
        ended, truncated = world.ends.take(states), np.zeros(self.num_envs, bool)
        self._stages += 1
        if world.horizon is not None:
            truncated = (self._stages >= world.horizon) & ~ended
            rewards += truncated * world.final_rewards.take(states)
        self._count_steps(self._steps + 1)

        anew, has_stepped = np.flatnonzero(self._is_over), ~self._is_over
        states[anew], rewards[anew], self._stages[anew] = self._world.start(uniforms[anew]), 0, 0
        ended[anew] = truncated[anew] = False
        self._state, self._is_over = states, ended | truncated
        observations, info = self._observe()
        info |= {"allowed": allowed & has_stepped, "_allowed": has_stepped}
        return observations, rewards, ended, truncated, info

    def render(self) -> Any:
        """Return or print each copy's state, as `render_mode` says."""
        return tuple(map(self._frame, self._current().tolist())) if self.render_mode else None

    def _observe(self) -> tuple[Ints, dict[str, Any]]:
        if self.render_mode == "human":
            self.render()
        info = {"action_mask": self.action_masks(), "_action_mask": np.ones(self.num_envs, bool)}
        return self._current().astype(np.int64), info

    def _checked(self, actions: Any) -> Ints:
        given: Ints = np.asarray(actions)
        if given.shape != (self.num_envs,) or given.dtype.kind not in "iu":
            found = f"{given.dtype} of shape {given.shape}"
            raise MdpError(f"expected {self.num_envs:,} whole numbers as actions, not {found}")
        for extreme in given.min().item(), given.max().item():
            if not 0 <= extreme < len(self.action_labels):
                raise self._bad_action(extreme)
        return given.astype(np.int64, copy=False)
